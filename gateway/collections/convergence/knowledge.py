"""What is known of one payment attempt, and since when. Pure.

The state is a function of the attempt's signals, their times of receipt and the present time. Nothing here waits for
a timer: the clock is consulted before and after each signal, and once more for the present.

An attempt *converges* when both its outcome and the host's entity update have come: it is then Settled or Failed.
If they have not come within the deadline D, it converges as Indeterminate, and a late signal can still correct that
within the window W. `t_event` is when the attempt was made, and `t_converged` when it converged.
"""

from collections.abc import Mapping
from enum import StrEnum
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

Result = Literal["success", "failure"]
Source = Literal["http", "log"]


class State(StrEnum):
    NO_ATTEMPT = "NoAttempt"
    ATTEMPTED = "Attempted"
    RESOLVING = "Resolving"
    SETTLED = "Settled"
    FAILED = "Failed"
    INDETERMINATE = "Indeterminate"


class Event(StrEnum):
    NOTIFIED = "AttemptNotified"
    OUTCOME = "OutcomeReceived"
    CONFIRMED = "EntityUpdateConfirmed"


class Flag(StrEnum):
    """An assumption that did not hold. None is ever withdrawn."""

    OUT_OF_ORDER = "OutOfOrderConvergence"
    MISSING_NOTIFICATION = "MissingNotification"
    CONTRADICTORY_OUTCOME = "ContradictoryOutcome"
    LATE_SIGNAL = "LateSignal"


CONVERGED = frozenset({State.SETTLED, State.FAILED, State.INDETERMINATE})
UNCONVERGED = frozenset({State.ATTEMPTED, State.RESOLVING})

_PER_OUTCOME: Mapping[Result, State] = {"success": State.SETTLED, "failure": State.FAILED}


class Place(Struct, frozen=True, gc=False):
    """Identifies the instalment that an attempt is meant to pay."""

    account: str
    period: str


class Signal(Struct, frozen=True, omit_defaults=True, gc=False):
    event: Event
    received_ms: int
    place: Place | None = None
    attempted_ms: int | None = None
    result: Result | None = None  # an outcome's
    applied_ms: int | None = None  # an entity update's
    source: Source = "http"

    def __post_init__(self) -> None:
        if (self.result is None) == (self.event is Event.OUTCOME):
            raise ValueError("An outcome has a result, and no other signal has.")


class Clearance(Struct, frozen=True, gc=False):
    """A person's decision that a failed attempt is unpaid, in spite of these doubts. It changes no state or flag."""

    at_ms: int
    doubts: tuple[str, ...]
    by: str
    reason: str


class Attempt(Struct, frozen=True, gc=False):
    """D and W belong to the attempt, so that a change of settings rewrites nobody's past."""

    id: str
    deadline_ms: int  # D
    window_ms: int  # W
    signals: tuple[Signal, ...] = ()  # in order of receipt
    clearances: tuple[Clearance, ...] = ()

    @property
    def place(self) -> Place | None:
        """The first instalment that a signal named. A signal from Tillgate's own log outranks any other."""
        naming = [each for each in self.signals if each.place]
        return min(naming, key=lambda each: each.source != "log").place if naming else None


class StateChange(Struct, frozen=True, gc=False):
    """Entering a state. For a converged state, the time is t_converged."""

    state: State
    at_ms: int


class Knowledge(Struct, frozen=True, gc=False):
    history: tuple[StateChange, ...] = ()
    event_ms: int | None = None  # t_event
    outcome: Result | None = None  # the first received, even if too late to be applied
    flags: tuple[Flag, ...] = ()

    @property
    def state(self) -> State:
        return self.history[-1].state if self.history else State.NO_ATTEMPT

    @property
    def actionable(self) -> bool:
        return self.state in CONVERGED

    @property
    def converged_ms(self) -> int | None:
        return self.history[-1].at_ms if self.actionable else None

    @property
    def correction(self) -> StateChange | None:
        """The step out of Indeterminate. The earlier t_converged stays in the history."""
        return self.history[-1] if len(self.history) > 1 and self.history[-2].state is State.INDETERMINATE else None


