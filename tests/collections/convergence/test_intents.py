"""Intents that name an instalment, on the shared stack."""

import secrets

import requests

from loadtests.harness.stack import wait_for
from tests.payments.resolution.test_callbacks import deliver, event
from tests.support.shop import Shop, refused


def instalment():
    return {"account": "T" + secrets.token_hex(5).upper()[:9], "period": "2031-12"}


def attempts(stack, debt):
    url = f"{stack.info['collections']}/v1/accounts/{debt['account']}/periods/{debt['period']}"
    period = requests.get(url, auth=(stack.info["collections_key"], ""), timeout=60).json()
    return {each["attemptId"]: (each["outcome"], each["flags"]) for each in period["attempts"]}


def test_each_charge_of_an_intent_that_names_an_instalment_is_an_attempt(stack, shop):
    debt = instalment()
    intent = shop.intents.update(shop.create().id, {"collections": debt})
    assert (intent.collections.to_dict(), attempts(stack, debt)) == (debt, {})
    refused(shop.intents.confirm, intent.id, {"payment_method": "pm_card_chargeDeclined"}, status=402)
    declined = shop.intents.retrieve(intent.id)
    assert refused(shop.intents.update, intent.id, {"collections": instalment()}).param == "collections"
    paid = shop.intents.confirm(intent.id, {"payment_method": "pm_card_visa", "collections": debt}).latest_charge
    captured, voided, held = (shop.pay(capture_method="manual", collections=debt) for _ in range(3))
    shop.intents.capture(captured.id)
    shop.intents.cancel(voided.id)
    shop.v1.refunds.create({"charge": paid})
    deliver(shop, event(declined, "approved"))
    assert attempts(stack, debt) == {
        declined.latest_charge: ("failure", ["ContradictoryOutcome"]),
        paid: ("success", []),
        captured.latest_charge: ("success", []),
        voided.latest_charge: ("failure", []),
        held.latest_charge: (None, []),
    }


def test_an_instalment_needs_both_names_and_a_merchant_that_is_enabled(stack, shop):
    assert refused(shop.create, collections={"account": "AB12345678"}).param == "collections[period]"
    assert refused(shop.create, collections=instalment() | {"account": "ab12"}).param == "collections[account]"
    other = Shop(stack, fresh=True)
    assert "enables this merchant" in refused(other.pay, collections=instalment()).message
    assert refused(other.intents.update, other.create().id, {"collections": instalment()}).param == "collections"
    assert other.create().collections is None
    stack.cli("merchants", "set", other.merchant["id"], "--collections")
    form = {"amount": 1099, "currency": "usd", "collections[account]": "AB12345678", "collections[period]": "1"}
    assert wait_for(lambda: other.post("/v1/payment_intents", form).json().get("collections"))["period"] == "1"
