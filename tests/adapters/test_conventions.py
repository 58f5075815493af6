"""Rules that hold for all the real providers' adapters, whatever they are given."""

import pytest

from adapters.conventions import statement_text
from adapters.interface import Unsupported
from adapters.registry import ADAPTERS
from adapters.vocabulary import Step
from tests.adapters import canned

ACCOUNTS = {"stripe": canned.STRIPE, "adyen": canned.ADYEN, "razorpay": canned.RAZORPAY}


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
