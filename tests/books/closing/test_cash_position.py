"""The proof holds when the books' cash agrees with the bank's and covers what merchants can be paid."""

from datetime import date

import pytest

from gateway.books.closing.cash_position import CashPosition, evaluate_proof

CLOSED, TODAY = date(2031, 3, 4), date(2031, 3, 5)


def verdict(closed=CLOSED, **changes):
    figures = {"currency": "usd", "ledger": 9_880, "bank": 9_880, "through": CLOSED, "available": 9_764} | changes
    return evaluate_proof([CashPosition(**figures)], {"usd": "A"}, closed, TODAY)


@pytest.mark.parametrize(
    ("changes", "payable"),
    [
        ({}, 9_880),
        ({"through": TODAY}, 9_880),
        ({"available": 9_000, "in_transit": 880}, 9_000),
        ({"bank": 9_875, "tolerance": 5}, 9_875),
        ({"bank": 9_885, "tolerance": 5}, 9_880),
        ({"ledger": 9_764, "leaving": 116}, 9_764),
        ({"ledger": 10_880, "arriving": 1_000}, 9_880),
    ],
)
def test_proved_books_can_pay_only_cash_that_both_sides_show(changes, payable):
    found = verdict(**changes)
    assert (found.proved, found.reasons, found.payable) == (True, [], {"usd": payable})


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"bank": 9_881}, "The books show 98.80 USD of client cash and the bank shows 98.81 USD"),
        ({"bank": 9_874, "tolerance": 5}, "differ by 0.06 USD, and the tolerance is 0.05 USD"),
        ({"available": 9_000, "in_transit": 881, "tolerance": 500}, "a top-up of 0.01 USD"),
        ({"ledger": 10_880, "arriving": 1_000, "available": 9_900}, "a top-up of 0.20 USD"),
        ({"ledger": 9_700, "leaving": 180}, "a top-up of 0.64 USD"),
        ({"through": date(2031, 3, 3)}, "No bank statement covers 2031-03-04 for USD. The latest covers 2031-03-03"),
        ({"through": None, "bank": None}, "None has been imported"),
        ({"waiting": "A statement is missing."}, "A statement is missing."),
        ({"unbalanced": 1}, "The trial balance is out by 0.01 USD"),
        ({"currency": "eur"}, "EUR, which has no client account"),
        ({"closed": date(2031, 3, 3)}, "2031-03-04 is over and not closed"),
        ({"closed": None}, "not closed"),
    ],
)
def test_unproved_books_say_why_and_can_pay_nothing(changes, reason):
    found = verdict(**changes)
    [said] = found.reasons
    assert reason in said
    assert (found.proved, found.payable) == (False, {})


def test_an_empty_account_needs_its_statement_too_and_one_currency_stops_all():
    positions = [CashPosition(currency="eur"), CashPosition(currency="usd", ledger=5, bank=5, through=CLOSED)]
    found = evaluate_proof(positions, {"eur": "A", "usd": "B"}, CLOSED, TODAY)
    assert "for EUR" in found.reasons[0]
    assert found.payable == {}
