"""A payout's state transitions, as pure functions.

A payout is pending until a statement shows its debit, and is then paid. It fails if the bank rejects it while it is
pending, or returns the money. It can be canceled only before it is sent. The bank's updates may come in any order and
may repeat, and the merchant's balance is credited back at most once.
"""

import base64
import hashlib
from datetime import UTC, date, datetime, timedelta

from msgspec import Struct
from msgspec.structs import replace

from gateway.books.ledger.rules.post import day_of
from gateway.core.ids import id_at, shard_of
from gateway.events.books_records import Payout, PayoutChange, PayoutRecord
from gateway.events.records import Source
from hotpath import mask_card_numbers

KEY_CHARS = 16  # 80 bits, and all that an MT940 statement keeps of a reference
MAX_REASON_CHARS = 300

_SATURDAY = 5


class BankDebit(Struct, frozen=True):
    """A statement line that shows the payout leaving. `key` is the end-to-end id, and the amount is positive."""

    key: str
    amount: int
    currency: str


class BankRejection(Struct, frozen=True):
    """A rejection in a payment status report. `code` is ISO 20022's, such as AC04."""

    key: str
    code: str = ""
    reason: str = ""


class BankReturn(Struct, frozen=True):
    """A statement line that shows the money coming back."""

    key: str
    amount: int
    currency: str
    code: str = ""
    reason: str = ""


BankUpdate = BankDebit | BankRejection | BankReturn


class PayoutState(Struct, frozen=True, gc=False):
    """A payout, with what the bank has reported about it."""

    payout: Payout
    debited: bool = False  # a statement has shown the money leave
    credited: bool = False  # a statement has shown it come back
    late_rejection: str | None = None  # the reason, if it was rejected after it was paid and is not yet returned


class PayoutTransition(Struct, frozen=True, gc=False):
    """The new state, and the records to append to the books' log."""

    state: PayoutState
    records: tuple[PayoutRecord, ...] = ()


def payout_key(merchant: str, currency: str, period: date, amount: int) -> str:
    return derive_key(f"{merchant} {currency} {period} {amount}")


def derive_key(facts: str) -> str:
    """An end-to-end id. It is a hash, so the same payout or sweep always has the same one."""
    return base64.b32encode(hashlib.sha256(facts.encode()).digest()).decode()[:KEY_CHARS]


def expected_arrival_s(sent_ms: int) -> int:
    """The start of the next weekday. Bank holidays are not taken into account."""
    day = day_of(sent_ms) + timedelta(1)
    while day.weekday() >= _SATURDAY:
        day += timedelta(1)
    return int(datetime(day.year, day.month, day.day, tzinfo=UTC).timestamp())


def create(merchant: str, currency: str, period: date, amount: int, destination: str, now_us: int) -> PayoutRecord:
    payout = Payout(
        id_at("po_", now_us, shard_of(merchant) or 0),
        merchant,
        1,
        amount,
        currency,
        key=payout_key(merchant, currency, period, amount),
        period=period.isoformat(),
        destination=destination,
        arrival_s=expected_arrival_s(now_us // 1_000),
    )
    return PayoutRecord(change="created", subject=payout, at_ms=now_us // 1_000)


def send(payout: Payout, destination: str, now_ms: int) -> PayoutTransition:
    """Updates the destination and the arrival date, which may have changed while the payout was held."""
    sent = replace(payout, destination=destination, arrival_s=expected_arrival_s(now_ms))
    if sent == payout:
        return PayoutTransition(PayoutState(payout))
    record = replace(_next_record("updated", sent, now_ms), before=payout)
    return PayoutTransition(PayoutState(record.subject), (record,))


def cancel(payout: Payout, now_ms: int) -> PayoutTransition:
    record = replace(_next_record("canceled", replace(payout, status="canceled"), now_ms), source=Source.REQUEST)
    return PayoutTransition(PayoutState(record.subject), (record,))


def apply_bank_update(state: PayoutState, update: BankUpdate, now_ms: int) -> PayoutTransition | None:
    """None if the update does not match this payout: another amount, a second debit or a second return."""
    payout = state.payout
    if isinstance(update, BankRejection):
        if payout.status == "pending":
            return _transition(state, _next_record("failed", _mark_failed(payout, update), now_ms))
        if payout.status == "paid":  # the cash has left, so the merchant is not credited until it is returned
            return PayoutTransition(replace(state, late_rejection=_sanitize(f"{update.code} {update.reason}")))
        return PayoutTransition(state)
    if (update.amount, update.currency) != (payout.amount, payout.currency):
        return None
    if isinstance(update, BankDebit):
        if state.debited or not (payout.status == "pending" or state.credited):
            return None
        paid = [_next_record("paid", replace(payout, status="paid"), now_ms)] if payout.status == "pending" else []
        return _transition(replace(state, debited=True), *paid)
    if payout.status not in ("pending", "paid"):
        return None
    # A return implies a debit, even if the debit's statement line has not been imported yet.
    paid = [_next_record("paid", replace(payout, status="paid"), now_ms)] if payout.status == "pending" else []
    returned = _next_record("returned", _mark_failed(paid[0].subject if paid else payout, update), now_ms)
    return _transition(replace(state, credited=True, late_rejection=None), *paid, returned)


def _mark_failed(payout: Payout, update: BankRejection | BankReturn) -> Payout:
    return replace(
        payout, status="failed", failure_code=_sanitize(update.code).upper(), failure_reason=_sanitize(update.reason)
    )


def _sanitize(text: str) -> str:
    """Makes the bank's text safe to show to the merchant: one short printable line, with no card number."""
    words = "".join(each if each.isprintable() else " " for each in text).split()
    return mask_card_numbers(" ".join(words).encode()).decode()[:MAX_REASON_CHARS]


def _next_record(change: PayoutChange, payout: Payout, now_ms: int) -> PayoutRecord:
    return PayoutRecord(change=change, subject=replace(payout, seq=payout.seq + 1), at_ms=now_ms)


def _transition(state: PayoutState, *records: PayoutRecord) -> PayoutTransition:
    return PayoutTransition(replace(state, payout=records[-1].subject) if records else state, records)
