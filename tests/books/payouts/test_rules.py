"""Schedules, bank accounts, the poster's decision, and the instruction file."""

from datetime import date, timedelta
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from lxml import etree

from gateway.books.payouts.bank_account import parse_account, platform_account, sandbox_account
from gateway.books.payouts.orders import PayoutOrder, decide_payouts
from gateway.books.payouts.schedule import describe_schedule, parse_schedule, period_of
from gateway.books.payouts.sending import pain001
from gateway.books.payouts.sending.pain001 import Transfer
from hotpath import holds_card_number
from tests.support.payouts import IBAN
from tests.support.samples import sample_path

DAY = date(2027, 3, 3)  # a Wednesday


@pytest.mark.parametrize(
    ("text", "period"),
    [
        ("Daily", DAY),
        ("paused", None),
        ("weekly:wed", DAY),
        ("weekly Thursday", date(2027, 2, 25)),
        ("weekly", date(2027, 3, 1)),
        ("monthly:03", DAY),
        ("monthly:31", date(2027, 2, 28)),
    ],
)
def test_a_period_begins_on_the_latest_payday(text, period):
    schedule = parse_schedule(text)
    assert (period_of(schedule, DAY), parse_schedule(describe_schedule(schedule))) == (period, schedule)


def test_every_month_has_one_payday_however_short_it_is():
    for day in range(27, 32):
        paydays = sorted({period_of(parse_schedule(f"monthly:{day}"), DAY + timedelta(n)) for n in range(800)})
        assert {(b.month - a.month) % 12 for a, b in pairwise(paydays)} == {1}


@pytest.mark.parametrize("text", ["", "weekly:t", "weekly:3", "monthly:0", "monthly:32", "daily:1", "manual"])
def test_anything_else_is_no_schedule(text):
    with pytest.raises(ValueError, match="is not a schedule"):
        parse_schedule(text)


def test_an_account_is_the_same_however_it_is_typed():
    typed = parse_account("  A\u00a0holder ", iban="IBAN: de89 3704-0044\u00a00532 0130 00", bic="coba de ff")
    assert typed == parse_account("A holder", iban=IBAN, bic="COBADEFF")
    made_up = sandbox_account("acct_a", "A shop")
    assert parse_account("A shop", iban=made_up.number) == made_up != sandbox_account("acct_b", "A shop")
    alike = parse_account("A", number="4242424242424242", clearing="infsc:hdfc0000001", not_a_card=True)
    assert (alike.number, holds_card_number(alike.account)) == ("4242424242424242", False)


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"iban": IBAN[:-1] + "1"}, "not an IBAN"),
        ({"iban": IBAN, "number": "12345678"}, "either an IBAN"),
        ({"iban": IBAN, "bic": "DEUT"}, "not a BIC"),
        ({"iban": IBAN, "holder": "--"}, "name on the account"),
        ({"number": "12345678"}, "needs its bank"),
        ({"number": IBAN, "bic": "COBADEFF"}, "is an IBAN"),
        ({"number": "12345678", "clearing": "021000021"}, "is like USABA"),
        ({"number": "12345678", "clearing": "USABA:021000022"}, "check digit"),
        ({"number": "4242 4242 4242 4242", "bic": "COBADEFF"}, "looks like a card"),
    ],
    ids=range(9),
)
def test_a_mistyped_account_is_refused_with_the_cause(fields, cause):
    with pytest.raises(ValueError, match=cause):
        parse_account(**{"holder": "A holder"} | fields)


@settings(derandomize=True, max_examples=60, deadline=None, database=None)
@given(st.lists(st.integers(-50, 100), max_size=6), st.integers(0, 300), st.sets(st.sampled_from(["m0", "m1", None])))
def test_each_payout_is_a_whole_balance_and_together_they_never_exceed_the_proved_cash(balances, cash, parked):
    available = {(f"m{number}", "usd"): amount for number, amount in enumerate(balances)}
    decision = decide_payouts(
        [PayoutOrder(*key, DAY, "ba_1") for key in available], available, parked, {"usd": cash, "eur": 9**9}, 1
    )
    paid = {each.subject.merchant: each.subject.amount for each in decision.records}
    assert sum(paid.values()) == cash - decision.allowance["usd"] <= cash
    assert all(amount == available[merchant, "usd"] > 0 for merchant, amount in paid.items())
    assert parked.isdisjoint(paid) and not (paid and None in parked)
    assert len(paid) + len(decision.skips) == sum(each > 0 for each in balances)
    assert parked or sum(max(0, each) for each in balances) > cash or not decision.skips


@pytest.mark.parametrize("file_format", ["pain.001.001.03", "pain.001.001.09"])
@pytest.mark.parametrize(("currency", "total"), [("usd", "49.36"), ("jpy", "4936"), ("kwd", "4.936")])
def test_an_instruction_file_is_valid_against_its_schema_with_every_form_of_account(file_format, currency, total):
    schema = etree.XMLSchema(etree.parse(sample_path(f"iso20022/{file_format}.xsd")))
    payees = [
        parse_account("Müller & <Söhne> Öl", iban=IBAN),
        parse_account("東京" * 70, iban=IBAN, bic="COBADEFFXXX"),
        parse_account("A", number="000123456789", clearing="USABA:021000021"),
        parse_account("B", number="12345678", clearing="GBDSC:60-16-13", bic="NWBKGB2L"),
    ]
    transfers = [Transfer(f"KEY{n}", f"po_{n}", 1_234, currency, to, "鑫" * 70 + " KEY") for n, to in enumerate(payees)]
    for debtor in (platform_account("Us", IBAN, "COBADEFF"), platform_account("Us", "12345678", None)):
        document = etree.fromstring(pain001.render(file_format, "TG1", 1_800_000_000_000, debtor, transfers))
        schema.assertValid(document)
        assert [each.text for each in document.iter("{*}CtrlSum")] == [total, total]
        assert document.findtext(".//{*}Cdtr/{*}Nm") == "Muller + Sohne Ol"
        numbers = ["".join(each.itertext()).strip() for each in document.iter("{*}CdtrAcct")]
        assert numbers == [IBAN, IBAN, "000123456789", "12345678"]
