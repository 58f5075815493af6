"""Whatever is sent, the answer is a clear 4xx in Stripe's envelope, and never a 500."""

import json
import socket
from urllib.parse import urlsplit

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gateway.wire import params as wire

FORM = {"Content-Type": "application/x-www-form-urlencoded"}
JSON = {"Content-Type": "application/json"}
BASE = "amount=100&currency=usd"


def error_of(answer, status=400):
    assert answer.status_code == status, answer.text
    assert answer.headers["Request-Id"].startswith("req_")
    error = answer.json()["error"]
    assert error["type"] == "invalid_request_error"
    return error


@pytest.mark.parametrize(
    ("body", "param", "says"),
    [
        ("currency=usd", "amount", "Missing"),
        ("amount=10.99&currency=usd", "amount", "whole number"),
        ("amount=1e3&currency=usd", "amount", "whole number"),
        ("amount=%D9%A1%D9%A0&currency=usd", "amount", "whole number"),
        ("amount=-5&currency=usd", "amount", "at least 1"),
        ("amount=100000000&currency=usd", "amount", "at most 99999999"),
        (f"amount={'9' * 5000}&currency=usd", "amount", "whole number"),
        ("amount=100&currency=xau", "currency", "ISO 4217"),
        (f"{BASE}&colour=red", "colour", "unknown parameter"),
        (f"{BASE}&shipping[name]=a&shipping[address][planet]=b", "shipping[address][planet]", "unknown parameter"),
        (f"{BASE}&capture_method=later", "capture_method", "one of"),
        (f"{BASE}&confirm=perhaps", "confirm", "true or false"),
        (f"{BASE}&metadata=x", "metadata", "an object"),
        (f"{BASE}&metadata[a][b]=x", "metadata[a]", "a string"),
        (f"{BASE}&metadata[{'k' * 41}]=x", "metadata key", "at most 40"),
        (f"{BASE}&metadata[a]={'v' * 501}", "metadata[a]", "at most 500"),
        (BASE + "".join(f"&metadata[{n}]=x" for n in range(51)), "metadata", "at most 50 keys"),
        (f"{BASE}&amount=200", "amount", ""),
        (f"{BASE}&description=%00", "description", "NUL"),
        (f"{BASE}&off_session=true", "off_session", "confirm=true"),
        (f"{BASE}&transfer_data[destination]=acct_1", "transfer_data", "where or how money moves"),
        (f"{BASE}&application_fee_amount=5", "application_fee_amount", "where or how money moves"),
        (f"{BASE}&on_behalf_of=acct_1", "on_behalf_of", "where or how money moves"),
        (f"{BASE}&payment_method_data[card][number]=1", "payment_method_data[card]", "CDE"),
        (f"{BASE}&description=card+4242+4242+4242+4242", "description", "card number"),
    ],
    ids=lambda value: value[:60],
)
def test_a_bad_parameter_is_named(shop, body, param, says):
    error = error_of(shop.post("/v1/payment_intents", body, headers=FORM))
    assert error["param"] == param
    assert says in error["message"]


