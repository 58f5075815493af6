"""Ids, against plain base-62 arithmetic."""

import string

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from hotpath import pack_id, unpack_id

ALPHABET = string.digits + string.ascii_uppercase + string.ascii_lowercase
LARGEST = (62**9 - 1, 62**2 - 1, 2**64 - 1)
PARTS = st.tuples(*(st.integers(0, most) for most in LARGEST))


def base62(number, width):
    return "".join(ALPHABET[number // 62**place % 62] for place in reversed(range(width)))


@settings(derandomize=True, deadline=None)
@given(PARTS)
@example(LARGEST)
def test_an_id_is_its_parts_in_base_62_and_gives_them_back(parts):
    micros, shard, entropy = parts
    text = pack_id("sk_test_", *parts)
    assert text == "sk_test_" + base62(micros, 9) + base62(shard, 2) + base62(entropy, 11)
    assert unpack_id(text) == (micros, shard)


@settings(derandomize=True, deadline=None)
@given(st.lists(PARTS))
def test_byte_order_is_time_order(rows):
    assert sorted(rows, key=lambda parts: pack_id("pi_", *parts).encode()) == sorted(rows)


@pytest.mark.parametrize(("index", "name"), list(enumerate(["micros", "shard", "entropy"])))
def test_a_part_out_of_range_is_refused_by_name(index, name):
    for bad in (-1, LARGEST[index] + 1, 10**40):
        parts = [0, 0, 0]
        parts[index] = bad
        with pytest.raises(ValueError, match=name):
            pack_id("pi_", *parts)


@pytest.mark.parametrize(
    "text",
    [
        "",
        "pm_card_visa",
        "0" * 22,
        "pi_" + "0" * 21,
        "pi_" + "0" * 23,
        *("pi_" + "0" * 21 + last for last in "_-\0\n٣\ud800"),
        "pi_" + "0" * 11 + base62(2**64, 11),
    ],
    ids=ascii,
)
def test_other_text_is_not_an_id(text):
    assert unpack_id(text) is None
