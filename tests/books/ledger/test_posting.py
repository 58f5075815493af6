"""Fees, facts and posting rules, none of which needs a store."""

from datetime import date
from decimal import ROUND_HALF_UP, Decimal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from gateway.books.ledger import event_ids
from gateway.books.ledger.rules.facts import UnpostableRecord
from gateway.books.ledger.rules.post import period_for, post
from gateway.books.ledger.rules.rulebook import default_rulebook, parse_rulebook, require_complete
from gateway.books.ledger.transaction import canonical_bytes
from gateway.core.clock import DAY_MS
from gateway.core.errors import Refusal
from gateway.core.money import EXPONENTS
from gateway.events.fees import FEE_UNITS, fee_and_tax, fee_and_tax_to_return
from gateway.events.objects import Dispute, FeeTerms, State
from gateway.events.records import Signal
from gateway.wire.amounts import read_amount, render_amount
from tests.support.books import TERMS, payment, refund

DAY = date(2031, 3, 1)
RULES = default_rulebook()


def lines(record):
    return [{line.account: line.amount for line in each.lines} for each in post(record, RULES, DAY)]


def test_a_payment_posts_once_it_is_paid():
    confirmed, paid = payment(10_000)
    assert lines(confirmed) == []
    assert lines(paid) == [
        {"provider_receivable": 10_000, "merchant_pending": -9_764, "deferred_fees": -200, "tax_withheld": -36}
    ]


@pytest.mark.parametrize(("rate_bps", "fixed", "tax_bps"), [(200, 0, 1_800), (290, 30, 1_800), (10_000, 2_000, 10_000)])
def test_fee_tax_and_net_sum_to_every_amount(rate_bps, fixed, tax_bps):
    def rounded(value):
        return int((Decimal(value) / 10_000).quantize(1, ROUND_HALF_UP))

    for amount in range(1, 1_001):
        [posted] = lines(payment(amount, terms=FeeTerms(rate_bps, fixed, tax_bps, False, 0))[1])
        fee, tax, net = (-posted.get(name, 0) for name in ("deferred_fees", "tax_withheld", "merchant_pending"))
        assert min(fee, tax, net) >= 0
        assert fee + tax + net == posted["provider_receivable"] == amount
        full_fee = rounded(amount * rate_bps) + fixed
        if full_fee + rounded(full_fee * tax_bps) <= amount:
            assert (fee, tax) == (full_fee, rounded(full_fee * tax_bps))
        else:
            assert net == 0


@settings(derandomize=True, max_examples=150, deadline=None)
@given(st.integers(1, 3_000), st.lists(st.tuples(st.integers(1, 900), st.none() | st.integers(0, 20)), max_size=12))
def test_refunds_that_complete_a_payment_return_exactly_its_fee_whichever_failed(captured, steps):
    terms = FeeTerms(290, 30, 1_800, True, 0)
    attempt, refunds = payment(captured, terms=terms)[1].operations[0], []
    whole = fee_and_tax(captured, terms)

    def unfailed_total(name):
        return sum(getattr(each, name) for each in refunds if each.state is not State.FAILED)

    for wanted, failing in [*steps, (captured, None)]:
        if amount := min(wanted, captured - unfailed_total("amount")):
            fee, tax = fee_and_tax_to_return(replace(attempt, refunded=unfailed_total("amount")), refunds, amount)
            refunds.append(replace(attempt, amount=amount, fee_returned=fee, tax_returned=tax))
        assert unfailed_total("fee_returned") <= whole[0] and unfailed_total("tax_returned") <= whole[1]
        if failing is not None:
            refunds[failing % len(refunds)] = replace(refunds[failing % len(refunds)], state=State.FAILED)
    assert (unfailed_total("fee_returned"), unfailed_total("tax_returned")) == whole


@pytest.mark.parametrize("fixed", [0, 1_250])
def test_the_api_can_show_every_fee_tax_and_returned_share_exactly(fixed):
    terms = FeeTerms(290, fixed, 1_800, True, 0)
    for currency in EXPONENTS:
        for shown in (100, 700, 123_400):
            captured, part = read_amount(shown * 3, currency), read_amount(shown, currency)
            attempt = replace(payment(captured, terms=terms)[1].operations[0], fee_unit=FEE_UNITS.get(currency, 1))
            whole = fee_and_tax(captured, terms, attempt.fee_unit)
            for amount in (*whole, *fee_and_tax_to_return(attempt, [], part)):
                assert amount == 0 or read_amount(render_amount(amount, currency), currency) == amount
            assert fee_and_tax_to_return(attempt, [], captured) == whole


