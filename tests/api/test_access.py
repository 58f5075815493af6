"""Who may do what: keys, publishable keys, and one merchant's objects kept from another."""

import pytest
import requests

from loadtests.harness.stack import wait_for
from tests.support.shop import Shop, refused


@pytest.fixture(scope="module")
def other(stack):
    return Shop(stack, fresh=True)


def test_a_key_works_as_a_bearer_token_or_as_curls_user(shop):
    url = f"{shop.api}/v1/charges"
    assert requests.get(url, auth=(shop.merchant["secret_key"], ""), timeout=30).status_code == 200
    assert requests.get(url, timeout=30).status_code == 401
    wrong = shop.request("GET", "/v1/charges", key=shop.merchant["secret_key"][:-1])
    assert (wrong.status_code, shop.merchant["secret_key"][8:20] in wrong.text) == (401, False)


def test_a_key_of_the_other_mode_is_refused_as_such(shop):
    answer = shop.request("GET", "/v1/charges", key=shop.merchant["secret_key"].replace("_test_", "_live_"))
    assert (answer.status_code, "sandbox mode" in answer.text) == (401, True)


def test_no_merchant_sees_or_touches_anothers_objects(shop, other):
    neighbours = [other, Shop(shop.stack, fresh=True)]  # one on each shard
    customer = shop.v1.customers.create({"payment_method": shop.card()})
    [card] = shop.v1.customers.payment_methods.list(customer.id)
    paid, held, disputed = shop.pay(), shop.pay(capture_method="manual"), shop.pay("pm_card_createDispute")
    refund = shop.v1.refunds.create({"payment_intent": paid.id, "amount": 1})
    [dispute] = wait_for(lambda: shop.v1.disputes.list({"payment_intent": disputed.id}).data)
    things = [customer, card, held, refund, dispute, shop.v1.setup_intents.create()]
    for neighbour in neighbours:
        for path in [f"/v1/{thing.object}s/{thing.id}" for thing in things]:
            assert (neighbour.request("GET", path).status_code, neighbour.post(path).status_code) == (404, 404), path
        for action in ("confirm", "capture", "cancel"):
            assert neighbour.post(f"/v1/payment_intents/{held.id}/{action}").status_code == 404
        assert refused(neighbour.v1.charges.retrieve, paid.latest_charge, status=404)
        for call, params in (
            (neighbour.v1.refunds.create, {"payment_intent": paid.id}),
            (neighbour.v1.refunds.create, {"charge": paid.latest_charge}),
            (neighbour.v1.refunds.list, {"charge": paid.latest_charge}),
            (neighbour.v1.charges.list, {"payment_intent": paid.id}),
            (neighbour.v1.charges.list, {"customer": customer.id}),
            (neighbour.v1.payment_methods.list, {"customer": customer.id}),
            (neighbour.intents.create, {"amount": 1, "currency": "usd", "customer": customer.id}),
            (neighbour.intents.create, {"amount": 1, "currency": "usd", "payment_method": shop.card()}),
        ):
            assert refused(call, params).code == "resource_missing", params
        assert neighbour.confirm_in_browser(held).status_code == neighbour.read_in_browser(held).status_code == 404
        assert neighbour.enter_card(shop.create()).status_code == 400
        for service in ("payment_intents", "charges", "refunds", "disputes", "customers", "setup_intents"):
            assert getattr(neighbour.v1, service).list().data == []


def test_a_publishable_key_opens_nothing_but_confirm_and_status(shop):
    intent, key = shop.create(), shop.merchant["publishable_key"]
    secret = {"client_secret": intent.client_secret}
    for method, path in (
        ("GET", f"/v1/payment_intents/{intent.id}"),
        ("GET", "/v1/payment_intents"),
        ("POST", "/v1/payment_intents"),
        ("POST", f"/v1/payment_intents/{intent.id}"),
        ("POST", f"/v1/payment_intents/{intent.id}/cancel"),
        ("POST", "/v1/refunds"),
    ):
        assert shop.request(method, path, key=key, params=secret).status_code == 401, path


