import itertools
import subprocess
import sys

import pytest
from hypothesis import given, settings
from msgspec.structs import replace

from gateway.collections.convergence import invariants
from gateway.collections.convergence.knowledge import Attempt, Event, Place, Signal, StateChange, know, receive
from tests.support.convergence import HOUR, KINDS, D, W, attempt, ended, signal, signal_histories, times

quick = settings(max_examples=100, derandomize=True, deadline=None, database=None)
NOTIFIED = ("notified", 0, 0)
LATE, TOO_LATE = D + W, D + W + 1
OUT_OF_ORDER, MISSING = "OutOfOrderConvergence", "MissingNotification"

# name: signals, the present, and then the state, t_converged and flags
CASES = {
    "nothing is NoAttempt for ever": ([], 9 * D, "NoAttempt", None, []),
    "a notification is Attempted through D": ([NOTIFIED], D, "Attempted", None, []),
    "and Indeterminate a millisecond later": ([NOTIFIED], D + 1, "Indeterminate", D, []),
    "an outcome is Resolving": ([NOTIFIED, ("failure", 1)], D, "Resolving", None, []),
    "D runs from the attempt, not the outcome": ([NOTIFIED, ("success", D)], D + 1, "Indeterminate", D, []),
    "success and confirmation settle": ([NOTIFIED, ("success", 1), ("confirmed", D)], 9 * D, "Settled", D, []),
    "failure and confirmation fail": ([NOTIFIED, ("failure", 1), ("confirmed", 2)], 9 * D, "Failed", 2, []),
    "an old attempt converges when first heard of": ([("notified", 2 * D, 0)], 2 * D, "Indeterminate", 2 * D, []),
    "W runs from that": ([("notified", 2 * D, 0), ("failure", 2 * D + W)], 9 * D, "Failed", 2 * D + W, []),
    "an outcome on W's last instant corrects": ([NOTIFIED, ("success", LATE)], LATE, "Settled", LATE, []),
    "so does an update": ([NOTIFIED, ("failure", 1), ("confirmed", LATE)], LATE, "Failed", LATE, []),
    "an outcome beyond W is only flagged": (
        [NOTIFIED, ("success", TOO_LATE)],
        9 * D,
        "Indeterminate",
        D,
        ["LateSignal"],
    ),
    "so is an update": ([NOTIFIED, ("success", 1), ("confirmed", TOO_LATE)], 9 * D, "Indeterminate", D, ["LateSignal"]),
    "a late update tells no outcome": ([NOTIFIED, ("confirmed", D + 5)], LATE, "Indeterminate", D, [OUT_OF_ORDER]),
    "a duplicate corrects nothing": ([NOTIFIED, ("success", 1), ("success", D + 5)], LATE, "Indeterminate", D, []),
    "nor is it late": ([NOTIFIED, ("success", 1), ("success", TOO_LATE)], 9 * D, "Indeterminate", D, []),
    "nor does it reopen": ([NOTIFIED, ("success", 1), ("confirmed", 2), ("success", 3)], 9, "Settled", 2, []),
    "an early update holds in Resolving": ([NOTIFIED, ("confirmed", 1)], D, "Resolving", None, [OUT_OF_ORDER]),
    "until the outcome": ([NOTIFIED, ("confirmed", 1), ("failure", 7)], D, "Failed", 7, [OUT_OF_ORDER]),
    "an outcome creates its attempt": ([("success", HOUR, 0)], D, "Resolving", None, [MISSING]),
    "with the time that it states": ([("success", HOUR, 0)], D + 1, "Indeterminate", D, [MISSING]),
    "even if that is past D": ([("failure", 2 * D, 0)], 2 * D, "Indeterminate", 2 * D, [MISSING]),
    "or else the first receipt": ([("success", HOUR)], D + HOUR + 1, "Indeterminate", D + HOUR, [MISSING]),
    "which a later stated time replaces": ([("success", 9), ("notified", 11, 0)], D + 1, "Indeterminate", D, [MISSING]),
    "the first stated time stands": ([NOTIFIED, ("success", HOUR, HOUR)], D + 1, "Indeterminate", D, []),
    "the first outcome stands": (
        [NOTIFIED, ("failure", 1), ("success", 2), ("confirmed", 3)],
        *(9, "Failed", 3, ["ContradictoryOutcome"]),
    ),
    "a contrary outcome corrects nothing": (
        [NOTIFIED, ("failure", 1), ("success", D + 5)],
        *(LATE, "Indeterminate", D, ["ContradictoryOutcome"]),
    ),
    "a signal counts only from its receipt": ([NOTIFIED, ("success", 5), ("confirmed", 6)], 5, "Resolving", None, []),
}


