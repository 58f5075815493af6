"""The card number scan, against regular expressions and python-stdnum's check digits."""

import random
import uuid

import pytest
from stdnum import iban, luhn

from hotpath import (
    card_brand,
    count_digits,
    find_card_numbers,
    holds_card_number,
    mask_card_numbers,
    pack_id,
    passes_luhn,
)
from tests.support.cards import ISSUED

LAYOUTS = {14: [4, 6, 4], 15: [4, 6, 5], 16: [4, 4, 4, 4], 19: [4, 4, 4, 4, 3]}
SEPARATORS = ["", *" -./_,+%*\t\n\xa0\u2013\u3000", "  ", " - ", " \u2014 ", "%20", "%2D", "\\n"]
BRANDS = {
    "4242424242424242": "visa",
    "5555555555554444": "mastercard",
    "2223003122003222": "mastercard",
    "378282246310005": "amex",
    "6011111111111117": "discover",
    "36227206271667": "diners",
    "3056930009020004": "diners",
    "3566002020360505": "jcb",
    "6205500000000000004": "unionpay",
    "6759649826438453": "unknown",
}


def printed(number, separator):
    digits = iter(number)
    return separator.join("".join(next(digits) for _ in range(size)) for size in LAYOUTS[len(number)])


def starred(number):
    return "*" * (len(number) - 4) + number[-4:]


def test_every_prefix_and_length_is_judged_as_the_schemes_issue_them():
    rng = random.Random(1)
    for prefix in range(10_000):
        for length in range(13, 21):
            body = f"{prefix:04}{rng.randrange(10**15):015}"[: length - 1]
            number = body + luhn.calc_check_digit(body)
            issued = bool(ISSUED.fullmatch(number))
            assert holds_card_number(number) is issued, number
            assert mask_card_numbers(number.encode()).decode() == (starred(number) if issued else number)
            assert not holds_card_number(body + str((int(number[-1]) + rng.randrange(1, 10)) % 10))


@pytest.mark.parametrize("number", BRANDS)
@pytest.mark.parametrize("separator", SEPARATORS)
def test_a_number_is_found_and_masked_however_it_is_printed(number, separator):
    for around in ("{}", "card: {}.", "€é{}€", "é{} 12/30", "2030 {}, 123", "ref_{}_1", "CC{}", "{}exp", "a{}b"):
        text, start = around.format(shown := printed(number, separator)), around.index("{")
        assert holds_card_number(text), text
        assert (start, start + len(shown)) in find_card_numbers(text)
        assert mask_card_numbers(text.encode()).decode() == around.format(printed(starred(number), separator))


@pytest.mark.parametrize("text", ["4242 4242-4242.4242", "4242 4242\n4242 4242", "3782 8224 6310 005"])
def test_separators_may_differ_and_any_number_may_be_in_fours(text):
    assert holds_card_number(text)
    assert count_digits(mask_card_numbers(text.encode()).decode()) == 4


def test_a_security_code_after_a_number_does_not_hide_it():
    for code in range(1000):
        text = f"4242 4242 4242 4242 {code:03}"
        assert holds_card_number(text)
        assert mask_card_numbers(text.encode()).startswith(b"**** **** **** ")


@pytest.mark.parametrize("card", ["4242424242424242", 4242424242424242, 6205500000000000004])
def test_values_keys_and_items_are_all_searched(card):
    for value in (card, [None, 1.5, card], {"a": {"b": (card,)}}, {card: True}):
        assert holds_card_number(value)
    assert not holds_card_number({"a": [None, True, 1.5, 10**5000, 4242424242424241, "text"]})


def test_what_is_too_deep_to_search_does_not_pass_as_clean():
    value = "clean"
    for _ in range(128):
        value = [value]
    assert not holds_card_number(value)
    assert holds_card_number([value])


@pytest.mark.parametrize(
    "text",
    [
        "abcd4242424242424242abcd",
        "BBAN4242424242424242",
        "GB59TILL36227206271667",
        "42424242424242420",
        "4242 4242 4242 42420",
        "4242    4242    4242    4242",
        "4242.4242, 4242.4242",
        "5555-5555 5555-4444",
        "+36227206271667",
        "0.4242424242424242",
        "abcd4242-4242-4242-4242-abcdefabcdef",
        "abcdefab-4242-4242-4242-4242abcdefab",
    ],
)
def test_digits_that_belong_to_something_else_are_not_a_card(text):
    assert not holds_card_number(text)


