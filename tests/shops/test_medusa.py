"""Medusa's published Stripe provider, called with what Medusa's payment module would give it. No Medusa server runs."""

import uuid

import pytest
from playwright.sync_api import expect

from tests.shops.running import Site
from tests.support.browser import CardForm

EVENTS = ("amount_capturable_updated", "succeeded", "payment_failed", "partially_funded", "canceled", "processing")
CUSTOMER = {"id": "cus_medusa", "email": "buyer@example.com", "first_name": "A", "last_name": "Buyer", "phone": None}
ADDRESS = {"city": "Leeds", "country_code": "gb", "address_1": "1 High St", "address_2": None, "postal_code": "LS1 1AA"}


@pytest.fixture(scope="module")
def site(stack, tmp_path_factory):
    with Site(stack, tmp_path_factory.mktemp("medusa")) as site:
        site.subscribe("/hooks/payment/stripe_stripe", [f"payment_intent.{event}" for event in EVENTS])
        site.start_node("medusa_shop.cjs")
        yield site


def attempt(site, method, context=None, **given):
    return site.call(method, given | {"context": {"idempotency_key": uuid.uuid4().hex} | (context or {})})


def call(site, method, context=None, **given):
    result = attempt(site, method, context, **given)
    assert "thrown" not in result, result
    return result


def initiate(site, amount=19.99, context=None, **data):
    data["session_id"] = f"payses_{uuid.uuid4().hex}"
    return call(site, "initiatePayment", context, amount=amount, currency_code="eur", data=data)


def action_for(site, event, intent):
    """What the provider told Medusa to do about this session, once it has had the event."""
    site.hears(f"payment_intent.{event}", intent["id"])
    told = [each for each in site.call("actions") if each["data"]["session_id"] == intent["metadata"]["session_id"]]
    return {each["action"]: each["data"]["amount"] for each in told}


def test_a_cart_is_declined_then_authorized_in_a_storefront_captured_and_refunded(site, buyer):
    session = initiate(site, amount=15)
    assert session["status"] == "pending"
    intent = call(site, "updatePayment", data=session["data"], amount=19.99, currency_code="eur")["data"]
    buyer.goto(f"{site.url}/checkout#{intent['client_secret']}")
    for number, result, status in (
        ("4000000000009995", "Your card has insufficient funds.", "error"),
        ("4242424242424242", "requires_capture", "authorized"),
    ):
        CardForm(buyer).fill(number)
        buyer.get_by_role("button", name="Place order").click()
        expect(buyer.locator("#result")).to_have_text(result)
        authorized = call(site, "authorizePayment", data=intent)
        assert authorized["status"] == status
    assert authorized["data"]["payment_method"]["billing_details"]["email"] == "buyer@example.com"

    for _ in range(2):  # it takes the second one's refusal for success, by its code and its intent
        assert call(site, "capturePayment", data=intent)["data"]["status"] == "succeeded"
    for amount in (5, 14.99, 1):  # and likewise a refund of what has all been refunded
        call(site, "refundPayment", data=intent, amount=amount)
    moved = [(each["operation"], each["amount"]) for each in site.shop.journal(intent["id"]) if each["approved"]]
    assert moved == [("authorize", 1999), ("capture", 1999), ("refund", 500), ("refund", 1499)]
    assert action_for(site, "payment_failed", intent)["failed"] == 19.99
    assert action_for(site, "amount_capturable_updated", intent)["authorized"] == 19.99
    assert action_for(site, "succeeded", intent)["captured"] == 19.99


def test_a_hold_is_canceled_however_often_medusa_asks(site):
    session = initiate(site, payment_method="pm_card_visa", confirm=True)
    assert session["status"] == "authorized"
    for method in ("cancelPayment", "deletePayment"):
        assert call(site, method, data=session["data"])["data"]["status"] == "canceled"
    assert call(site, "getPaymentStatus", data=session["data"])["status"] == "canceled"
    assert "canceled" in action_for(site, "canceled", session["data"])
    assert len(site.shop.journal(session["id"], "void")) == 1


def test_a_session_whose_outcome_is_unknown_stays_pending_and_cannot_be_replaced(site):
    session = initiate(site, payment_method="pm_card_resetApproved", confirm=True, capture_method="automatic")
    assert (session["status"], session["data"]["status"]) == ("pending", "processing")
    assert action_for(site, "processing", session["data"]) == {"pending": 19.99}
    assert "processing" in attempt(site, "deletePayment", data=session["data"])["thrown"]


def test_an_account_holder_saves_a_card_is_charged_on_it_and_is_deleted(site):
    holder = call(site, "createAccountHolder", {"customer": CUSTOMER | {"billing_address": ADDRESS}})
    context = {"account_holder": {"data": holder["data"]}, "customer": CUSTOMER | {"company_name": "Pots Ltd"}}
    updated = call(site, "updateAccountHolder", context)["data"]
    assert (updated["name"], updated["address"]["city"]) == ("Pots Ltd", "Leeds")

    call(site, "savePaymentMethod", context, data={"payment_method": "pm_card_visa", "confirm": True})
    (card,) = call(site, "listPaymentMethods", context)
    later = {"payment_method": card["id"], "confirm": True, "off_session": True, "capture_method": "automatic"}
    session = initiate(site, 8, context, **later)
    assert session["status"] == "captured"
    retrieved = call(site, "retrievePayment", data=session["data"])["data"]
    assert (retrieved["amount"], retrieved["customer"]) == (8, holder["id"])

    call(site, "deletePaymentMethod", context, data=card["data"])
    assert call(site, "listPaymentMethods", context) == []
    call(site, "deleteAccountHolder", context)
    assert site.shop.v1.customers.retrieve(holder["id"]).deleted
