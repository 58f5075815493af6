import hashlib
import hmac

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from stdnum import luhn

from adapters.interface import Account, Card, Forged, HttpReply, Unreadable, Unsupported
from adapters.sandbox import TEST_CARDS, SandboxCard, SandboxUpi
from adapters.vocabulary import Call, Outcome, Step

ACCOUNT = Account({"secret": "key"}, {})
CARD = Card("4242424242424242", 12, 2099, "123")
NOW_S = 1_800_000_000
APPROVAL = b'{"status": "approved", "reference": "op_1", "id": "pay_1"}'


def call(step=Step.AUTHORIZE, amount=1099, currency="usd", **fields):
    return Call("provider", step, "op_1", "pi_1", amount, currency, 0, **fields)


def signed(body, time_s=NOW_S):
    signature = hmac.new(b"key", b"%d.n1.%s" % (time_s, body), hashlib.sha256).hexdigest()
    return {"sandbox-time": str(time_s), "sandbox-nonce": "n1", "sandbox-signature": signature}


def test_every_test_card_has_a_valid_number():
    assert all(luhn.is_valid(number) for number in TEST_CARDS.values())


@pytest.mark.parametrize(("amount", "currency"), [(18_600, "kwd"), (100, "jpy"), (1_000, "ugx")])
def test_amounts_are_sent_in_iso_minor_units(amount, currency):
    sent = msgspec.json.decode(SandboxCard().request(call(amount=amount, currency=currency), CARD, ACCOUNT).body)
    assert (sent["amount"], sent["currency"]) == (amount, currency)


@pytest.mark.parametrize(
    ("adapter", "refused"),
    [
        (SandboxCard(), call(Step.PREPARE)),
        (SandboxCard(), call(Step.AUTHORIZE)),
        (SandboxCard(), call(Step.REFUND, currency="zzz")),
        (SandboxUpi(), call(Step.PREPARE)),
        (SandboxUpi(), call(Step.VOID, currency="inr")),
        (SandboxUpi(), call(Step.PREPARE, currency="inr", capture=False)),
        (SandboxUpi(), call(Step.PREPARE, 0, "inr")),
    ],
)
def test_what_a_rail_cannot_do_is_refused_before_anything_is_sent(adapter, refused):
    with pytest.raises(Unsupported):
        adapter.request(refused, None, ACCOUNT)


@pytest.mark.parametrize(
    "reply",
    [
        HttpReply(500, APPROVAL),
        HttpReply(200, APPROVAL.replace(b"op_1", b"op_2")),
        HttpReply(200, APPROVAL.replace(b"pay_1", b"\xff")),
        HttpReply(200, b'{"status": "declined", "reference": "op_1"}'),
        HttpReply(404, b'{"error": {"message": "Unrecognized request URL"}}'),
        HttpReply(200, b'{"extra": ' + b"[" * 100_000),
        *(HttpReply(200, APPROVAL[:length]) for length in (0, 20, len(APPROVAL) - 1)),
    ],
)
def test_anything_short_of_a_clear_answer_about_this_call_is_unknown(reply):
    assert SandboxCard().read_reply(call(), HttpReply(200, APPROVAL)).outcome is Outcome.APPROVED
    assert SandboxCard().read_reply(call(), reply).outcome is Outcome.UNKNOWN
    assert SandboxCard().read_inquiry(call(), reply).outcome is Outcome.UNKNOWN


@pytest.mark.parametrize(
    "reply", [HttpReply(401, b'{"status": "refused"}'), HttpReply(404, b'{"status": "not_found", "reference": "op_1"}')]
)
def test_a_resume_that_fails_does_not_decline_the_attempt(reply):
    assert SandboxCard().read_reply(call(Step.RESUME), reply).outcome is Outcome.UNKNOWN


@settings(derandomize=True, max_examples=100, deadline=None)
@given(st.integers(100, 599), st.binary(max_size=100))
def test_noise_is_unknown_as_a_reply_and_unreadable_as_a_callback(status, body):
    assert SandboxCard().read_reply(call(), HttpReply(status, body)).outcome is Outcome.UNKNOWN
    with pytest.raises(Unreadable):
        SandboxCard().read_callback(body, None)


@pytest.mark.parametrize("age_s", [-300, 0, 300])
def test_a_fresh_signed_callback_gives_its_nonce(age_s):
    assert SandboxUpi().verify_callback(signed(b"{}", NOW_S - age_s), b"{}", ACCOUNT, NOW_S).nonce == "n1"


@pytest.mark.parametrize(
    ("headers", "cause"),
    [
        ({}, "missing"),
        (signed(b"{}") | {"sandbox-time": "soon"}, "malformed"),
        (signed(b"{}") | {"sandbox-signature": "é" * 64}, "malformed"),
        (signed(b"{ }"), "wrong"),
        (signed(b"{}") | {"sandbox-nonce": "n2"}, "wrong"),
        (signed(b"{}") | {"sandbox-time": str(NOW_S + 1)}, "wrong"),
        (signed(b"{}", NOW_S - 301), "stale"),
        (signed(b"{}", NOW_S + 301), "stale"),
    ],
)
def test_a_forged_callback_is_refused_with_its_cause(headers, cause):
    with pytest.raises(Forged, match=cause):
        SandboxCard().verify_callback(headers, b"{}", ACCOUNT, NOW_S)