@pytest.mark.parametrize("name", CASES)
def test_transitions_and_edge_cases(name):
    signals, now_ms, *expected = CASES[name]
    known = know(attempt(*signals), now_ms)
    assert [known.state, known.converged_ms, list(known.flags)] == expected


def test_a_correction_keeps_both_times_of_convergence():
    known = know(attempt(NOTIFIED, ("success", D + HOUR)), 9 * D)
    assert known.history[1:] == (StateChange("Indeterminate", D), StateChange("Settled", D + HOUR))
    assert known.correction == StateChange("Settled", D + HOUR)
    assert know(ended("success"), 9 * D).correction is None


def closed_form(signals, now_ms):
    """The state and t_converged by arithmetic on first receipts, with no state machine. The attempt was made at 0."""
    first_ms, never = signals[0][1], float("inf")
    outcome_ms, result = next(((at, kind) for kind, at in signals if kind in ("success", "failure")), (never, None))
    update_ms = next((at for kind, at in signals if kind == "confirmed"), never)
    verdict, lost_ms = "Settled" if result == "success" else "Failed", max(D, first_ms)
    if max(outcome_ms, update_ms) <= D:
        return verdict, max(outcome_ms, update_ms)
    if now_ms <= D:
        return "Attempted" if outcome_ms == update_ms == never else "Resolving", None
    # The signal that creates an attempt is not one that comes to an Indeterminate attempt.
    outcome_corrects = outcome_ms > D and signals[0][0] != result
    corrected_ms = outcome_ms if outcome_corrects else max(outcome_ms, update_ms)
    return (verdict, corrected_ms) if corrected_ms <= lost_ms + W else ("Indeterminate", lost_ms)


def test_every_order_and_timing_of_up_to_four_signals_agrees_with_a_closed_form():
    moments, checked = (D, D + 1, D + W, D + W + 1), 0
    for length in range(1, 5):
        for kinds in itertools.product(KINDS, repeat=length):
            for received in itertools.combinations_with_replacement(moments, length):
                signals = list(zip(kinds, received, strict=True))
                # Duplicates are left in, though `receive` would drop them.
                built = Attempt("a", D, W, tuple(signal(kind, at_ms, 0) for kind, at_ms in signals))
                for now_ms in (received[-1], 9 * D):
                    known = know(built, now_ms)
                    assert (known.state, known.converged_ms) == closed_form(signals, now_ms), signals
                    checked += 1
    assert checked == 20_832


@quick
@given(signal_histories, times, times)
def test_history_only_grows_and_follows_the_transition_table(signals, one_ms, other_ms):
    built = attempt(*signals)
    earlier, later = know(built, min(one_ms, other_ms)), know(built, max(one_ms, other_ms))
    assert later.history[: len(earlier.history)] == earlier.history
    assert later.flags[: len(earlier.flags)] == earlier.flags
    assert not list(invariants.check_attempt(later))
    assert later.actionable == (later.converged_ms is not None)
    assert (later.converged_ms or 0) <= max(one_ms, other_ms)


@quick
@given(signal_histories)
def test_no_attempt_stays_unconverged_and_repeats_change_nothing(signals):
    built, end_ms = attempt(*signals), 20 * D
    assert know(built, end_ms).actionable
    assert know(built, end_ms) == know(replace(built, signals=tuple(signal(*each) for each in signals)), end_ms)
    assert all(receive(built, signal(kind, end_ms, stated)) is built for kind, _, stated in signals)


def test_the_log_outranks_a_caller_on_whose_attempt_it_is():
    built = receive(Attempt("a", D, W), Signal(Event.CONFIRMED, 0))
    assert built.place is None
    for period, source, expected in (("1", "http", "1"), ("2", "http", "1"), ("3", "log", "3")):
        built = receive(built, Signal(Event.NOTIFIED, 1, Place("A", period), source=source))
        assert built.place.period == expected


def test_signals_that_make_no_sense_are_refused():
    with pytest.raises(ValueError, match="order of receipt"):
        attempt(("notified", 5), ("success", 4))
    with pytest.raises(ValueError, match="has a result"):
        Signal(Event.OUTCOME, 0)


def test_the_model_imports_no_server():
    code = "import sys; from gateway.collections.convergence import delay, invariants; print(*sys.modules)"
    loaded = set(
        subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    )
    assert "gateway.collections.convergence.permission" in loaded
    assert not loaded & {"asyncio", "asyncpg", "aiohttp", "prometheus_client"}