@pytest.mark.parametrize(
    ("body", "headers", "status", "says"),
    [
        ("description=" + "x" * 300_000, FORM, 413, "larger than"),
        ("a" + "[b]" * 50 + "=1", FORM, 400, "deep"),
        ("&".join(f"p{n}=1" for n in range(2_000)), FORM, 400, "1000"),
        (b"description=%ff", FORM, 400, "UTF-8"),
        ('{"a":' * 20_000 + "1" + "}" * 20_000, JSON, 400, "deep"),
        ('{"a":' * 10 + "1" + "}" * 10, JSON, 400, "deep"),
        (json.dumps({"expand": [""] * 2_000}), JSON, 400, "1000 fields"),
        ("[1]", JSON, 400, "JSON object"),
        ('{"amount": 10.0, "currency": "usd"}', JSON, 400, "whole number"),
        ('{"amount": true, "currency": "usd"}', JSON, 400, "whole number"),
        ('{"amount": 1, "currency": "usd", "description": "\\ud800"}', JSON, 400, "JSON"),
        ('{"amount": 1, "currency": "usd", "description": "\\u0000"}', JSON, 400, "NUL"),
        (BASE, {"Content-Type": "text/xml"}, 415, "x-www-form-urlencoded"),
        (BASE, FORM | {"Content-Encoding": "gzip"}, 415, "uncompressed"),
        (BASE, FORM | {"Idempotency-Key": "k" * 256}, 400, "255"),
        (BASE, FORM | {"Stripe-Account": "acct_1"}, 400, "Stripe-Account"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_request_beyond_a_limit_says_which(shop, body, headers, status, says):
    assert says in error_of(shop.post("/v1/payment_intents", body, headers=headers), status)["message"]


def test_a_body_of_unstated_length_is_bounded_too(shop):
    assert error_of(shop.post("/v1/customers", iter([b"x" * 100_000] * 4), headers=FORM), 413)


@pytest.mark.parametrize(
    ("method", "path", "status"),
    [
        ("GET", "/", 404),
        ("GET", "/v1/unheard_of", 404),
        ("GET", "/v1/payment_intents/pi_%00", 404),
        ("GET", "/v1/payment_intents/pi_%ff", 404),
        ("GET", "/v1/charges/ch_" + "z" * 22, 404),
        ("GET", "/v1/payment_intents/{id}", 404),
        ("PUT", "/v1/payment_intents", 405),
        ("GET", "/v1/payment_intents?limit=101", 400),
        ("GET", "/v1/payment_intents?starting_after=nonsense", 400),
        ("GET", "/v1/payment_intents?created[gte]=99999999999999", 400),
        ("GET", "/v1/payment_intents?x=" + "y" * 9_000, 400),
        ("POST", "/callbacks/nobody", 404),
    ],
    ids=lambda value: str(value)[:50],
)
def test_the_frameworks_own_errors_have_the_envelope(shop, method, path, status):
    assert error_of(shop.request(method, path), status)["message"]


@pytest.mark.parametrize(
    "request_bytes",
    [
        b"\x16\x03\x01 not http\r\n\r\n",
        b"GET /v1/charges HTTP/1.1\r\nHost: a\r\nAuthorization: Bearer \xff\xfe\r\nConnection: close\r\n\r\n",
        b"GET /v1/charges HTTP/1.1\r\nHost: a\r\nAuthorization: Basic \xff=\r\nConnection: close\r\n\r\n",
        b"GET /\xff\xfe HTTP/1.1\r\nHost: a\r\nConnection: close\r\n\r\n",
        b"POST /v1/customers HTTP/1.1\r\nHost: a\r\nContent-Length: -1\r\n\r\n",
    ],
)
def test_bytes_that_are_not_good_http_get_the_envelope(shop, request_bytes):
    address = urlsplit(shop.api)
    with socket.create_connection((address.hostname, address.port), timeout=30) as connection:
        connection.sendall(request_bytes)
        head, _, body = connection.makefile("rb").read().partition(b"\r\n\r\n")
    assert head.split()[1].startswith(b"4")
    assert json.loads(body)["error"]["message"]


NAMES = sorted({name for each in vars(wire).values() for name in getattr(each, "__struct_fields__", ())})
LEAVES = st.sampled_from(["", "true", "usd", "inr", "card", "upi", "manual", "pm_card_visa", "data.customer", "0", "7"])
VALUES = st.recursive(
    LEAVES
    | st.text(max_size=8)
    | st.integers()
    | st.floats(allow_nan=False, allow_infinity=False)
    | st.none()
    | st.booleans(),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from([*NAMES, "0", "1"]), inner, max_size=2),
    max_leaves=4,
)


def test_no_parameters_give_a_500(shop):
    paid, unpaid = shop.pay(), shop.create()
    targets = [
        ("POST", "/v1/payment_intents", wire.PaymentCreate, {"amount": 5, "currency": "inr"}),
        ("POST", f"/v1/payment_intents/{unpaid.id}", wire.PaymentUpdate, {}),
        ("POST", "/v1/setup_intents", wire.SetupCreate, {}),
        ("POST", "/v1/refunds", wire.RefundCreate, {"payment_intent": paid.id, "amount": 1}),
        ("POST", "/v1/customers", wire.CustomerCreate, {}),
        ("POST", "/v1/payment_methods", wire.MethodCreate, {"type": "upi"}),
        ("GET", "/v1/payment_intents", wire.PaymentList, {}),
        ("GET", "/v1/charges", wire.ChargeList, {}),
        ("GET", "/v1/disputes", wire.PartList, {}),
    ]

    @settings(max_examples=400, derandomize=True, deadline=None, database=None)
    @given(st.sampled_from(targets), st.data())
    def check(target, data):
        method, path, schema, base = target
        fields = data.draw(st.dictionaries(st.sampled_from(schema.__struct_fields__), VALUES, max_size=3))
        answer = shop.request(method, path, json=base | fields)
        assert answer.status_code in (200, 400), answer.text

    check()
