"""The five invariants, stated separately from the rules that are meant to keep them. Pure.

They are asserted before a permission is recorded, and `audit` checks them over every one that was.
"""

from collections.abc import Iterator

from gateway.collections.convergence.knowledge import CONVERGED, UNCONVERGED, Knowledge, State, know
from gateway.collections.convergence.permission import Account, Period, Policy

BrokenInvariant = tuple[str, str]  # the invariant, and how

TRANSITIONS = {
    State.NO_ATTEMPT: {State.ATTEMPTED, State.RESOLVING},
    State.ATTEMPTED: {State.RESOLVING, State.INDETERMINATE},
    State.RESOLVING: {State.SETTLED, State.FAILED, State.INDETERMINATE},
    State.INDETERMINATE: {State.SETTLED, State.FAILED},
    State.SETTLED: set(),
    State.FAILED: set(),
}


class InvariantError(Exception):
    """A bug in a rule. Nothing is written."""


def check_attempt(known: Knowledge) -> Iterator[BrokenInvariant]:
    before = State.NO_ATTEMPT
    for step in known.history:
        if step.state not in TRANSITIONS[before]:
            yield "one_state_per_attempt", f"it went from {before} to {step.state}"
        before = step.state
    if known.state in CONVERGED and known.converged_ms is None:
        yield "convergence_timestamped", f"it is {known.state} with no time of convergence"


def check_permission(
    account: Account, period: Period, policy: Policy, now_ms: int, inactivity: bool
) -> Iterator[BrokenInvariant]:
    """What it would break to permit an action, or else an inactivity signal, at this instant."""
    for attempt in account.attempts:
        known = know(attempt, now_ms)
        if known.state in UNCONVERGED:
            yield "action_on_unconverged", f"{attempt.id} was {known.state}"
        if attempt.id not in period.attempts or known.converged_ms is None:
            continue
        if period.grace_end_ms is not None and period.grace_end_ms < known.converged_ms + policy.min_grace_ms:
            yield "grace_consumed", f"grace ended less than the minimum after {attempt.id} converged"
        if inactivity and now_ms - known.converged_ms < policy.notification_interval_ms:
            yield "inactivity_too_soon", f"{attempt.id} had converged within the notification interval"


def require(broken: Iterator[BrokenInvariant]) -> None:
    if found := list(broken):
        raise InvariantError(found)
