"""What a timer may end: stale holds and abandoned challenges. It never ends an operation that may have taken money."""

from msgspec.structs import replace

from adapters.interface import Capabilities
from adapters.vocabulary import Reason, Step, unknown
from gateway.core.settings import Payments as Limits
from gateway.events.objects import Intent, Operation, State, Status
from gateway.events.records import Payment, Signal
from gateway.payments.lifecycle import Cause
from gateway.payments.rules.attempts import is_startable, mark_unknown
from gateway.payments.rules.operations import final_at_ms, may_roll_forward, open_operations, takes_money_at_once
from gateway.payments.rules.voids import end_unpaid, void

MAX_REFUSED_VOIDS = 3  # after these, an authorization is left to expire at the issuer; it has moved no money


def expiry_due_ms(intent: Intent) -> int | None:
    if intent.session is not None and is_startable(intent):
        return intent.session.expires_ms
    if intent.expires_ms is None or intent.status not in (Status.REQUIRES_ACTION, Status.REQUIRES_CAPTURE):
        return None
    return max(intent.expires_ms, intent.next_void_ms or 0)


def expire(payment: Payment, capabilities: Capabilities, cause: Cause) -> Payment:
    intent = payment.intent
    due_ms = expiry_due_ms(intent)
    if due_ms is None or cause.at_ms < due_ms:
        return payment
    held = intent.status is Status.REQUIRES_CAPTURE
    if _will_void(intent, capabilities):
        return void(payment, "automatic" if held else "abandoned", capabilities, cause)
    return end_unpaid(payment, Signal.EXPIRED, "automatic", cause) if held else payment


def on_still_pending(payment: Payment, capabilities: Capabilities, asked_ms: int, cause: Cause) -> Payment:
    """The provider says that the buyer has not acted. That is final if the buyer's time was up when we asked."""
    if _is_too_late_to_act(payment.intent, capabilities, asked_ms):
        return end_unpaid(payment, Signal.EXPIRED, "abandoned", cause)
    return payment


def on_no_answer(
    payment: Payment, operation_id: str, capabilities: Capabilities, cause: Cause, limits: Limits
) -> Payment:
    """The provider takes no inquiries, or did not answer one about this operation.

    An operation that moves money stays open, because the settlement files will decide it. An uncaptured authorization,
    a card check or a void is in no file, so it has to end here.
    """
    intent, operation = payment.intent, payment.operation(operation_id)
    if _is_too_late_to_act(intent, capabilities, cause.at_ms):
        return mark_unknown(payment, operation, unknown(Reason.TIMEOUT, "no_word_of_the_buyer"), cause)
    if takes_money_at_once(intent) or operation.state not in (State.UNKNOWN, State.WAITING):
        return payment
    if operation.kind is Step.VOID:
        if cause.at_ms < operation.since_ms + limits.authorization_lifetime_s * 1_000:
            return payment
        return end_unpaid(payment, Signal.EXPIRED, operation.motive, cause, replace(operation, state=State.FAILED))
    return _void_or_expire(payment, operation, capabilities, cause)


def on_not_found(payment: Payment, operation_id: str, capabilities: Capabilities, cause: Cause) -> Payment:
    """The provider has no record of an operation, but may yet complete it. If it is an attempt, it is voided."""
    operation = payment.operation(operation_id)
    return (
        _void_or_expire(payment, operation, capabilities, cause)
        if may_roll_forward(operation, capabilities)
        else payment
    )


def _void_or_expire(payment: Payment, operation: Operation, capabilities: Capabilities, cause: Cause) -> Payment:
    intent = payment.intent
    if operation.kind is not Step.AUTHORIZE or intent.action is not None or open_operations(payment, Step.VOID):
        return payment
    if cause.at_ms < max(final_at_ms(operation, capabilities), intent.next_void_ms or 0):
        return payment
    if intent.is_setup or not _will_void(intent, capabilities):
        return payment if takes_money_at_once(intent) else end_unpaid(payment, Signal.EXPIRED, "automatic", cause)
    return void(payment, "automatic", capabilities, cause)


def _is_too_late_to_act(intent: Intent, capabilities: Capabilities, at_ms: int) -> bool:
    if intent.status is not Status.REQUIRES_ACTION or intent.expires_ms is None or _will_void(intent, capabilities):
        return False
    return at_ms >= intent.expires_ms + capabilities.finality_s * 1_000


def _will_void(intent: Intent, capabilities: Capabilities) -> bool:
    return Step.VOID in capabilities.steps and intent.refused_voids < MAX_REFUSED_VOIDS
