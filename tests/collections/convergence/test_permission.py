import itertools
from datetime import UTC, datetime

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from gateway.collections.convergence import invariants
from gateway.collections.convergence.knowledge import Clearance, Knowledge, State, StateChange
from gateway.collections.convergence.permission import (
    Account,
    Action,
    Instalment,
    may_act,
    may_chase,
    may_signal_inactivity,
    period_of,
    snapshot_account,
)
from tests.support.convergence import HOUR, PERIOD, POLICY, D, attempt, ended, signal_histories, times

DUE = {PERIOD: Instalment(0, 72 * HOUR)}
NOW = 10 * D


def in_state(state, **names):
    """As of NOW."""
    return {
        "Attempted": attempt(("notified", NOW, NOW), **names),
        "Resolving": attempt(("notified", NOW, NOW), ("failure", NOW), **names),
        "Settled": ended("success", **names),
        "Failed": ended("failure", **names),
        "Indeterminate": attempt(("notified", 0, 0), **names),
    }[state]


def reasons(account, now_ms=NOW):
    period = period_of(account, PERIOD, POLICY, now_ms)
    return [(refused := may_act(account, period, action, now_ms)) and refused.reason for action in Action]


def chase(account, now_ms):
    return may_chase(snapshot_account(account, now_ms), now_ms)


NO, WAIT = "NotPermittedInState", "AttemptUnconverged"


@pytest.mark.parametrize(
    ("state", "row"),
    [
        # NoContact, NeutralNotification, ArrearsMessaging, Escalation, CountFailure
        ("Attempted", [WAIT] * 5),
        ("Resolving", [WAIT] * 5),
        ("Settled", [None, None, NO, NO, NO]),
        ("Failed", [NO, None, None, None, None]),
        ("Indeterminate", [NO, None, NO, NO, NO]),
    ],
)
def test_the_action_matrix(state, row):
    account = Account((in_state(state),), DUE)
    assert reasons(account) == row
    period = period_of(account, PERIOD, POLICY, NOW)
    assert period.permitted == tuple(action for action, cell in zip(Action, row, strict=True) if cell is None)
    assert period.actionable == (WAIT not in row)


def test_a_period_takes_the_first_state_that_any_of_its_attempts_has():
    order = ["Attempted", "Resolving", "Settled", "Indeterminate", "Failed"]
    for states in itertools.product(order, repeat=3):
        account = Account(tuple(in_state(state, id=str(n)) for n, state in enumerate(states)), DUE)
        period = period_of(account, PERIOD, POLICY, NOW)
        assert period.state == min(states, key=order.index)
        assert [each.state for each in period.attempts.values()] == list(states)
        assert (period.grace_end_ms is None) == (period.state in order[:2])


def test_a_failure_on_friday_that_is_known_on_monday_has_grace_until_wednesday():
    def at(day, hour):
        return int(datetime(2031, 12, day, hour, tzinfo=UTC).timestamp()) * 1_000

    friday, monday = at(5, 20), at(8, 9)
    failed = attempt(("notified", friday, friday), ("failure", monday), ("confirmed", monday))
    account = Account((failed,), {PERIOD: Instalment(at(5, 13), 3 * D)})
    assert period_of(account, PERIOD, POLICY, monday).grace_end_ms == at(10, 9)
    assert reasons(account, at(10, 9) - 1) == [NO, None, None, "GraceNotExpired", None]
    assert reasons(account, at(10, 9)) == [NO, None, None, None, None]


def test_grace_is_the_later_of_the_contracts_and_the_minimum_after_the_latest_convergence():
    quick, slow = ended("failure"), attempt(("notified", 0, 0), ("failure", 40 * HOUR), id="b")
    assert period_of(Account((quick,), DUE), PERIOD, POLICY, NOW).grace_end_ms == 72 * HOUR
    assert period_of(Account((slow, quick), DUE), PERIOD, POLICY, NOW).grace_end_ms == 88 * HOUR


def test_a_period_with_no_attempt_holds_contact_back_only_until_its_grace_ends():
    assert reasons(Account((), DUE), 72 * HOUR - 1) == ["GraceNotExpired"] * 5
    assert reasons(Account((), DUE), 72 * HOUR) == [None] * 5


def test_what_waits_for_grace_is_refused_while_the_due_date_is_unknown():
    assert reasons(Account()) == ["NoDueDate"] * 5
    assert reasons(Account((ended("failure"),))) == [NO, None, None, "NoDueDate", None]


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"segment": "HOLD"}, "AccountInHold"),
        ({"segment": "EXCEPTION"}, "AccountInException"),
        ({"caught_up": False}, "NotCaughtUp"),
        ({"attempts": (ended("failure"), in_state("Resolving", id="b", period="other"))}, WAIT),
    ],
)
def test_the_account_can_bar_everything(change, reason):
    account = replace(Account((ended("failure"),), DUE, "LATE"), **change)
    assert reasons(account) == [reason] * 5
    assert chase(account, NOW).refused.reason == reason
    assert may_signal_inactivity(account, period_of(account, PERIOD, POLICY, NOW), NOW).reason == reason


