"""Replacing an attempt that waits for the buyer with one on another payment method.

The open attempt is voided first, so that its bank page or UPI link can no longer pay. The new attempt starts only when
the provider has confirmed the void. Otherwise the new method is left unused, and the refusal says why.
"""

from msgspec.structs import replace

from adapters.interface import Capabilities
from adapters.vocabulary import Step
from gateway.core.settings import Payments as Limits
from gateway.events.objects import Operation, PaymentMethod, Status
from gateway.events.records import Payment, Signal, Source
from gateway.payments.lifecycle import Cause, IntentRefusal, move
from gateway.payments.rules import attempts
from gateway.payments.rules.expiry import MAX_REFUSED_VOIDS
from gateway.payments.rules.operations import begin_modification, latest_attempt
from gateway.wire import params as wire

_BRANDS = {
    "amex": "American Express",
    "diners": "Diners Club",
    "jcb": "JCB",
    "rupay": "RuPay",
    "unionpay": "UnionPay",
    "unknown": "card",
}
_UNUSED = "so the new payment method was not used"


def waits_for_buyer(payment: Payment) -> bool:
    """Also true while that attempt is being voided for a replacement."""
    return payment.intent.status is Status.REQUIRES_ACTION or attempts.replacing_void(payment) is not None


def is_requested(payment: Payment, params: wire.ChoosingMethod) -> bool:
    if not waits_for_buyer(payment):
        return False
    attempt = latest_attempt(payment)
    if params.payment_method_data is not None:
        return attempt.card is not None or params.payment_method_data.type != "upi"
    return bool(params.payment_method) and params.payment_method != attempt.method


def check_takes_cards(payment: Payment, limits: Limits) -> None:
    """For card entry, which leaves it to the confirm to say whether an open attempt can be replaced."""
    if waits_for_buyer(payment):
        return
    if not attempts.is_startable(payment.intent):
        raise refusal(payment)
    attempts.check_confirmable(payment, limits)


def check_offer_was_used(payment: Payment, offered: PaymentMethod | None) -> None:
    """Refuses a confirm that started nothing, if it offered another method than the one in use.

    The buyer would otherwise take the answer to be about the method that they had just offered.
    """
    if offered and payment.intent.status is not Status.CANCELED:
        used = latest_attempt(payment).card
        if (offered.card and offered.card.fingerprint) != (used and used.fingerprint):
            raise refusal(payment)


def start_void(payment: Payment, capabilities: Capabilities, from_browser: bool, cause: Cause) -> Payment:
    attempt = latest_attempt(payment)
    refused = sum(each.replaces and each.attempt == attempt.id for each in payment.operations)
    if (
        Step.VOID not in capabilities.steps
        or refused >= MAX_REFUSED_VOIDS
        or attempt.doubted  # no attempt follows one that has been unknown
        or (from_browser and not attempt.buyers_choice)
    ):
        raise refusal(payment)
    void = begin_modification(
        payment, Step.VOID, attempt.amount, capabilities, cause, motive="abandoned", replaces=True
    )
    return move(payment, Signal.VOID_STARTED, cause, void)


def as_if_voided(voiding: Payment, cause: Cause) -> Payment:
    """The payment as it will be if the void succeeds, so that the new confirm can be validated beforehand."""
    by_provider = replace(cause, source=Source.RESPONSE)
    return attempts.replaced(voiding, latest_attempt(voiding), voiding.operations[-1], by_provider)


def refusal(payment: Payment) -> IntentRefusal:
    """The error for a method that is offered when the intent cannot take one. A buyer may be shown its message."""
    intent = payment.intent
    if intent.status is Status.CANCELED:
        return IntentRefusal(intent, f"This has been canceled, {_UNUSED}. Nothing was charged.")
    attempt = latest_attempt(payment)
    name = _name_of(attempt)
    earlier = f"An earlier {'card check' if intent.is_setup else 'payment'} with {name}"
    if intent.status is Status.REQUIRES_ACTION:
        how = "on the bank's page" if attempt.card else "in the UPI app, or let it expire,"
        message = f"{earlier} is still open, {_UNUSED}. You can finish it. Or decline it {how} and then try again."
    elif intent.status is Status.PROCESSING:
        message = f"{earlier} has no outcome yet, {_UNUSED}. Wait for it, and try again only if it fails."
    else:
        message = f"{earlier} has gone through, {_UNUSED}. There is nothing more to do."
    refused = IntentRefusal(intent, message)
    refused.details["earlier_payment"] = name
    return refused


def _name_of(attempt: Operation) -> str:
    if (card := attempt.card) is None:
        return "UPI"
    return f"{_BRANDS.get(card.brand, card.brand.title())} ending {card.last4}"
