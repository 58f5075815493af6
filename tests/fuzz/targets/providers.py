"""Each adapter's readers of replies and callbacks."""

import contextlib
import hmac
import json
from functools import partial

import msgspec
from msgspec.structs import replace

from adapters.interface import Account, Forged, HttpReply, Unreadable
from adapters.registry import ADAPTERS
from adapters.sandbox.protocol import signed_headers
from adapters.vocabulary import Outcome, Step
from tests.adapters import canned
from tests.adapters.canned import NOW_S, REFERENCE, encoded
from tests.fuzz.target import VISA, Target, text_of

_IDS = {"prepared": "pi_1", "dispute_ref": "dp_1"}
_MOVES_MONEY = (Step.AUTHORIZE, Step.CAPTURE, Step.REFUND)
_SANDBOX = Account({"secret": "sandboxkey"}, {})


def results(name, data, amount=1099):
    """The input is a status, a space and a body. It is read as the reply to each step, and to each inquiry."""
    adapter, status = ADAPTERS[name], int(data[:3]) if data[:3].isdigit() else 200
    reply, currency = HttpReply(status, data[4:]), "inr" if name == "razorpay" else "usd"
    calls = [canned.call(step, amount=amount, currency=currency, **_IDS) for step in sorted(adapter.capabilities.steps)]
    return status, [(call.step, adapter.read_reply(call, reply), adapter.read_inquiry(call, reply)) for call in calls]


def check_results(name, data, read):
    status, steps = read
    msgspec.msgpack.encode(steps)  # they can cross the link
    for (step, replied, inquired), (_, *if_other_amount) in zip(steps, results(name, data, 777)[1], strict=True):
        assert replied.outcome is not Outcome.NOT_FOUND
        for result, other in zip((replied, inquired), if_other_amount, strict=True):
            assert result.outcome is Outcome.UNKNOWN or (status < 500 and status != 409)
            assert result.action is None or result.action.url.startswith(("https://", "http://", "upi://"))
            if result.outcome is Outcome.APPROVED:
                document = json.loads(text_of(data[4:]), parse_int=str)
                assert any(ours in repr(document) for ours in (REFERENCE, *_IDS.values())) or name == "adyen"
                states_amount = name in ("stripe", "razorpay") or (name == "adyen" and document.get("amount"))
                assert not (states_amount and step in _MOVES_MONEY and other.outcome is Outcome.APPROVED)


def replies(name, *samples):
    return Target(
        read=partial(results, name),
        samples=[b"%d %b" % (status, encoded(body)) for status, body in samples],
        sources=f"adapters/{name.partition('_')[0]}/*.py",
        check=partial(check_results, name),
    )


def callbacks(name, account, sign, *bodies):
    """The input is headers, a blank line and a body."""
    adapter = ADAPTERS[name]

    def as_signed(notice):
        """Adyen does not sign an event's date, and nothing else tells a resubmission from the first try."""
        if name == "adyen" and notice.submission:
            return replace(notice, submission=replace(notice.submission, at_ms=0))
        return notice

    genuine = [as_signed(notice) for body in bodies for notice in adapter.read_callback(body, "evt_1")]

    def read(data):
        head, _, body = data.partition(b"\n\n")
        headers, verified = dict(line.partition(": ")[::2] for line in text_of(head).split("\n")), None
        with contextlib.suppress(Forged):
            verified = adapter.verify_callback(headers, body, account, NOW_S)
        return verified, adapter.read_callback(body, "evt_1")

    def check(data, result):
        verified, notices = result
        assert verified or data not in samples
        assert not verified or all(as_signed(notice) in genuine for notice in notices), "a change passed as genuine"
        for notice in notices:
            numbers = [notice.amount, *((notice.dispute.amount, notice.dispute.due_by_s) if notice.dispute else ())]
            assert all(0 <= number < 2**53 for number in numbers if number is not None), "a number cannot be kept"

    samples = ["".join(f"{k}: {v}\n" for k, v in sign(body).items()).encode() + b"\n" + body for body in bodies]
    sources = f"adapters/{name.partition('_')[0]}/*.py"
    return Target(read=read, samples=samples, sources=sources, refusals=(Unreadable,), check=check)


def stripe_event(kind, thing):
    return encoded({"id": "evt_1", "type": kind, "data": {"object": thing}})


def stripe_signature(body):
    key = canned.STRIPE.credentials["webhook_secret"].encode()
    signature = hmac.digest(key, b"%d.%b" % (NOW_S, body), "sha256").hex()
    return {"stripe-signature": f"t={NOW_S},v1={'0' * 64},v1={signature}"}


