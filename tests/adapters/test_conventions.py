"""Rules that hold for all the real providers' adapters, whatever they are given."""

import contextlib

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from adapters.conventions import statement_text
from adapters.interface import Forged, HttpReply, Unreadable, Unsupported
from adapters.registry import ADAPTERS
from adapters.vocabulary import Outcome, Step
from tests.adapters import canned

ACCOUNTS = {"stripe": canned.STRIPE, "adyen": canned.ADYEN, "razorpay": canned.RAZORPAY}
ERRORS = [canned.stripe_error("card_declined")["error"], canned.razorpay_error()["error"]]
SHAPES = [
    canned.stripe_intent(),
    canned.adyen_payment(),
    canned.razorpay_payment(),
    canned.adyen_batch(canned.adyen_item("CHARGEBACK", "ch_1")),
    {"id": "evt_1", "type": "payment_intent.succeeded", "data": {"object": canned.stripe_intent()}},
    {"event": "payment.captured", "payload": {"payment": {"entity": canned.razorpay_payment()}}},
    *({"error": error} for error in ERRORS),
]
SCALARS = st.none() | st.booleans() | st.integers() | st.text(max_size=5) | st.just([]) | st.just({})


def garbled(value):
    """The value, with some of its parts replaced by anything."""
    if isinstance(value, dict):
        kept = st.fixed_dictionaries({name: garbled(part) for name, part in value.items()})
    else:
        kept = garbled(value[0]).map(lambda part: [part]) if isinstance(value, list) and value else st.just(value)
    return st.integers(0, 9).flatmap(lambda roll: SCALARS if roll == 9 else kept)


@settings(derandomize=True, max_examples=150, deadline=None)
@given(st.one_of(map(garbled, SHAPES)).map(canned.encoded) | st.binary(max_size=20), st.sampled_from([200, 400, 402]))
def test_no_body_breaks_a_reader_or_approves_other_money(body, status):
    for name, account in ACCOUNTS.items():
        adapter = ADAPTERS[name]
        for step in adapter.capabilities.steps - {Step.VOID}:
            call = canned.call(step, amount=777, currency="inr", prepared="pi_1", reference="ch_other")
            assert adapter.read_reply(call, HttpReply(status, body)).outcome not in (
                Outcome.APPROVED,
                Outcome.NOT_FOUND,
            )
            assert adapter.read_inquiry(call, HttpReply(status, body)).outcome is Outcome.UNKNOWN
        with contextlib.suppress(Unreadable):
            assert all(notice.event_id is not None for notice in adapter.read_callback(body, None))
        with pytest.raises((Forged, Unreadable)):
            adapter.verify_callback({}, body.replace(b"ch_1", b"ch_2").replace(b"PSP1", b"PSP2"), account, 0)


@pytest.mark.parametrize("name", ACCOUNTS)
@pytest.mark.parametrize("bad", ["", "..", "a/b", "a%2Fb", "a?b", "a#b", "a b", "a\n", "é", None])
def test_an_id_that_would_not_stay_one_segment_is_never_sent(name, bad):
    adapter = ADAPTERS[name]
    for step in adapter.capabilities.steps & {Step.CAPTURE, Step.VOID, Step.REFUND, Step.EVIDENCE, Step.CONCEDE}:
        call = canned.call(step, currency="inr", prepared=bad, attempt_ref=bad, dispute_ref=bad, provider_ref=bad)
        with pytest.raises(Unsupported):
            adapter.request(call, None, ACCOUNTS[name])
        with pytest.raises(Unsupported):
            adapter.inquiry(call, ACCOUNTS[name])


@pytest.mark.parametrize(
    ("given_text", "sent"),
    [("Shop 12", "Shop 12"), ('<b>"Jo\'s"*', "bJos"), ("x" * 30, "x" * 22), ("1234", None), ("店", None), (None, None)],
)
def test_a_descriptor_keeps_only_what_a_statement_can_show(given_text, sent):
    assert statement_text(given_text) == sent
