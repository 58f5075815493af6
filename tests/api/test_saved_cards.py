"""Customers, saved cards, setup intents and off-session payments."""

import pytest

from loadtests.harness.stack import wait_for
from tests.support import stored
from tests.support.shop import refused


@pytest.fixture
def customer(shop):
    return shop.v1.customers.create({"name": "A buyer"})


def saved(shop, customer):
    return [each.id for each in shop.v1.customers.payment_methods.list(customer.id)]


def test_a_customer_is_created_found_changed_and_deleted(shop, customer):
    email = f"{customer.id}@example.com"
    changed = shop.v1.customers.update(customer.id, {"email": email, "name": "", "address": {"city": "Pune"}})
    assert (changed.email, changed.name, changed.address.city, changed.address.line1) == (email, None, "Pune", None)
    assert [each.id for each in shop.v1.customers.list({"email": email})] == [customer.id]
    assert shop.v1.customers.delete(customer.id).deleted
    assert shop.v1.customers.retrieve(customer.id).deleted
    assert shop.v1.customers.list({"email": email}).data == []
    assert refused(shop.create, customer=customer.id).code == "resource_missing"


def test_a_detached_card_leaves_the_vault_and_can_still_be_refunded_to(shop, customer):
    def in_vault(method_id):
        token = stored.method(shop.stack, method_id)["card"]["token"]
        return bool(shop.stack.sql("vault", "SELECT FROM cards WHERE token = $1", token))

    saving = {"customer": customer.id, "setup_future_usage": "off_session"}
    shared, own = shop.pay("pm_card_visa", **saving), shop.pay(shop.card(), **saving)
    assert in_vault(own.payment_method)
    for intent in (shared, own):
        shop.v1.payment_methods.detach(intent.payment_method)
    wait_for(lambda: not in_vault(own.payment_method))
    assert in_vault(shared.payment_method)
    assert shop.v1.refunds.create({"payment_intent": own.id}).status == "succeeded"


def test_an_attached_card_pays_off_session_until_it_is_detached(shop, customer):
    card = shop.v1.payment_methods.attach(shop.card(), {"customer": customer.id})
    default = {"invoice_settings": {"default_payment_method": card.id}}
    shown = shop.v1.customers.update(customer.id, default | {"expand": ["invoice_settings.default_payment_method"]})
    assert (saved(shop, customer), shown.invoice_settings.default_payment_method.id) == ([card.id], card.id)
    assert shop.pay(card.id, customer=customer.id, off_session=True).status == "succeeded"
    assert [each.customer for each in shop.v1.charges.list({"customer": customer.id})] == [customer.id]
    assert shop.v1.payment_methods.detach(card.id).customer is None
    assert shop.v1.customers.retrieve(customer.id).invoice_settings.default_payment_method is None
    assert saved(shop, customer) == []
    assert refused(shop.pay, card.id, customer=customer.id).param == "payment_method"
    assert refused(shop.v1.payment_methods.attach, card.id, {"customer": customer.id})


def test_a_saved_card_pays_for_its_own_customer_only(shop, customer):
    card = shop.v1.payment_methods.attach("pm_card_visa", {"customer": customer.id})
    other = shop.v1.customers.create()
    for whose in ({}, {"customer": other.id}):
        assert refused(shop.pay, card.id, **whose).param == "payment_method"
    assert refused(shop.v1.payment_methods.attach, card.id, {"customer": other.id})
    moved = shop.intents.update(shop.create(customer=customer.id, payment_method=card.id).id, {"customer": other.id})
    assert refused(shop.intents.confirm, moved.id).param == "payment_method"
    waiting = shop.create(customer=customer.id, payment_method=card.id)
    shop.v1.customers.delete(customer.id)
    assert refused(shop.intents.confirm, waiting.id).param == "customer"


def test_a_customer_can_be_created_with_a_default_card(shop):
    card = {"payment_method": "pm_card_amex", "invoice_settings": {"default_payment_method": "pm_card_amex"}}
    customer = shop.v1.customers.create(card)
    assert saved(shop, customer) == [customer.invoice_settings.default_payment_method]


def test_setup_future_usage_saves_a_card_only_if_it_is_approved(shop, customer):
    saving = {"customer": customer.id, "setup_future_usage": "off_session"}
    refused(shop.pay, "pm_card_chargeDeclined", status=402, **saving)
    assert saved(shop, customer) == []
    assert [shop.pay(shop.card(), **saving).payment_method] == saved(shop, customer)


def test_a_setup_intent_checks_a_card_with_a_zero_amount_and_saves_it(shop, customer):
    setup = shop.v1.setup_intents.create({"customer": customer.id})
    assert (setup.status, setup.usage) == ("requires_payment_method", "off_session")
    error = refused(shop.v1.setup_intents.confirm, setup.id, {"payment_method": "pm_card_chargeDeclined"}, status=402)
    assert error.setup_intent.last_setup_error.decline_code == "generic_decline"
    card = shop.enter_card(setup).json()["id"]
    assert shop.confirm_in_browser(setup, payment_method=card).json()["status"] == "succeeded"
    assert [entry["amount"] for entry in shop.journal(setup.id)] == [0, 0]
    assert saved(shop, customer) == [card]
    assert [each.id for each in shop.v1.setup_intents.list({"customer": customer.id})] == [setup.id]
    assert (
        shop.v1.charges.list({"customer": customer.id}).data == shop.intents.list({"customer": customer.id}).data == []
    )
    assert refused(shop.intents.retrieve, setup.id, status=404)
    assert refused(shop.v1.refunds.create, {"payment_intent": setup.id}).code == "resource_missing"


def test_a_card_saved_through_a_challenge_needs_none_off_session(shop, customer):
    params = {"customer": customer.id, "payment_method": "pm_card_threeDSecure2Required", "confirm": True}
    setup = shop.v1.setup_intents.create(params | {"return_url": "https://shop.example/saved"})
    assert (setup.status, saved(shop, customer)) == ("requires_action", [])
    assert f"setup_intent={setup.id}" in shop.answer_challenge(setup).headers["Location"]
    [card] = saved(shop, customer)
    assert shop.pay(card, customer=customer.id, off_session=True).status == "succeeded"


def test_an_off_session_payment_that_needs_the_buyer_is_declined(shop):
    assert (
        refused(shop.pay, "pm_card_authenticationRequired", off_session=True, status=402).code
        == "authentication_required"
    )


def test_a_setup_intent_can_be_canceled(shop):
    setup = shop.v1.setup_intents.cancel(shop.v1.setup_intents.create().id)
    assert refused(shop.v1.setup_intents.confirm, setup.id).code == "setup_intent_unexpected_state"