def test_one_record_can_post_a_capture_and_the_disputes_that_arrived_before_it():
    paid = payment(1_000, terms=replace(TERMS, rate_bps=0))[1]
    disputes = [
        Dispute(f"du_{n}", "ch_1", "ref", status, amount, "fraudulent", provider="card_a")
        for n, (status, amount) in enumerate((("lost", 300), ("needs_response", 50)))
    ]
    signals = (Signal.PAID, Signal.DISPUTE_OPENED, Signal.DISPUTE_LOST, Signal.DISPUTE_OPENED)
    record = replace(paid, signals=signals, disputes=tuple(disputes))
    assert lines(record) == [
        {"provider_receivable": 1_000, "merchant_pending": -1_000},
        {"merchant_available": 300, "dispute_reserve": -300},
        {"merchant_available": 50, "dispute_reserve": -50},
        {"dispute_reserve": 300, "provider_receivable": -300},
    ]
    assert len({each.fact.event_id for each in post(record, RULES, DAY)}) == 4
    alike = replace(disputes[1], amount=300)
    twins = replace(record, disputes=(disputes[0], replace(alike, ordinal=2)))
    ids = [each.fact.event_id for each in post(twins, RULES, DAY)]
    suffixes = ["captured", "dispute_300_1:opened", "dispute_300_2:opened", "dispute_300_1:ended"]
    assert list(map(event_ids.split_subject, ids)) == [(paid.intent.id, each) for each in suffixes]
    assert list(map(event_ids.dispute_ordinal, ids[1:])) == [1, 2, 1]
    with pytest.raises(UnpostableRecord, match="one amount and ordinal"):
        post(replace(record, disputes=(disputes[0], alike)), RULES, DAY)


def test_a_record_that_lacks_what_its_signals_report_is_unpostable():
    paid = payment()[1]
    for damaged in (
        replace(paid, operations=()),
        replace(paid, signals=(Signal.REFUND_FAILED,)),
        replace(paid, signals=(Signal.DISPUTE_WON,)),
        payment(currency="zzz")[1],
        refund(paid, -5),
    ):
        with pytest.raises(UnpostableRecord):
            post(damaged, RULES, DAY)


def test_a_period_is_the_utc_day_unless_that_is_closed():
    assert [period_for(at_ms, None).day for at_ms in (DAY_MS - 1, DAY_MS)] == [1, 2]
    assert [period_for(DAY_MS, date(1970, 1, closed)).day for closed in (1, 2, 9)] == [2, 3, 10]


def test_a_rule_version_depends_on_the_rules_and_not_on_their_layout():
    resaved = "\ufeff# ours\r\n" + RULES.text.replace("amount - fee - tax", "amount-tax -  fee").replace("\n", "\r\n")
    assert parse_rulebook(resaved).version == RULES.version
    changed = parse_rulebook(RULES.text.replace("credit.dispute_reserve", "credit.break"))
    assert changed.version != RULES.version
    paid = payment()[1]
    assert canonical_bytes(*post(paid, changed, DAY)) == canonical_bytes(*post(paid, RULES, DAY))
    assert canonical_bytes(*post(paid, RULES, date(2031, 3, 2))) != canonical_bytes(*post(paid, RULES, DAY))


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ('credit.tax_withheld = "tax"', "", "payment_captured does not balance: it debits tax"),
        ('"amount - fee - tax"', '"amount - fee"', "payment_captured does not balance: it credits tax"),
        ("credit.deferred_fees", "credit.petty_cash", "petty_cash is not in the chart"),
        ('"fee"', '"fee * 2"', "deferred_fees must be amount, fee, tax"),
        ('credit.dispute_reserve = "amount"', 'credit.dispute_reserve = "fee"', "dispute_reserve must be amount,"),
        ("credit.dispute_reserve", "credit.merchant_available", "dispute_opened does not move the amount"),
        ("rules.dispute_won", "rules.dispute_drawn", "dispute_drawn is not a kind of fact"),
        ("rules.dispute_won", "rules.dispute_lost", "cannot be read"),
        ("debit.provider", "debits.provider", "unknown field `debits`"),
    ],
)
def test_a_faulty_rule_file_is_refused_with_the_cause(old, new, cause):
    with pytest.raises(Refusal, match=cause):
        parse_rulebook(RULES.text.replace(old, new, 1))


def test_new_rules_must_cover_every_kind_of_fact():
    with pytest.raises(Refusal, match=r"no rule for .*dispute_lost"):
        require_complete(parse_rulebook(RULES.text.partition("[rules.dispute_lost]")[0]))
