"""A key's request runs once, and every repeat gets the first answer."""

import contextlib
import http.client
import uuid
from urllib.parse import urlencode, urlsplit

import pytest
import redis
import requests

from loadtests.harness.stack import wait_for
from tests.support.shop import Shop, at_once

PAYMENT = {"amount": 1099, "currency": "usd", "payment_method": "pm_card_visa", "confirm": "true"}


@pytest.fixture
def key():
    return f"order {uuid.uuid4()}"


def flush(shop):
    with redis.Redis.from_url(shop.stack.info["redis"]) as client:
        client.flushall()


@pytest.mark.parametrize("flushed", [False, True])
@pytest.mark.parametrize(("card", "status"), [("pm_card_visa", 200), ("pm_card_chargeDeclined", 402)])
def test_a_repeat_gets_the_first_answer_however_the_payment_has_moved_on(shop, key, card, status, flushed):
    form = PAYMENT | {"payment_method": card, "expand[]": "latest_charge"}
    first = shop.post("/v1/payment_intents", form, idempotency_key=key)
    intent_id = first.json().get("id") or first.json()["error"]["payment_intent"]["id"]
    shop.intents.update(intent_id, {"description": "changed since"})
    shop.post("/v1/refunds", {"payment_intent": intent_id})
    if flushed:
        flush(shop)
    again = shop.post("/v1/payment_intents", form, idempotency_key=key)
    assert (first.status_code, again.status_code, again.content) == (status, status, first.content)
    assert ("Idempotent-Replayed" in first.headers, again.headers["Idempotent-Replayed"]) == (False, "true")
    assert len(shop.journal(intent_id, "authorize")) == 1


@pytest.mark.parametrize("flushed", [False, True])
def test_every_kind_of_change_is_replayed(shop, key, flushed):
    held = shop.pay(capture_method="manual")
    customer, card = shop.v1.customers.create(), shop.card()
    for place, (path, form) in enumerate(
        [
            (f"/v1/payment_intents/{held.id}", {"metadata[a]": "b"}),
            (f"/v1/payment_intents/{held.id}/capture", {"amount_to_capture": 900}),
            ("/v1/refunds", {"payment_intent": held.id, "amount": 100}),
            ("/v1/refunds", {"payment_intent": held.id}),
            (f"/v1/payment_intents/{shop.create().id}/cancel", {}),
            ("/v1/customers", {"name": "A buyer"}),
            (f"/v1/payment_methods/{card}/attach", {"customer": customer.id}),
            (f"/v1/payment_methods/{card}/detach", {}),
        ]
    ):
        first = shop.post(path, form, idempotency_key=f"{key} {place}")
        if flushed:
            flush(shop)
        again = shop.post(path, form, idempotency_key=f"{key} {place}")
        assert (first.status_code, again.content) == (200, first.content), path
    assert [entry["amount"] for entry in shop.journal(held.id)] == [1099, 900, 100, 800]


def test_the_same_parameters_in_another_order_or_encoding_are_the_same_request(shop, key):
    tail = "confirm=true&payment_method=pm_card_visa"
    form = {"Content-Type": "application/x-www-form-urlencoded"}
    first = shop.post(
        "/v1/payment_intents",
        f"amount=5&currency=usd&metadata[a]=x+y&metadata[b]=2&{tail}",
        idempotency_key=key,
        headers=form,
    )
    second = shop.post(
        "/v1/payment_intents",
        f"{tail}&metadata%5Bb%5D=2&metadata%5Ba%5D=x%20y&currency=usd&amount=5",
        idempotency_key=key,
        headers=form,
    )
    as_json = PAYMENT | {"amount": 5, "confirm": True, "metadata": {"b": "2", "a": "x y"}}
    third = shop.post("/v1/payment_intents", json=as_json, idempotency_key=key)
    assert (first.status_code, second.content, third.content) == (200, first.content, first.content)


