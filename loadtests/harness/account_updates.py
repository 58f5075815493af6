"""A lender's account update, as its host system would send it to collections."""


def update(account="A000000001", seq=1, minor=45_000, months=2, status="Active", **changed):
    return {
        "schemaVersion": "2.0",
        "accountId": account,
        "hostSeq": seq,
        "observedAt": "2026-03-03T09:14:00Z",
        "currency": "GBP",
        "pursuableMinor": minor,
        "monthsInArrears": months,
        "status": status,
        "reconciliationRequestId": None,
    } | changed
