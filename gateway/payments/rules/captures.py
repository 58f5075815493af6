"""What becomes of an authorization or of an attempt that waits for the buyer: a capture or a void."""

from msgspec import UNSET
from msgspec.structs import replace

from adapters.interface import Capabilities
from adapters.vocabulary import Outcome, Reason, Result, Step
from gateway.core.errors import Refusal
from gateway.core.params import invalid
from gateway.core.settings import Payments as Limits
from gateway.events.objects import Operation, State
from gateway.events.records import Payment, Signal, Source
from gateway.payments.lifecycle import Cause, IntentRefusal, allows, move, require
from gateway.payments.rules import attempts
from gateway.payments.rules.disputes import apply_parked_updates
from gateway.payments.rules.operations import begin_modification, is_refusal, latest_attempt, with_result
from gateway.wire import params as wire
from gateway.wire.amounts import read_amount

FIRST_VOID_RETRY_MS = 3_600_000  # of a void that expiry began
MAX_VOID_RETRY_DOUBLINGS = 7

_ATTEMPT_EXPIRED = Result(Outcome.HARD_DECLINE, Reason.ATTEMPT_EXPIRED)


def check_capturable(payment: Payment) -> None:
    require(payment, Signal.CAPTURE_STARTED, "capture")


def capture(payment: Payment, params: wire.Capture, capabilities: Capabilities, cause: Cause) -> Payment:
    intent = payment.intent
    if not params.final_capture:
        raise invalid("final_capture", "true, because an authorization is captured once and the rest is released")
    if intent.expires_ms is not None and cause.at_ms >= intent.expires_ms:
        raise IntentRefusal(intent, "This authorization has expired.", "charge_expired_for_capture")
    amount = intent.amount
    if params.amount_to_capture is not UNSET:
        amount = read_amount(params.amount_to_capture, intent.currency, "amount_to_capture")
    if amount > intent.amount:
        raise Refusal("amount_too_large", "amount_to_capture is more than was authorized.", param="amount_to_capture")
    operation = begin_modification(payment, Step.CAPTURE, amount, capabilities, cause)
    metadata = wire.merge_metadata(intent.metadata, params.metadata)
    return move(payment, Signal.CAPTURE_STARTED, cause, operation, metadata=metadata)


def captured(payment: Payment, operation: Operation, result: Result, cause: Cause, _limits: Limits) -> Payment:
    attempt = replace(latest_attempt(payment), captured=operation.amount, moved_ms=cause.at_ms)
    done = with_result(operation, State.SUCCEEDED, result)
    return move(payment, Signal.CAPTURED, cause, attempt, done, amount_received=operation.amount, expires_ms=None)


def capture_failed(payment: Payment, operation: Operation, result: Result, cause: Cause, _limits: Limits) -> Payment:
    return move(payment, Signal.CAPTURE_FAILED, cause, with_result(operation, State.FAILED, result))


def needs_void(payment: Payment) -> bool:
    return allows(payment, Signal.VOID_STARTED, Source.REQUEST)


def cancel(payment: Payment, motive: str | None, cause: Cause) -> Payment:
    """For an intent with nothing at a provider."""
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
    attempt = latest_attempt(payment)
    if attempt.state is not State.SUCCEEDED:
        attempt = with_result(attempt, State.FAILED, _ATTEMPT_EXPIRED)
    changes = {"canceled_ms": cause.at_ms, "cancellation_reason": motive, "action": None, "expires_ms": None}
    return apply_parked_updates(move(payment, signal, cause, attempt, *parts, **changes), cause)
