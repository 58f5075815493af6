"""Creating, editing, confirming and canceling payment intents, through the unmodified Stripe SDK."""

import pytest

from tests.support.shop import Shop, refused

ADDRESS = {"line1": "1 Quay Street", "city": "Galway", "country": "IE"}


def test_a_test_card_is_charged_once_and_the_charge_says_so(shop):
    intent = shop.pay(description="Two teas", metadata={"7": "seven"})
    assert (intent.status, intent.amount_received, intent.livemode) == ("succeeded", 1099, False)
    charge = shop.v1.charges.retrieve(intent.latest_charge)
    assert (charge.status, charge.paid, charge.captured, charge.amount_captured) == ("succeeded", True, True, 1099)
    assert (charge.payment_intent, charge.description, charge.metadata["7"]) == (intent.id, "Two teas", "seven")
    assert (charge.payment_method_details.card.brand, charge.payment_method_details.card.last4) == ("visa", "4242")
    [entry] = shop.journal(intent.id)
    assert (entry["operation"], entry["amount"], entry["currency"], entry["approved"]) == (
        "authorize",
        1099,
        "usd",
        True,
    )
    assert shop.intents.retrieve(intent.id).to_dict() == intent.to_dict()


def test_an_intent_is_built_up_step_by_step(shop):
    intent = shop.create(automatic_payment_methods={"enabled": True}, metadata={"a": "1", "b": "2"}, description="x")
    assert intent.status == "requires_payment_method"
    changes = {"amount": 2500, "currency": "EUR", "metadata": {"a": "", "c": "3"}, "description": ""}
    intent = shop.intents.update(intent.id, changes | {"shipping": {"name": "A buyer", "address": ADDRESS}})
    assert (intent.amount, intent.currency, intent.description) == (2500, "eur", None)
    assert intent.metadata.to_dict() == {"b": "2", "c": "3"}
    assert (intent.shipping.address.city, intent.shipping.address.state) == ("Galway", None)
    assert shop.intents.update(intent.id, {"payment_method": shop.card()}).status == "requires_confirmation"
    assert shop.intents.confirm(intent.id, {"receipt_email": "a@example.com"}).receipt_email == "a@example.com"
    assert [(entry["amount"], entry["currency"]) for entry in shop.journal(intent.id)] == [(2500, "eur")]


def test_automatic_payment_methods_are_those_that_suit_the_intent(shop):
    assert shop.create(currency="inr").payment_method_types == ["card", "upi"]
    direct = shop.create(currency="inr", automatic_payment_methods={"enabled": True, "allow_redirects": "never"})
    assert (direct.payment_method_types, direct.automatic_payment_methods.allow_redirects) == (["card"], "never")


def test_a_paid_intent_can_be_described_but_its_money_cannot_change(shop):
    intent = shop.pay()
    assert shop.intents.update(intent.id, {"metadata": {"shipped": "yes"}}).metadata["shipped"] == "yes"
    for change in ({"amount": 1}, {"currency": "eur"}, {"payment_method": "pm_card_amex"}, {"order_reference": "o"}):
        assert refused(shop.intents.update, intent.id, change).code == "payment_intent_unexpected_state"
    for action in (shop.intents.confirm, shop.intents.cancel, shop.intents.capture):
        error = refused(action, intent.id)
        assert (error.code, error.payment_intent.status) == ("payment_intent_unexpected_state", "succeeded")
    assert len(shop.journal(intent.id)) == 1


@pytest.mark.parametrize(
    ("card", "code", "decline_code"),
    [
        ("pm_card_chargeDeclined", "card_declined", "generic_decline"),
        ("pm_card_visa_chargeDeclinedInsufficientFunds", "card_declined", "insufficient_funds"),
        ("pm_card_visa_chargeDeclinedLostCard", "card_declined", "lost_card"),
        ("pm_card_visa_chargeDeclinedStolenCard", "card_declined", "stolen_card"),
        ("pm_card_chargeDeclinedExpiredCard", "expired_card", "expired_card"),
        ("pm_card_chargeDeclinedIncorrectCvc", "incorrect_cvc", "incorrect_cvc"),
        ("pm_card_chargeDeclinedProcessingError", "processing_error", "processing_error"),
    ],
)
def test_a_decline_is_a_402_after_which_another_card_may_be_tried(shop, card, code, decline_code):
    error = refused(shop.pay, card, status=402)
    intent = error.payment_intent
    assert (error.type, error.code, error.decline_code) == ("card_error", code, decline_code)
    assert (intent.status, intent.payment_method) == ("requires_payment_method", None)
    assert intent.last_payment_error.payment_method.card.last4 == error.payment_method.card.last4
    [entry] = shop.journal(intent.id)
    charge = shop.v1.charges.retrieve(error.charge)
    assert (charge.status, charge.failure_code, charge.outcome.network_decline_code) == ("failed", code, entry["code"])
    paid = shop.intents.confirm(intent.id, {"payment_method": "pm_card_visa"})
    assert (paid.status, paid.last_payment_error) == ("succeeded", None)


