"""The delay report: how long attempts take to converge, and how much grace that costs. Pure.

It also replays the attempts under other values of D, the convergence deadline, to help in choosing one.
"""

from array import array
from collections.abc import Iterable, Sequence

from msgspec import Struct
from msgspec.structs import replace

from gateway.collections.convergence.knowledge import UNCONVERGED, Attempt, Event, Knowledge, State, know
from gateway.collections.convergence.permission import Instalment

CANDIDATE_HOURS = (1, 2, 4, 8, 12, 24, 36, 48, 72)


class Percentiles(Struct, frozen=True):
    """Percentiles by nearest rank, so each is a value that occurred. None where there is nothing to measure."""

    count: int
    p50_ms: int | None = None
    p90_ms: int | None = None
    p95_ms: int | None = None
    p99_ms: int | None = None
    max_ms: int | None = None


class DeadlineCandidate(Struct, frozen=True):
    deadline_ms: int
    indeterminate: int
    undecided: int  # still unconverged and younger than this D, so left out of the share
    indeterminate_share: float | None
    grace_lost: Percentiles


class DelayReport(Struct, frozen=True):
    attempts: int
    states: dict[str, int]
    delay: Percentiles  # t_converged - t_event, of converged attempts. After a correction, the later t_converged
    full_delay: Percentiles  # until both the outcome and the entity update had come, whatever D was
    grace_lost: Percentiles
    grace_wholly_lost: int
    candidates: list[DeadlineCandidate]


def percentiles(values: Iterable[int]) -> Percentiles:
    ordered = sorted(values)
    if not ordered:
        return Percentiles(0)
    return Percentiles(
        len(ordered), *(ordered[(len(ordered) * percent - 1) // 100] for percent in (50, 90, 95, 99, 100))
    )


def grace_lost_ms(known: Knowledge, instalment: Instalment | None) -> int | None:
    """The contractual grace that passed between the attempt and its convergence. None unless it may be unpaid."""
    if instalment is None or known.state is State.SETTLED or known.converged_ms is None or known.event_ms is None:
        return None
    return max(0, min(known.converged_ms, instalment.grace_end_ms) - max(known.event_ms, instalment.due_ms))


class _DeadlineTrial:
    """The attempts so far, replayed under one candidate D."""

    def __init__(self, deadline_ms: int) -> None:
        self.deadline_ms = deadline_ms
        self.indeterminate = self.undecided = 0
        self.lost = array("q")

    def add(self, attempt: Attempt, instalment: Instalment | None, now_ms: int) -> None:
        known = know(replace(attempt, deadline_ms=self.deadline_ms), now_ms)
        self.undecided += known.state in UNCONVERGED
        self.indeterminate += any(step.state is State.INDETERMINATE for step in known.history)
        # The first convergence is when the customer could first have been contacted.
        first = replace(known, history=known.history[:-1]) if known.correction and known.outcome != "success" else known
        if (lost_ms := grace_lost_ms(first, instalment)) is not None:
            self.lost.append(lost_ms)

    def result(self, attempts: int) -> DeadlineCandidate:
        decided = attempts - self.undecided
        share = self.indeterminate / decided if decided else None
        return DeadlineCandidate(self.deadline_ms, self.indeterminate, self.undecided, share, percentiles(self.lost))


class DelayAccumulator:
    """Takes attempts one at a time, and keeps only a few numbers of each."""

    def __init__(self, candidates_ms: Sequence[int], now_ms: int) -> None:
        self._now_ms = now_ms
        self._trials = [_DeadlineTrial(each) for each in sorted(set(candidates_ms))]
        self._states = {state.value: 0 for state in State if state is not State.NO_ATTEMPT}
        self._delays, self._full_delays, self._lost = array("q"), array("q"), array("q")
        self._wholly_lost = 0

    def add(self, attempt: Attempt, instalment: Instalment | None = None) -> None:
        known = know(attempt, self._now_ms)
        if known.event_ms is None:
            return
        self._states[known.state] += 1
        # A sender's clock may run ahead of ours, but no delay is negative.
        if known.converged_ms is not None:
            self._delays.append(max(0, known.converged_ms - known.event_ms))
        came_ms = {each.event: each.received_ms for each in attempt.signals[::-1] if each.received_ms <= self._now_ms}
        if Event.OUTCOME in came_ms and Event.CONFIRMED in came_ms:
            self._full_delays.append(max(0, max(came_ms[Event.OUTCOME], came_ms[Event.CONFIRMED]) - known.event_ms))
        if instalment and (lost_ms := grace_lost_ms(known, instalment)) is not None:
            self._lost.append(lost_ms)
            self._wholly_lost += lost_ms > 0 and (known.converged_ms or 0) >= instalment.grace_end_ms
        for trial in self._trials:
            trial.add(attempt, instalment, self._now_ms)

    def report(self) -> DelayReport:
        attempts = sum(self._states.values())
        spreads = percentiles(self._delays), percentiles(self._full_delays), percentiles(self._lost)
        candidates = [trial.result(attempts) for trial in self._trials]
        return DelayReport(attempts, dict(self._states), *spreads, self._wholly_lost, candidates)