def test_a_failure_that_is_contradicted_permits_only_the_neutral_notice_and_bars_no_other_period():
    twice = attempt(("notified", 0, 0), ("failure", 1), ("confirmed", 2), ("success", 3))
    other, doubt = ended("failure", id="b", period="other"), "FailureContradicted"
    for account in (Account((twice,), DUE), Account((ended("failure"),), DUE, breaks={"a": ["break 1"]})):
        assert period_of(account, PERIOD, POLICY, NOW).state == "Failed"
        assert reasons(account) == [NO, None, doubt, doubt, doubt]
        assert chase(account, NOW).refused.reason == doubt
        assert chase(replace(account, attempts=(*account.attempts, other)), NOW).periods == ("other",)
    assert reasons(Account((twice,), DUE), 2)[2] is None


def test_a_clearance_lifts_from_its_own_time_the_doubts_that_it_names_and_no_later_one():
    cleared = replace(ended("failure"), clearances=(Clearance(NOW, ("break 1",), "a reviewer", "refunded"),))
    account = Account((cleared,), DUE, breaks={"a": ["break 1"]})
    assert (reasons(account, NOW - 1)[2], reasons(account)) == ("FailureContradicted", [NO, None, None, None, None])
    refused = chase(replace(account, breaks={"a": ["break 1", "break 2"]}), NOW).refused
    assert ("break 1" in refused.message, "break 2" in refused.message) == (False, True)


def test_a_debt_whose_period_stays_indeterminate_can_be_chased_under_a_new_one():
    account = Account((attempt(("notified", 0, 0), ("failure", NOW)),), DUE)
    assert chase(account, 9 * NOW).refused.reason == NO
    assert chase(replace(account, instalments=DUE | {"again": Instalment(NOW, D)}), NOW + D).periods == ("again",)


def test_silence_counts_only_a_notification_interval_after_the_latest_convergence():
    def reason(attempts, now_ms):
        account = Account(attempts, DUE)
        refused = may_signal_inactivity(account, period_of(account, PERIOD, POLICY, now_ms), now_ms)
        return refused and refused.reason

    corrected = (attempt(("notified", 0, 0), ("failure", 60 * HOUR)),)
    soon = "WithinNotificationInterval"
    moments = (D, 2 * D - 1, 2 * D, 60 * HOUR, 84 * HOUR - 1, 84 * HOUR)
    assert [reason(corrected, each) for each in moments] == [WAIT, soon, None, soon, soon, None]
    assert [reason((), each) for each in (3 * D - 1, 4 * D - 1, 4 * D)] == ["GraceNotExpired", soon, None]
    assert reason((ended("success"),), NOW) == NO


def test_an_account_may_be_chased_about_the_periods_that_permit_arrears_messaging():
    unknown, settled = in_state("Indeterminate"), ended("success", 2 * D, id="s", period="later")
    assert chase(Account(), NOW).refused is None
    assert chase(Account((unknown, ended("failure", id="f", period="x"))), NOW).periods == ("x",)
    assert "is Indeterminate" in chase(Account((settled, unknown)), NOW).refused.message
    assert chase(Account((), DUE), D).refused.reason == "GraceNotExpired"


@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given(
    st.lists(st.tuples(signal_histories, st.sampled_from([PERIOD, PERIOD, "other"])), max_size=3),
    times,
    times,
    st.sampled_from([None, "EARLY", "UP_TO_DATE", "NOT_PURSUABLE"]),
    st.none() | times,
)
def test_whatever_is_permitted_keeps_the_invariants(attempts, due_ms, now_ms, segment, cured_ms):
    built = tuple(attempt(*signals, id=str(n), period=period) for n, (signals, period) in enumerate(attempts))
    account = Account(built, {PERIOD: Instalment(due_ms, D)}, segment, cured_ms=cured_ms)
    for at_ms in (now_ms, now_ms + 3 * D):
        period = period_of(account, PERIOD, POLICY, at_ms)
        for action in Action:
            if may_act(account, period, action, at_ms) is None:
                assert not list(invariants.check_permission(account, period, POLICY, at_ms, False))
                if action not in (Action.NEUTRAL, Action.NO_CONTACT):
                    assert all((each.state, each.outcome) == ("Failed", "failure") for each in period.attempts.values())
                    assert segment != "NOT_PURSUABLE"
                    assert segment != "UP_TO_DATE" or (period.attempts and action is not Action.ESCALATION)
                    received = [s for each in built if each.id in period.attempts for s in each.signals]
                    assert not any(s.result == "success" and s.received_ms <= at_ms for s in received)
        assert (PERIOD in chase(account, at_ms).periods) == (may_act(account, period, Action.ARREARS, at_ms) is None)
        if may_signal_inactivity(account, period, at_ms) is None:
            assert not list(invariants.check_permission(account, period, POLICY, at_ms, True))


def test_the_invariants_notice_when_they_are_broken():
    account = Account((attempt(("notified", NOW - 1, 0)), in_state("Attempted", id="b", period="other")), DUE)
    short = replace(period_of(account, PERIOD, POLICY, NOW), grace_end_ms=NOW)
    found = [rule for rule, _ in invariants.check_permission(account, short, POLICY, NOW, True)]
    assert found == ["grace_consumed", "inactivity_too_soon", "action_on_unconverged"]
    reopened = Knowledge(
        (StateChange(State.RESOLVING, 0), StateChange(State.SETTLED, 1), StateChange(State.RESOLVING, 2))
    )
    with pytest.raises(invariants.InvariantError, match="from Settled to Resolving"):
        invariants.require(invariants.check_attempt(reopened))
