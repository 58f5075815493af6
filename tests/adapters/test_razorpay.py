"""The Razorpay adapter, against what Razorpay's SDK sends and its signed sample."""

import json

import pytest
import razorpay

from adapters.interface import Account, Forged, Unsupported
from adapters.razorpay import Razorpay
from adapters.vocabulary import Action, DisputeNews, Notice, Outcome, Result, Step, Usage
from tests.adapters import canned
from tests.adapters.canned import RAZORPAY, REFERENCE, UPI_LINK, reply
from tests.adapters.canned import razorpay_entity as entity
from tests.adapters.canned import razorpay_error as error
from tests.adapters.canned import razorpay_event as event
from tests.adapters.canned import razorpay_payment as payment
from tests.adapters.stand_in import stand_in
from tests.support.samples import sample_path

ADAPTER = Razorpay()
APPROVED, HARD, SOFT, UNKNOWN, PENDING, NOT_FOUND = (
    Outcome[name] for name in ("APPROVED", "HARD_DECLINE", "SOFT_DECLINE", "UNKNOWN", "PENDING", "NOT_FOUND")
)
MONEY = {"amount": 1099, "currency": "INR"}
EXPIRY = {"automatic_expiry_period": 7200, "manual_expiry_period": 7200, "refund_speed": "normal"}
ORDER = MONEY | {"receipt": REFERENCE, "payment": {"capture": "automatic", "capture_options": EXPIRY}}
UPI = MONEY | RAZORPAY.options | {"order_id": "order_1", "method": "upi", "upi": {"flow": "intent"}}
REFUND = {"amount": 1099, "receipt": REFERENCE}


def call(step=Step.AUTHORIZE, **fields):
    known = {"currency": "inr", "prepared": "order_1", "attempt_ref": "pay_1", "dispute_ref": "disp_1"}
    return canned.call(step, **known | fields)


def request(step):
    return ADAPTER.request(call(step), None, RAZORPAY)


def inquiry(step, **fields):
    return ADAPTER.inquiry(call(step, **fields), RAZORPAY)


def refund(status="processed", amount=1099, receipt=REFERENCE):
    return entity("rfnd_1", status, amount, receipt=receipt)


def notices(name, **entities):
    return ADAPTER.read_callback(event(name, **entities), "evt_1")


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (request(Step.PREPARE), lambda sdk: sdk.order.create(ORDER)),
        (request(Step.AUTHORIZE), lambda sdk: sdk.payment.createUpi(UPI)),
        (
            request(Step.REFUND),
            lambda sdk: sdk.payment.refund("pay_1", REFUND, headers={"X-Refund-Idempotency": REFERENCE}),
        ),
        (request(Step.CONCEDE), lambda sdk: sdk.dispute.accept("disp_1")),
        (inquiry(Step.AUTHORIZE), lambda sdk: sdk.order.payments("order_1")),
        (inquiry(Step.REFUND), lambda sdk: sdk.payment.fetch_multiple_refund("pay_1", {"count": 100})),
        (inquiry(Step.REFUND, provider_ref="rfnd_1"), lambda sdk: sdk.refund.fetch("rfnd_1")),
        (inquiry(Step.CONCEDE), lambda sdk: sdk.dispute.fetch("disp_1")),
    ],
)
def test_each_request_is_what_the_sdk_sends(ours, theirs):
    with stand_in(lambda _: (200, {})) as server:
        sdk = razorpay.Client(auth=("rzp_test_id", "razorpaykey"), base_url=server.url)
        sdk.session.trust_env = False
        theirs(sdk)
    [sent] = server.requests
    assert (ours.method, ours.path, json.loads(ours.body or "null")) == (sent.method, sent.path, sent.body)
    names = ("Authorization", "Content-Type", "X-Refund-Idempotency")
    assert ours.headers == {name: sent.headers[name] for name in names if name in sent.headers}


@pytest.mark.parametrize(
    "fields", [{"capture": False}, {"amount": 0}, {"amount": 99}, {"usage": Usage.SAVING}, {"usage": Usage.OFF_SESSION}]
)
def test_what_upi_cannot_do_is_refused_before_an_order_is_made(fields):
    with pytest.raises(Unsupported):
        ADAPTER.request(call(Step.PREPARE, **fields), None, RAZORPAY)


def test_a_new_payment_waits_for_the_buyer():
    result = ADAPTER.read_reply(call(), reply({"razorpay_payment_id": "pay_1", "link": UPI_LINK}))
    assert result == Result(PENDING, provider_ref="pay_1", action=Action("upi", UPI_LINK))


