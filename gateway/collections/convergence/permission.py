"""Decides what may be done to an account, from its attempts and each period's state and grace. Pure.

To *chase* is to take an action that assumes a debt: arrears messaging, escalation, or counting a failure.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from enum import StrEnum

from msgspec import Struct

from gateway.collections.convergence.knowledge import UNCONVERGED, Attempt, Flag, Knowledge, State, know
from gateway.core.clock import iso

Breaks = Mapping[str, Sequence[str]]  # by attempt: the books' breaks that show money for it


class Action(StrEnum):
    NO_CONTACT = "NoContact"
    NEUTRAL = "NeutralNotification"
    ARREARS = "ArrearsMessaging"
    ESCALATION = "Escalation"
    COUNT_FAILURE = "CountFailure"


# Indeterminate permits only what is right under either outcome.
MATRIX: Mapping[State, tuple[Action, ...]] = {
    State.ATTEMPTED: (),
    State.RESOLVING: (),
    State.SETTLED: (Action.NO_CONTACT, Action.NEUTRAL),
    State.FAILED: (Action.NEUTRAL, Action.ARREARS, Action.ESCALATION, Action.COUNT_FAILURE),
    State.INDETERMINATE: (Action.NEUTRAL,),
}
# A period takes the first of these that any of its attempts is in.
PRECEDENCE = (State.ATTEMPTED, State.RESOLVING, State.SETTLED, State.INDETERMINATE, State.FAILED)
CHASING = frozenset({Action.ARREARS, Action.ESCALATION, Action.COUNT_FAILURE})  # these assume a debt

NOT_REPUBLISHED = "NOT_REPUBLISHED"  # replaces the segment after a restore, until the host sends the account again
STATED_TIME_PRECISION_MS = 1_000  # many senders cut `attemptedAt` down to a whole second


class DenialReason(StrEnum):
    """Why an action is not permitted."""

    NOT_CAUGHT_UP = "NotCaughtUp"
    NOT_REPUBLISHED = "AccountNotRepublished"
    HOLD = "AccountInHold"
    EXCEPTION = "AccountInException"
    NOT_PURSUABLE = "AccountNotPursuable"
    UP_TO_DATE = "AccountUpToDate"
    UNCONVERGED = "AttemptUnconverged"
    NOT_PERMITTED = "NotPermittedInState"
    CONTRADICTED = "FailureContradicted"
    NO_DUE_DATE = "NoDueDate"
    GRACE_RUNNING = "GraceNotExpired"
    TOO_SOON = "WithinNotificationInterval"


class Denial(Struct, frozen=True):
    """Why an action is not permitted."""

    reason: DenialReason
    message: str


class Policy(Struct, frozen=True):
    deadline_ms: int  # D, for attempts whose first signal comes from now on
    window_ms: int  # W, likewise
    min_grace_ms: int
    notification_interval_ms: int


class Instalment(Struct, frozen=True):
    due_ms: int
    grace_ms: int

    @property
    def grace_end_ms(self) -> int:
        return self.due_ms + self.grace_ms


class Period(Struct, frozen=True):
    """A period at one instant. It is derived from its attempts each time, and never stored."""

    name: str
    state: State
    permitted: tuple[Action, ...]
    converged_ms: int | None  # the latest, once every attempt has converged
    grace_end_ms: int | None  # the effective grace
    inactive_from_ms: int | None  # when silence may first count against the customer
    attempts: dict[str, Knowledge]

    @property
    def actionable(self) -> bool:
        return bool(self.permitted)


class Account(Struct, frozen=True):
    """All that a permission depends on, but for the time."""

    attempts: tuple[Attempt, ...] = ()
    instalments: dict[str, Instalment] = {}  # by period
    segment: str | None = None  # None if the host has sent no update for it
    caught_up: bool = True  # with Tillgate's log and books
    breaks: Breaks = {}
    cured_ms: int | None = None  # when an UP_TO_DATE account last came out of arrears, if it ever was in them

    @property
    def periods(self) -> list[str]:
        return sorted({place.period for each in self.attempts if (place := each.place)} | set(self.instalments))


class AttemptSnapshot(Struct, frozen=True, gc=False):
    """An attempt at one instant."""

    id: str
    period: str
    state: State
    doubts: tuple[str, ...] = ()
    made_ms: int = 0  # needed only for a failed attempt of an account that has `cured_ms`


class AccountSnapshot(Struct, frozen=True):
    """An account at one instant, without its signals: enough to judge a whole queue page quickly."""

    attempts: Sequence[AttemptSnapshot]
    instalments: Mapping[str, Instalment]
    segment: str | None
    caught_up: bool
    cured_ms: int | None = None


class ChaseVerdict(Struct, frozen=True):
    periods: tuple[str, ...]  # those about which arrears messaging would be permitted
    refused: Denial | None


def effective_grace_ms(instalment: Instalment, converged_ms: int, policy: Policy) -> int:
    return max(instalment.grace_end_ms, converged_ms + policy.min_grace_ms)


def period_state(states: Iterable[State]) -> State:
    return min(states, key=PRECEDENCE.index, default=State.NO_ATTEMPT)


def doubts_of(attempt: Attempt, known: Knowledge, breaks: Breaks, now_ms: int) -> tuple[str, ...]:
    """What contradicts the attempt's outcome, and has not been cleared. A clearance covers only what it names."""
    flagged = [Flag.CONTRADICTORY_OUTCOME.value] if Flag.CONTRADICTORY_OUTCOME in known.flags else []
    cleared = {doubt for each in attempt.clearances if each.at_ms <= now_ms for doubt in each.doubts}
    return tuple(doubt for doubt in (*flagged, *breaks.get(attempt.id, ())) if doubt not in cleared)


