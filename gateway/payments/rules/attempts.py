"""Attempts (authorizations): starting one, preparing it, failing over, and what its outcome does to the intent."""

from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace

from adapters.vocabulary import DEADLINE_MS, Action, Outcome, Reason, Result, Step, Usage
from gateway.core.settings import Payments as Limits
from gateway.events.fees import FEE_UNITS
from gateway.events.objects import (
    AttemptFailure,
    FeeTerms,
    Intent,
    NextAction,
    Operation,
    PaymentMethod,
    Routing,
    State,
    Status,
)
from gateway.events.records import Payment, Signal, Source
from gateway.payments.lifecycle import Cause, IntentRefusal, move, require
from gateway.payments.rules.operations import begin, is_refusal, open_operations, with_result

# An enum's member is slow to look up, and this is the buyer's path.
_AUTHORIZE, _SUCCEEDED, _ONCE = Step.AUTHORIZE, State.SUCCEEDED, Usage.ONCE
_CONFIRMED, _PAID = Signal.CONFIRMED, Signal.PAID


class ConfirmOptions(Struct, frozen=True, gc=False):
    """The options of one confirm request."""

    return_url: str | None = None
    off_session: bool = False
    refuse_action: bool = False
    buyers_choice: bool = False
    uses_sdk: bool = False


class Route(Struct, frozen=True, gc=False):
    provider: str
    routing: Routing
    has_reserve: bool  # there is another provider to fail over to


def check_confirmable(payment: Payment, limits: Limits) -> None:
    """Pages show these messages to the buyer."""
    require(payment, Signal.METHOD_SET, "confirm")
    if payment.intent.contradicted:
        message = "An earlier attempt was approved after it had failed, so this may be paid already. Do not pay again."
        raise IntentRefusal(payment.intent, message)
    if payment.intent.failed_confirms >= limits.max_failed_confirms:
        message = "This has been declined too many times, and nothing was charged. Go back to the shop and start again."
        raise IntentRefusal(payment.intent, message, "card_decline_rate_limit_exceeded")


def start(
    payment: Payment, method: PaymentMethod, options: ConfirmOptions, route: Route, terms: FeeTerms, cause: Cause
) -> Payment:
    intent = payment.intent
    attempt = begin(
        payment,
        _AUTHORIZE,
        intent.amount,
        route.provider,
        cause,
        method=method.id,
        customer=intent.customer,
        card=method.card,
        billing_details=method.billing_details,
        usage=_usage(intent, method, options),
        unattended=options.off_session or options.refuse_action,
        buyers_choice=options.buyers_choice,
        terms=terms,
        fee_unit=FEE_UNITS.get(intent.currency, 1),
        routing=route.routing,
    )
    return move(
        payment,
        _CONFIRMED,
        cause,
        attempt,
        attempt=attempt.id,
        failure=None,
        return_url=options.return_url,
        uses_sdk=options.uses_sdk,
    )


def _usage(intent: Intent, method: PaymentMethod, options: ConfirmOptions) -> Usage:
    if options.off_session:
        return Usage.OFF_SESSION
    if intent.setup_future_usage:
        return Usage.SAVING
    return Usage.SAVED if method.customer else _ONCE


def prepared(payment: Payment, attempt: Operation, handle: str, cause: Cause) -> Payment:
    """The call that moves money comes next, and gets a whole deadline of its own."""
    deadlines = {"deadline_real_ms": cause.real_ms + DEADLINE_MS, "since_ms": cause.at_ms + DEADLINE_MS}
    return move(payment, Signal.PREPARED, cause, replace(attempt, prepared=handle, **deadlines))


def may_fail_over(attempt: Operation, result: Result) -> bool:
    return attempt.state is State.SENDING and result.outcome is Outcome.SOFT_DECLINE and result.blames_provider


def fail_over(payment: Payment, attempt: Operation, result: Result, route: Route, cause: Cause) -> Payment:
    kept = ("method", "customer", "card", "billing_details", "usage", "unattended", "buyers_choice")
    fees = ("terms", "fee_unit")
    same = {name: getattr(attempt, name) for name in (*kept, *fees)}
    second = begin(payment, Step.AUTHORIZE, attempt.amount, route.provider, cause, routing=route.routing, **same)
    failed = with_result(attempt, State.FAILED, result)
    return move(payment, Signal.FAILED_OVER, cause, failed, second, attempt=second.id)


def approved(payment: Payment, attempt: Operation, result: Result, cause: Cause, limits: Limits) -> Payment:
    too_late: Sequence[Operation] = ()
    if len(payment.operations) > 1 and (voids := open_operations(payment, Step.VOID)):
        if cause.source is not Source.RECONCILIATION:
            # The void may yet undo it, so the approval is held on the open attempt until the void has failed.
            if attempt.outcome is Outcome.APPROVED:
                return payment
            held = with_result(attempt, State.WAITING, result, network_ref=result.network_ref)
            return move(payment, Signal.AUTHORIZED_DURING_VOID, cause, held)
        too_late = [replace(void, state=State.FAILED) for void in voids]
    network_ref, amount = result.network_ref or attempt.network_ref, attempt.amount
    if payment.intent.capture_method == "manual":
        done = with_result(attempt, _SUCCEEDED, result, network_ref=network_ref)
        expires_ms = cause.at_ms + limits.authorization_lifetime_s * 1_000
        return move(payment, Signal.AUTHORIZED, cause, done, *too_late, action=None, **_expiring(expires_ms))
    paid = with_result(attempt, _SUCCEEDED, result, network_ref=network_ref, captured=amount, moved_ms=cause.at_ms)
    return move(payment, _PAID, cause, paid, *too_late, amount_received=amount, action=None, expires_ms=None)


