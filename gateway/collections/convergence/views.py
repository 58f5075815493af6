"""The JSON views of attempts, periods and answers, for the routes, the commands and the console."""

from collections.abc import Sequence
from typing import Literal

from msgspec import Struct, field

from gateway.collections.convergence import queries
from gateway.collections.convergence.knowledge import (
    Attempt,
    Event,
    Flag,
    Knowledge,
    Place,
    Result,
    Source,
    State,
    know,
)
from gateway.collections.convergence.permission import (
    Account,
    AccountSnapshot,
    Action,
    Denial,
    DenialReason,
    Policy,
    may_act,
    may_chase,
    period_of,
)
from gateway.collections.convergence.queries import ActionAnswer, GatewayEvidence, Queryable
from gateway.core.clock import Clock, iso


class View(Struct, frozen=True, rename="camel"):
    pass


class StateChangeView(View, frozen=True):
    state: State
    at: str


class ClearanceView(View, frozen=True):
    at: str
    doubts: tuple[str, ...]
    by: str
    reason: str


class AttemptView(View, frozen=True):
    attempt_id: str
    account_id: str | None
    period: str | None
    state: State
    attempted_at: str | None
    applied_at: str | None  # as the entity update stated it
    converged_at: str | None
    outcome: Result | None
    flags: tuple[Flag, ...]
    history: list[StateChangeView]
    clearances: list[ClearanceView]


class CorrectionView(View, frozen=True):
    attempt_id: str
    state: State
    at: str


class ActionView(View, frozen=True):
    """An action or an inactivity signal that was permitted, and what has been learned since."""

    id: str
    action: Action | None
    at: str
    state: State
    corrections: list[CorrectionView]


class PeriodView(View, frozen=True):
    account_id: str
    period: str
    state: State
    actionable: bool
    permitted_actions: tuple[Action, ...]
    refusals: dict[Action, Denial]  # how a request for each action would be refused now
    due_at: str | None
    contractual_grace_expires_at: str | None
    grace_expires_at: str | None
    converged_at: str | None
    inactivity_from: str | None
    attempts: list[AttemptView]
    actions: list[ActionView]
    inactivity_signals: list[ActionView]


class ChaseView(View, frozen=True):
    permitted: bool
    periods: tuple[str, ...]
    reason: DenialReason | None
    message: str | None


class KnowledgeChange(View, frozen=True, tag_field="type", tag="knowledge"):
    attempt_id: str
    account_id: str | None
    period: str | None
    before: State = field(name="from")
    to: State
    at: str
    outcome: Result | None
    source: Source
    corrects_actions: list[str]


class AnswerView(View, frozen=True):
    id: str
    action: Action | Literal["InactivitySignal"]
    account_id: str
    period: str
    permitted: bool
    reason: DenialReason | None
    message: str | None
    state: State
    at: str


def attempt_view(attempt: Attempt, clock_ms: int) -> AttemptView:
    known, place = know(attempt, queries.present_ms([attempt], clock_ms)), attempt.place
    return AttemptView(
        attempt.id,
        place.account if place else None,
        place.period if place else None,
        known.state,
        _time(known.event_ms),
        _time(next((each.applied_ms for each in attempt.signals if each.event is Event.CONFIRMED), None)),
        _time(known.converged_ms),
        known.outcome,
        known.flags,
        [StateChangeView(step.state, iso(step.at_ms)) for step in known.history],
        [ClearanceView(iso(each.at_ms), each.doubts, each.by, each.reason) for each in attempt.clearances],
    )


def knowledge_change(attempt: Attempt, known: Knowledge, step: int, answers: Sequence[ActionAnswer]) -> KnowledgeChange:
    before, entered = known.history[step - 1].state if step else State.NO_ATTEMPT, known.history[step]
    corrected = [each.id for each in answers if each.action and attempt.id in each.indeterminate]
    place = attempt.place
    return KnowledgeChange(
        attempt.id,
        place.account if place else None,
        place.period if place else None,
        before,
        entered.state,
        iso(entered.at_ms),
        None if entered.state is State.ATTEMPTED else known.outcome,
        "log" if any(each.source == "log" for each in attempt.signals) else "http",
        corrected if before is State.INDETERMINATE else [],
    )


def answer_view(answer: ActionAnswer) -> AnswerView:
    place, refused = answer.place, answer.refused
    reason, message = (refused.reason, refused.message) if refused else (None, None)
    action: Action | Literal["InactivitySignal"] = answer.action or "InactivitySignal"
    at = iso(answer.at_ms)
    return AnswerView(answer.id, action, place.account, place.period, not refused, reason, message, answer.state, at)


def _chase_view(account: AccountSnapshot, now_ms: int) -> ChaseView:
    chase = may_chase(account, now_ms)
    if chase.refused:
        return ChaseView(False, (), chase.refused.reason, chase.refused.message)
    return ChaseView(True, chase.periods, None, None)


async def chase_views(
    reader: Queryable, accounts: Sequence[str], now_ms: int, evidence: GatewayEvidence
) -> dict[str, ChaseView]:
    snapshots = await queries.account_snapshots(reader, accounts, now_ms, evidence)
    return {account: _chase_view(snapshot, now_ms) for account, snapshot in snapshots.items()}


async def period_views(
    reader: Queryable, policy: Policy, clock: Clock, evidence: GatewayEvidence, account_id: str, name: str | None = None
) -> list[PeriodView]:
    """The named period or, with no name, each that the account has."""
    account = (await queries.accounts_by_id(reader, [account_id], evidence))[account_id]
    answers = await queries.permitted_answers(reader, [account_id])
    now_ms = queries.present_ms(account.attempts, clock.now_ms())
    names = [name] if name else account.periods
    return [_period_view(account, Place(account_id, each), answers, policy, now_ms) for each in names]


def _period_view(
    account: Account, place: Place, answers: list[ActionAnswer], policy: Policy, now_ms: int
) -> PeriodView:
    period, instalment = period_of(account, place.period, policy, now_ms), account.instalments.get(place.period)
    actions = [_action_view(each, period.attempts) for each in answers if each.place == place]
    return PeriodView(
        place.account,
        place.period,
        period.state,
        period.actionable,
        period.permitted,
        {action: refused for action in Action if (refused := may_act(account, period, action, now_ms))},
        iso(instalment.due_ms) if instalment else None,
        iso(instalment.grace_end_ms) if instalment else None,
        _time(period.grace_end_ms),
        _time(period.converged_ms),
        _time(period.inactive_from_ms),
        [attempt_view(each, now_ms) for each in account.attempts if each.id in period.attempts],
        [each for each in actions if each.action],
        [each for each in actions if not each.action],
    )


def _action_view(answer: ActionAnswer, attempts: dict[str, Knowledge]) -> ActionView:
    corrections = [
        CorrectionView(name, step.state, iso(step.at_ms))
        for name, known in attempts.items()
        if name in answer.indeterminate and (step := known.correction)
    ]
    return ActionView(answer.id, answer.action, iso(answer.at_ms), answer.state, corrections)


def _time(at_ms: int | None) -> str | None:
    return None if at_ms is None else iso(at_ms)