def know(attempt: Attempt, now_ms: int) -> Knowledge:
    """What was known at `now_ms`. Signals received after it play no part."""
    known, stated_ms = Knowledge(), None
    received: set[Event] = set()
    for signal in attempt.signals:
        if signal.received_ms > now_ms:
            break
        known = _apply_signal(_apply_deadline(known, attempt, signal.received_ms), attempt, signal, received)
        received.add(signal.event)
        if stated_ms is None:
            stated_ms = signal.attempted_ms
            known = replace(known, event_ms=attempt.signals[0].received_ms if stated_ms is None else stated_ms)
    return _apply_deadline(known, attempt, now_ms)


def receive(attempt: Attempt, signal: Signal) -> Attempt:
    """The attempt with this signal or, if it adds nothing, the attempt itself."""
    earlier = attempt.signals
    if earlier and signal.received_ms < earlier[-1].received_ms:
        raise ValueError("Signals must be given in order of receipt.")
    updated = replace(attempt, signals=(*earlier, signal))
    adds_information = (
        all((each.event, each.result) != (signal.event, signal.result) for each in earlier)
        or (signal.attempted_ms is not None and all(each.attempted_ms is None for each in earlier))
        or updated.place != attempt.place
    )
    return updated if adds_information else attempt


def due_ms(attempt: Attempt, known: Knowledge) -> int | None:
    """The last instant at which the attempt can still be unconverged. None if time alone will change nothing."""
    if known.state not in UNCONVERGED or known.event_ms is None:
        return None
    return known.event_ms + attempt.deadline_ms


def _apply_deadline(known: Knowledge, attempt: Attempt, at_ms: int) -> Knowledge:
    """Attempted or Resolving, and t - t_event > D: Indeterminate."""
    last_ms = due_ms(attempt, known)
    if last_ms is None or at_ms <= last_ms:
        return known
    return _enter(known, State.INDETERMINATE, max(last_ms, attempt.signals[0].received_ms))


def _apply_signal(known: Knowledge, attempt: Attempt, signal: Signal, received: set[Event]) -> Knowledge:
    """Every transition but the deadline's. `received` has the kinds of event that came before this signal."""
    event, at_ms = signal.event, signal.received_ms
    if event is Event.NOTIFIED:
        return _enter(known, State.ATTEMPTED, at_ms) if known.state is State.NO_ATTEMPT else known
    if event in received:
        contrary = event is Event.OUTCOME and signal.result != known.outcome
        return _flag(known, Flag.CONTRADICTORY_OUTCOME) if contrary else known
    if event is Event.OUTCOME:
        known = replace(known, outcome=signal.result)
        if Event.NOTIFIED not in received:
            known = _flag(known, Flag.MISSING_NOTIFICATION)

    if known.state is State.INDETERMINATE and at_ms > known.history[-1].at_ms + attempt.window_ms:
        return _flag(known, Flag.LATE_SIGNAL)
    if known.outcome is None:
        # An entity update says what was applied, which is not what was decided.
        known = _flag(known, Flag.OUT_OF_ORDER)
    elif known.state in (State.RESOLVING, State.INDETERMINATE):
        return _enter(known, _PER_OUTCOME[known.outcome], at_ms)
    return _enter(known, State.RESOLVING, at_ms) if known.state in (State.NO_ATTEMPT, State.ATTEMPTED) else known


def _enter(known: Knowledge, state: State, at_ms: int) -> Knowledge:
    return replace(known, history=(*known.history, StateChange(state, at_ms)))


def _flag(known: Knowledge, flag: Flag) -> Knowledge:
    return known if flag in known.flags else replace(known, flags=(*known.flags, flag))
