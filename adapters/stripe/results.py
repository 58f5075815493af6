"""Turns each of Stripe's objects into an operation's result, in the same way for replies, inquiries and callbacks.

NOT_FOUND here means that the object shows no clear trace of the operation, which may still be on its way.
"""

from collections.abc import Mapping

from adapters.conventions import NOT_FOUND, hard_decline, redirect, unclear
from adapters.stripe.objects import Decline, Dispute, Intent, Refund
from adapters.vocabulary import Outcome, Reason, Result

NEEDS_RESPONSE = ("needs_response", "appeal_needs_response")
UNDER_REVIEW = ("under_review", "appeal_under_review")

_UNPAID = ("requires_payment_method", "requires_confirmation", "requires_action")
_SOFT: Mapping[str, tuple[Reason, bool]] = {
    # code: reason, and whether another provider might do better
    "issuer_not_available": (Reason.ISSUER_NOT_AVAILABLE, True),
    "processing_error": (Reason.PROCESSING_ERROR, True),
    "reenter_transaction": (Reason.TRY_AGAIN_LATER, False),
    "try_again_later": (Reason.TRY_AGAIN_LATER, False),
}
_CODES_BY_HARD_REASON = {
    Reason.GENERIC_DECLINE: "card_declined card_decline_rate_limit_exceeded incorrect_address incorrect_zip",
    Reason.DO_NOT_HONOR: "do_not_honor",
    Reason.INSUFFICIENT_FUNDS: "insufficient_funds",
    Reason.LOST_CARD: "lost_card",
    Reason.STOLEN_CARD: "stolen_card",
    Reason.EXPIRED_CARD: "expired_card invalid_expiry_month invalid_expiry_year",
    Reason.INCORRECT_CVC: "incorrect_cvc invalid_cvc",
    Reason.INCORRECT_NUMBER: "incorrect_number invalid_number",
    Reason.FRAUDULENT: "fraudulent",
    Reason.TRANSACTION_NOT_ALLOWED: "transaction_not_allowed amount_too_large amount_too_small",
    Reason.AUTHENTICATION_REQUIRED: "authentication_required",
    Reason.AUTHENTICATION_FAILED: "payment_intent_authentication_failure setup_intent_authentication_failure",
    Reason.ATTEMPT_EXPIRED: "charge_expired_for_capture payment_intent_payment_attempt_expired"
    " setup_intent_setup_attempt_expired",
}
_HARD = {code: reason for reason, codes in _CODES_BY_HARD_REASON.items() for code in codes.split()}


def of_decline(decline: Decline, provider_ref: str | None) -> Result | None:
    """None for a code that we do not know. Under `card_declined`, the issuer's reason may be any."""
    code = decline.decline_code or decline.code or ""
    if code == "duplicate_transaction":  # the issuer may have approved its twin
        return None
    if code in _SOFT:
        reason, blames_provider = _SOFT[code]
        if decline.advice_code == "do_not_try_again":
            return hard_decline(Reason.GENERIC_DECLINE, code, provider_ref)
        return Result(Outcome.SOFT_DECLINE, reason, code, provider_ref, blames_provider)
    hard = _HARD.get(code) or _HARD.get(decline.code or "")
    return hard_decline(hard, code, provider_ref) if hard else None


def of_attempt(intent: Intent, capture: bool) -> Result:
    if intent.status == "succeeded" or (intent.status == "requires_capture" and not capture):
        if capture and intent.amount_received != intent.amount:
            return unclear("other_amount")
        return Result(Outcome.APPROVED, provider_ref=intent.id, network_ref=intent.network_ref)
    if intent.status == "processing":
        return Result(Outcome.PENDING, provider_ref=intent.id)
    if intent.status == "canceled":
        return hard_decline(Reason.ATTEMPT_EXPIRED, "canceled", intent.id)
    if intent.status == "requires_action":
        target = intent.next_action.redirect_to_url if intent.next_action else None
        if action := redirect(target.url if target else None):
            return Result(Outcome.PENDING, provider_ref=intent.id, action=action)
    if intent.status == "requires_payment_method" and intent.last_error:
        return of_decline(intent.last_error, intent.id) or NOT_FOUND
    return NOT_FOUND if intent.status in _UNPAID else unclear(intent.status)


def of_capture(intent: Intent) -> Result:
    match intent.status:
        case "succeeded":
            return Result(Outcome.APPROVED, provider_ref=intent.id)
        case "processing":
            return Result(Outcome.PENDING, provider_ref=intent.id)
        case "canceled":
            return hard_decline(Reason.ATTEMPT_EXPIRED, "canceled")
        case "requires_capture":
            return NOT_FOUND
    return unclear(intent.status)


def of_void(intent: Intent) -> Result:
    if intent.status == "canceled":
        return Result(Outcome.APPROVED, provider_ref=intent.id)
    if intent.status == "succeeded":
        return hard_decline(Reason.PROVIDER_REFUSED, "succeeded")
    return NOT_FOUND if intent.status in (*_UNPAID, "requires_capture", "processing") else unclear(intent.status)


def of_refund(refund: Refund) -> Result:
    match refund.status:
        case "succeeded":
            return Result(Outcome.APPROVED, provider_ref=refund.id)
        case "pending" | "requires_action":
            return Result(Outcome.PENDING, provider_ref=refund.id)
        case "failed" | "canceled":
            return hard_decline(Reason.GENERIC_DECLINE, refund.failure_reason or refund.status, refund.id)
    return unclear(refund.status)


def of_evidence(dispute: Dispute) -> Result:
    ended = dispute.status in ("won", "lost")
    if dispute.status in UNDER_REVIEW or (ended and dispute.evidence_details.submission_count):
        return Result(Outcome.APPROVED, provider_ref=dispute.id)
    if ended:
        return hard_decline(Reason.PROVIDER_REFUSED, dispute.status)
    return NOT_FOUND if dispute.status in NEEDS_RESPONSE else unclear(dispute.status)


def of_concession(dispute: Dispute) -> Result:
    if dispute.status == "lost":
        return Result(Outcome.APPROVED, provider_ref=dispute.id)
    if dispute.status == "won":
        return hard_decline(Reason.PROVIDER_REFUSED, dispute.status)
    return NOT_FOUND if dispute.status in (*NEEDS_RESPONSE, *UNDER_REVIEW) else unclear(dispute.status)
