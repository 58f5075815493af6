"""Turns a provider's word on an operation into a change, whichever channel brought it.

Only an open operation takes an outcome, and an intent has one live attempt at most. So late word of an old
attempt, or word that comes twice or out of order, cannot move the intent.
"""

from collections.abc import Callable, Mapping

from msgspec.structs import replace

from adapters.interface import Capabilities
from adapters.vocabulary import Notice, Outcome, Reason, Result, Step, not_sent, unknown
from gateway.core.settings import Payments as Limits
from gateway.events.objects import OPEN_STATES, Operation, State
from gateway.events.records import Payment, Signal, with_part
from gateway.payments.lifecycle import Cause, allows, ignore, move
from gateway.payments.rules import attempts, disputes, holds, lapses, refunds
from gateway.payments.rules.operations import final_at_ms, with_result

Rule = Callable[[Payment, Operation, Result, Cause, Limits], Payment]

# Past its deadline, the sender has this long to commit what it heard before anyone takes it for dead.
SENDER_GRACE_MS = 1_500

_ENDINGS: Mapping[Step, tuple[Rule, Rule]] = {
    # kind: when approved, when declined
    Step.AUTHORIZE: (attempts.approved, attempts.declined),
    Step.CAPTURE: (holds.captured, holds.capture_failed),
    Step.VOID: (holds.voided, holds.void_failed),
    Step.REFUND: (refunds.refunded, refunds.failed),
    Step.EVIDENCE: (disputes.answered, disputes.answer_failed),
    Step.CONCEDE: (disputes.answered, disputes.answer_failed),
}
_MOVE_MONEY = (Step.AUTHORIZE, Step.CAPTURE, Step.REFUND)
_DECIDED = {
    Outcome.APPROVED: State.SUCCEEDED,
    Outcome.SOFT_DECLINE: State.FAILED,
    Outcome.HARD_DECLINE: State.FAILED,
}


def is_in_flight(operation: Operation, real_ms: int) -> bool:
    return operation.state is State.SENDING and real_ms < operation.deadline_real_ms + SENDER_GRACE_MS


def hear(payment: Payment, operation_id: str, result: Result, cause: Cause, limits: Limits) -> Payment:
    """Gives back `payment` itself where there is nothing new in `result`."""
    operation = payment.operation(operation_id)
    decided = _DECIDED.get(result.outcome)
    if operation.state not in OPEN_STATES:
        return _hear_after_the_end(payment, operation, decided, result, cause, limits)
    if operation.state is State.SENDING and not is_in_flight(operation, cause.real_ms):
        operation = replace(operation, doubted=True)
    if decided is not None:
        on_approval, on_decline = _ENDINGS[operation.kind]
        rule = on_approval if decided is State.SUCCEEDED else on_decline
        return disputes.unpark(rule(payment, operation, result, cause, limits), cause)
    if result.outcome is Outcome.PENDING:
        if result.action is not None and operation.kind is Step.AUTHORIZE:
            acting = attempts.action_required(payment, operation, result, result.action, cause, limits)
            return disputes.unpark(acting, cause)
        if operation.state is not State.WAITING:
            waiting = with_result(operation, State.WAITING, result, since_ms=cause.at_ms)
            return move(payment, Signal.ACCEPTED, cause, waiting)
    elif operation.state is State.SENDING and allows(payment, Signal.UNKNOWN, cause.source):
        since_ms = min(cause.at_ms, operation.since_ms)
        doubted = with_result(operation, State.UNKNOWN, result, doubted=True, since_ms=since_ms)
        return move(payment, Signal.UNKNOWN, cause, doubted)
    return payment


def _hear_after_the_end(
    payment: Payment, operation: Operation, decided: State | None, result: Result, cause: Cause, limits: Limits
) -> Payment:
    if decided is None or decided is operation.state:
        fuller = replace(
            operation,
            provider_ref=operation.provider_ref or result.provider_ref,
            network_ref=operation.network_ref or result.network_ref,
        )
        return payment if fuller == operation else move(payment, Signal.AGREED, cause, fuller)
    reversed_refund = operation.kind is Step.REFUND and decided is State.FAILED
    if reversed_refund and allows(payment, Signal.REFUND_REVERSED, cause.source):
        return refunds.failed(payment, operation, result, cause, limits)
    note = f"{result.outcome} for {operation.id}, which had already {operation.state}"
    paid_after_all = operation.kind is Step.AUTHORIZE and decided is State.SUCCEEDED
    intent = payment.intent
    twice = intent.doubly_answered
    if operation.kind in _MOVE_MONEY and operation.id not in twice and not intent.is_setup:
        twice = (*twice, operation.id)
    contradicted = operation.id if paid_after_all else intent.contradicted
    return ignore(payment, cause, note, contradicted=contradicted, doubly_answered=twice)