def test_a_decline_that_blames_the_provider_fails_over_to_another(shop):
    intent = shop.pay("pm_card_softDeclineOnce")
    first, second = shop.journal(intent.id)
    assert (intent.status, first["approved"], second["approved"]) == ("succeeded", False, True)
    assert first["provider"] != second["provider"]
    assert [each.status for each in shop.v1.charges.list({"payment_intent": intent.id})] == ["succeeded", "failed"]


def test_a_confirm_fails_over_only_once(shop):
    error = refused(shop.scripted, decision="soft_decline", times=5, status=402)
    assert len(shop.journal(error.payment_intent.id)) == 2


def test_a_canceled_intent_cannot_be_paid(shop):
    intent = shop.intents.cancel(shop.create().id, {"cancellation_reason": "duplicate"})
    assert (intent.status, intent.cancellation_reason) == ("canceled", "duplicate")
    assert intent.canceled_at >= intent.created
    error = refused(shop.intents.confirm, intent.id, {"payment_method": "pm_card_visa"})
    assert (error.code, shop.journal(intent.id)) == ("payment_intent_unexpected_state", [])


def test_confirming_needs_a_payment_method(shop):
    assert refused(shop.create, confirm=True).param == "payment_method"
    assert refused(shop.intents.confirm, shop.create().id).code == "payment_intent_unexpected_state"
    assert refused(shop.pay, "pm_card_nonesuch").code == "resource_missing"


@pytest.mark.parametrize(
    ("currency", "on_the_wire", "at_the_provider"),
    [("kwd", 18_600, 18_600), ("jpy", 100, 100), ("ugx", 100_000, 1_000), ("isk", 500, 5), ("mga", 7, 700)],
)
def test_the_provider_gets_the_amount_in_iso_units(shop, currency, on_the_wire, at_the_provider):
    intent = shop.pay(amount=on_the_wire, currency=currency)
    refund = shop.v1.refunds.create({"payment_intent": intent.id, "amount": on_the_wire})
    assert (intent.amount, intent.amount_received, refund.amount) == (on_the_wire,) * 3
    assert [entry["amount"] for entry in shop.journal(intent.id)] == [at_the_provider] * 2


def test_an_amount_that_the_currency_cannot_hold_is_refused_and_not_rounded(shop):
    assert "end in 00" in refused(shop.create, amount=100_050, currency="ugx").message


def test_an_order_is_paid_once_whichever_intent_pays_it(shop):
    order = {"order_reference": f"order for {shop.create().id}"}
    refused(shop.pay, "pm_card_chargeDeclined", status=402, **order)
    held = shop.pay(capture_method="manual", **order)
    second = shop.create(payment_method="pm_card_visa", **order)
    assert refused(shop.intents.confirm, second.id).code == "order_already_has_payment"
    assert refused(shop.pay, **order).code == "order_already_has_payment"
    assert shop.journal(second.id) == []
    shop.intents.cancel(held.id)
    assert shop.intents.confirm(second.id).status == "succeeded"
    assert [each.status for each in shop.intents.list(order)] == ["succeeded", "canceled", "requires_payment_method"]
    assert Shop(shop.stack, fresh=True).pay(**order).status == "succeeded"


def test_an_intent_takes_only_ten_declines(shop):
    intent = shop.create()
    shop.use_up_declines(intent)
    error = refused(shop.intents.confirm, intent.id, {"payment_method": "pm_card_visa"})
    assert error.code == shop.enter_card(intent).json()["error"]["code"] == "card_decline_rate_limit_exceeded"
    assert len(shop.journal(intent.id)) == 10


def test_expansions_nest_and_a_bad_one_is_refused_before_money_moves(shop):
    customer = shop.v1.customers.create({"name": "A buyer"})
    intent = shop.pay(customer=customer.id, expand=["latest_charge.customer", "payment_method"])
    assert (intent.latest_charge.customer.name, intent.payment_method.card.last4) == ("A buyer", "4242")
    refund = shop.v1.refunds.create({"payment_intent": intent.id, "amount": 9, "expand": ["charge.refunds"]})
    assert [each.id for each in refund.charge.refunds.data] == [refund.id]
    [listed] = shop.intents.list({"customer": customer.id, "expand": ["data.latest_charge"]}).data
    assert listed.latest_charge.amount_refunded == 9
    unpaid = shop.create(payment_method="pm_card_visa")
    assert refused(shop.intents.confirm, unpaid.id, {"expand": ["amount"]}).param == "expand"
    assert shop.journal(unpaid.id) == []
