"""Money, durations, ids, and the scrubbing of what is logged."""

import os

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gateway.core.clock import parse_duration_ms
from gateway.core.errors import UsageError
from gateway.core.ids import child_id, created_ms, first_id_at, id_at, shard_of
from gateway.core.logs import scrub
from gateway.core.money import EXPONENTS, InexactAmount, format_money, rescale
from gateway.wire.amounts import read_amount, render_amount

seeded = settings(derandomize=True, database=None, deadline=None)


@seeded
@given(st.integers(1, 999_999), st.sampled_from(sorted(EXPONENTS)))
def test_an_amount_comes_back_on_the_wire_as_it_was_sent(hundreds, currency):
    assert render_amount(read_amount(hundreds * 100, currency), currency) == hundreds * 100


def test_money_is_never_rounded_to_fit():
    assert (rescale(1_000, 0, 2), rescale(100_000, 2, 0)) == (100_000, 1_000)
    with pytest.raises(InexactAmount):
        rescale(100_001, 2, 0)


@pytest.mark.parametrize(
    ("amount", "currency", "text"), [(18_600, "kwd", "18.600 KWD"), (100, "jpy", "100 JPY"), (-5, "usd", "-0.05 USD")]
)
def test_money_is_written_with_its_currencys_decimals(amount, currency, text):
    assert format_money(amount, currency) == text


@pytest.mark.parametrize(("text", "minutes"), [("90m", 90), ("49H", 2_940), ("3d", 4_320), (" 1d 12 h ", 2_160)])
def test_durations_are_read_as_people_type_them(text, minutes):
    assert parse_duration_ms(text) == minutes * 60_000


@pytest.mark.parametrize("text", ["", "90", "-1h", "1.5h", "3 months", "5ms", "9999999999d"])
def test_an_unclear_duration_is_refused(text):
    with pytest.raises(UsageError, match="not a duration"):
        parse_duration_ms(text)


@seeded
@given(st.integers(1, 9 * 10**15), st.integers(0, 3_843))
def test_an_id_carries_its_time_and_shard_and_sorts_within_its_second(at_us, shard):
    made = id_at("pi_", at_us, shard)
    second = at_us // 10**6
    assert (created_ms(made), shard_of(made), shard_of(child_id("ch_", made, 0))) == (at_us // 1_000, shard, shard)
    assert first_id_at("pi_", second) <= made < first_id_at("pi_", second + 1)


@pytest.mark.parametrize(
    ("text", "scrubbed"),
    [
        ("card 4242 4242 4242 4242", "card **** **** **** 4242"),
        ("Bearer sk_test_abc123 sent", "Bearer sk_test_*** sent"),
        ("pi_1_secret_abc&x", "pi_1_secret_***&x"),
        ("postgresql://api:hunter2@db/x redis://:hunter2@cache", "postgresql://api:***@db/x redis://:***@cache"),
    ],
)
def test_logs_are_scrubbed_of_card_numbers_and_secrets(text, scrubbed):
    assert scrub(text) == scrubbed


def test_a_fork_does_not_repeat_its_parents_ids():
    id_at("pi_", 1, 0)  # which leaves random bits drawn
    reading, writing = os.pipe()
    if not (child := os.fork()):
        os.write(writing, id_at("pi_", 1, 0).encode())
        os._exit(0)
    os.waitpid(child, 0)
    with os.fdopen(reading) as pipe, os.fdopen(writing, "w"):
        assert pipe.read(len(own := id_at("pi_", 1, 0))) != own
