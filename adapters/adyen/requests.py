"""Builds Adyen's requests. The base URL ends in the API's version."""

import hashlib
from collections.abc import Mapping

import orjson

from adapters.adyen.objects import CAPABILITIES, UNITS, merchant_reference
from adapters.conventions import check_declared, segment, statement_text
from adapters.interface import Account, Card, HttpRequest, Unsupported
from adapters.vocabulary import Call, Step, Usage

MAX_REDIRECT_RESULT_CHARS = 20_000  # Adyen's limit
CHALLENGE_REQUESTED = "03"  # EMV 3-D Secure's code for the merchant's preference

Fields = dict[str, object]

_USAGES: Mapping[Usage, tuple[str, str | None]] = {
    # usage: shopperInteraction, recurringProcessingModel
    Usage.ONCE: ("Ecommerce", None),
    Usage.SAVING: ("Ecommerce", "UnscheduledCardOnFile"),
    Usage.SAVED: ("ContAuth", "CardOnFile"),
    Usage.OFF_SESSION: ("ContAuth", "UnscheduledCardOnFile"),
}


def request(call: Call, card: Card | None, account: Account) -> HttpRequest:
    check_declared(call, CAPABILITIES)
    key = f"{call.reference}-{call.step}"
    if call.step is Step.RESUME:
        result = (call.fields or {}).get("redirectResult", "")
        if not 0 < len(result) <= MAX_REDIRECT_RESULT_CHARS or not result.isascii():
            raise Unsupported("the buyer's browser brought no redirectResult")
        path, body = "/payments/details", Fields(details={"redirectResult": result})
        key += f"-{_digest(result)}"  # or the answer to a garbled return would be given again for the real one
    else:
        path, body = ("/payments", _payment(call, card)) if call.step is Step.AUTHORIZE else _modification(call)
        body |= {"merchantAccount": account.options["merchant_account"], "reference": merchant_reference(call)}
    headers = {"X-API-Key": account.credentials["api_key"], "Content-Type": "application/json", "Idempotency-Key": key}
    return HttpRequest("POST", path, headers, orjson.dumps(body))


def _payment(call: Call, card: Card | None) -> Fields:
    if card is None:
        raise Unsupported(f"{call.provider} cannot authorize without a card")
    interaction, model = _USAGES[call.usage]
    method = _given(
        type="scheme",
        number=card.number,
        expiryMonth=f"{card.exp_month:02}",
        expiryYear=str(card.exp_year),
        cvc=card.cvc,
        networkPaymentReference=call.network_ref if interaction == "ContAuth" else None,
    )
    payment = _given(
        amount=_amount(call),
        paymentMethod=method,
        returnUrl=call.return_url,
        shopperInteraction=interaction,
        shopperStatement=statement_text(call.descriptor),
    )
    if call.three_d_secure:
        payment["authenticationData"] = {"attemptAuthentication": "always"}
    if call.three_d_secure == "challenge":
        payment["threeDS2RequestData"] = {"threeDSRequestorChallengeInd": CHALLENGE_REQUESTED}
    if model:
        # Adyen wants one name for all payments with a saved card. The card itself stays in our vault.
        shopper = _digest(call.token or call.intent)
        payment |= {"recurringProcessingModel": model, "shopperReference": shopper, "storePaymentMethod": False}
    if call.amount:  # said either way, so that the account's own capture delay never decides
        payment |= {"captureDelayHours": 0} if call.capture else {"additionalData": {"manualCapture": "true"}}
    return payment


def _modification(call: Call) -> tuple[str, Fields]:
    if call.step is not Step.VOID:
        kind = "captures" if call.step is Step.CAPTURE else "refunds"
        return f"/payments/{segment(call.attempt_ref)}/{kind}", {"amount": _amount(call)}
    if call.attempt_ref is None and call.attempt:  # a payment that waits for its challenge may have no id yet
        return "/cancels", {"paymentReference": call.attempt}
    return f"/payments/{segment(call.attempt_ref)}/cancels", {}


def _amount(call: Call) -> Fields:
    return {"value": UNITS.theirs(call.amount, call.currency), "currency": call.currency.upper()}


def _given(**fields: object) -> Fields:
    return {name: value for name, value in fields.items() if value is not None}


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]
