"""An account, a call and canned messages for each provider, in its own dialect."""

import base64
import hmac
import json

from msgspec import structs

from adapters.interface import Account, Card, HttpReply
from adapters.vocabulary import Call, Step

CARD = Card("5555555555554444", 3, 2040, "8642")
NOW_S = 1_800_000_000
REFERENCE = "ch_0123456789"
RETURN_URL = "http://127.0.0.1/return/1"
CHALLENGE_URL = "http://127.0.0.1/challenge"
UPI_LINK = "upi://pay?pa=shop@bank&am=10.99"

STRIPE = Account({"secret_key": "sk_test_stripekey", "webhook_secret": "whsec_stripehook"}, {})
ADYEN = Account({"api_key": "AQEadyenkey", "hmac_key": "ab12" * 16}, {"merchant_account": "ShopECOM"})
RAZORPAY = Account(
    {"key_id": "rzp_test_id", "key_secret": "razorpaykey", "webhook_secret": "razorpayhook"},
    {"email": "payments@example.com", "contact": "9000090000"},
)


def call(step=Step.AUTHORIZE, **fields):
    return structs.replace(
        Call("provider", step, REFERENCE, "pi_ours", 1099, "usd", 0, return_url=RETURN_URL), **fields
    )


def encoded(body):
    return json.dumps(body).encode()


def reply(body, status=200):
    return HttpReply(status, encoded(body))


def stripe_intent(status="succeeded", amount=1099, **fields):
    intent = {"id": "pi_1", "object": "payment_intent", "status": status, "amount": amount, "currency": "usd"}
    received = amount if status == "succeeded" else 0
    return intent | {"amount_received": received, "metadata": {"tillgate_reference": REFERENCE}} | fields


def stripe_error(code=None, type="card_error", **fields):
    return {"error": {"type": type, "code": code} | fields}


def adyen_payment(result="Authorised", **fields):
    payment = {"resultCode": result, "pspReference": "PSP1", "merchantReference": REFERENCE}
    return payment | {"amount": {"value": 1099, "currency": "USD"}} | fields


def adyen_received(request, psp="PSP2", payment="PSP1"):
    """The answer to a modification's request."""
    return request | {"status": "received", "pspReference": psp, "paymentPspReference": payment}


def adyen_error(status, code, message="No."):
    return {"status": status, "errorCode": code, "message": message, "errorType": "validation"}


def adyen_item(code, reference, success="true", value=1099, currency="USD", psp="PSP1", original=""):
    signed = f"{psp}:{original}:ShopECOM:{reference}:{value}:{currency}:{code}:{success}"
    signature = hmac.digest(bytes.fromhex(ADYEN.credentials["hmac_key"]), signed.encode(), "sha256")
    return {
        "additionalData": {"hmacSignature": base64.b64encode(signature).decode()},
        "amount": {"value": value, "currency": currency},
        "eventCode": code,
        "eventDate": "2026-01-01T01:00:00+01:00",
        "merchantAccountCode": "ShopECOM",
        "merchantReference": reference,
        "pspReference": psp,
        "success": success,
    } | ({"originalReference": original} if original else {})


def adyen_batch(*items):
    return {"live": "false", "notificationItems": [{"NotificationRequestItem": item} for item in items]}


def razorpay_entity(id, status, amount=1099, **fields):
    return {"id": id, "status": status, "amount": amount, "currency": "INR", "notes": []} | fields


def razorpay_payment(status="captured", amount=1099, **fields):
    return razorpay_entity("pay_1", status, amount, order_id="order_1", captured=status == "captured") | fields


def razorpay_error(reason="NA", code="BAD_REQUEST_ERROR", payment=None, description="No."):
    metadata = {"payment_id": payment} if payment else []
    return {"error": {"code": code, "description": description, "reason": reason, "metadata": metadata}}


def razorpay_event(name, **entities):
    return encoded({"event": name, "payload": {kind: {"entity": entity} for kind, entity in entities.items()}})


def razorpay_signature(body):
    key = RAZORPAY.credentials["webhook_secret"].encode()
    return {"x-razorpay-signature": hmac.digest(key, body, "sha256").hex()}
