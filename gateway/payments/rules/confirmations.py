"""Manual confirmation: only the merchant's server confirms, and it confirms once more after the buyer's action.

Stripe authenticates the buyer first, and authorizes at that second confirm. A provider does both in one step, so by
then the payment is decided. The intent shows that at once, because a merchant who took it for unpaid might have the
buyer pay again. So the second confirm starts nothing, and only reports the outcome.

It reports a success once. A server takes the intent's id from the browser and fulfils an order if the confirm succeeds,
so a repeat must be refused, as it is at Stripe.
"""

from adapters.vocabulary import Step
from gateway.core.errors import Refusal
from gateway.events.objects import Intent, Status
from gateway.events.records import Payment, Signal, Source
from gateway.payments.lifecycle import Cause, allows, move

_LIVE = (Status.REQUIRES_ACTION, Status.PROCESSING, Status.REQUIRES_CAPTURE, Status.SUCCEEDED)


def check_browser_may_confirm(intent: Intent) -> None:
    if intent.manual_confirmation:
        message = f"{intent.id} has confirmation_method=manual, so only a secret key can confirm it."
        raise Refusal("payment_intent_invalid_parameter", message, param="confirmation_method")


def is_awaited(payment: Payment) -> bool:
    """Whether the second confirm is still to come. Money that has gone back must not complete an order.

    A capture does not end the wait. A webhook's handler may make it before the buyer's page has heard of the approval,
    and that page would answer a refusal by asking for another payment.
    """
    intent = payment.intent
    if intent.status not in _LIVE or intent.unconfirmed_attempt != intent.attempt or payment.disputes:
        return False
    return all(each.kind is not Step.REFUND for each in payment.operations)


def confirm_again(payment: Payment, cause: Cause) -> Payment:
    """Until the attempt has been approved, the server may ask as often as it likes."""
    if not allows(payment, Signal.RECONFIRMED, Source.REQUEST):
        return payment
    return move(payment, Signal.RECONFIRMED, cause, unconfirmed_attempt=None)