def snapshot_attempt(attempt: Attempt, period: str, known: Knowledge, breaks: Breaks, now_ms: int) -> AttemptSnapshot:
    """An attempt counts from when it was made, since the debt may be paid another way before its signals come."""
    made_ms = min(attempt.signals[0].received_ms, (known.event_ms or 0) + STATED_TIME_PRECISION_MS)
    return AttemptSnapshot(attempt.id, period, known.state, doubts_of(attempt, known, breaks, now_ms), made_ms)


def snapshot_account(account: Account, now_ms: int) -> AccountSnapshot:
    attempts = [
        snapshot_attempt(each, place.period, known, account.breaks, now_ms)
        for each in account.attempts
        if (place := each.place) and (known := know(each, now_ms)).history
    ]
    return AccountSnapshot(attempts, account.instalments, account.segment, account.caught_up, account.cured_ms)


def period_of(account: Account, name: str, policy: Policy, now_ms: int) -> Period:
    attempts = {
        each.id: known
        for each in account.attempts
        if (place := each.place) and place.period == name and (known := know(each, now_ms)).history
    }
    state, instalment = period_state(each.state for each in attempts.values()), account.instalments.get(name)
    interval_ms = policy.notification_interval_ms
    if state is State.NO_ATTEMPT and instalment:
        # The model has nothing to say, so it holds contact back only until the contractual grace ends.
        end_ms = instalment.grace_end_ms
        return Period(name, state, tuple(Action) if now_ms >= end_ms else (), None, end_ms, end_ms + interval_ms, {})
    if state is State.NO_ATTEMPT or state in UNCONVERGED:
        return Period(name, state, (), None, None, None, attempts)
    converged_ms = max(each.history[-1].at_ms for each in attempts.values())
    grace_end_ms = effective_grace_ms(instalment, converged_ms, policy) if instalment else None
    inactive_from_ms = None if state is State.SETTLED else converged_ms + interval_ms
    return Period(name, state, MATRIX[state], converged_ms, grace_end_ms, inactive_from_ms, attempts)


def may_act(account: Account, period: Period, action: Action, now_ms: int) -> Denial | None:
    """None is permission."""
    snapshot = snapshot_account(account, now_ms)
    refused = _account_refusal(snapshot) or _chasing_refusal(snapshot, period.name, period.state, action)
    return refused or _period_refusal(period.name, period.state, period.grace_end_ms, action, now_ms)


def may_signal_inactivity(account: Account, period: Period, now_ms: int) -> Denial | None:
    """Whether the customer may be recorded as unresponsive."""
    if refused := may_act(account, period, Action.NEUTRAL, now_ms):
        return refused
    if period.inactive_from_ms is None:
        return Denial(DenialReason.NOT_PERMITTED, f"Period {period.name} is {period.state}, so no response is awaited.")
    if now_ms < period.inactive_from_ms:
        return Denial(DenialReason.TOO_SOON, f"The customer has until {iso(period.inactive_from_ms)} to respond.")
    return None


