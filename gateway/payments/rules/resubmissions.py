"""Captures and refunds that the card scheme rejects after the provider approved them, and capture reversals.

The provider may resubmit such an operation for days. So it is reopened, and its money stays booked until it ends: a
refund still counts against its charge, and a payment holds its order and cannot be refunded. A capture that is never
resubmitted is reversed, which cancels the intent.
"""

from msgspec.structs import replace

from adapters.vocabulary import Outcome, Result, Step
from gateway.core.settings import Payments as Limits
from gateway.events.objects import Operation, State
from gateway.events.records import Payment, Signal
from gateway.payments.lifecycle import Cause, move
from gateway.payments.rules.operations import latest_attempt, with_result

_REJECTED = Result(Outcome.PENDING, raw_code="rejected_by_scheme")


def may_reopen(payment: Payment, operation: Operation) -> bool:
    """A dispute shows that the capture did reach the buyer's bank."""
    return operation.state is State.SUCCEEDED and (operation.kind is Step.REFUND or not payment.disputes)


def reopen(payment: Payment, operation: Operation, event_ms: int, cause: Cause) -> Payment:
    waiting = with_result(
        operation, State.WAITING, _REJECTED, resubmitting=True, event_ms=event_ms, since_ms=cause.at_ms
    )
    signal = Signal.REFUND_REOPENED if operation.kind is Step.REFUND else Signal.CAPTURE_REOPENED
    return move(payment, signal, cause, waiting)


def recaptured(payment: Payment, operation: Operation, result: Result, cause: Cause, _limits: Limits) -> Payment:
    return move(payment, Signal.RECAPTURED, cause, with_result(operation, State.SUCCEEDED, result))


def capture_reversed(payment: Payment, operation: Operation, result: Result, cause: Cause, _limits: Limits) -> Payment:
    """`operation` is a capture, or an attempt that was captured at once. Neither can be made again."""
    failed = with_result(operation, State.FAILED, result)
    parts = [failed] if operation.kind is Step.AUTHORIZE else [latest_attempt(payment), failed]
    parts[0] = replace(parts[0], captured=0)
    ending = {"canceled_ms": cause.at_ms, "cancellation_reason": "automatic", "amount_received": 0}
    return move(payment, Signal.CAPTURE_REVERSED, cause, *parts, **ending)
