"""The page's pure parts: its amounts, its countries, its key and its limit."""

import random
import re
from types import SimpleNamespace

import pytest

from gateway.api.checkout_page import limit
from gateway.api.checkout_page.keys import page_key, read_page_key
from gateway.api.checkout_page.localization import display_amount, list_countries
from gateway.core.money import EXPONENTS
from gateway.payments.client_secrets import ClientSecrets


@pytest.mark.parametrize(
    ("amount", "currency", "shown"),
    [
        (123_450, "usd", "$1,234.50"),
        (0, "eur", "€0.00"),
        (500, "cad", "CA$5.00"),
        (1_234, "jpy", "¥1,234"),
        (1_234_567_800, "inr", "₹1,23,45,678.00"),
        (12_340, "kwd", "KWD 12.340"),
        (500, "isk", "ISK 500"),
        (5_000_000, "iqd", "IQD 5,000"),
        (5_000_500, "iqd", "IQD 5,000.500"),
    ],
)
def test_an_amount_has_its_currencys_own_form(amount, currency, shown):
    assert display_amount(amount, currency) == shown.replace(" ", "\N{NO-BREAK SPACE}")


def test_no_amount_is_rounded_in_any_currency():
    draw = random.Random(17)
    for currency, exponent in EXPONENTS.items():
        for amount in (1, 10**exponent, draw.randrange(10**12)):
            whole, _, fraction = re.search(r"\d[\d,.]*$", display_amount(amount, currency))[0].partition(".")
            assert int(whole.replace(",", "") + fraction.ljust(exponent, "0")) == amount, currency


def test_the_countries_are_those_of_iso_3166_and_three_more_in_a_readers_order():
    countries = list_countries()
    assert len({country.code for country in countries}) == 249 + 3  # Kosovo, Ascension and Tristan da Cunha
    assert [country.code for country in countries[:3]] == ["AF", "AX", "AL"]


def test_only_a_key_that_was_made_for_the_page_is_read_as_one():
    secrets, intent = ClientSecrets(b"k" * 32, ""), SimpleNamespace(merchant="acct_a", id="pi_a")
    key = page_key(secrets, intent)
    credential = read_page_key(secrets, key)
    assert (credential.kind, credential.merchant, credential.intent) == ("publishable", "acct_a", "pi_a")
    others = [key[:-1], key.replace("pi_a", "pi_b"), key.replace("acct_a", "acct_b"), secrets.secret_for("pi_a")]
    others += [f"pk_page_{secrets.secret_for('pi_a')}", page_key(ClientSecrets(b"j" * 32, ""), intent)]
    assert [read_page_key(secrets, other) for other in others] == [None] * len(others)


def test_one_link_leaves_room_for_others_and_gets_more_in_the_next_second():
    pages = limit.PageLimit()
    assert sum(pages.admits("busy", 7.5) for _ in range(1_000)) * limit.REQUEST_MS == limit.LINK_WORK_MS_PER_S
    assert pages.admits("another", 7.9)
    assert pages.admits("busy", 8.0)


def test_idle_tabs_leave_room_for_buyers_and_the_sum_is_bounded():
    pages = limit.PageLimit()
    idle_ms = sum(pages.admits(f"idle {n}", 0, idle=True) for n in range(2_000)) * limit.REQUEST_MS
    buyers_ms = sum(pages.admits(f"buyer {n}", 0) for n in range(2_000)) * limit.REQUEST_MS
    assert (idle_ms, idle_ms + buyers_ms) == (limit.IDLE_WORK_MS_PER_S, limit.WORK_MS_PER_S)


def test_work_beyond_one_seconds_share_is_taken_from_the_next():
    pages = limit.PageLimit()
    assert pages.admits("large", 5)
    pages.charge("large", 2 * limit.WORK_MS_PER_S)
    assert [pages.admits("another", now_s) for now_s in (5, 6, 7)] == [False, False, True]