_USD = {"amount": 1099, "currency": "usd"}
_STRIPE_REFUND = {"id": "re_1", "status": "succeeded", **_USD, "metadata": {"tillgate_reference": REFERENCE}}
_STRIPE_DISPUTE = {"id": "dp_1", "status": "lost", **_USD, "evidence_details": {"due_by": NOW_S, "submission_count": 1}}
_CHARGE = {"payment_method_details": {"card": {"network_transaction_id": VISA}}}
_RAZORPAY_PAYMENT = canned.razorpay_payment(order_id="pi_1")
_RAZORPAY_REFUND = canned.razorpay_entity("rfnd_1", "processed", receipt=REFERENCE)
_RAZORPAY_DISPUTE = canned.razorpay_entity("dp_1", "lost", phase="chargeback", respond_by=NOW_S)
_ANSWER = {"status": "approved", "reference": REFERENCE, "id": "1", "network_id": "2"}
_EVENT = {"id": "evt_1", "reference": REFERENCE, **_USD}
_SANDBOX_DISPUTE = {"id": "dp_1", "status": "open", "amount": 1099, "reason": "general", "due_by_s": NOW_S}

TARGETS = {
    "stripe-replies": replies(
        "stripe",
        (200, canned.stripe_intent(latest_charge=_CHARGE)),
        (200, canned.stripe_intent("requires_action", next_action={"redirect_to_url": {"url": canned.CHALLENGE_URL}})),
        (200, _STRIPE_REFUND),
        (200, {"data": [_STRIPE_REFUND], "has_more": False}),
        (200, _STRIPE_DISPUTE),
        (402, canned.stripe_error("card_declined", decline_code="try_again_later", advice_code="do_not_try_again")),
        (400, canned.stripe_error("payment_intent_unexpected_state", payment_intent=canned.stripe_intent())),
    ),
    "adyen-replies": replies(
        "adyen",
        (200, canned.adyen_payment(additionalData={"networkTxReference": "1"})),
        (200, canned.adyen_payment("Refused", refusalReasonCode="4")),
        (200, canned.adyen_payment("RedirectShopper", action={"type": "redirect", "url": canned.CHALLENGE_URL})),
        (
            201,
            canned.adyen_received({"reference": f"{REFERENCE}-refund", "amount": {"value": 1099, "currency": "USD"}}),
        ),
        (422, canned.adyen_error(422, "101")),
    ),
    "razorpay-replies": replies(
        "razorpay",
        (200, canned.razorpay_entity("order_1", "created", receipt=REFERENCE)),
        (200, {"razorpay_payment_id": "pay_1", "link": canned.UPI_LINK}),
        (200, {"items": [_RAZORPAY_PAYMENT | {"status": "failed"}, _RAZORPAY_PAYMENT]}),
        (200, {"items": [_RAZORPAY_REFUND]}),
        (200, _RAZORPAY_REFUND),
        (200, _RAZORPAY_DISPUTE),
        (400, canned.razorpay_error("insufficient_funds", payment="pay_1")),
    ),
    "sandbox-replies": replies(
        "sandbox_card",
        (200, _ANSWER),
        (200, _ANSWER | {"status": "pending", "challenge_url": canned.CHALLENGE_URL, "upi_link": canned.UPI_LINK}),
        (200, _ANSWER | {"status": "declined", "code": "91"}),
        (404, _ANSWER | {"status": "not_found"}),
        (401, {"status": "refused", "code": "bad_key"}),
    ),
    "stripe-callbacks": callbacks(
        "stripe",
        canned.STRIPE,
        stripe_signature,
        stripe_event("payment_intent.succeeded", canned.stripe_intent(capture_method="automatic")),
        stripe_event("refund.updated", _STRIPE_REFUND),
        stripe_event("charge.dispute.closed", _STRIPE_DISPUTE),
    ),
    "adyen-callbacks": callbacks(
        "adyen",
        canned.ADYEN,
        lambda _body: {"content-type": "application/json"},
        encoded(canned.adyen_batch(canned.adyen_item("AUTHORISATION", REFERENCE))),
        encoded(canned.adyen_batch(canned.adyen_item("REFUND", "re_1-refund"), canned.adyen_item("CHARGEBACK", "a:b"))),
    ),
    "razorpay-callbacks": callbacks(
        "razorpay",
        canned.RAZORPAY,
        canned.razorpay_signature,
        canned.razorpay_event("payment.captured", payment=_RAZORPAY_PAYMENT),
        canned.razorpay_event("refund.processed", refund=_RAZORPAY_REFUND),
        canned.razorpay_event("payment.dispute.lost", payment=_RAZORPAY_PAYMENT, dispute=_RAZORPAY_DISPUTE),
    ),
    "sandbox-callbacks": callbacks(
        "sandbox_card",
        _SANDBOX,
        partial(signed_headers, _SANDBOX.credentials["secret"], NOW_S, "nonce"),
        encoded(_EVENT | {"answer": _ANSWER}),
        encoded(_EVENT | {"dispute": _SANDBOX_DISPUTE}),
    ),
}