def test_a_browser_needs_this_intents_secret_and_cannot_change_what_the_server_fixed(shop):
    intent = shop.create()
    for form in (
        {"client_secret": shop.create().client_secret},
        {"client_secret": intent.client_secret[:-1]},
        {"amount": 1},
        {"capture_method": "manual"},
        {"customer": "cus_1"},
        {"setup_future_usage": "off_session"},
        {"off_session": "true"},
        {"metadata[paid]": "yes"},
        {"expand[]": "customer"},
    ):
        assert shop.confirm_in_browser(intent, payment_method="pm_card_visa", **form).status_code == 400, form
    fixed = shop.create(payment_method="pm_card_amex")
    assert shop.confirm_in_browser(fixed, payment_method="pm_card_visa").status_code == 400
    assert shop.journal(intent.id) == shop.journal(fixed.id) == []
    assert shop.confirm_in_browser(fixed).json()["status"] == "succeeded"


def test_a_browser_sees_only_the_outcome_and_can_poll_for_it(shop):
    intent = shop.create(description="private")
    shown = {"id": intent.id, "object": "payment_intent", "next_action": None, "last_payment_error": None}
    assert shop.confirm_in_browser(intent).json() == shown | {"status": "requires_payment_method"}
    declined = shop.confirm_in_browser(intent, payment_method="pm_card_chargeDeclined")
    assert (declined.status_code, declined.json()["error"]["payment_intent"].keys()) == (402, {*shown, "status"})
    assert shop.confirm_in_browser(intent).json()["last_payment_error"]["code"] == "card_declined"
    for _ in range(2):
        assert shop.confirm_in_browser(intent, payment_method="pm_card_visa").json() == shown | {"status": "succeeded"}
    assert [entry["approved"] for entry in shop.journal(intent.id)] == [False, True]


def test_a_browsers_read_starts_nothing_and_says_nothing_of_the_buyer(shop):
    private = {"description": "x", "metadata": {"a": "b"}, "receipt_email": "a@shop.example", "order_reference": "r-9"}
    intent = shop.create(payment_method=shop.card(), customer=shop.v1.customers.create().id, **private)
    assert shop.read_in_browser(intent).json() == {
        "id": intent.id,
        "object": "payment_intent",
        "status": "requires_confirmation",
        "created": intent.created,
        "amount": 1099,
        "currency": "usd",
        "capture_method": "automatic",
        "confirmation_method": "automatic",
        "payment_method_types": ["card"],
        **dict.fromkeys(("next_action", "last_payment_error", "payment_method", "setup_future_usage")),
        "livemode": False,
    }
    for query in ({"client_secret": shop.create().client_secret}, {"client_secret": None}, {"expand[]": "customer"}):
        assert shop.read_in_browser(intent, **query).status_code == 400, query
    assert shop.read_in_browser(intent, payment_method="pm_card_visa").status_code == 400
    assert shop.journal(intent.id) == []


def test_a_browser_reads_a_cards_id_only_once_no_other_buyer_could_pay_with_it(shop):
    customer = {"customer": shop.v1.customers.create().id}
    confirmed = {"payment_method": "pm_card_visa", "confirm": True}
    for unsaved in (shop.pay(**customer), shop.v1.setup_intents.create(confirmed)):
        assert shop.read_in_browser(unsaved).json()["payment_method"] is None
    saved = shop.v1.setup_intents.create(confirmed | customer)
    assert shop.read_in_browser(saved).json()["payment_method"] == saved.payment_method
    assert shop.confirm_in_browser(shop.create(), payment_method=saved.payment_method).status_code == 400


def test_a_browser_gives_and_corrects_the_buyers_details_until_the_server_sets_its_own(shop):
    intent = shop.create()

    def after_confirm(name):
        form = {"receipt_email": f"{name}@shop.example", "shipping[name]": name, "shipping[address][city]": "Pune"}
        assert shop.confirm_in_browser(intent, payment_method="pm_card_chargeDeclined", **form).status_code == 402
        now = shop.intents.retrieve(intent.id)
        return now.receipt_email, now.shipping.name

    assert after_confirm("a") == ("a@shop.example", "a")
    assert after_confirm("b") == ("b@shop.example", "b")
    shop.intents.update(intent.id, {"shipping": {"name": "checked", "address": {"city": "Pune"}}})
    assert after_confirm("c") == ("c@shop.example", "checked")


def test_the_internal_listener_takes_only_the_links_secret(shop):
    url = shop.stack.info["internal"] + "/internal/transitions"
    for key, status in ((shop.merchant["secret_key"], 401), (shop.stack.settings.link.secret, 200)):
        assert requests.post(url, json={"transitions": []}, auth=(key, ""), timeout=30).status_code == status
    assert shop.post("/internal/transitions", key=shop.stack.settings.link.secret).status_code == 404
