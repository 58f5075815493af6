"""Extracts the money facts from a log record: captures, refunds, disputes (chargebacks), settlements and payouts.

A fact says what money moved. The posting rules say which accounts it moved between.
"""

from collections.abc import Mapping

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from adapters.vocabulary import Step
from gateway.books.ledger import event_ids
from gateway.books.ledger.rules import corrections
from gateway.books.ledger.rules.corrections import MAX_AMOUNT
from gateway.core.money import EXPONENTS
from gateway.events.approvals import Correction
from gateway.events.books_records import AnyRecord, CorrectionRecord, MovementRecord, PayoutRecord
from gateway.events.fees import fee_and_tax
from gateway.events.objects import Dispute, Operation, State
from gateway.events.records import PaymentRecord, Signal

# The kinds that a MovementRecord may name. Their amounts are signed.
MOVEMENTS: Mapping[str, tuple[str, ...]] = {
    "payment_settled": ("amount", "fee", "cost"),
    "refund_settled": ("amount", "fee", "cost"),
    "dispute_settled": ("amount", "cost"),
    "provider_charged": ("amount",),
    "line_unexplained": ("amount",),
    "deposit_seen": ("amount",),
    "bank_charged": ("amount",),
    "bank_line_unexplained": ("amount",),
    "funds_released": ("amount",),
}

# Each kind of fact, with the amounts that its rule may use.
AMOUNTS: Mapping[str, tuple[str, ...]] = {
    "payment_captured": ("amount", "fee", "tax"),
    "refund_created": ("amount", "fee", "tax"),  # the fee and tax that go back to the merchant
    "refund_failed": ("amount", "fee", "tax"),
    "dispute_opened": ("amount",),
    "dispute_won": ("amount",),
    "dispute_lost": ("amount",),
    **MOVEMENTS,
    "payout_instructed": ("amount",),
    "payout_paid": ("amount",),
    "payout_failed": ("amount",),
    "payout_returned": ("amount",),
}

# Kinds with no rule of their own. Each uses the rule of the kind that it reverses, with debits and credits swapped.
REVERSALS: Mapping[str, str] = {"capture_reversed": "payment_captured"}

# A payout's changes that move money, each with its kind and its event id's suffix.
_PAYOUTS = {
    "created": ("payout_instructed", event_ids.PAYOUT_INSTRUCTED),
    "paid": ("payout_paid", event_ids.PAYOUT_ENDED),
    "failed": ("payout_failed", event_ids.PAYOUT_ENDED),
    "canceled": ("payout_failed", event_ids.PAYOUT_ENDED),
    "returned": ("payout_returned", event_ids.PAYOUT_RETURNED),
}

_CAPTURES = frozenset({Signal.PAID, Signal.CAPTURED})
_REFUND_FAILURES = frozenset({Signal.REFUND_FAILED, Signal.REFUND_REVERSED})
_DISPUTES = {Signal.DISPUTE_OPENED: None, Signal.DISPUTE_WON: "won", Signal.DISPUTE_LOST: "lost"}
_AFTER_CAPTURE = frozenset({Signal.CAPTURE_REVERSED, Signal.REFUND_STARTED, *_REFUND_FAILURES, *_DISPUTES})
_MONEY_SIGNALS = _CAPTURES | _AFTER_CAPTURE


class UnpostableRecord(Exception):
    """The record reports that money moved, but cannot be turned into transactions. The message says why."""


class Fact(Struct, frozen=True, gc=False):
    event_id: str  # unique in the ledger; see `event_ids`
    kind: str
    at_ms: int
    subject: str  # the object whose record this is
    seq: int
    source: str  # the charge, refund, dispute, batch, break or payout
    merchant: str
    provider: str
    currency: str
    amount: int  # the kind gives the direction, and only a movement's amounts can be negative
    fee: int = 0
    tax: int = 0
    hold_days: int = 0
    cost: int = 0
    covers: str = ""  # the charges that a release makes available, with spaces between


def facts_of(record: AnyRecord) -> list[Fact]:
    """Most records have none. Raises UnpostableRecord if the record is incomplete or out of range."""
    if isinstance(record, PaymentRecord):
        if _MONEY_SIGNALS.isdisjoint(record.signals) or record.intent.is_setup:
            return []
        facts = [] if _CAPTURES.isdisjoint(record.signals) else [_capture(record)]
        if not _AFTER_CAPTURE.isdisjoint(record.signals):
            facts += _capture_reversals(record) + _refunds(record) + _disputes(record)
    elif isinstance(record, MovementRecord):
        return [_movement(record)] if record.amount or record.fee or record.cost else []
    elif isinstance(record, PayoutRecord) and record.change in _PAYOUTS:
        facts = [_payout(record)]
    elif isinstance(record, CorrectionRecord):
        facts = [_correction(record)]
    else:
        return []
    for fact in facts:
        _require_currency(fact.source, fact.currency)
        if not (0 < fact.amount <= MAX_AMOUNT and 0 <= fact.fee <= MAX_AMOUNT and 0 <= fact.tax <= MAX_AMOUNT):
            raise UnpostableRecord(f"{fact.source} has an amount, fee or tax that is out of range")
    return facts


def _require_currency(source: str, currency: str) -> None:
    if currency not in EXPONENTS:
        raise UnpostableRecord(f"{source} is in {currency!r}, which is not a currency")