def may_chase(account: AccountSnapshot, now_ms: int) -> ChaseVerdict:
    """Whether arrears messaging would be permitted for any period. If for none, the most useful reason."""
    if refused := _account_refusal(account):
        return ChaseVerdict((), refused)
    attempted = defaultdict(list)
    for attempt in account.attempts:
        attempted[attempt.period].append(attempt.state)
    states = {name: period_state(each) for name, each in attempted.items()}
    grace_ends_ms = {name: each.grace_end_ms for name, each in account.instalments.items() if name not in states}
    failed = [name for name, state in states.items() if Action.ARREARS in MATRIX[state]]
    barred = {name: _chasing_refusal(account, name, State.FAILED, Action.ARREARS) for name in failed}
    chased = [name for name in failed if barred[name] is None]
    no_debt = _debt_refusal(account, None, Action.ARREARS)
    chased += [name for name, end_ms in grace_ends_ms.items() if now_ms >= end_ms and not no_debt]
    if chased:
        return ChaseVerdict(tuple(sorted(chased)), None)
    if barred:
        return ChaseVerdict((), barred[max(barred)])
    if no_debt or not (states or grace_ends_ms):
        return ChaseVerdict((), no_debt)
    if states:
        name = max(states, key=lambda each: (states[each] is State.INDETERMINATE, each))
        return ChaseVerdict((), _period_refusal(name, states[name], None, Action.ARREARS, now_ms))
    name = min(grace_ends_ms, key=grace_ends_ms.__getitem__)
    return ChaseVerdict((), _period_refusal(name, State.NO_ATTEMPT, grace_ends_ms[name], Action.ARREARS, now_ms))


def _account_refusal(account: AccountSnapshot) -> Denial | None:
    if account.segment == NOT_REPUBLISHED:
        message = "The store was restored, so the customer may have paid. Have the host publish the account again."
        return Denial(DenialReason.NOT_REPUBLISHED, message)
    if account.segment == "HOLD":
        return Denial(DenialReason.HOLD, "The account is in HOLD until the host sends a valid update.")
    if account.segment == "EXCEPTION":
        return Denial(DenialReason.EXCEPTION, "The account is in EXCEPTION: it has a complaint, fraud or dispute.")
    for each in account.attempts:
        if each.state in UNCONVERGED:
            message = f"Attempt {each.id}, for period {each.period}, is {each.state}. The customer may have paid."
            return Denial(DenialReason.UNCONVERGED, message)
    if not account.caught_up:
        return Denial(
            DenialReason.NOT_CAUGHT_UP, "Tillgate's log or books could not be read, so a payment may be unseen."
        )
    return None


def _chasing_refusal(account: AccountSnapshot, name: str, state: State, action: Action) -> Denial | None:
    """What bars an action that assumes a debt, where the period's state alone would not."""
    if action not in CHASING or state not in (State.FAILED, State.NO_ATTEMPT):
        return None
    failures = [each for each in account.attempts if each.period == name]
    failed_ms = max((each.made_ms for each in failures), default=None)
    return _debt_refusal(account, failed_ms, action) or _doubt_refusal(failures)


def _debt_refusal(account: AccountSnapshot, failed_ms: int | None, action: Action) -> Denial | None:
    """Nobody is chased who owes nothing. `failed_ms` is when the period's latest failed attempt was made."""
    if account.segment == "NOT_PURSUABLE":
        return Denial(DenialReason.NOT_PURSUABLE, "The host says that the account has nothing to collect.")
    if account.segment != "UP_TO_DATE":
        return None
    if action is Action.ESCALATION:
        return Denial(DenialReason.UP_TO_DATE, "The account is up to date, so there is nothing to escalate.")
    if failed_ms is None:
        return Denial(DenialReason.UP_TO_DATE, "The account is up to date, so it is chased only for a failed payment.")
    if account.cured_ms is not None and account.cured_ms >= failed_ms:
        message = f"The account came out of arrears at {iso(account.cured_ms)}, after its payment had failed."
        return Denial(DenialReason.UP_TO_DATE, message)
    return None


def _doubt_refusal(failures: Sequence[AttemptSnapshot]) -> Denial | None:
    """A contradicted failure keeps its state, but until it is cleared permits only what Indeterminate does."""
    for each in failures:
        if each.doubts:
            message = f"Attempt {each.id} failed, but there is later word of its money: {'; '.join(each.doubts)}."
            return Denial(
                DenialReason.CONTRADICTED, f"{message} If you find it unpaid, record a clearance of the attempt."
            )
    return None


def _period_refusal(name: str, state: State, grace_end_ms: int | None, action: Action, now_ms: int) -> Denial | None:
    if state is not State.NO_ATTEMPT:
        if action not in MATRIX[state]:
            return Denial(
                DenialReason.NOT_PERMITTED, f"Period {name} is {state}, which permits {', '.join(MATRIX[state])}."
            )
        if action is not Action.ESCALATION:
            return None
    if grace_end_ms is None:
        return Denial(DenialReason.NO_DUE_DATE, f"Period {name} has no due date and grace. Set them first.")
    if now_ms < grace_end_ms:
        return Denial(DenialReason.GRACE_RUNNING, f"Period {name} has grace until {iso(grace_end_ms)}.")
    return None
