"""The compiled functions against what each replaces, in process CPU time, the best of several rounds."""

import hashlib
import random
import re
import time
import timeit
from urllib.parse import parse_qsl

import h11
import msgspec
import pytest
import rfc8785
from stdnum import luhn

import hotpath
from gateway.core.params import parse_params
from gateway.wire.params import PaymentCreate
from hotpath.params import attributes_set
from tests.hotpath import params_model

ROUNDS = 15
ROUND_SECONDS = 0.02
STATE = {"currency": "GBP", "pursuableMinor": 45000, "monthsInArrears": 2, "status": "Active"}
ID = hotpath.pack_id("pi_", 1_800_000_000_000_000, 3, 2**63)
PAYMENT = {
    "id": ID,
    "object": "payment_intent",
    "amount": 1099,
    "amount_capturable": 0,
    "amount_received": 1099,
    "canceled_at": None,
    "capture_method": "automatic",
    "created": 1_800_000_000,
    "currency": "eur",
    "customer": None,
    "description": 'Order 6735: two "café" mugs',
    "last_payment_error": None,
    "livemode": False,
    "metadata": {"order_id": "6735", "cart": "0b9f6c1e-52a4-4d0e-9c57-3e1f8a7d2b64", "channel": "web"},
    "payment_method": "pm_card_visa",
    "payment_method_types": ["card", "upi"],
    "receipt_email": "buyer@example.com",
    "shipping": {
        "name": "A. Buyer",
        "phone": "+44 20 7946 0000",
        "address": {"line1": "1 High Street", "city": "London", "postal_code": "N1 1AA", "country": "GB"},
    },
    "status": "succeeded",
}
FORM = (
    b"amount=1099&currency=usd&confirm=true&payment_method=pm_card_visa&payment_method_types[0]=card"
    b"&description=Order+6735&metadata[order_id]=6735&receipt_email=buyer%40example.com"
)
# Only the shape of a number: no prefix, no check digit.
CARD_SHAPE = re.compile(rb"\d(?:[ -]?\d){13,18}")
ALPHABET = "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz"

pytestmark = pytest.mark.benchmark(timer=time.process_time, disable_gc=True)


@pytest.fixture
def speedup(benchmark, request, capsys):
    """Time two calls in alternate rounds, so that both meet the same load, and return the ratio."""

    def measure(ours, theirs, rounds=ROUNDS):
        timers = [timeit.Timer(call, timer=time.process_time) for call in (ours, theirs)]
        counts = [calls_per_round(timer) for timer in timers]
        samples = [[t.timeit(n) / n for t, n in zip(timers, counts, strict=True)] for _ in range(rounds)]
        best, baseline = map(min, zip(*samples, strict=True))
        benchmark.pedantic(ours, rounds=rounds, iterations=counts[0])
        benchmark.extra_info.update(seconds=best, baseline_seconds=baseline, speedup=baseline / best)
        with capsys.disabled():
            print(
                f"\n{request.node.name}: {best * 1e6:,.2f} µs against {baseline * 1e6:,.2f} µs,"
                f" {baseline / best:.1f} times as fast"
            )
        return baseline / best

    return measure


def calls_per_round(timer):
    count = 1
    while timer.timeit(count) < ROUND_SECONDS:
        count *= 2
    return count


@pytest.mark.parametrize("value", [STATE, PAYMENT], ids=["state", "payment"])
def test_canonical_json_is_20_times_the_package(speedup, value):
    assert hotpath.canonical_json(value) == rfc8785.dumps(value)
    assert speedup(lambda: hotpath.canonical_json(value), lambda: rfc8785.dumps(value)) >= 20


def test_state_hash_is_8_times_the_package_and_hashlib(speedup):
    def plain():
        return hashlib.sha256(rfc8785.dumps(STATE)).digest()

    assert hotpath.state_hash(STATE) == plain()
    assert speedup(lambda: hotpath.state_hash(STATE), plain) >= 8


@pytest.mark.parametrize("amounts", [10**7, 10], ids=["spread", "tied"])
def test_a_million_priority_keys_sort_faster_than_tuples(speedup, amounts):
    rng = random.Random(1)
    tuples = [(-rng.randrange(amounts), -rng.randrange(12), f"ACC-{rng.randrange(10**10):010}") for _ in range(10**6)]
    keys = [hotpath.PriorityKey(-minor, -months, account) for minor, months, account in tuples]
    assert speedup(lambda: sorted(keys), lambda: sorted(tuples), rounds=2) > 1