def _expiring(expires_ms: int) -> dict[str, int | None]:
    return {"expires_ms": expires_ms, "refused_voids": 0, "next_void_ms": None}


def mark_unknown(payment: Payment, attempt: Operation, result: Result, cause: Cause) -> Payment:
    """The buyer may have completed the action, and the provider does not say what came of it."""
    if payment.intent.status is not Status.REQUIRES_ACTION or attempt.state is not State.WAITING:
        return payment
    doubted = with_result(attempt, State.UNKNOWN, result, doubted=True, since_ms=cause.at_ms)
    return move(payment, Signal.UNKNOWN, cause, doubted, action=None, expires_ms=None)


def declined(payment: Payment, attempt: Operation, result: Result, cause: Cause, _limits: Limits) -> Payment:
    if (void := replacing_void(payment)) and not attempt.doubted:
        return replaced(payment, with_result(attempt, attempt.state, result), void, cause)
    failed = with_result(attempt, State.FAILED, result)
    soft = result.outcome is Outcome.SOFT_DECLINE
    failure = AttemptFailure(
        attempt.id, result.reason or Reason.GENERIC_DECLINE, soft, attempt.method or "", attempt.card
    )
    changes: dict[str, object] = {"failure": failure, "payment_method": None, "action": None, "expires_ms": None}
    voids = [replace(void, state=State.SUCCEEDED) for void in open_operations(payment, Step.VOID)]
    if attempt.doubted or voids:
        # The merchant was told not to retry and may have acted on that, so this intent takes no second attempt.
        changes |= {"canceled_ms": cause.at_ms, "cancellation_reason": voids[0].motive if voids else "automatic"}
        return move(payment, Signal.UNPAID, cause, failed, *voids, **changes)
    failed_confirms = payment.intent.failed_confirms + is_refusal(result)
    return move(payment, Signal.DECLINED, cause, failed, failed_confirms=failed_confirms, **changes)


def replacing_void(payment: Payment) -> Operation | None:
    """The open void, if any, that is ending an attempt so that another payment method can be tried."""
    return next((void for void in open_operations(payment, Step.VOID) if void.replaces), None)


def replaced(payment: Payment, attempt: Operation, void: Operation, cause: Cause) -> Payment:
    """Ends an attempt that was being voided to make way for another, now that the provider has ended it.

    It counts towards the intent's limit of declines, since a challenge tells a card tester as much as a decline does.
    """
    reason = Reason.ATTEMPT_REPLACED
    return move(
        payment,
        # If the void outlived its request, the merchant saw `processing` and must now see a failure. Otherwise the same
        # request goes straight on to the next attempt.
        Signal.VOIDED_FOR_REPLACEMENT if void.state is State.SENDING else Signal.DECLINED,
        cause,
        replace(attempt, state=State.FAILED, outcome=Outcome.HARD_DECLINE, reason=reason),
        replace(void, state=State.SUCCEEDED),
        failure=AttemptFailure(attempt.id, reason, False, attempt.method or "", attempt.card),
        failed_confirms=payment.intent.failed_confirms + 1,
        payment_method=None,
        action=None,
        expires_ms=None,
    )


def action_required(
    payment: Payment, attempt: Operation, result: Result, action: Action, cause: Cause, limits: Limits
) -> Payment:
    if payment.intent.action is not None or open_operations(payment, Step.VOID):
        return payment
    if attempt.unattended:
        # Nobody is ever shown the link, so the attempt cannot come to be paid.
        refused = replace(result, outcome=Outcome.HARD_DECLINE, reason=Reason.AUTHENTICATION_REQUIRED)
        return declined(payment, attempt, refused, cause, limits)
    page = f"{limits.public_url}/pay/{attempt.id}" if action.kind == "upi" else None
    intent = payment.intent
    # With no return_url, a buyer who was sent to the bank would have no way back to the shop.
    in_page = action.kind == "redirect" and (intent.uses_sdk or intent.return_url is None)
    return move(
        payment,
        Signal.ACTION_REQUIRED,
        cause,
        with_result(attempt, State.WAITING, result, since_ms=cause.at_ms),
        action=NextAction(action.kind, action.url, page, in_page),
        unconfirmed_attempt=attempt.id if intent.manual_confirmation else None,
        **_expiring(cause.at_ms + limits.action_lifetime_s * 1_000),
    )


def is_startable(intent: Intent) -> bool:
    return intent.status in (Status.REQUIRES_PAYMENT_METHOD, Status.REQUIRES_CONFIRMATION)
