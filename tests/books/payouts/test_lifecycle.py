"""A payout's transitions, under any order and repetition of the bank's updates."""

from datetime import UTC, date, datetime
from itertools import product

import pytest

from gateway.books.ledger.rules.post import post
from gateway.books.ledger.rules.rulebook import default_rulebook
from gateway.books.payouts import lifecycle
from gateway.books.payouts.lifecycle import BankDebit, BankRejection, BankReturn, PayoutState

DAY = date(2027, 1, 8)  # a Friday
NOW_MS = int(datetime(2027, 1, 8, 6, tzinfo=UTC).timestamp()) * 1_000
CREATED = lifecycle.create("acct_a", "usd", DAY, 500, "ba_1", NOW_MS * 1_000)
KEY = CREATED.subject.key
PAID, REJECTED, RETURNED = (
    BankDebit(KEY, 500, "usd"),
    BankRejection(KEY, "AC01"),
    BankReturn(KEY, 500, "usd", "AC04", "Closed"),
)


def applied(*updates):
    state, records, matched = PayoutState(CREATED.subject), [CREATED], []
    for each in updates:
        if step := lifecycle.apply_bank_update(state, each, NOW_MS):
            state = step.state
            records += step.records
            matched.append(each)
    return state, records, matched


def balance(records, account):
    posted = [each for record in records for each in post(record, default_rulebook(), DAY)]
    assert len({each.fact.event_id for each in posted}) == len(posted)
    return sum(line.amount for each in posted for line in each.lines if line.account == account)


def test_in_any_order_of_bank_updates_the_balance_is_restored_at_most_once_and_cash_follows_the_bank():
    for updates in (each for count in range(6) for each in product((PAID, REJECTED, RETURNED), repeat=count)):
        state, records, matched = applied(*updates)
        status = state.payout.status
        assert [each.subject.seq for each in records] == list(range(1, len(records) + 1))
        assert balance(records, "merchant_available") == (0 if status == "failed" else 500), updates
        assert balance(records, "payouts_in_transit") == (-500 if status == "pending" else 0), updates
        assert matched.count(PAID) <= 1 and matched.count(RETURNED) <= 1
        has_left = PAID in matched and RETURNED not in matched
        assert balance(records, "client_bank") == (-500 if has_left else 0), updates
        assert status == "failed" or RETURNED not in updates


def test_a_return_that_is_read_before_its_debit_ends_as_one_read_after_it():
    assert applied(RETURNED, PAID)[:2] == applied(PAID, RETURNED)[:2]
    assert applied(RETURNED, PAID)[2] == [RETURNED, PAID]


def test_a_rejection_after_payment_restores_nothing_until_the_money_is_back():
    state, _, _ = applied(PAID, REJECTED)
    assert (state.payout.status, state.late_rejection) == ("paid", "AC01")
    state, _, _ = applied(PAID, REJECTED, RETURNED)
    assert (state.payout.status, state.payout.failure_code, state.late_rejection) == ("failed", "AC04", None)


@pytest.mark.parametrize(
    "update", [BankDebit(KEY, 499, "usd"), BankDebit(KEY, 500, "eur"), BankReturn(KEY, 480, "usd")], ids=str
)
def test_another_amount_or_currency_does_not_match_the_payout(update):
    assert applied(update)[2] == []


def test_the_banks_reason_is_stored_as_one_line_with_no_card_number():
    state, _, _ = applied(BankRejection(KEY, "ms03", "No\x00 such\naccount 4242424242424242"))
    assert state.payout.failure_code == "MS03"
    assert state.payout.failure_reason.startswith("No such account ")
    assert "4242424242424242" not in state.payout.failure_reason


def test_the_key_follows_from_merchant_currency_period_and_amount_alone():
    assert lifecycle.create("acct_a", "usd", DAY, 500, "ba_2", 7).subject.key == KEY
    others = [("acct_b", "usd", DAY, 500), ("acct_a", "eur", DAY, 500), ("acct_a", "usd", DAY, 501)]
    assert KEY not in [lifecycle.payout_key(*each) for each in (*others, ("acct_a", "usd", date(2027, 1, 9), 500))]


def test_a_payout_is_expected_on_the_next_weekday_and_is_updated_if_it_leaves_late():
    assert datetime.fromtimestamp(CREATED.subject.arrival_s, UTC) == datetime(2027, 1, 11, tzinfo=UTC)
    assert lifecycle.send(CREATED.subject, "ba_1", NOW_MS + 1).records == ()
    [update] = lifecycle.send(CREATED.subject, "ba_1", NOW_MS + 3 * 86_400_000).records
    assert (update.change, update.subject.arrival_s - update.before.arrival_s) == ("updated", 86_400)
