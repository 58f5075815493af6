"""A card number is refused, and a reference that passes for one is kept whole."""

import pytest

from tests.support.shop import Shop, refused
from tests.webhooks.merchant_view import events_of

ORDER, CARD = "4539148803436467", "5425233430109903"


@pytest.fixture(scope="module")
def shop(stack):
    return Shop(stack, fresh=True)


@pytest.mark.parametrize("reference", [ORDER, f"ORD-{ORDER}"])
def test_a_reference_comes_back_whole_in_the_api_in_events_and_in_look_ups(shop, reference):
    sent = {"order_reference": reference, "metadata": {"order_id": reference}}
    intent = shop.pay(shop.card(CARD), return_url=f"https://shop.example/orders/{reference}", **sent)
    [found] = shop.request("GET", "/v1/payment_intents", params={"order_reference": reference}).json()["data"]
    for shown in (intent.to_dict(), found, events_of(shop, intent)[-1]["data"]["object"]):
        assert (shown["id"], shown["status"], {name: shown[name] for name in sent}) == (intent.id, "succeeded", sent)
    refund = shop.v1.refunds.create({"payment_intent": intent.id, "metadata": sent["metadata"]})
    assert refund.metadata["order_id"] == reference


@pytest.mark.parametrize(
    "params",
    [
        {"description": "4242.4242.4242.4242"},
        {"description": "CC4242424242424242"},
        {"description": f"ORD-{ORDER}"},
        {"order_reference": "4539/1488/0343/6467"},
        {"order_reference": "4242424242424242"},
        {"metadata": {"card": ORDER}},
        {"metadata": {"note": f"paid by Visa {ORDER}"}},
    ],
)
def test_free_text_groups_and_a_reference_with_evidence_are_refused(shop, params):
    error = refused(shop.create, **params)
    assert (error.code, [error.param]) == ("card_data_refused", list(params))


def test_a_reference_that_is_the_payments_own_card_is_refused_by_every_call(shop):
    card, own = shop.card(CARD), {"metadata": {"order_id": CARD}}
    chosen, held, paid = shop.create(payment_method=card), shop.pay(card, capture_method="manual"), shop.pay(card)
    for call, *arguments in (
        (shop.intents.create, {"amount": 1099, "currency": "usd", "payment_method": card, "order_reference": CARD}),
        (shop.intents.confirm, shop.create().id, own | {"payment_method": card}),
        (shop.intents.confirm, chosen.id, own),
        (shop.intents.capture, held.id, own),
        (shop.intents.update, paid.id, own),
        (shop.v1.refunds.create, own | {"charge": paid.latest_charge}),
        (shop.v1.payment_methods.update, card, own),
    ):
        assert refused(call, *arguments).code == "card_data_refused"
