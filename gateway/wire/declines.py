"""Maps a decline's reason to Stripe's error code, and to a message that a buyer may be shown."""

from adapters.vocabulary import Reason
from gateway.events.objects import AttemptFailure
from gateway.wire.parts import Decline

_DECLINED = "card_declined", "Your card was declined."  # also for lost and stolen: a thief is told nothing
_TRY_AGAIN = "processing_error", "An error occurred while processing your payment. Try again in a little while."
# For UPI, in place of a message that speaks of a card.
_NOT_PAID = "The payment did not go through, and nothing was charged."
_NO_FUNDS = "Your account has insufficient funds."

_MESSAGES: dict[Reason, tuple[str, str]] = {
    Reason.INSUFFICIENT_FUNDS: ("card_declined", "Your card has insufficient funds."),
    Reason.EXPIRED_CARD: ("expired_card", "Your card has expired."),
    Reason.INCORRECT_CVC: ("incorrect_cvc", "Your card's security code is incorrect."),
    Reason.INCORRECT_NUMBER: ("incorrect_number", "Your card number is incorrect."),
    Reason.AUTHENTICATION_REQUIRED: ("authentication_required", "Your bank needs you to approve this payment."),
    Reason.AUTHENTICATION_FAILED: ("{intent}_authentication_failure", "Your bank could not confirm that it was you."),
    Reason.ATTEMPT_EXPIRED: ("payment_intent_payment_attempt_expired", "The payment was not completed in time."),
    Reason.ATTEMPT_REPLACED: ("payment_attempt_replaced", "The earlier payment was called off. Nothing was charged."),
    Reason.NOT_SENT: ("processing_error", "The payment could not be sent, and nothing was charged. Try again."),
    Reason.PROCESSING_ERROR: _TRY_AGAIN,
    Reason.ISSUER_NOT_AVAILABLE: _TRY_AGAIN,
    Reason.TRY_AGAIN_LATER: _TRY_AGAIN,
    Reason.PROVIDER_REFUSED: _TRY_AGAIN,
}


def code_and_message(
    reason: Reason | None, intent_kind: str = "payment_intent", *, by_card: bool = True
) -> tuple[str, str]:
    code, message = _MESSAGES.get(reason or Reason.GENERIC_DECLINE, _DECLINED)
    if not by_card and message.startswith("Your card"):
        message = _NO_FUNDS if reason is Reason.INSUFFICIENT_FUNDS else _NOT_PAID
    return code.format(intent=intent_kind), message


def describe_failure(failure: AttemptFailure, intent_kind: str) -> Decline:
    code, message = code_and_message(failure.reason, intent_kind, by_card=failure.card is not None)
    return {
        "type": "card_error",
        "code": code,
        "decline_code": failure.reason,
        "advice_code": "try_again_later" if failure.soft else None,
        "message": message,
        "charge": failure.attempt if intent_kind == "payment_intent" else None,
        "param": None,
        "doc_url": None,
    }
