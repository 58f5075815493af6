"""Which digits are a card and which a reference, over random numbers that all pass for cards."""

import random

import pytest
from stdnum import luhn

from adapters.sandbox import TEST_CARDS
from gateway.core.card_numbers import TEST_NUMBERS, holds_card
from gateway.core.errors import Refusal
from gateway.core.logs import scrub
from hotpath import holds_card_number
from tests.hotpath.test_cards import SEPARATORS, printed
from tests.support.cards import lookalike

NEUTRAL = ["{}", "ORD-{}", "ORD{}", "#{}/2", "credit note {}", "postcard {} from Japan", "https://a.example/?o={}"]
TELLING = ["CC{}", "card {}", "cardNumber={}", "{} (Visa)", "PAN: {}", "creditcard of the buyer: {}", "{} cvv 737"]
PLACES = [
    lambda text: ("order_reference", text),
    lambda text: ("metadata", {"order_id": text}),
    lambda text: ("payment_method_data", {"metadata": {"account": text}}),
    lambda text: ("shipping", {"tracking_number": text}),
]


def test_a_reference_is_a_card_only_on_evidence_and_free_text_always_is():
    draw = random.Random(19)
    for _ in range(3_000):
        number, place, neutral = lookalike(draw), draw.choice(PLACES), draw.choice(NEUTRAL)
        grouped = neutral.format(printed(number, draw.choice(SEPARATORS[1:])))
        key = draw.choice(["card", "cc_number", "PAN", "creditCardNo"])
        assert not holds_card(*place(neutral.format(number)))
        assert not holds_card("metadata", {"order_id": int(number)})
        assert holds_card("metadata", {key: neutral.format(number)})
        assert holds_card(*place(draw.choice(TELLING).format(number)))
        assert holds_card(*place(neutral.format(draw.choice(sorted(TEST_NUMBERS)))))
        assert holds_card(*place(grouped)), grouped
        for text in (grouped, draw.choice(NEUTRAL + TELLING).format(number)):
            assert holds_card("description", text), text
            for shown in (scrub(text), str(Refusal(None, text))):
                assert shown.count("*") >= text.count("*") + len(number) - 4, text


def test_the_published_numbers_are_valid_and_include_the_sandboxs():
    assert [each for each in TEST_NUMBERS if not (luhn.is_valid(each) and holds_card_number(each))] == []
    assert set(TEST_CARDS.values()) <= TEST_NUMBERS


@pytest.mark.parametrize("field", ["metadata", "description"])
def test_what_is_too_deep_to_search_counts_as_a_card(field):
    value = "clean"
    for _ in range(5_000):
        value = [value]
    assert holds_card(field, value)