@pytest.mark.parametrize(
    ("step", "status", "body", "outcome"),
    [
        (Step.PREPARE, 200, entity("order_1", "created", receipt=REFERENCE), APPROVED),
        (Step.PREPARE, 200, entity("order_1", "created", 1098, receipt=REFERENCE), UNKNOWN),
        (Step.PREPARE, 200, entity("order_1", "paid", receipt=REFERENCE), UNKNOWN),
        (Step.AUTHORIZE, 200, {"razorpay_payment_id": "pay_1", "link": "javascript:1"}, UNKNOWN),
        (Step.AUTHORIZE, 400, error("input_validation_failed"), SOFT),
        (Step.AUTHORIZE, 429, error(), SOFT),
        (Step.AUTHORIZE, 400, error(payment="pay_1"), UNKNOWN),
        (Step.AUTHORIZE, 400, error(code="GATEWAY_ERROR"), UNKNOWN),
        (Step.AUTHORIZE, 502, error("gateway_technical_error", "GATEWAY_ERROR"), UNKNOWN),
        *(
            (Step.AUTHORIZE, 400, error(why), UNKNOWN)
            for why in ("payment_timed_out", "payment_pending", "deemed_transaction", "credit_failed")
        ),
        (Step.REFUND, 200, refund(), APPROVED),
        (Step.REFUND, 200, refund("pending"), PENDING),
        (Step.REFUND, 200, refund("failed"), HARD),
        (Step.REFUND, 200, refund("new_status"), UNKNOWN),
        (Step.REFUND, 200, refund(amount=1), UNKNOWN),
        (Step.REFUND, 200, refund(receipt="re_other"), UNKNOWN),
        (Step.REFUND, 400, error(), SOFT),
        (Step.CONCEDE, 200, entity("disp_1", "lost"), APPROVED),
        (Step.CONCEDE, 200, entity("disp_1", "open"), UNKNOWN),
    ],
)
def test_a_reply_decides_only_the_call_and_the_money_that_it_is_about(step, status, body, outcome):
    assert ADAPTER.read_reply(call(step), reply(body, status)).outcome is outcome


@pytest.mark.parametrize(
    ("step", "items", "outcome"),
    [
        (Step.AUTHORIZE, [], NOT_FOUND),
        (Step.AUTHORIZE, [payment("failed", error_reason="insufficient_funds")], NOT_FOUND),
        (Step.AUTHORIZE, [payment("created")], PENDING),
        (Step.AUTHORIZE, [payment("authorized")], PENDING),
        (Step.AUTHORIZE, [payment("failed"), payment("created"), payment()], APPROVED),
        (Step.AUTHORIZE, [payment("refunded")], NOT_FOUND),  # given back because it was never captured
        (Step.AUTHORIZE, [payment("refunded", captured=True)], APPROVED),
        (Step.AUTHORIZE, [payment(amount=1098)], UNKNOWN),
        (Step.AUTHORIZE, [payment(currency="USD")], UNKNOWN),
        (Step.AUTHORIZE, [payment(order_id="order_2")], UNKNOWN),
        (Step.AUTHORIZE, [payment("new_status")], UNKNOWN),
        (Step.REFUND, [refund(receipt=None), refund()], APPROVED),
        (Step.REFUND, [refund(receipt=None)], NOT_FOUND),
        (Step.REFUND, [refund(receipt=None)] * 100, UNKNOWN),
    ],
)
def test_an_inquiry_approves_only_captured_money_and_takes_no_failure_for_final(step, items, outcome):
    assert ADAPTER.read_inquiry(call(step), reply({"entity": "collection", "items": items})).outcome is outcome


def test_razorpays_signed_sample_verifies_and_is_read():
    body = sample_path("razorpay/fake_payment_authorized_webhook.json").read_bytes()
    account = Account({"webhook_secret": "key_secret"}, {})
    signature = "d60e67fd884556c045e9be7dad57903e33efc7172c17c6e3ef77db42d2b366e9"
    headers = {"x-razorpay-signature": signature, "x-razorpay-event-id": "evt_1"}
    assert ADAPTER.verify_callback(headers, body, account, 0).event_id == "evt_1"
    paid = Result(APPROVED, provider_ref="pay_6koWN7bvxujzxM")
    assert ADAPTER.read_callback(body, "evt_1") == [
        Notice("evt_1", None, "order_100000000order", paid, 1_000_000, "inr")
    ]
    for forged in ((headers, body + b" "), ({}, body), ({"x-razorpay-signature": "é" * 64}, body)):
        with pytest.raises(Forged):
            ADAPTER.verify_callback(*forged, account, 0)


@pytest.mark.parametrize("status", ["failed", "authorized"])
def test_a_payment_that_could_still_be_captured_stays_pending(status):
    assert notices(f"payment.{status}", payment=payment(status))[0].result.outcome is PENDING


def test_events_with_no_id_are_told_apart_by_their_bodies():
    bodies = [event(f"payment.{status}", payment=payment(status)) for status in ("failed", "captured", "captured")]
    assert len({ADAPTER.read_callback(body, None)[0].event_id for body in bodies}) == 2


def test_a_refunds_callback_is_never_applied_to_its_attempt():
    [notice] = notices("refund.failed", refund=refund("failed"), payment=payment())
    assert (notice.reference, notice.prepared, notice.result.outcome) == (REFERENCE, None, HARD)
    assert notices("refund.processed", refund=refund(receipt=None), payment=payment()) == [Notice("evt_1")]


def test_a_dispute_gives_a_notice_only_once_it_takes_money():
    def heard(status, phase):
        dispute = entity("disp_1", status, phase=phase, respond_by=9)
        return notices("payment.dispute.created", dispute=dispute, payment=payment())

    assert heard("open", "retrieval") == []
    assert heard("closed", "chargeback") == [Notice("evt_1")]
    news = DisputeNews("disp_1", "open", 1099, "inr", due_by_s=9)
    assert heard("open", "chargeback") == [Notice("evt_1", prepared="order_1", dispute=news)]
