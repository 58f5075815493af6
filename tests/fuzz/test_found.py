"""The right values for inputs on which a parser once broke a property. A slow one would outlast its time-out."""

import json

import pytest

from adapters.registry import ADAPTERS
from adapters.vocabulary import Notice, Outcome, Result
from cde_proxy.masking import mask_body, mask_result
from gateway.books.bank.formats.detection import read_bank_file
from gateway.core.logs import scrub
from tests.adapters import canned
from tests.fuzz.target import VISA
from tests.fuzz.targets.bank import MT940
from tests.fuzz.targets.every import TARGETS


def changed(name, old, new, sample=0):
    data = TARGETS[name].samples[sample]
    assert old in data
    return name, data.replace(old, new)


REFUSED = {
    "an hour past noon": ("sheets-time", b"Jan 12, 2027 15:15 AM", "is not a date and time"),
    "a quoted column": (*changed("sandbox-settlement", b"fee,reference", b'"fee,reference"'), "the columns fee"),
    "a long entry": (*changed("mt940", b"D0,NCHG", b"D0000000000000001,NCHG"), "Line 11: .* is not an entry"),
    "a long balance": (*changed("mt940", b"USD100,", b"USD00000000000001000,"), "Line 5: .* is not a balance"),
    "a namespace": (*changed("ofac", b"<Record_Count>2", b'<Record_Count xmlns="a}b">3', 1), "Download it again"),
    "combining marks": ("typed-card", "\u0f73".encode() * 5_000, "at most 200 characters"),
    "a dotted key": ("rulebook", b"\n" + b"a." * 40_000 + b"a = 1", "Line 2 .* over 1000 characters"),
    "a long integer": ("rulebook", b"a = " + b"9" * 5_000, "Line 1 .* over 1000 characters"),
    "no such character": ("policy", rb'a: "\U00110000"', "escape .* out of range"),
    "a huge character": ("policy", rb'a: "\UFFFFFFFF"', "escape .* out of range"),
    "half a character": ("policy", rb'"\ud800": 1', "line 1: .* half of a character"),
    "aliases of a long value": ("policy", b"[&a %b%b]" % (b"4" * 20_000, b", *a" * 1_000), "more than 200000 values"),
    "stripe's due date": (*changed("stripe-callbacks", b'"due_by": 1', b'"due_by": 99999999991', 2), "due_by"),
    "razorpay's due date": (*changed("razorpay-callbacks", b'"respond_by": 1', b'"respond_by": -1', 2), "respond_by"),
    "the sandbox's due date": (*changed("sandbox-callbacks", b'"due_by_s": 1', b'"due_by_s": -1', 1), "due_by_s"),
}


@pytest.mark.parametrize("case", REFUSED)
def test_an_odd_input_is_refused_with_its_cause(case):
    name, data, cause = REFUSED[case]
    with pytest.raises(TARGETS[name].refusals, match=cause):
        TARGETS[name].read(data)


@pytest.mark.parametrize("amount", [-1, 2**64])
def test_a_dispute_for_money_that_cannot_be_held_is_left_for_an_operator(amount):
    body = canned.encoded(canned.adyen_batch(canned.adyen_item("CHARGEBACK", "ch_1", value=amount)))
    assert ADAPTERS["adyen"].read_callback(body, None) == [Notice("PSP1:CHARGEBACK:true")]


@pytest.mark.parametrize("field", ["challenge_url", "upi_link"])
def test_no_buyer_is_sent_to_a_script(field):
    reply = canned.reply({"status": "pending", "reference": canned.REFERENCE, field: "javascript:alert(1)"})
    assert ADAPTERS["sandbox_card"].read_reply(canned.call(), reply) == Result(Outcome.PENDING)


def test_a_long_integer_does_not_turn_off_the_masking_of_json():
    body = f'{{"n": {"9" * 5_000}, "card": "\\u0034{VISA[1:]}", "client_secret": "pi_1_secret_2"}}'
    masked = json.loads(mask_body(body.encode(), frozenset()), parse_int=len)
    assert masked == {"n": 5_000, "card": "************4242", "client_secret": "***"}


def test_a_code_of_many_escaped_spaces_is_read_once():
    result = mask_result(Result(Outcome.HARD_DECLINE, raw_code="%20" * 300_000), VISA)
    assert result.raw_code == ("%20" * 67)[:200]


def test_a_text_of_many_beginnings_of_a_password_is_read_once():
    text = "_" + "://:" * 300_000
    assert scrub(f"{text} redis://a:b@c") == f"{text} redis://a:***@c"


def test_a_colon_alone_on_a_line_of_a_description_starts_no_entry():
    [found] = read_bank_file(MT940.replace(b":86:Payout", b":86:Payout\n:\n61:310304D0,NCHG"))
    assert [each.amount for each in found.entries] == [-9764, -150, 4000, 0]


def test_a_batch_nested_too_deep_drops_the_link_with_a_cause():
    batches, fault = TARGETS["link-batch"].read(b"\x91\x92\x01%b\x01" % (b"\x91" * 100_000))
    assert not batches
    assert "recursion" in fault