def _movement(record: MovementRecord) -> Fact:
    subject, allowed = record.subject, MOVEMENTS.get(record.kind)
    if allowed is None:
        raise UnpostableRecord(f"{record.kind!r} is not a kind of movement")
    _require_currency(subject.id, record.currency)
    if max(abs(record.amount), abs(record.fee), abs(record.cost)) > MAX_AMOUNT:
        raise UnpostableRecord(f"{subject.id} has an amount, fee or cost that is out of range")
    if (record.fee and "fee" not in allowed) or (record.cost and "cost" not in allowed):
        raise UnpostableRecord(f"{subject.id} has a fee or cost, which {record.kind} would leave unposted")
    return Fact(
        event_ids.for_movement(subject.id, subject.seq),
        record.kind,
        record.at_ms,
        subject.id,
        subject.seq,
        record.about,
        subject.merchant,
        record.provider,
        record.currency,
        record.amount,
        record.fee,
        cost=record.cost,
        covers=" ".join(record.covers),
    )


def correction_of(record: CorrectionRecord) -> Correction:
    """The correction in the record's approval. The poster and `audit` verify the signature, and this does not."""
    approval = record.approval
    if (record.subject.id, record.subject.seq) != (approval.proposal, 1):  # so one approval has one event id
        raise UnpostableRecord("its approval is another proposal's")
    try:
        correction = msgspec.json.decode(approval.content, type=Correction)
    except (msgspec.DecodeError, RecursionError):
        raise UnpostableRecord("what was approved is not a correction") from None
    if problems := corrections.find_problems(approval.kind, correction):
        raise UnpostableRecord(" ".join(problems))
    return correction


def _correction(record: CorrectionRecord) -> Fact:
    correction, proposal = correction_of(record), record.subject.id
    return Fact(
        proposal + event_ids.CORRECTION,
        corrections.FACT_KIND,
        record.at_ms,
        proposal,
        1,
        correction.clears.id if correction.clears else proposal,
        corrections.merchant_of(correction),
        "",
        correction.currency,
        corrections.total_debits(correction),
    )


def _payout(record: PayoutRecord) -> Fact:
    payout, (kind, suffix) = record.subject, _PAYOUTS[record.change]
    return Fact(
        payout.id + suffix,
        kind,
        record.at_ms,
        payout.id,
        payout.seq,
        payout.id,
        payout.merchant,
        "",
        payout.currency,
        payout.amount,
    )


def _capture(record: PaymentRecord) -> Fact:
    intent = record.intent
    for attempt in record.operations:
        if attempt.id == intent.attempt and attempt.terms is not None:
            return Fact(
                intent.id + event_ids.CAPTURED,
                "payment_captured",
                record.at_ms,
                intent.id,
                intent.seq,
                attempt.id,
                intent.merchant,
                attempt.provider,
                attempt.currency,
                attempt.captured,
                *fee_and_tax(attempt.captured, attempt.terms, attempt.fee_unit),
                attempt.terms.hold_days,
            )
    raise UnpostableRecord("it reports a capture, and lacks the attempt or its fee terms")


def _capture_reversals(record: PaymentRecord) -> list[Fact]:
    if Signal.CAPTURE_REVERSED not in record.signals:
        return []
    intent = record.intent
    rejected = [each for each in record.operations if each.resubmitting and each.kind is not Step.REFUND]
    if len(rejected) != 1:
        raise UnpostableRecord("it reverses a capture, and does not show which")
    # The attempt no longer says what was captured, so put the amount back to rebuild the capture's fact.
    as_captured = [replace(each, captured=rejected[0].amount) for each in record.operations]
    capture = _capture(replace(record, operations=tuple(as_captured)))
    return [replace(capture, event_id=intent.id + event_ids.CAPTURE_REVERSED, kind="capture_reversed", hold_days=0)]


def _refunds(record: PaymentRecord) -> list[Fact]:
    started = record.signals.count(Signal.REFUND_STARTED)
    failed = sum(signal in _REFUND_FAILURES for signal in record.signals)
    refunds = [each for each in record.operations if each.kind is Step.REFUND]
    new = refunds if started else []
    failures = [each for each in refunds if failed and each.state is State.FAILED]
    if (len(new), len(failures)) != (started, failed):
        raise UnpostableRecord("its refunds do not match its signals")
    return [
        _refund_or_dispute_fact(record, kind, refund, refund.fee_returned, refund.tax_returned)
        for kind, some in (("refund_created", new), ("refund_failed", failures))
        for refund in some
    ]


def _disputes(record: PaymentRecord) -> list[Fact]:
    if len({(each.amount, each.ordinal) for each in record.disputes}) < len(record.disputes):
        raise UnpostableRecord("two of its disputes have one amount and ordinal")
    facts = []
    for signal, status in _DISPUTES.items():
        if count := record.signals.count(signal):
            disputes = [each for each in record.disputes if status in (None, each.status)]
            if len(disputes) != count:
                raise UnpostableRecord("its disputes do not match its signals")
            facts += [_refund_or_dispute_fact(record, signal.value, dispute) for dispute in disputes]
    return facts


def _refund_or_dispute_fact(
    record: PaymentRecord, kind: str, part: Operation | Dispute, fee: int = 0, tax: int = 0
) -> Fact:
    intent = record.intent
    if isinstance(part, Dispute):
        template = event_ids.DISPUTE_OPENED if kind == "dispute_opened" else event_ids.DISPUTE_ENDED
        event_id = template % (intent.id, part.amount, part.ordinal)
    else:
        template = event_ids.REFUND_CREATED if kind == "refund_created" else event_ids.REFUND_FAILED
        event_id = template % (intent.id, part.id)
    return Fact(
        event_id,
        kind,
        record.at_ms,
        intent.id,
        intent.seq,
        part.id,
        intent.merchant,
        part.provider,
        intent.currency,
        part.amount,
        fee,
        tax,
    )
