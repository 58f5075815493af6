"""A payout's life, as pure rules. It is pending until the bank confirms, and its balance is restored at most once."""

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
    """A statement's debit. `key` is the end-to-end id, and the amount is positive."""

    key: str
    amount: int
    currency: str


class BankRejection(Struct, frozen=True):
    """A status report's refusal. `code` is ISO 20022's, such as AC04."""

    key: str
    code: str = ""
    reason: str = ""


class BankReturn(Struct, frozen=True):
    """A statement's credit, which brings the money back."""

    key: str
    amount: int
    currency: str
    code: str = ""
    reason: str = ""


BankUpdate = BankDebit | BankRejection | BankReturn


class PayoutState(Struct, frozen=True, gc=False):
    """A payout, and what the bank has said of it."""

    payout: Payout
    debited: bool = False
    credited: bool = False
    late_rejection: str | None = None


class PayoutTransition(Struct, frozen=True, gc=False):
    state: PayoutState
    records: tuple[PayoutRecord, ...] = ()


def payout_key(merchant: str, currency: str, period: date, amount: int) -> str:
    return derive_key(f"{merchant} {currency} {period} {amount}")


def derive_key(facts: str) -> str:
    return base64.b32encode(hashlib.sha256(facts.encode()).digest()).decode()[:KEY_CHARS]


def expected_arrival_s(sent_ms: int) -> int:
    """The start of the next weekday. Banks' holidays are not known."""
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
    """One that had to wait arrives later than was said, and goes to the account that is in force now."""
    sent = replace(payout, destination=destination, arrival_s=expected_arrival_s(now_ms))
    if sent == payout:
        return PayoutTransition(PayoutState(payout))
    record = replace(_next_record("updated", sent, now_ms), before=payout)
    return PayoutTransition(PayoutState(record.subject), (record,))


def cancel(payout: Payout, now_ms: int) -> PayoutTransition:
    record = replace(_next_record("canceled", replace(payout, status="canceled"), now_ms), source=Source.REQUEST)
    return PayoutTransition(PayoutState(record.subject), (record,))


def apply_bank_update(state: PayoutState, news: BankUpdate, now_ms: int) -> PayoutTransition | None:
    """None for cash that this payout does not explain: another amount, a second debit or a second credit."""
    payout = state.payout
    if isinstance(news, BankRejection):
        if payout.status == "pending":
            return _transition(state, _next_record("failed", _mark_failed(payout, news), now_ms))
        if payout.status == "paid":  # the cash has left, so the balance waits until it is back
            return PayoutTransition(replace(state, late_rejection=_sanitize(f"{news.code} {news.reason}")))
        return PayoutTransition(state)
    if (news.amount, news.currency) != (payout.amount, payout.currency):
        return None
    if isinstance(news, BankDebit):
        if state.debited or not (payout.status == "pending" or state.credited):
            return None
        paid = [_next_record("paid", replace(payout, status="paid"), now_ms)] if payout.status == "pending" else []
        return _transition(replace(state, debited=True), *paid)
    if payout.status not in ("pending", "paid"):
        return None
    # Money that comes back must have left, even if that line has not been read yet.
    paid = [_next_record("paid", replace(payout, status="paid"), now_ms)] if payout.status == "pending" else []
    returned = _next_record("returned", _mark_failed(paid[0].subject if paid else payout, news), now_ms)
    return _transition(replace(state, credited=True, late_rejection=None), *paid, returned)


def _mark_failed(payout: Payout, news: BankRejection | BankReturn) -> Payout:
    return replace(
        payout, status="failed", failure_code=_sanitize(news.code).upper(), failure_reason=_sanitize(news.reason)
    )


def _sanitize(text: str) -> str:
    """The bank's words reach the merchant."""
    words = "".join(each if each.isprintable() else " " for each in text).split()
    return mask_card_numbers(" ".join(words).encode()).decode()[:MAX_REASON_CHARS]


def _next_record(change: PayoutChange, payout: Payout, now_ms: int) -> PayoutRecord:
    return PayoutRecord(change=change, subject=replace(payout, seq=payout.seq + 1), at_ms=now_ms)


def _transition(state: PayoutState, *records: PayoutRecord) -> PayoutTransition:
    return PayoutTransition(replace(state, payout=records[-1].subject) if records else state, records)