def test_decoding_a_form_beats_parse_qsl_which_does_not_even_nest(speedup):
    assert speedup(lambda: hotpath.decode_form(FORM), lambda: parse_qsl(FORM.decode())) > 1


def test_reading_parameters_beats_python(speedup):
    fields = hotpath.decode_form(FORM) | {name: PAYMENT[name] for name in ("metadata", "shipping")}
    info = msgspec.inspect.type_info(PaymentCreate)
    assert parse_params(fields, PaymentCreate) == params_model.read(info, fields)
    assert speedup(lambda: parse_params(fields, PaymentCreate), lambda: params_model.read(info, fields)) > 1


def test_finding_the_attributes_that_are_set_beats_python(speedup):
    params, unset = parse_params(hotpath.decode_form(FORM), PaymentCreate), msgspec.UNSET
    names = PaymentCreate.__struct_fields__

    def plain():
        return {name: value for name in names if (value := getattr(params, name, unset)) is not unset}

    assert attributes_set(params, names, unset) == plain()
    assert speedup(lambda: attributes_set(params, names, unset), plain) > 1


def test_reading_a_request_is_10_times_h11(speedup):
    headers = b"".join(b"Header-%d: %b\r\n" % (number, b"a" * 50) for number in range(11))  # as many as an SDK sends
    sent = b"POST /v1/payment_intents HTTP/1.1\r\nHost: a\r\n%bContent-Length: %d\r\n\r\n%b" % (
        headers,
        len(FORM),
        FORM,
    )
    reader = hotpath.RequestReader(None, 8_190, 128)

    def ours():
        reader.feed(sent)
        body = reader.request.content.read_nowait()
        reader.next_request()
        return body

    def plain():
        (server := h11.Connection(h11.SERVER)).receive_data(sent)
        server.next_event()
        return server.next_event().data

    assert ours() == plain()
    assert speedup(ours, plain) >= 10


def test_packing_an_id_beats_python(speedup):
    def plain(micros=1_800_000_000_000_000, shard=3, entropy=2**63):
        number, digits = (micros * 62**2 + shard) * 62**11 + entropy, ""
        for _ in range(22):
            number, digit = divmod(number, 62)
            digits = ALPHABET[digit] + digits
        return "pi_" + digits

    assert plain() == ID
    assert speedup(lambda: hotpath.pack_id("pi_", 1_800_000_000_000_000, 3, 2**63), plain) > 1


def test_unpacking_an_id_beats_python(speedup):
    def plain():
        number = 0
        for digit in ID[-22:-11]:
            number = number * 62 + ALPHABET.index(digit)
        return divmod(number, 62**2)

    assert plain() == hotpath.unpack_id(ID)
    assert speedup(lambda: hotpath.unpack_id(ID), plain) > 1


def test_searching_a_payment_for_cards_beats_one_regular_expression(speedup):
    text = hotpath.canonical_json(PAYMENT)
    assert not hotpath.holds_card_number(PAYMENT)
    assert speedup(lambda: hotpath.holds_card_number(PAYMENT), lambda: CARD_SHAPE.search(text)) > 1


def test_masking_cards_beats_one_regular_expression(speedup):
    text = hotpath.canonical_json(PAYMENT | {"description": "4242 4242 4242 4242"})
    assert b"**** 4242" in hotpath.mask_card_numbers(text)
    assert speedup(lambda: hotpath.mask_card_numbers(text), lambda: CARD_SHAPE.sub(b"*", text)) > 1


def test_encoding_a_request_beats_h11(speedup):
    headers, body = {"Authorization": "Bearer " + "k" * 40, "Content-Type": "application/json"}, b"x" * 200

    def plain():
        every = [("Host", "pay.example"), *headers.items(), ("Content-Length", str(len(body)))]
        return h11.Connection(h11.CLIENT).send(h11.Request(method="POST", target="/v1/pay", headers=every)) + body

    def compiled():
        return hotpath.encode_request("POST", "pay.example", "/v1", "/pay", headers, body)

    assert compiled() == plain()
    assert speedup(compiled, plain) > 1


def test_the_check_digit_beats_stdnum(speedup):
    assert speedup(lambda: hotpath.passes_luhn("4242424242424242"), lambda: luhn.is_valid("4242424242424242")) > 1


def test_counting_digits_beats_python(speedup):
    assert speedup(lambda: hotpath.count_digits(ID), lambda: sum(map(str.isdigit, ID))) > 1
