"""Manual capture and void."""

import pytest

from tests.support.shop import refused


@pytest.fixture
def held(shop):
    return shop.pay(amount=10_000, capture_method="manual")


def test_an_authorization_takes_no_money_until_it_is_captured(shop, held):
    assert (held.status, held.amount_capturable, held.amount_received) == ("requires_capture", 10_000, 0)
    assert shop.v1.charges.retrieve(held.latest_charge).captured is False
    assert refused(shop.v1.refunds.create, {"payment_intent": held.id}).code == "payment_intent_unexpected_state"
    paid = shop.intents.capture(held.id)
    assert (paid.status, paid.amount_capturable, paid.amount_received) == ("succeeded", 0, 10_000)
    assert [(e["operation"], e["amount"]) for e in shop.journal(held.id)] == [
        ("authorize", 10_000),
        ("capture", 10_000),
    ]


def test_a_partial_capture_is_final_and_bounds_refunds(shop, held):
    assert shop.intents.capture(held.id, {"amount_to_capture": 6_000}).amount_received == 6_000
    assert refused(shop.intents.capture, held.id).code == "payment_intent_unexpected_state"
    assert refused(shop.v1.refunds.create, {"payment_intent": held.id, "amount": 6_001}).code == "amount_too_large"
    assert shop.v1.refunds.create({"payment_intent": held.id}).amount == 6_000
    assert [entry["amount"] for entry in shop.journal(held.id)] == [10_000, 6_000, 6_000]


@pytest.mark.parametrize("amount", [-1, 0, 10_001, ""])
def test_a_capture_is_of_something_and_no_more_than_was_authorized(shop, held, amount):
    assert refused(shop.intents.capture, held.id, {"amount_to_capture": amount}).param == "amount_to_capture"
    assert shop.journal(held.id, "capture") == []


def test_canceling_an_authorization_voids_it_at_the_provider(shop, held):
    canceled = shop.intents.cancel(held.id, {"cancellation_reason": "requested_by_customer"})
    assert (canceled.status, canceled.cancellation_reason) == ("canceled", "requested_by_customer")
    assert shop.journal(held.id, "authorize")[0]["voided"]


@pytest.mark.parametrize(("operation", "action"), [("capture", "capture"), ("void", "cancel")])
def test_a_declined_capture_or_void_leaves_the_authorization_as_it_was(shop, held, operation, action):
    shop.script(held.id, operation, decision="decline")
    error = refused(getattr(shop.intents, action), held.id, status=402)
    assert error.payment_intent.status == "requires_capture"
    assert shop.intents.capture(held.id).status == "succeeded"


@pytest.mark.parametrize(
    ("operation", "action", "end"), [("capture", "capture", "succeeded"), ("void", "cancel", "canceled")]
)
def test_an_unknown_capture_or_void_is_never_sent_again_and_closes_by_itself(shop, held, operation, action, end):
    shop.script(held.id, operation, decision="approve", reply="reset")
    assert getattr(shop.intents, action)(held.id).status == "processing"
    for again in (shop.intents.capture, shop.intents.cancel):
        assert refused(again, held.id).code == "payment_intent_unexpected_state"
    shop.becomes(held, end)
    assert [entry["operation"] for entry in shop.journal(held.id)] == ["authorize", operation]
