"""The published django-payments, whose Stripe provider sends the buyer to a Checkout Session."""

import pytest
from playwright.sync_api import expect

from tests.shops.running import Site
from tests.support.browser import CardForm

EVENTS = ("completed", "expired", "async_payment_succeeded", "async_payment_failed")
BILLING = {"billing_email": "buyer@example.com", "billing_first_name": "A", "billing_last_name": "Buyer"}


@pytest.fixture(scope="module")
def site(stack, tmp_path_factory):
    with Site(stack, tmp_path_factory.mktemp("django-payments")) as site:
        site.subscribe("/payments/process/stripe/", [f"checkout.session.{event}" for event in EVENTS])
        site.start_django("django_payments_shop", "django-payments")
        yield site


def check_out(site, buyer, total="24.50", currency="USD"):
    """The payment's token and its session's id, with the buyer on the hosted page."""
    token = site.call("order", total, currency, BILLING)
    buyer.goto(f"{site.url}/pay/{token}")
    return token, site.call("show", token)["transaction_id"]


def pay(buyer, number):
    CardForm(buyer).fill(number)
    buyer.locator("button[type=submit]").click()


def state(site, token):
    payment = site.call("show", token)
    return payment["status"], payment["captured_amount"]


def test_an_order_is_declined_then_paid_confirmed_by_webhook_and_refunded_in_parts(site, buyer):
    token, session = check_out(site, buyer)
    expect(buyer.get_by_text(f"Order #{token}").first).to_be_visible()
    pay(buyer, "4000000000009995")
    expect(buyer.get_by_text("insufficient funds")).to_be_visible()
    site.call("ask_for_status", token)
    assert state(site, token) == ("waiting", "0.00")

    pay(buyer, "4242424242424242")
    expect(buyer.get_by_text("Thank you for your order.")).to_be_visible()
    site.hears("checkout.session.completed", session)
    assert state(site, token) == ("confirmed", "24.50")

    site.call("refund", token, "4.50")
    assert state(site, token) == ("confirmed", "20.00")
    site.call("refund", token, "20.00")
    assert state(site, token) == ("refunded", "0.00")
    intent = site.shop.v1.checkout.sessions.retrieve(session).payment_intent
    moved = [(each["operation"], each["amount"]) for each in site.shop.journal(intent) if each["approved"]]
    assert moved == [("authorize", 2450), ("refund", 450), ("refund", 2000)]


def test_a_buyer_comes_through_3d_secure_to_a_confirmed_order_in_yen(site, buyer):
    token, session = check_out(site, buyer, "1200", "JPY")
    pay(buyer, "4000000000003220")
    buyer.get_by_role("button", name="Complete").click()
    expect(buyer.get_by_text("Thank you for your order.")).to_be_visible()
    site.hears("checkout.session.completed", session)
    assert state(site, token) == ("confirmed", "1200.00")
    assert site.shop.v1.checkout.sessions.retrieve(session).amount_total == 1200


@pytest.mark.parametrize(("by", "status"), [("shop", "cancelled"), ("tillgate", "rejected")])
def test_an_expired_session_ends_the_payment(site, buyer, by, status):
    token, session = check_out(site, buyer)
    if by == "shop":
        site.call("cancel", token)
    else:
        site.shop.v1.checkout.sessions.expire(session)
    site.hears("checkout.session.expired", session)
    assert state(site, token) == (status, "0.00")
