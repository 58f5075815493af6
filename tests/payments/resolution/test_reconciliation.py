"""Settlement reconciliation ends open operations through the lifecycle, and reopens nothing."""

from tests.support import stored


def settled(intent, **changes):
    line = {
        "type": "settled",
        "provider": "card_a",
        "reference": intent.latest_charge,
        "amount": 1099,
        "currency": "usd",
    }
    return line | changes


def absent(intent, through_s=10**10, **changes):
    return {"type": "absent", "provider": "card_a", "reference": intent.latest_charge, "through_s": through_s} | changes


def sources(shop, intent):
    return [each["source"] for each in stored.records(shop.stack, intent.id)]


def test_a_line_closes_an_unknown_and_a_second_run_changes_nothing(shop):
    paid = shop.pay("pm_card_resetApproved")
    assert shop.reconcile([settled(paid)]) + shop.reconcile([settled(paid)]) == ["applied", "already_so"]
    assert shop.intents.retrieve(paid.id).status == "succeeded"
    assert sources(shop, paid) == ["request", "response", "reconciliation"]


def test_a_line_cannot_reopen_a_final_outcome_or_approve_another_amount(shop):
    paid, unknown = shop.pay(), shop.pay("pm_card_resetApproved")
    refund = shop.v1.refunds.create({"payment_intent": paid.id})
    lines = [absent(paid), absent(paid, reference=refund.id), settled(unknown, amount=1)]
    lines += [settled(unknown, provider="card_b"), settled(unknown, reference="ch_nobody")]
    assert shop.reconcile(lines) == ["contradicted"] * 3 + ["unmatched"] * 2
    assert "reconciliation" not in sources(shop, paid) + sources(shop, unknown)


def test_absence_from_the_files_counts_only_once_they_cover_finality(own):
    unpaid = own.create()
    own.script(unpaid.id, "inquiry", reply="unavailable", times=10_000)
    own.script(unpaid.id, "authorize", decision="ignore", reply="reset")
    unpaid = own.intents.confirm(unpaid.id, {"payment_method": "pm_card_visa"})
    challenged, held = (
        own.pay("pm_card_authenticationRequired"),
        own.pay("pm_card_resetApproved", capture_method="manual"),
    )
    assert own.reconcile([absent(unpaid), absent(challenged), absent(held)]) == ["proves_nothing"] * 3
    paid = own.pay()
    own.script(paid.id, "refund", decision="pending_then_approve", pending_ms=30_000)
    slow_refund = own.v1.refunds.create({"payment_intent": paid.id})
    own.stack.advance("2h")
    assert own.reconcile([absent(unpaid, unpaid.created + 3_000), absent(held)]) == ["proves_nothing"] * 2
    assert own.reconcile([absent(paid, reference=slow_refund.id)]) == ["proves_nothing"]
    assert own.reconcile([absent(unpaid)]) + own.reconcile([absent(unpaid)]) == ["applied", "already_so"]
    assert own.intents.retrieve(unpaid.id).status == "canceled"
