"""What every kind of operation shares: how one begins, and how a result is written on it."""

from typing import Any

from msgspec.structs import replace

from adapters.interface import Capabilities
from adapters.vocabulary import DEADLINE_MS, Reason, Result, Step
from gateway.core.ids import child_id
from gateway.events.objects import OPEN_STATES, Intent, Operation, State
from gateway.events.records import Payment, Source
from gateway.payments.lifecycle import Cause, IntentRefusal

MAX_OPERATIONS = 500  # a payment is read and changed as a whole, so it must stay small

_PREFIXES = {Step.AUTHORIZE: "ch_", Step.REFUND: "re_"}


def begin(payment: Payment, kind: Step, amount: int, provider: str, cause: Cause, **fields: Any) -> Operation:
    intent = payment.intent
    if len(payment.operations) >= MAX_OPERATIONS and cause.source is Source.REQUEST:
        message = f"{intent.id} has had {MAX_OPERATIONS} attempts, refunds and other operations, which is the limit."
        raise IntentRefusal(intent, message, "charge_exceeds_transaction_limit")
    prefix = "setatt_" if intent.is_setup and kind is Step.AUTHORIZE else _PREFIXES.get(kind, "op_")
    return Operation(
        child_id(prefix, intent.id, cause.at_us),
        kind,
        State.SENDING,
        amount,
        intent.currency,
        provider,
        cause.real_ms + DEADLINE_MS,
        cause.at_ms + DEADLINE_MS,
        cause.request,
        **fields,
    )


def follow(
    payment: Payment, kind: Step, amount: int, capabilities: Capabilities, cause: Cause, **fields: Any
) -> Operation:
    """An operation on the intent's latest attempt, at the provider that has it."""
    attempt = latest_attempt(payment)
    if kind not in capabilities.steps:
        message = f"The provider of this payment cannot {kind} it."
        raise IntentRefusal(payment.intent, message, "operation_unsupported")
    return begin(payment, kind, amount, attempt.provider, cause, attempt=attempt.id, **fields)


def with_result(operation: Operation, state: State, result: Result, **fields: Any) -> Operation:
    return replace(
        operation,
        state=state,
        outcome=result.outcome,
        reason=result.reason,
        raw_code=result.raw_code,
        provider_ref=result.provider_ref or operation.provider_ref,
        **fields,
    )


def is_refusal(decline: Result) -> bool:
    """Whether the provider considered the operation and said no, rather than never getting as far as that."""
    return not decline.blames_provider and decline.reason is not Reason.NOT_SENT


def final_at_ms(operation: Operation, capabilities: Capabilities) -> int:
    """From then on, a provider that has no record of the operation never will have."""
    return operation.since_ms + DEADLINE_MS + capabilities.finality_s * 1_000


def takes_money_at_once(intent: Intent) -> bool:
    return intent.capture_method != "manual" and not intent.is_setup


def latest_attempt(payment: Payment) -> Operation:
    return payment.operation(payment.intent.attempt)


def open_operations(payment: Payment, *kinds: Step) -> list[Operation]:
    return [each for each in payment.operations if each.state in OPEN_STATES and (not kinds or each.kind in kinds)]
