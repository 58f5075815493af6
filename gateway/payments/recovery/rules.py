"""Decides the next record that brings a payment closer to its traces. It does no I/O."""

from collections.abc import Callable, Mapping, Sequence
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from adapters.vocabulary import DEADLINE_MS, DisputeNews, Notice, Outcome, Reason, Result, Step, unknown
from gateway.core.ids import created_ms
from gateway.core.settings import Payments as Limits
from gateway.events.fees import fee_and_tax_to_return
from gateway.events.objects import OPEN_STATES, Dispute, FeeTerms, Intent, Operation, State, Status
from gateway.events.records import Payment, Signal
from gateway.payments.lifecycle import Cause, allows, move
from gateway.payments.recovery.inference import fee_unit_for, terms_for, timeline
from gateway.payments.recovery.traces import Trace, approves
from gateway.payments.rules import disputes, outcomes, resubmissions, sessions
from gateway.payments.rules.operations import RECOVERED, latest_attempt, open_operations

_STARTS: Mapping[str, Signal] = {
    "capture": Signal.CAPTURE_STARTED,
    "void": Signal.VOID_STARTED,
    "refund": Signal.REFUND_STARTED,
}


class TraceConflict(Exception):
    """A trace contradicts the payment as the shard has it, or is too incomplete. The message says which."""


class RecoveryStep(Struct, frozen=True):
    after: Payment
    begins: Trace | None = None  # the operation, whose request and key go with this record


class RemainingConflicts(Struct, frozen=True):
    """There is nothing more to commit. `found` has the traces that could not be applied, each with why."""

    found: list[tuple[Trace, str]]


def blank_payment(trace: Trace) -> Payment:
    """A placeholder for an intent that the shard lacks. Its first attempt gives it an amount."""
    return Payment(Intent(trace.intent, trace.merchant, 0, Status.REQUIRES_PAYMENT_METHOD, 0, trace.currency))


def next_change(
    payment: Payment, traces: Sequence[Trace], terms_in: Callable[[str], FeeTerms], cause: Cause, limits: Limits
) -> RecoveryStep | RemainingConflicts:
    """`terms_in` gives the merchant's present terms in a currency."""
    conflicts = []
    history = timeline(payment if payment.intent.seq else None, traces)
    opened = {each.amount for each in history if each.kind == "dispute"}
    if (parked := tuple(each for each in payment.intent.parked if each.amount not in opened)) != payment.intent.parked:
        return RecoveryStep(move(payment, Signal.AGREED, cause, parked=parked))  # or they would be opened under new ids
    for trace in history:
        # At a real time of 0 every call is in flight, so an outcome that is known is not taken to have been in doubt.
        then = replace(cause, at_ms=trace.ended_ms or created_ms(trace.id), real_ms=0)
        try:
            if change := _catch_up(payment, trace, terms_in, then, cause, limits):
                return change
        except TraceConflict as conflict:
            conflicts.append((trace, str(conflict)))
    for trace in history:  # last, since it ends a payment that may have had refunds
        if trace.ending == "reversed" and (after := _reverse_capture(payment, trace, cause, limits)):
            return RecoveryStep(after)
    for operation in open_operations(payment):
        if operation.state is State.SENDING:  # even with no handle: it may have got one after the backup
            return RecoveryStep(
                outcomes.apply_result(payment, operation.id, unknown(Reason.CONNECTION_LOST, RECOVERED), cause, limits)
            )
    # An open Checkout Session may have been expired or completed since the copy, and have left no trace.
    if (closing := sessions.cut_short(payment, Signal.AGREED, cause)) is not payment:
        return RecoveryStep(closing)
    return RemainingConflicts(conflicts)


def applicable_notice(
    payment: Payment, operation_id: str, notice: Notice, received_ms: int, closed_ms: int
) -> Notice | None:
    """Adjusts or drops a stored callback's notice that the recovered payment has already moved past.

    A win that is later than `closed_ms` came from these same callbacks, which are applied in order.
    """
    operation, update = payment.operation(operation_id), notice.dispute
    if update is not None:
        for dispute in payment.disputes:
            is_same = dispute.provider_ref == update.provider_ref or (
                dispute.from_file and dispute.amount == update.amount
            )
            if is_same and dispute is payment.disputes[-1] and received_ms <= (dispute.won_ms or 0) <= closed_ms:
                # Otherwise a stage from before the win would look like a second chargeback.
                return replace(notice, dispute=replace(update, status="won"))
    elif operation.state is State.FAILED and (operation.kind is Step.REFUND or operation.resubmitting):
        is_approval = approves(notice) or (notice.submission is not None and not notice.submission.rejected)
        if is_approval and received_ms <= max(operation.moved_ms or 0, operation.since_ms):
            return None  # it was reversed afterwards, and this approval would look like a contradiction
    return notice


