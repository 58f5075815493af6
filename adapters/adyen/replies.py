"""Reads Adyen's replies. A refusal comes as HTTP 200, and a modification is only ever `received`."""

from collections.abc import Mapping

from adapters.adyen.objects import Modification, Payment, ServiceError, merchant_reference
from adapters.conventions import decoded, hard_decline, redirect, refused, unclear, unreadable
from adapters.interface import HttpReply
from adapters.vocabulary import Call, Outcome, Reason, Result, Step

_DID_NOTHING = (400, 401, 403, 422, 429)
_STILL_IN_FLIGHT = "704"

_SOFT: Mapping[str, tuple[Reason, bool]] = {
    # refusalReasonCode: reason, and whether another provider might do better
    "4": (Reason.PROCESSING_ERROR, True),  # the acquirer's error
    "9": (Reason.ISSUER_NOT_AVAILABLE, True),
    "21": (Reason.PROCESSING_ERROR, True),  # not submitted
    "39": (Reason.TRY_AGAIN_LATER, False),  # this and the next: 3-D Secure broke down at the scheme or issuer
    "42": (Reason.TRY_AGAIN_LATER, False),
}
_CODES_BY_HARD_REASON = {
    Reason.GENERIC_DECLINE: (2, 3, 5, 15, 16, 17, 18, 19, 26, 27, 32, 34, 35, 46),
    Reason.EXPIRED_CARD: (6,),
    Reason.INCORRECT_NUMBER: (8,),
    Reason.INCORRECT_CVC: (24,),
    Reason.INSUFFICIENT_FUNDS: (12, 28, 29),
    Reason.FRAUDULENT: (14, 20, 22, 31),
    Reason.TRANSACTION_NOT_ALLOWED: (7, 10, 23, 25),
    Reason.AUTHENTICATION_FAILED: (11,),
    Reason.AUTHENTICATION_REQUIRED: (38,),
}
_HARD = {str(code): reason for reason, codes in _CODES_BY_HARD_REASON.items() for code in codes}
# Validation errors that are the card's or the amount's fault, and so say nothing of Adyen's health.
_INVALID = {
    "101": Reason.INCORRECT_NUMBER,
    "103": Reason.INCORRECT_CVC,
    "129": Reason.EXPIRED_CARD,
    "137": Reason.TRANSACTION_NOT_ALLOWED,
}


def read_reply(call: Call, reply: HttpReply) -> Result:
    if reply.status not in (200, 201):
        return _read_error(call, reply)
    if call.step in (Step.AUTHORIZE, Step.RESUME):
        payment = decoded(reply.body, Payment)
        return _read_payment(call, payment) if payment else unreadable(reply)
    change = decoded(reply.body, Modification)
    if change is None or change.reference not in (None, merchant_reference(call)):
        return unreadable(reply)
    if change.amount and change.amount.ours != (call.amount, call.currency):
        return unclear("other_amount")
    if change.status != "received":
        return unclear(change.status)
    return Result(Outcome.PENDING, provider_ref=change.psp_reference)


def _read_payment(call: Call, payment: Payment) -> Result:
    psp = payment.psp_reference
    named = payment.merchant_reference == call.reference or (psp is not None and psp == call.provider_ref)
    # A browser can bring back the result of some other payment's challenge, so a resume must be shown to be ours.
    if payment.merchant_reference not in (None, call.reference) or (call.step is Step.RESUME and not named):
        return unclear("other_payment")
    match payment.result_code:
        case "Authorised":
            # Adyen may leave the amount out. It has another result code for an authorization of less than was asked.
            agrees = payment.amount.ours == (call.amount, call.currency) if payment.amount else named
            if not agrees or not psp:
                return unclear("other_amount" if psp else "no_psp_reference")
            return Result(Outcome.APPROVED, provider_ref=psp, network_ref=payment.additional_data.network_tx_reference)
        case "Refused" | "Cancelled" | "Error":
            return _read_refusal(payment)
        case "Received" | "Pending":
            return Result(Outcome.PENDING, provider_ref=psp)
        case "RedirectShopper" if payment.action and payment.action.method == "GET":
            if action := redirect(payment.action.url):
                return Result(Outcome.PENDING, provider_ref=psp, action=action)
    return unclear(payment.result_code)


def _read_refusal(payment: Payment) -> Result:
    code, psp = payment.refusal_reason_code, payment.psp_reference
    if code is None:
        failed = payment.result_code == "Error"
        return unclear("Error") if failed else hard_decline(Reason.GENERIC_DECLINE, payment.result_code, psp)
    if code in _SOFT:
        reason, blames_provider = _SOFT[code]
        return Result(Outcome.SOFT_DECLINE, reason, code, psp, blames_provider)
    return hard_decline(_HARD[code], code, psp) if code in _HARD else unclear(code)


def _read_error(call: Call, reply: HttpReply) -> Result:
    error = decoded(reply.body, ServiceError)
    if error is None:
        return unreadable(reply)
    code = error.error_code
    # When a resume is refused, the payment may have been made all the same.
    if reply.status not in _DID_NOTHING or code == _STILL_IN_FLIGHT or call.step is Step.RESUME:
        return unreadable(reply, code)
    return hard_decline(_INVALID[code], code) if code in _INVALID else refused(code)
