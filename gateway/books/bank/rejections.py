"""Applies a payment status report. A definite rejection fails its payout. Any other opens a break."""

import hashlib
from collections.abc import Collection, Mapping

from msgspec import Struct

from gateway.books.bank.formats.model import Rejection, StatusReport
from gateway.books.breaks.register import NewBreak, open_breaks
from gateway.books.payouts import bank_status
from gateway.books.payouts.lifecycle import BankRejection
from gateway.core.errors import Refusal
from gateway.storage.connection import Connection

# ISO 20022's reasons for refusing a second copy. The first may well be paid, so the payout must not fail.
_DUPLICATE_CODES = {"AM05", "DUPL", "DU01", "DU02", "DU03", "DU04", "DU05", "RF01"}

_NO_PAYOUT = "The bank rejected an instruction that is no payout. If it was a sweep, undo that with an adjustment."
_NOT_IN_FILE = "The bank rejected something that the file which it answers did not hold. Ask it what it means."
_DUPLICATE = (
    "The bank refused instructions as duplicates, so they stay pending. If no statement shows them paid, "
    "have it pay them or reject them for another reason."
)


class ClassifiedRejections(Struct, frozen=True):
    """Each by end-to-end id."""

    definite: Mapping[str, Rejection]
    duplicates: Mapping[str, Rejection]
    not_in_file: Mapping[str, Rejection]


def classify_rejections(report: StatusReport, keys: Collection[str]) -> ClassifiedRejections:
    """`keys` are the end-to-end ids in the instruction file that the report answers."""
    rejected: dict[str, Rejection] = {}
    duplicates: dict[str, Rejection] = {}
    for each in report.rejections:
        is_whole = not each.end_to_end and each.message == report.message
        for key in keys if is_whole else [each.end_to_end.upper() or each.message]:
            (duplicates if each.code.upper() in _DUPLICATE_CODES else rejected).setdefault(key, each)
    definite = {key: why for key, why in rejected.items() if key in keys and key not in duplicates}
    return ClassifiedRejections(definite, duplicates, {key: why for key, why in rejected.items() if key not in keys})


async def apply_status_report(connection: Connection, report: StatusReport, now_ms: int) -> tuple[int, int]:
    """Returns how many payouts it failed, and how many breaks it opened."""
    message = report.message
    keys = dict.fromkeys(await bank_status.keys_in_file(connection, message))
    if report.rejections and not keys:
        raise Refusal("report_not_ours", f"It answers {message}, which is no instruction that we have sent.")
    found = classify_rejections(report, keys)
    waiting = {each.key for each in await bank_status.debits_in_file(connection, message, pending_only=True)}
    updates = [BankRejection(key, why.code, why.reason) for key, why in found.definite.items()]
    applied = await bank_status.apply_bank_updates(connection, updates, now_ms)
    unexplained = [(key, why, _NOT_IN_FILE, "") for key, why in found.not_in_file.items()]
    unexplained += [
        (key, why, _NO_PAYOUT, key) for (key, why), ok in zip(found.definite.items(), applied, strict=True) if not ok
    ]
    if found.duplicates:  # one break will do for a whole file
        (key, why), *others = found.duplicates.items()
        unexplained.append((f"{key} and {len(others)} more" if others else key, why, _DUPLICATE, ""))
    currency = await connection.fetchval("SELECT currency FROM instruction_files WHERE id = $1", message)
    breaks = {}
    for what, why, cause, about in unexplained:
        name = f"rejected_{hashlib.sha256(f'{message} {what} {cause}'.encode()).hexdigest()[:16]}"
        line = f"{message}, {what}: {why.code} {why.reason}"
        breaks[name] = NewBreak(name, "bank", "", currency, 0, cause, line, about=about)
    for (known,) in await connection.fetch("SELECT id FROM breaks WHERE id = ANY($1::text[])", list(breaks)):
        breaks.pop(known, None)
    await open_breaks(connection, list(breaks.values()), now_ms)
    return len(waiting & found.definite.keys()), len(breaks)
