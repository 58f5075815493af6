"""What attempts, captures, voids and refunds share: how one begins, takes a result, and becomes final."""

from typing import Any

from msgspec.structs import replace

from adapters.interface import Capabilities
from adapters.vocabulary import DEADLINE_MS, Reason, Result, Step
from gateway.core.ids import child_id
from gateway.events.objects import OPEN_STATES, Intent, Operation, State
from gateway.events.records import Payment, Source
from gateway.payments.lifecycle import Cause, IntentRefusal

MAX_OPERATIONS = 500  # a payment is read and changed as a whole, so it must stay small
# A provider *rolls a call forward* when it completes it later, after an error. Providers state no limit for that. They
# do it while clearing up after an incident, which takes days.
ROLL_FORWARD_S = 7 * 86_400

MOVE_MONEY = (Step.AUTHORIZE, Step.CAPTURE, Step.REFUND)
RECOVERED = "recovered"  # the raw code of what a shard's recovery has written
SENDER_LOST, CDE_SILENT = "sender_lost", "cde_silent"  # the raw codes of a reply that was lost inside Tillgate
# The raw codes of a failure that we concluded, and that the provider never stated.
NOT_FOUND, NOT_IN_FILES, NOT_RESUBMITTED = PRESUMED = ("not_found", "not_in_files", "not_resubmitted")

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


def begin_modification(
    payment: Payment, kind: Step, amount: int, capabilities: Capabilities, cause: Cause, **fields: Any
) -> Operation:
    """Begins a capture, void, refund or dispute answer on the latest attempt, at that attempt's provider."""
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
    window_s = max(capabilities.finality_s, capabilities.resubmission_s if operation.resubmitting else 0)
    return operation.since_ms + DEADLINE_MS + window_s * 1_000


def may_roll_forward(operation: Operation, capabilities: Capabilities) -> bool:
    """Whether the provider could yet move its money, however long it has had no record of it."""
    if operation.state is not State.UNKNOWN or operation.kind not in MOVE_MONEY or not operation.amount:
        return False
    if capabilities.rolls_forward or operation.reason is Reason.SERVER_ERROR or operation.raw_code == RECOVERED:
        return True
    # The reply that we lost may have been a 500. A buyer who never got a UPI link cannot pay, whatever it was.
    needs_link = operation.kind is Step.AUTHORIZE and capabilities.rail == "upi"
    return operation.raw_code in (SENDER_LOST, CDE_SILENT) and not needs_link


def takes_money_at_once(intent: Intent) -> bool:
    return intent.capture_method != "manual" and not intent.is_setup


def takes_or_returns_money(intent: Intent, operation: Operation) -> bool:
    """Whether it goes to the card scheme for clearing, and so into a settlement file."""
    return takes_money_at_once(intent) if operation.kind is Step.AUTHORIZE else operation.kind in MOVE_MONEY


def latest_attempt(payment: Payment) -> Operation:
    return payment.operation(payment.intent.attempt)


def open_operations(payment: Payment, *kinds: Step) -> list[Operation]:
    return [each for each in payment.operations if each.state in OPEN_STATES and (not kinds or each.kind in kinds)]
