"""Builds Razorpay's requests."""

import base64
from datetime import date

import orjson

from adapters.conventions import check_declared, segment
from adapters.interface import Account, Card, HttpRequest, Unsupported
from adapters.razorpay.objects import CAPABILITIES, FINALITY_S, PAGE_ITEMS, PAGE_REFUNDS, UNITS
from adapters.vocabulary import Call, Step, Usage

MIN_AMOUNT_PAISE = 100  # Razorpay's, for a payment and for a refund

# Overrides the account's setting, so that a payment is captured however late within the window it is authorized.
_CAPTURE = {
    "capture": "automatic",
    "capture_options": {
        "automatic_expiry_period": FINALITY_S // 60,
        "manual_expiry_period": FINALITY_S // 60,
        "refund_speed": "normal",
    },
}


def request(call: Call, card: Card | None, account: Account) -> HttpRequest:
    check_declared(call, CAPABILITIES)
    headers = _login(account) | {"Content-Type": "application/json"}
    body: dict[str, object]
    if call.step is Step.CONCEDE:
        path, body = f"/v1/disputes/{segment(call.dispute_ref)}/accept", {}
    elif call.step is Step.REFUND:
        path = f"/v1/payments/{segment(call.attempt_ref)}/refund"
        body = {"amount": _amount(call), "receipt": call.reference}
        headers["X-Refund-Idempotency"] = call.reference
    elif not call.capture or call.usage in (Usage.SAVING, Usage.OFF_SESSION):
        raise Unsupported("a UPI payment is approved by the buyer each time, and is captured at once")
    elif call.step is Step.PREPARE:
        path = "/v1/orders"
        body = {"amount": _amount(call), "currency": "INR", "receipt": call.reference, "payment": _CAPTURE}
    else:
        path = "/v1/payments/create/upi"
        body = {
            "amount": _amount(call),
            "currency": "INR",
            "order_id": segment(call.prepared),
            "method": "upi",
            "upi": {"flow": "intent"},
            "email": account.options["email"],
            "contact": account.options["contact"],
        }
    return HttpRequest("POST", path, headers, orjson.dumps(body))


def inquiry(call: Call, account: Account) -> HttpRequest:
    if call.step is Step.CONCEDE:
        path = f"/v1/disputes/{segment(call.dispute_ref)}"
    elif call.step is not Step.REFUND:
        path = f"/v1/orders/{segment(call.prepared)}/payments"
    elif call.provider_ref:
        path = f"/v1/refunds/{segment(call.provider_ref)}"
    else:
        path = f"/v1/payments/{segment(call.attempt_ref)}/refunds?count={PAGE_REFUNDS}"
    return HttpRequest("GET", path, _login(account))


def report_request(day: date, page: int, account: Account) -> HttpRequest:
    query = f"year={day.year}&month={day.month:02}&day={day.day:02}&count={PAGE_ITEMS}&skip={page * PAGE_ITEMS}"
    return HttpRequest("GET", f"/v1/settlements/recon/combined?{query}", _login(account))


def _login(account: Account) -> dict[str, str]:
    pair = f"{account.credentials['key_id']}:{account.credentials['key_secret']}"
    return {"Authorization": f"Basic {base64.b64encode(pair.encode()).decode()}"}


def _amount(call: Call) -> int:
    amount = UNITS.theirs(call.amount, call.currency)
    if amount < MIN_AMOUNT_PAISE:
        raise Unsupported("Razorpay takes no amount below one rupee")
    return amount
