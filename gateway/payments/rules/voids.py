"""Cancellations, and voids (authorization reversals) of a hold or of an attempt that waits for the buyer."""

from adapters.interface import Capabilities
from adapters.vocabulary import Outcome, Reason, Result, Step
from gateway.core.settings import Payments as Limits
from gateway.events.objects import Operation, State
from gateway.events.records import Payment, Signal, Source
from gateway.payments.lifecycle import Cause, IntentRefusal, allows, move, require
from gateway.payments.rules import attempts
from gateway.payments.rules.disputes import apply_parked_updates
from gateway.payments.rules.operations import begin_modification, is_refusal, latest_attempt, with_result

FIRST_VOID_RETRY_MS = 3_600_000  # when the provider refuses a void that a timer began
MAX_VOID_RETRY_DOUBLINGS = 7

_ATTEMPT_EXPIRED = Result(Outcome.HARD_DECLINE, Reason.ATTEMPT_EXPIRED)


def needs_void(payment: Payment) -> bool:
    return allows(payment, Signal.VOID_STARTED, Source.REQUEST)


def cancel(payment: Payment, motive: str | None, cause: Cause) -> Payment:
    """Cancels an intent that has nothing open at a provider, and so needs no void."""
    require(payment, Signal.CANCELED, "cancel")
    return move(payment, Signal.CANCELED, cause, canceled_ms=cause.at_ms, cancellation_reason=motive)


def void(payment: Payment, motive: str | None, capabilities: Capabilities, cause: Cause) -> Payment:
    if Step.VOID not in capabilities.steps:
        message = "The buyer could still pay this, and its provider cannot call it off. It will expire if unpaid."
        raise IntentRefusal(payment.intent, message)
    operation = begin_modification(payment, Step.VOID, payment.intent.amount, capabilities, cause, motive=motive)
    return move(payment, Signal.VOID_STARTED, cause, operation)


def voided(payment: Payment, operation: Operation, result: Result, cause: Cause, _limits: Limits) -> Payment:
    if operation.replaces and not (attempt := latest_attempt(payment)).doubted:
        return attempts.replaced(payment, attempt, with_result(operation, operation.state, result), cause)
    return end_unpaid(payment, Signal.VOIDED, operation.motive, cause, with_result(operation, State.SUCCEEDED, result))


def void_failed(payment: Payment, operation: Operation, result: Result, cause: Cause, limits: Limits) -> Payment:
    """Returns the intent to where it was, or applies an approval that arrived while the void was open."""
    intent, attempt = payment.intent, latest_attempt(payment)
    failed = with_result(operation, State.FAILED, result)
    changes = {}
    if operation.request is None:
        earlier = sum(each.kind is Step.VOID and each.request is None for each in payment.operations) - 1
        changes["next_void_ms"] = cause.at_ms + FIRST_VOID_RETRY_MS * 2 ** min(earlier, MAX_VOID_RETRY_DOUBLINGS)
        changes["refused_voids"] = intent.refused_voids + is_refusal(result)
    if attempt.state is State.SUCCEEDED:
        return move(payment, Signal.VOID_FAILED, cause, failed, **changes)
    if attempt.outcome is not Outcome.APPROVED and intent.action is not None:
        return move(payment, Signal.ATTEMPT_VOID_FAILED, cause, failed, **changes)
    payment = move(payment, Signal.VOID_FAILED_UNDECIDED, cause, failed, **changes)
    if attempt.outcome is not Outcome.APPROVED:
        return payment
    return attempts.approved(payment, attempt, Result(Outcome.APPROVED, raw_code=attempt.raw_code), cause, limits)


def end_unpaid(payment: Payment, signal: Signal, motive: str | None, cause: Cause, *parts: Operation) -> Payment:
    """Cancels the intent with `signal`, and fails its attempt unless that had been authorized."""
    attempt = latest_attempt(payment)
    if attempt.state is not State.SUCCEEDED:
        attempt = with_result(attempt, State.FAILED, _ATTEMPT_EXPIRED)
    changes = {"canceled_ms": cause.at_ms, "cancellation_reason": motive, "action": None, "expires_ms": None}
    return apply_parked_updates(move(payment, signal, cause, attempt, *parts, **changes), cause)
