"""Captures of an authorization, in full or in part. `resubmissions.py` has the reversal of a capture."""

from msgspec import UNSET
from msgspec.structs import replace

from adapters.interface import Capabilities
from adapters.vocabulary import Result, Step
from gateway.core.errors import Refusal
from gateway.core.params import invalid
from gateway.core.settings import Payments as Limits
from gateway.events.objects import Operation, State
from gateway.events.records import Payment, Signal
from gateway.payments.lifecycle import Cause, IntentRefusal, move, require
from gateway.payments.rules.operations import begin_modification, latest_attempt, with_result
from gateway.wire import params as wire
from gateway.wire.amounts import read_amount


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