@pytest.mark.parametrize("flushed", [False, True])
def test_a_key_cannot_be_used_for_another_request(shop, key, flushed):
    shop.post("/v1/payment_intents", PAYMENT, idempotency_key=key)
    for path, form in (("/v1/payment_intents", PAYMENT | {"amount": 1}), ("/v1/customers", {})):
        if flushed:
            flush(shop)
        answer = shop.post(path, form, idempotency_key=key)
        assert (answer.status_code, answer.json()["error"]["type"]) == (400, "idempotency_error")
    assert shop.post("/v1/payment_intents", PAYMENT, idempotency_key=key).headers["Idempotent-Replayed"] == "true"


def test_a_refused_request_does_not_use_up_its_key(shop, key):
    assert shop.post("/v1/payment_intents", PAYMENT | {"amount": 0}, idempotency_key=key).status_code == 400
    assert shop.post("/v1/payment_intents", PAYMENT, idempotency_key=key).json()["status"] == "succeeded"


def test_keys_are_each_merchants_own_and_a_browser_cannot_take_the_servers(shop, key):
    intent = shop.create()
    form = {"client_secret": intent.client_secret, "payment_method": "pm_card_visa"}
    browser = shop.merchant["publishable_key"]
    assert shop.post(f"/v1/payment_intents/{intent.id}/confirm", form, key=browser, idempotency_key=key).ok
    answers = [
        each.post("/v1/payment_intents", PAYMENT, idempotency_key=key) for each in (shop, Shop(shop.stack, fresh=True))
    ]
    assert [(each.status_code, "Idempotent-Replayed" in each.headers) for each in answers] == [(200, False)] * 2


def test_a_client_that_gives_up_and_retries_gets_the_first_result_from_one_call(shop, key):
    form = PAYMENT | {"payment_method": "pm_card_slow", "order_reference": key}
    with pytest.raises(requests.Timeout):
        shop.post("/v1/payment_intents", form, idempotency_key=key, timeout=1)
    wait_for(lambda: shop.intents.list({"order_reference": key}).data)  # or the retry could be the first to run
    again = shop.post("/v1/payment_intents", form, idempotency_key=key)
    assert (again.json()["status"], again.headers["Idempotent-Replayed"]) == ("succeeded", "true")
    assert len(shop.journal(again.json()["id"])) == 1


def test_concurrent_intents_for_one_order_pay_it_once(shop, key):
    answers = at_once(20, lambda _: shop.post_until_admitted("/v1/payment_intents", PAYMENT | {"order_reference": key}))
    assert sorted(each.status_code for each in answers) == [200] + [400] * 19
    assert len(shop.intents.list({"order_reference": key}).data) == 1


@pytest.mark.parametrize("blank", ["", " ", " \t ", "\u00a0".encode()])
def test_an_empty_key_is_refused_before_anything_is_done(shop, key, blank):
    headers = {"Authorization": f"Bearer {shop.merchant['secret_key']}", "Idempotency-Key": blank}
    headers["Content-Type"] = "application/x-www-form-urlencoded"
    with contextlib.closing(http.client.HTTPConnection(urlsplit(shop.api).netloc, timeout=30)) as connection:
        connection.request("POST", "/v1/payment_intents", urlencode(PAYMENT | {"order_reference": key}), headers)
        answer = connection.getresponse()
        assert (answer.status, b"Idempotency-Key is empty" in answer.read()) == (400, True)
    assert shop.intents.list({"order_reference": key}).data == []


def test_a_request_that_committed_nothing_may_be_repeated_with_its_key(shop, key):
    intent = shop.create()
    path, form = f"/v1/payment_intents/{intent.id}/confirm", {"client_secret": intent.client_secret}
    for _ in range(3):
        answer = shop.post(path, form, key=shop.merchant["publishable_key"], idempotency_key=key)
        assert (answer.status_code, answer.json()["status"]) == (200, "requires_payment_method")