def _catch_up(
    payment: Payment, trace: Trace, terms_in: Callable[[str], FeeTerms], then: Cause, now: Cause, limits: Limits
) -> RecoveryStep | None:
    if trace.kind == "cancellation":
        if payment.intent.seq and allows(payment, Signal.CANCELED, then.source):
            return RecoveryStep(move(payment, Signal.CANCELED, then, canceled_ms=then.at_ms))
        return None
    if trace.kind == "dispute":
        after = _recover_dispute(payment, trace, then)
    elif operation := next((each for each in payment.operations if each.id == trace.id), None):
        after = _end_operation(payment, operation, trace, then, limits)
    elif trace.kind != "authorize":
        return RecoveryStep(_begin_modification(payment, trace, now), trace)
    elif payment.intent.attempt and created_ms(payment.intent.attempt) > created_ms(trace.id):
        if trace.ending == "failed":
            return None
        raise TraceConflict(f"the shard has gone on to another attempt, {payment.intent.attempt}")
    elif (after := _fail_previous_attempt(payment, then, limits)) is None:
        begun = _begin_attempt(payment, trace, terms_for(trace, terms_in(trace.currency)), now)
        if trace.ending == "failed":  # in one record, so that it never holds an order that another intent has paid
            begun = outcomes.apply_result(begun, trace.id, _failure(trace), then, limits)
        return RecoveryStep(begun, trace)
    return RecoveryStep(after) if after else None


def _operation(trace: Trace, amount: int, now: Cause) -> Operation:
    return Operation(
        trace.id,
        Step(trace.kind),
        State.SENDING,
        amount,
        trace.currency,
        trace.provider,
        now.real_ms - outcomes.SENDER_GRACE_MS,
        created_ms(trace.id) + DEADLINE_MS,
        trace.request,
        provider_ref=trace.provider_ref,
        recovered=True,
    )


def _failure(trace: Trace) -> Result:
    return Result(Outcome.HARD_DECLINE, trace.reason or Reason.GENERIC_DECLINE, RECOVERED, trace.provider_ref)


def _fail_previous_attempt(payment: Payment, then: Cause, limits: Limits) -> Payment | None:
    """A later attempt shows that the one before it was declined or voided."""
    if not (attempts := open_operations(payment, Step.AUTHORIZE)) or attempts[0].doubted or attempts[0].resubmitting:
        return None
    if voids := open_operations(payment, Step.VOID):
        payment = move(payment, Signal.AGREED, then, *[replace(each, state=State.SUCCEEDED) for each in voids])
    declined = Result(Outcome.HARD_DECLINE, Reason.GENERIC_DECLINE, RECOVERED)
    return outcomes.apply_result(payment, attempts[0].id, declined, then, limits)


def _begin_attempt(payment: Payment, trace: Trace, terms: FeeTerms, now: Cause) -> Payment:
    intent = payment.intent
    if not allows(payment, Signal.METHOD_SET, now.source):
        raise TraceConflict(f"its intent is {intent.status}, and cannot have had another attempt")
    is_manual = intent.capture_method == "manual" if trace.is_manual is None else trace.is_manual
    captured = trace.captured or 0
    amount = trace.amount or (max(intent.amount, captured) if is_manual else captured)
    wanted = {
        "amount": amount,
        "currency": trace.currency,
        "order_reference": trace.order_reference or intent.order_reference,
        "collections": intent.collections or trace.collections,
    }
    if is_manual != (intent.capture_method == "manual"):
        wanted["capture_method"] = "manual" if is_manual else "automatic"
    if changed := {name: value for name, value in wanted.items() if getattr(intent, name) != value}:
        payment = move(payment, Signal.REVISED if intent.seq else Signal.CREATED, now, **changed)
    attempt = replace(
        _operation(trace, amount, now),
        terms=terms,
        fee_unit=fee_unit_for(trace),
        prepared=trace.prepared,
        customer=intent.customer,
    )
    return move(move(payment, Signal.METHOD_SET, now), Signal.CONFIRMED, now, attempt, attempt=attempt.id, failure=None)


