"""Card entry, through the whole stack."""

import aiohttp
import pytest
import requests
import stripe

from loadtests.harness.stack import wait_for
from tests.support.shop import Shop, refused

NUMBER = "5200828282828210"
CARD = {"card[number]": NUMBER, "card[exp_month]": "3", "card[exp_year]": "60", "card[cvc]": "737"}


@pytest.fixture
def intent(stack):
    return stack.client().v1.payment_intents.create({"amount": 1099, "currency": "usd"})


@pytest.fixture
async def enter(stack, intent):
    async def post(change=None, query="", key=stack.info["merchant"]["publishable_key"], json=None):
        form = None if json else {"client_secret": intent.client_secret, "type": "card"} | CARD | (change or {})
        url, headers = f"{stack.cde}/v1/payment_methods{query}", {"Authorization": f"Bearer {key}"}
        async with session.post(url, data=form, json=json, headers=headers) as response:
            assert NUMBER not in await response.text()
            return response, await response.json()

    async with aiohttp.ClientSession() as session:
        yield post


async def test_an_entered_card_pays_for_its_merchant_alone_and_more_than_once(stack, intent, enter):
    response, method = await enter({"billing_details[name]": "Zoë", "metadata[a]": "b", "allow_redisplay": "always"})
    assert (response.status, method["object"]) == (200, "payment_method")
    card = method["card"]
    assert (card["brand"], card["last4"], card["exp_month"], card["exp_year"]) == ("mastercard", "8210", 3, 2060)
    assert (method["billing_details"]["name"], method["metadata"]) == ("Zoë", {"a": "b"})

    intents = stack.client().v1.payment_intents
    payment = {"amount": 500, "currency": "usd", "payment_method": method["id"], "confirm": True}
    assert intents.confirm(intent.id, {"payment_method": method["id"]}).status == "succeeded"
    assert intents.create(payment).status == "succeeded"
    other = stack.client(stack.cli_json("merchants", "create", "Other")["secret_key"])
    with pytest.raises(stripe.InvalidRequestError, match="No such"):
        other.v1.payment_intents.create(payment)


async def test_json_with_numbers_gives_the_same_card_as_a_form(intent, enter):
    card = {"number": int(NUMBER), "exp_month": 3, "exp_year": 2060}
    _, from_json = await enter(json={"client_secret": intent.client_secret, "type": "card", "card": card})
    _, from_form = await enter({"card[number]": "5200 8282 8282 8210", "card[cvc]": ""})
    assert from_json["card"] == from_form["card"]


@pytest.mark.parametrize(
    ("arguments", "status", "param"),
    [
        ({"change": {"card[exp_month]": "13"}}, 402, "exp_month"),
        ({"change": {"card[number]": ""}}, 402, "number"),
        ({"change": {"customer": "cus_1"}}, 400, "customer"),
        ({"change": {f"card[{NUMBER}]": "1"}}, 400, "card[************8210]"),
        ({"change": {"type": "upi"}}, 400, "type"),
        ({"change": {"billing_details[name]": "4242 4242 4242 4242"}}, 400, "billing_details"),
        ({"change": {"metadata[note]": f"x{NUMBER}"}}, 400, "metadata"),
        ({"change": {"billing_details[height]": "2"}}, 400, "billing_details[height]"),
        ({"query": f"?card%5Bnumber%5D={NUMBER}"}, 400, "card"),
        ({"key": "pk_test_unknown"}, 401, None),
    ],
)
async def test_a_refused_entry_names_the_cause_and_leaves_no_card(stack, enter, arguments, status, param):
    def tokens():
        return {row[0] for row in stack.sql("vault", "SELECT token FROM cards") if not row[0].startswith("tok_test_")}

    before = tokens()
    response, body = await enter(**arguments)
    assert (response.status, body["error"]["param"]) == (status, param)
    assert tokens() <= before  # cards that other tests detached may have gone meanwhile


async def test_a_wrong_client_secret_learns_nothing_about_the_card(intent, enter):
    wrong = {"client_secret": f"{intent.id}_secret_wrong"}
    (response, good), (_, bad) = await enter(wrong), await enter(wrong | {"card[number]": "4242424242424241"})
    assert 400 <= response.status < 500
    assert good == bad


async def test_ten_failed_entries_close_the_intent_to_any_card(enter):
    assert [(await enter({"card[cvc]": "1"}))[0].status for _ in range(10)] == [402] * 10
    response, body = await enter()
    assert (response.status, response.headers["Stripe-Should-Retry"]) == (429, "false")
    assert "Do not retry" in body["error"]["message"]


def test_a_card_is_entered_with_no_intent_only_while_the_key_has_the_scope_and_within_its_limit(stack, shop):
    own = Shop(stack, fresh=True)
    key = own.merchant["publishable_key"]

    def enter():
        return requests.post(f"{stack.cde}/v1/payment_methods", CARD | {"type": "card"}, auth=(key, ""), timeout=30)

    def refusal(status):
        return wait_for(lambda: (answer := enter()).status_code == status and answer.json()["error"])

    assert enter().status_code == 403
    command = refusal(403)["message"].split("`")[1].replace("KEY", key).split()[1:]
    stack.cli("merchants", "set", own.merchant["id"], "--card-entries", 3)
    stack.cli(*command)
    method = wait_for(lambda: enter().json().get("id"))
    assert refused(shop.pay, method).code == "resource_missing"
    assert own.pay(method).status == "succeeded"
    assert "3 cards" in refusal(429)["message"]
    assert own.enter_card().status_code == 200  # with an intent, which has its own limit
    assert own.request("GET", f"/v1/payment_methods/{method}", key=key).status_code == 401
    assert own.post("/v1/payment_methods", {"type": "upi"}, key=key).status_code == 401
    stack.cli("merchants", "keys", "withdraw", key, "payment_methods:write")
    assert refusal(403)["code"] == "permission_denied"
