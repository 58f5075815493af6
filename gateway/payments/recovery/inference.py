"""Infers what a payment's traces imply about one another. A refund, for example, shows that its attempt was paid."""

from collections.abc import Sequence
from itertools import pairwise

from msgspec.structs import replace

from gateway.core.ids import child_id, created_ms, created_us
from gateway.events.fees import FEE_UNITS, fee_and_tax
from gateway.events.objects import FeeTerms, State
from gateway.events.records import Payment
from gateway.payments.recovery.traces import Trace, kind_of, merge

_WHOLE_BPS = 10_000
_STAGES = {"authorize": 0, "capture": 0, "void": 0, "refund": 1, "dispute": 1, "cancellation": 2}


def timeline(payment: Payment | None, traces: Sequence[Trace]) -> list[Trace]:
    """One trace for each operation that the shard or another store knows, in the order in which they began."""
    found = sorted(merge([*_surviving(payment), *traces]), key=_order)
    attempts = [each for each in found if each.kind == "authorize"]
    if not attempts:
        return found
    attempt = attempts[-1]
    later = found[found.index(attempt) + 1 :]
    is_paid = bool(attempt.captured) or any(each.kind in ("refund", "dispute") for each in later)
    captures = [each for each in later if each.kind == "capture"]
    is_manual = bool(captures) or attempt.is_manual
    if is_manual is None:
        is_manual = payment is not None and payment.intent.capture_method == "manual"
    ending = attempt.ending or ("succeeded" if is_paid or captures else None)
    implied = {attempt.id: replace(attempt, is_manual=is_manual, ending=ending)}
    steps = [each for each in later if _STAGES[each.kind] == 0]
    for each in steps:  # a hold takes one at a time, and one that succeeds is its last
        if each.ending is None and (each is not steps[-1] or (is_paid and each.kind == "void")):
            implied[each.id] = replace(each, ending="failed")
    if is_manual and is_paid:
        implied[attempt.id] = replace(implied[attempt.id], ending="succeeded")
        if capture := _capture_of(attempt, [implied.get(each.id, each) for each in steps]):
            implied[capture.id] = capture
    for before, void in pairwise(found):
        if (before.kind, before.ending, void.kind) == ("authorize", "failed", "void") and void.ending != "failed":
            implied[before.id] = replace(implied.get(before.id, before), ending=None)  # it is the void that ends it
            if before is attempt:
                implied[void.id] = replace(void, ending="succeeded")
    return sorted(({each.id: each for each in found} | implied).values(), key=_order)


def _surviving(payment: Payment | None) -> list[Trace]:
    if payment is None:
        return []
    intent = payment.intent
    return [
        Trace(
            each.id,
            kind,
            intent.id,
            intent.merchant,
            each.provider,
            each.currency,
            each.amount,
            "failed" if each.state is State.FAILED and not each.resubmitting else None,
            is_manual=intent.capture_method == "manual" if each.id == intent.attempt else None,
        )
        for each in payment.operations
        if (kind := kind_of(each.kind))
    ]


def _order(trace: Trace) -> tuple[int, int]:
    return _STAGES[trace.kind], created_us(trace.id)


def _capture_of(attempt: Trace, steps: Sequence[Trace]) -> Trace | None:
    """The capture that took a hold's money. If only the ledger knows of it, its id is lost, so it gets a new one."""
    ending = "reversed" if attempt.ending == "reversed" else "succeeded"
    if steps and (last := steps[-1]).kind == "capture" and last.ending != "failed":
        if last.ending in (None, "succeeded"):
            return replace(last, ending=ending, ended_ms=attempt.ended_ms or last.ended_ms)
        return last
    if not attempt.captured:
        return None
    at_us = max((attempt.ended_ms or 0) * 1_000, created_us((attempt, *steps)[-1].id) + 1)
    owner = attempt.intent, attempt.merchant, attempt.provider, attempt.currency
    capture = Trace(child_id("op_", attempt.intent, at_us), "capture", *owner, attempt.captured)
    return replace(capture, ending=ending, ended_ms=attempt.ended_ms or created_ms(capture.id))


def fee_unit_for(attempt: Trace) -> int:
    """The unit to which fees are rounded: the currency's, unless the books show an older, finer rounding."""
    unit = FEE_UNITS.get(attempt.currency, 1)
    return 1 if (attempt.fee or 0) % unit or (attempt.tax or 0) % unit else unit


def terms_for(attempt: Trace, present: FeeTerms) -> FeeTerms:
    """The merchant's present fee terms or, if those have changed, terms that reproduce the fee in the books."""
    terms = replace(present, hold_days=present.hold_days if attempt.hold_days is None else attempt.hold_days)
    captured, fee, tax = attempt.captured, attempt.fee, attempt.tax
    if not captured or fee is None:
        return terms
    rate = terms.tax_bps if tax is None or not fee else min(tax * _WHOLE_BPS // fee, _WHOLE_BPS)
    # The second fixed fee is for a payment so small that the fee and its tax took all of it.
    flat = [
        replace(terms, rate_bps=0, fixed=fixed, tax_bps=bps)
        for fixed in (fee, captured)
        for bps in (rate, rate + 1, _WHOLE_BPS)
    ]
    for each in (terms, *flat):
        its_fee, its_tax = fee_and_tax(captured, each, fee_unit_for(attempt))
        if its_fee == fee and tax in (None, its_tax):
            return each
    return terms