def test_identifiers_times_phones_and_ibans_never_raise_the_alarm():
    rng = random.Random(2)
    for _ in range(5000):
        micros = rng.randrange(10**15, 22 * 10**14)
        digits = f"{rng.randrange(10**32):032}"
        account = f"DE00{digits[:18]}"
        account = iban.format(f"DE{iban.calc_check_digits(account)}{digits[:18]}")
        harmless = [
            str(uuid.UUID(digits)),
            digits,
            rng.randbytes(32).hex(),
            account.replace(" ", ""),
            f"GB{iban.calc_check_digits(f'GB00TILL{digits[:14]}')}TILL{digits[:14]}",
            f"+{digits[:14]}",
            f"+{digits[:15]}",
        ]
        harmless += [micros, micros // 1000, pack_id("pi_", micros, 0, rng.getrandbits(64))]
        assert not holds_card_number([*harmless, f"to {account} today"]), (harmless, account)


def test_a_word_that_only_looks_like_the_start_of_an_iban_hides_nothing():
    assert holds_card_number("FY24 4242 4242 4242 4242")


@pytest.mark.parametrize("before", ["%3D", "%22", "%20", "\\n", "\\x22", "\\u0022", "+", "50%"])
@pytest.mark.parametrize("separator", ["", " ", "-", "+", "%20"])
def test_masking_sees_through_escapes(before, separator):
    number = "4242424242424242"
    masked = mask_card_numbers(f"{before}{printed(number, separator)}%22".encode())
    assert masked.decode() == f"{before}{printed(starred(number), separator)}%22"


def test_masking_takes_every_number_even_between_letters_and_leaves_its_input_alone():
    data = b"card%dx\xff\0%d" % (4242424242424242, 378282246310005)
    assert mask_card_numbers(data) == b"card************4242x\xff\0***********0005"
    assert b"*" not in data


@pytest.mark.parametrize(
    "data", [b"", b"4", b"abcd4242-4242-4242-4242-abcdefabcdef", b"abcdefab-4242-4242-4242-4242abcdefab"]
)
def test_masking_leaves_uuids_and_short_text_alone(data):
    assert mask_card_numbers(data) == data


@pytest.mark.parametrize(
    ("number", "brand"),
    [
        *BRANDS.items(),
        ("424242", "visa"),
        *((text, "unknown") for text in ["", "42", "-424", "٤٢٤٢", "2721"]),
    ],
)
def test_brands_have_stripes_names(number, brand):
    assert card_brand(number) == brand


@pytest.mark.parametrize(
    ("first", "last", "below", "above"),
    [
        (508500, 508999, "unknown", "unknown"),
        (606985, 607984, "unknown", "unknown"),
        (608001, 608500, "unknown", "unknown"),
        (652150, 653149, "discover", "discover"),
        (817200, 820199, "unionpay", "unknown"),
    ],
)
def test_rupay_has_its_ranges_and_its_neighbours_keep_theirs(first, last, below, above):
    assert [card_brand(f"{each}0000000000") for each in (first - 1, first, last, last + 1)] == [
        below,
        "rupay",
        "rupay",
        above,
    ]


def test_the_start_of_a_number_has_a_brand_only_if_every_ending_agrees():
    assert list(map(card_brand, ["6520", "6521", "65214", "65215", "6522"])) == [
        "discover",
        "unknown",
        "discover",
        "rupay",
        "rupay",
    ]


def test_the_check_digit_and_the_count_of_digits_agree_with_plain_python():
    draw = random.Random(0)
    for _ in range(5_000):
        text = "".join(draw.choices("0123456789" * 20 + " /:\0\u0663\ud800\U0001d7d8", k=draw.randrange(22)))
        assert count_digits(text) == sum(character in "0123456789" for character in text)
        assert passes_luhn(text) is (count_digits(text) == len(text) <= 19 and luhn.is_valid(text))