def hear_notice(payment: Payment, operation_id: str, notice: Notice, cause: Cause, limits: Limits) -> Payment:
    """For word that we did not ask for, which must first be shown to be about this money."""
    operation = payment.operation(operation_id)
    if notice.result is not None:
        differs = notice.amount not in (None, operation.amount) or notice.currency not in (None, operation.currency)
        if differs and not payment.intent.is_setup and notice.result.outcome is Outcome.APPROVED:
            ours, theirs = f"{operation.amount} {operation.currency}", f"{notice.amount} {notice.currency}"
            return ignore(payment, cause, f"approved for {theirs}, but {operation.id} is for {ours}")
        lacks_handle = operation.kind is Step.AUTHORIZE and operation.state in OPEN_STATES and not operation.prepared
        if lacks_handle and notice.prepared and notice.result.outcome is Outcome.APPROVED:
            # A restore has lost it, and a capture or a refund will need it.
            with_handle = replace(operation, prepared=notice.prepared)
            payment = replace(payment, operations=with_part(payment.operations, with_handle))
        payment = hear(payment, operation_id, notice.result, cause, limits)
    if notice.dispute is not None:
        attempt = payment.operation(operation.attempt or operation.id)
        payment = disputes.hear_news(payment, attempt, notice.dispute, cause)
    return payment


def note_agreement(payment: Payment, cause: Cause) -> Payment:
    """Replies and callbacks are recorded even when they change nothing."""
    return payment if payment.signals else move(payment, Signal.AGREED, cause)


def sender_died(
    payment: Payment, operation_id: str, capabilities: Capabilities | None, cause: Cause, limits: Limits
) -> Payment:
    """Without its provider's capabilities, the call must be taken to have been made."""
    operation = payment.operation(operation_id)
    if operation.state is not State.SENDING or is_in_flight(operation, cause.real_ms):
        return payment
    # The call that moves money is made only after the handle is committed, and there is none.
    prepares = capabilities is not None and Step.PREPARE in capabilities.steps
    unprepared = operation.kind is Step.AUTHORIZE and prepares and not operation.prepared
    result = not_sent("never_prepared") if unprepared else unknown(Reason.CONNECTION_LOST, "sender_lost")
    return hear(payment, operation_id, result, cause, limits)


def hear_inquiry(
    payment: Payment,
    operation_id: str,
    result: Result,
    capabilities: Capabilities,
    asked_ms: int,
    cause: Cause,
    limits: Limits,
) -> Payment:
    """That nothing was found, or nothing paid, is final only if the question was asked after finality."""
    if result.outcome is Outcome.NOT_FOUND:
        return hear_absence(payment, operation_id, "not_found", capabilities, asked_ms, cause, limits)
    heard = hear(payment, operation_id, result, cause, limits)
    if heard is payment and result.outcome is Outcome.PENDING and operation_id == payment.intent.attempt:
        return lapses.still_unpaid(payment, capabilities, asked_ms, cause)
    return heard


def hear_absence(
    payment: Payment,
    operation_id: str,
    raw_code: str,
    capabilities: Capabilities,
    as_of_ms: int,
    cause: Cause,
    limits: Limits,
) -> Payment:
    """The provider had no record of the operation as of a time, which means nothing until finality."""
    operation = payment.operation(operation_id)
    if operation.state not in (State.UNKNOWN, State.WAITING) or as_of_ms < final_at_ms(operation, capabilities):
        return payment
    buyer_could_act = operation.kind is Step.AUTHORIZE and payment.intent.action is not None
    if buyer_could_act and as_of_ms < (payment.intent.expires_ms or 0) + capabilities.finality_s * 1_000:
        return payment
    # Nobody has declined it, so it ends as an unknown does: with no second attempt.
    doubted = replace(payment, operations=with_part(payment.operations, replace(operation, doubted=True)))
    absent = Result(Outcome.SOFT_DECLINE, Reason.PROCESSING_ERROR, raw_code, blames_provider=True)
    return hear(doubted, operation_id, absent, cause, limits)
