"""What a correction may be, what a sweep may take, and how amounts are typed."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gateway.books.corrections.fee_sweeps import compute_sweep_limit
from gateway.books.corrections.parsing import parse_account, parse_amount
from gateway.books.ledger.rules.corrections import ADJUSTMENT, RESOLUTION, SWEEP, TOP_UP, find_problems
from gateway.core.errors import UsageError
from gateway.events.approvals import ClearedBreak, Correction, CorrectionLine

BREAK = ClearedBreak(1, "line_1", 5, "", "")
# A payment of 100.00 with a fee of 2.00, tax of 0.36 and a cost of 1.20.
EARNED = {"fee_revenue": -200, "tax_withheld": -36, "provider_cost:p": 120}


@pytest.mark.parametrize(
    ("kind", "lines", "clears", "why"),
    [
        (ADJUSTMENT, {"equity": 5, "fee_revenue": -4}, None, "debits exceed the credits by 0.01 USD"),
        (ADJUSTMENT, {}, None, "needs a debit"),
        (ADJUSTMENT, {"equity": 0}, None, "above zero"),
        (ADJUSTMENT, {"equity": 10**16, "fee_revenue": -(10**16)}, None, "at most"),
        (ADJUSTMENT, {"equity": 5, "fees": -5}, None, "not an account"),
        (ADJUSTMENT, {"equity": 5, "merchant_available": -5}, None, "kept for each merchant"),
        (ADJUSTMENT, {"equity": 5, "merchant_receivable:m": -5}, None, "Use merchant_available"),
        (ADJUSTMENT, {"equity:m": 5, "fee_revenue": -5}, None, "platform's own"),
        (ADJUSTMENT, {"equity": 5, "Equity": -5}, None, "named twice"),
        (ADJUSTMENT, {"break": 5, "equity": -5}, None, "in its resolution"),
        (ADJUSTMENT, {"break": 5, "equity": -5}, BREAK, "no other correction"),
        (ADJUSTMENT, {"operating_bank": 5, "client_bank": -5}, None, "Only a sweep"),
        (RESOLUTION, {"break": 4, "equity": -4}, BREAK, "whole amount"),
        (RESOLUTION, {"break": 5, "operating_bank": 5, "client_bank": -10}, BREAK, "Only a sweep"),
        (TOP_UP, {"client_bank": -5, "equity": 5}, None, "must debit client_bank"),
        (SWEEP, {"operating_bank": 5, "merchant_available:m": -5}, None, "must debit operating_bank"),
        ("operator.add", {"equity": 5, "fee_revenue": -5}, None, "not a kind of correction"),
    ],
)
def test_a_correction_that_breaks_a_rule_is_refused_by_that_rule(kind, lines, clears, why):
    entries = tuple(CorrectionLine(*parse_account(name), amount) for name, amount in lines.items())
    [problem] = find_problems(kind, Correction("usd", entries, clears))
    assert why in problem


@pytest.mark.parametrize(
    ("balances", "held", "unexplained", "sweepable"),
    [
        ({"client_bank": 9_880, "merchant_available:a": -9_764}, 0, 0, 116),
        ({"client_bank": 9_880, "merchant_pending:a": -9_764}, 9_764, 0, 116),
        ({"client_bank": 9_780, "payouts_in_transit:a": -9_764, "operating_bank": 100}, 0, 0, 16),
        ({"client_bank": 9_830, "merchant_available:a": -9_764, "merchant_available:debtor": 50}, 0, 0, 66),
        ({"client_bank": 9_830, "merchant_available:a": -9_764, "break": 50}, 0, 0, 66),
        ({"client_bank": 500, "settlement_clearing:p": 9_880, "merchant_pending:a": -9_764, "break": -500}, 0, 500, 0),
        # A refund that its merchant cannot cover, and that the provider has yet to collect.
        ({"client_bank": 116, "merchant_available:a": 100, "provider_receivable:p": -100}, 0, 0, 16),
    ],
)
def test_a_sweep_leaves_all_that_is_held_for_others(balances, held, unexplained, sweepable):
    assert sum((balances | EARNED).values()) == 0
    named = {parse_account(name): balance for name, balance in (balances | EARNED).items()}
    assert compute_sweep_limit(named, held, unexplained).sweepable == sweepable


@settings(derandomize=True, max_examples=100, deadline=None)
@given(st.lists(st.sampled_from(["captured", "settled", "held", "released", "paid"])))
def test_in_any_mix_of_payments_a_sweep_takes_just_what_the_deposited_ones_earned(stages):
    entries = {
        "captured": {
            "provider_receivable:p": 10_000,
            "merchant_pending:a": -9_764,
            "deferred_fees": -200,
            "tax_withheld": -36,
        },
        "settled": EARNED | {"settlement_clearing:p": 9_880, "merchant_pending:a": -9_764},
        "held": EARNED | {"client_bank": 9_880, "merchant_pending:a": -9_764},
        "released": EARNED | {"client_bank": 9_880, "merchant_available:a": -9_764},
        "paid": EARNED | {"client_bank": 116},
    }
    balances = {}
    for name, amount in (each for stage in stages for each in entries[stage].items()):
        balances[parse_account(name)] = balances.get(parse_account(name), 0) + amount
    deposited = sum(stage in ("held", "released", "paid") for stage in stages)
    assert compute_sweep_limit(balances, 9_764 * stages.count("held"), 0).sweepable == 116 * deposited


def test_an_amount_is_in_whole_units_and_is_never_guessed_at():
    typed = [(" 12.5 ", "usd"), ("12", "usd"), ("1200", "jpy"), ("1.005", "kwd")]
    assert [parse_amount(*each) for each in typed] == [1_250, 1_200, 1_200, 1_005]
    for text in ("1,000", "12,50", "1.000", "-5", "1e3", "", "$5", "9" * 5_000):
        with pytest.raises(UsageError):
            parse_amount(text, "usd")
