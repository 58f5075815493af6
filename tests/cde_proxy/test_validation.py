"""Cards as buyers type them."""

import contextlib
from datetime import UTC, datetime

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec import structs

from adapters.interface import Card
from adapters.sandbox import TEST_CARDS
from cde_proxy.validation import TypedCard, read_card
from gateway.core.errors import Refusal

NOW_MS = int(datetime(2030, 3, 31, 23, 59, 59, tzinfo=UTC).timestamp()) * 1000
VISA = TypedCard("4242424242424242", "3", "2030", "012")


@pytest.mark.parametrize(
    "change",
    [
        {"exp_year": "30"},
        {"exp_month": "03"},
        {"exp_month": " 3 ", "exp_year": "30\n", "cvc": " 012"},
        {"number": "4242 4242 4242 4242"},
        {"number": " 4242-4242-4242-4242\r\n"},
        {"number": "\u202a4242\u00a04242\u20134242\u20094242\u202c"},
        {"number": "\uff14\uff12" * 8},
    ],
)
def test_any_usual_spelling_gives_the_same_card_until_its_month_ends(change):
    assert read_card(structs.replace(VISA, **change), NOW_MS) == Card("4242424242424242", 3, 2030, "012")


@pytest.mark.parametrize(
    ("change", "code", "param"),
    [
        ({"number": "4242424242424241"}, "incorrect_number", "number"),
        ({"number": "42424242424242"}, "invalid_number", "number"),
        ({"number": "4242x42424242424"}, "invalid_number", "number"),
        ({"number": "0" * 16}, "invalid_number", "number"),
        ({"number": None}, "invalid_number", "number"),
        ({"exp_month": "13"}, "invalid_expiry_month", "exp_month"),
        ({"exp_month": "0"}, "invalid_expiry_month", "exp_month"),
        ({"exp_month": "2"}, "invalid_expiry_month", "exp_month"),
        ({"exp_year": "29"}, "invalid_expiry_year", "exp_year"),
        ({"exp_year": "1970"}, "invalid_expiry_year", "exp_year"),
        ({"exp_year": "203"}, "invalid_expiry_year", "exp_year"),
        ({"exp_year": "2081"}, "invalid_expiry_year", "exp_year"),
        ({"cvc": "99"}, "invalid_cvc", "cvc"),
        ({"cvc": "1234"}, "invalid_cvc", "cvc"),
        ({"cvc": "12x"}, "invalid_cvc", "cvc"),
        ({"number": "378282246310005"}, "invalid_cvc", "cvc"),
    ],
)
def test_a_bad_card_is_a_card_error_that_names_the_field(change, code, param):
    with pytest.raises(Refusal) as raised:
        read_card(structs.replace(VISA, **change), NOW_MS)
    refusal = raised.value
    assert (refusal.status, refusal.type, refusal.code, refusal.param) == (402, "card_error", code, param)


def test_every_test_card_is_valid_without_a_code():
    for number in TEST_CARDS.values():
        assert read_card(TypedCard(number, "1", "31"), NOW_MS) == Card(number, 1, 2031)


@settings(derandomize=True, max_examples=200, database=None, deadline=None)
@given(st.sampled_from(TypedCard.__struct_fields__), st.text(st.characters(categories=["N", "Z", "Pd"]), max_size=20))
def test_any_text_is_refused_or_read_as_plain_digits(field, text):
    with contextlib.suppress(Refusal):
        card = read_card(structs.replace(VISA, **{field: text}), NOW_MS)
        digits = card.number + (card.cvc or "")
        assert digits.isascii() and digits.isdigit() and 1 <= card.exp_month <= 12