def _begin_modification(payment: Payment, trace: Trace, now: Cause) -> Payment:
    """Begins a capture, a void or a refund."""
    signal = _STARTS[trace.kind]
    if payment.intent.attempt is None:
        raise TraceConflict("nothing is known of the attempt that it belongs to")
    if not allows(payment, signal, now.source):
        raise TraceConflict(f"its payment is {payment.intent.status}, as far as is known")
    attempt, amount = latest_attempt(payment), trace.amount or 0
    operation = replace(_operation(trace, amount, now), attempt=attempt.id)
    if amount > (attempt.captured - attempt.refunded if trace.kind == "refund" else attempt.amount):
        raise TraceConflict("it is for more than its payment has left")
    if trace.kind != "refund":
        return move(payment, signal, now, operation)
    fee, tax = fee_and_tax_to_return(attempt, payment.operations, amount)
    fee, tax = fee if trace.fee is None else trace.fee, tax if trace.tax is None else trace.tax
    refund = replace(operation, fee_returned=fee, tax_returned=tax)
    return move(payment, signal, now, replace(attempt, refunded=attempt.refunded + amount), refund)


def _end_operation(payment: Payment, operation: Operation, trace: Trace, then: Cause, limits: Limits) -> Payment | None:
    if trace.prepared and operation.kind is Step.AUTHORIZE and not operation.prepared:
        return move(payment, Signal.AGREED, then, replace(operation, prepared=trace.prepared))
    if trace.ending is None:
        return None
    if operation.state is State.FAILED:
        if trace.ending == "succeeded" and operation.kind is not Step.REFUND and not operation.resubmitting:
            raise TraceConflict("it succeeded, and the shard has since ended it as failed")
        return None
    # For an operation that is being resubmitted, a trace of success may predate the card scheme's rejection.
    if operation.state in OPEN_STATES and not operation.resubmitting:
        if trace.ending == "failed":
            return outcomes.apply_result(payment, trace.id, _failure(trace), then, limits)
        approval = Result(Outcome.APPROVED, raw_code=RECOVERED, provider_ref=trace.provider_ref)
        updated = outcomes.apply_result(payment, trace.id, approval, then, limits)
        return updated if updated.signals else None
    if operation.kind is Step.REFUND and trace.ending != "succeeded":
        return outcomes.apply_result(payment, trace.id, _failure(trace), then, limits)
    return None


def _reverse_capture(payment: Payment, trace: Trace, now: Cause, limits: Limits) -> Payment | None:
    """The card scheme rejected it, and its provider did not send it again."""
    operation = next((each for each in payment.operations if each.id == trace.id), None)
    if operation is None or operation.kind is Step.REFUND or operation.state is State.FAILED:
        return None
    then = replace(now, at_ms=trace.ended_ms or now.at_ms)
    if operation.resubmitting:
        return outcomes.apply_result(payment, trace.id, _failure(trace), then, limits)
    if resubmissions.may_reopen(payment, operation):
        return resubmissions.reopen(payment, operation, 0, then)
    return None


def _recover_dispute(payment: Payment, trace: Trace, then: Cause) -> Payment | None:
    known = [each for each in payment.disputes if (each.amount, each.ordinal) == (trace.amount, trace.ordinal)]
    if known and (trace.ending not in ("won", "lost") or trace.ending == known[0].status):
        return None
    if not allows(payment, Signal.DISPUTE_OPENED, then.source):
        raise TraceConflict(f"its payment is {payment.intent.status}, as far as is known")
    attempt = latest_attempt(payment)
    if not known:
        ref, amount = trace.provider_ref or trace.id, trace.amount or 0
        stage = 1 + sum(each.provider_ref == ref for each in payment.disputes)
        # Like one that a file opened, it takes its reason and its deadline from the first callback about it.
        opened = Dispute(trace.id, attempt.id, ref, "needs_response", amount, "general", provider=attempt.provider)
        opened = replace(opened, from_file=True, ordinal=trace.ordinal or 1, stage=stage)
        return move(payment, Signal.DISPUTE_OPENED, then, replace(attempt, disputed=True), opened)
    dispute = known[0]
    status: Literal["won", "lost"] = "won" if trace.ending == "won" else "lost"
    update = DisputeNews(dispute.provider_ref, status, dispute.amount, attempt.currency, stage=dispute.stage)
    updated = disputes.apply_dispute_update(payment, attempt, update, then, from_file=True)
    if updated.dispute(dispute.id).status != status:
        raise TraceConflict(f"it was {status}, and the shard has it as {dispute.status}")
    return updated
