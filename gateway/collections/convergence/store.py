"""Writes signals, changes of state, due dates, clearances and answers.

One advisory lock orders it all. Writers of attempts hold it exclusively, which also numbers the feed in commit order.
Requests to act share it, so no signal can come between reading an account and recording what was permitted.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from msgspec import Struct
from msgspec.structs import astuple, replace
from prometheus_client import Counter, Histogram

from gateway.collections.convergence import invariants, queries, views
from gateway.collections.convergence.delay import CANDIDATE_HOURS
from gateway.collections.convergence.knowledge import Attempt, Clearance, Place, Signal, State, due_ms, know, receive
from gateway.collections.convergence.permission import (
    Action,
    Instalment,
    Policy,
    may_act,
    may_signal_inactivity,
    period_of,
)
from gateway.collections.convergence.queries import ActionAnswer, GatewayEvidence, StoredAttempt
from gateway.core.clock import Clock
from gateway.core.logs import log
from gateway.events.checkpoints import Checkpoint
from gateway.storage.connection import Connection
from gateway.storage.database import Database
from gateway.storage.locks import Lock, frozen_transaction_timeout

FROZEN_AFTER_S = 10  # PostgreSQL then ends a silent lock holder's transaction
OVERDUE_PER_COMMIT = 500  # so that requests to act wait only briefly behind the timer

_LOCK_EXCLUSIVE = f"""
SELECT pg_advisory_xact_lock({Lock.COLLECTIONS_ATTEMPTS.key}), {frozen_transaction_timeout(FROZEN_AFTER_S)}
"""
_LOCK_SHARED = f"""
SELECT pg_advisory_xact_lock_shared({Lock.COLLECTIONS_ATTEMPTS.key}), {frozen_transaction_timeout(FROZEN_AFTER_S)}
"""
_FLAGS = Counter("tillgate_convergence_flags", "Attempts flagged for reconciliation", ["flag"])
_CHANGES = Counter("tillgate_convergence_changes", "Attempts that entered each knowledge state", ["state"])
_ANSWERS = Counter("tillgate_convergence_answers", "Requests to act, by the reason for refusal", ["reason"])
_DELAY = Histogram(
    "tillgate_convergence_delay_seconds",
    "From an attempt until it converged, or was corrected",
    buckets=(1, 10, 60, 600, *(hours * 3_600 for hours in CANDIDATE_HOURS)),
)

_COLUMNS = "id, deadline_ms, window_ms, account_id, period, as_of_ms, state, converged_ms, due_ms, flags, announced"
_SAVE_ATTEMPTS = f"""
INSERT INTO attempts ({_COLUMNS}) SELECT {_COLUMNS} FROM json_populate_recordset(NULL::attempts, $1)
ON CONFLICT (id) DO UPDATE SET (account_id, period, as_of_ms, state, converged_ms, due_ms, flags, announced) = (
    excluded.account_id, excluded.period, excluded.as_of_ms, excluded.state, excluded.converged_ms, excluded.due_ms,
    excluded.flags, excluded.announced)
"""
_SAVE_CHECKPOINT = """
INSERT INTO followed_logs VALUES ($1, $2, coalesce($3, ''), $4)
ON CONFLICT (log) DO UPDATE SET position = $2, object_id = excluded.object_id, at_ms = $4
"""
_SAVE_CHECKPOINT_UNFLUSHED = f"{_SAVE_CHECKPOINT} RETURNING set_config('synchronous_commit', 'off', true)"
_SAVE_INSTALMENT = """
INSERT INTO instalments VALUES ($1, $2, $3, $4, (SELECT max(number) FROM restores))
ON CONFLICT (account_id, period) DO UPDATE
SET due_ms = excluded.due_ms, grace_ms = excluded.grace_ms, after_restore = excluded.after_restore
"""
_FIND_ANSWER = "SELECT body FROM answers WHERE (account_id, period, inactivity, id) = ($1, $2, $3, $4)"
_SAVE_ANSWER = "INSERT INTO answers VALUES ($1, $2, $3, $4, $5, $6) ON CONFLICT DO NOTHING"


class IncomingSignal(Struct, frozen=True, gc=False):
    """A signal on its way in. The store stamps its time of receipt."""

    attempt_id: str
    signal: Signal


class InstalmentMismatch(Struct, frozen=True):
    """The signal named an account or period other than its attempt's, and was not applied."""

    place: Place


class ConvergenceStore:
    def __init__(self, database: Database, clock: Clock, policy: Policy) -> None:
        self.database, self.clock, self.policy = database, clock, policy

    async def apply_signals(
        self, incoming: Sequence[IncomingSignal], checkpoints: Mapping[str, Checkpoint] = {}
    ) -> list[Attempt | InstalmentMismatch]:
        """Returns each attempt as it was after its signal. A log's checkpoint commits with its signals."""
        results: list[Attempt | InstalmentMismatch] = []
        async with self.database.transaction() as connection:
            await connection.execute(_LOCK_EXCLUSIVE)
            before = await queries.attempts_by_id(connection, [each.attempt_id for each in incoming])
            now_ms = max([self.clock.now_ms(), *(each.as_of_ms for each in before.values())])
            after: dict[str, Attempt] = {}
            for item in incoming:
                name, signal = item.attempt_id, item.signal
                if name not in before:
                    before[name] = StoredAttempt(Attempt(name, self.policy.deadline_ms, self.policy.window_ms))
                attempt = after.get(name, before[name].attempt)
                if signal.source == "http" and attempt.place and signal.place not in (None, attempt.place):
                    results.append(InstalmentMismatch(attempt.place))
                    continue
                if (updated := receive(attempt, replace(signal, received_ms=now_ms))) is not attempt:
                    after[name] = updated
                results.append(updated)
            written = await _write_attempts(connection, [(before[name], each) for name, each in after.items()], now_ms)
            for name, checkpoint in checkpoints.items():
                await connection.execute(_SAVE_CHECKPOINT, name, *astuple(checkpoint))
        written.report()
        return results

    async def save_checkpoint(self, log_name: str, checkpoint: Checkpoint) -> None:
        """For records that held no signal. If a crash loses this they are only read again, so it needs no flush."""
        await self.database.fetch(_SAVE_CHECKPOINT_UNFLUSHED, log_name, *astuple(checkpoint))

    async def announce_overdue(self) -> bool:
        """Puts attempts that have passed D in the feed, and says whether more may wait. No state depends on this."""
        if not await queries.overdue_attempts(self.database, self.clock.now_ms(), 1):
            return False
        async with self.database.transaction() as connection:
            await connection.execute(_LOCK_EXCLUSIVE)
            now_ms = self.clock.now_ms()
            overdue = await queries.overdue_attempts(connection, now_ms, OVERDUE_PER_COMMIT)
            written = await _write_attempts(connection, [(each, each.attempt) for each in overdue], now_ms)
        written.report()
        return len(overdue) == OVERDUE_PER_COMMIT

    async def set_instalment(self, place: Place, instalment: Instalment) -> None:
        await self.database.fetch(_SAVE_INSTALMENT, place.account, place.period, instalment.due_ms, instalment.grace_ms)

    async def clear(self, attempt_id: str, clearance: Clearance) -> None:
        """It needs no lock, since it can make no permission wrong."""
        await self.database.fetch("INSERT INTO clearances (attempt_id, body) VALUES ($1, $2)", attempt_id, clearance)

    async def answer_request(
        self, place: Place, request_id: str, action: Action | None, evidence: GatewayEvidence
    ) -> ActionAnswer:
        """Decides and records in one transaction. An id that has been answered gets that answer."""
        key = place.account, place.period, action is None, request_id
        async with self.database.transaction() as connection:
            await connection.execute(_LOCK_SHARED)
            await connection.execute("SELECT FROM accounts WHERE account_id = $1 FOR SHARE", place.account)
            answer = await self._decide(connection, place, request_id, action, evidence)
            if await connection.execute(_SAVE_ANSWER, *key, answer.refused is None, answer) == "INSERT 0 0":
                answer = queries.decode_answer(await connection.fetchval(_FIND_ANSWER, *key))
        _ANSWERS.labels(answer.refused.reason if answer.refused else "none").inc()
        return answer

    async def _decide(
        self, connection: Connection, place: Place, request_id: str, action: Action | None, evidence: GatewayEvidence
    ) -> ActionAnswer:
        account = (await queries.accounts_by_id(connection, [place.account], evidence))[place.account]
        now_ms = queries.present_ms(account.attempts, self.clock.now_ms())
        period = period_of(account, place.period, self.policy, now_ms)
        refused = may_act(account, period, action, now_ms) if action else may_signal_inactivity(account, period, now_ms)
        if refused is None:
            invariants.require(invariants.check_permission(account, period, self.policy, now_ms, action is None))
        return ActionAnswer(
            request_id,
            place,
            action,
            now_ms,
            period.state,
            refused,
            account.segment,
            account.instalments.get(place.period),
            self.policy,
            seen={each.id: len(each.signals) for each in account.attempts},
            indeterminate=tuple(name for name, each in period.attempts.items() if each.state is State.INDETERMINATE),
            cured_ms=account.cured_ms,
        )


class _WriteSummary(Struct):
    """What to count and log once the transaction has committed."""

    changes: list[views.KnowledgeChange] = []
    flags: list[tuple[str, str]] = []
    delays_ms: list[int] = []

    def report(self) -> None:
        for change in self.changes:
            _CHANGES.labels(change.to).inc()
        for delay_ms in self.delays_ms:
            _DELAY.observe(delay_ms / 1_000)
        for attempt_id, flag in self.flags:
            _FLAGS.labels(flag).inc()
            log.warning("attempt flagged", attempt=attempt_id, flag=flag)


async def _write_attempts(
    connection: Connection, versions: list[tuple[StoredAttempt, Attempt]], clock_ms: int
) -> _WriteSummary:
    written = _WriteSummary()
    if not versions:
        return written
    answers = defaultdict(list)
    correctable = [before.account for before, _ in versions if before.account and _may_be_corrected(before, clock_ms)]
    for answer in await queries.permitted_answers(connection, correctable) if correctable else ():
        answers[answer.place].append(answer)
    position = await connection.fetchval("SELECT coalesce(max(position), 0) FROM knowledge_changes")
    rows, signals, changes = [], [], []
    for before, attempt in versions:
        now_ms, place = max(clock_ms, before.as_of_ms), attempt.place
        known = know(attempt, now_ms)
        invariants.require(invariants.check_attempt(known))
        old_signals = len(before.attempt.signals)
        signals += [(attempt.id, seq, each) for seq, each in enumerate(attempt.signals[old_signals:], old_signals + 1)]
        written.flags += [(attempt.id, flag.value) for flag in known.flags if flag not in before.flags]
        # Nobody could use a change of an attempt that has no account, so those wait until a signal names one.
        announced = len(known.history) if place else 0
        for step in range(before.announced, announced):
            position += 1
            written.changes.append(views.knowledge_change(attempt, known, step, answers[place] if place else ()))
            changes.append((position, attempt.id, step, now_ms, written.changes[-1]))
        if announced > before.announced and known.converged_ms is not None and known.event_ms is not None:
            written.delays_ms.append(max(0, known.converged_ms - known.event_ms))
        rows.append(
            {"id": attempt.id, "deadline_ms": attempt.deadline_ms, "window_ms": attempt.window_ms}
            | {"account_id": place and place.account, "period": place and place.period, "as_of_ms": now_ms}
            | {"state": known.state, "converged_ms": known.converged_ms, "due_ms": due_ms(attempt, known)}
            | {"flags": known.flags, "announced": announced}
        )
    await connection.execute(_SAVE_ATTEMPTS, rows)
    if signals:
        await connection.copy_records_to_table(
            "payment_signals", records=signals, columns=("attempt_id", "seq", "body")
        )
    if changes:
        columns = "position", "attempt_id", "step", "recorded_ms", "body"
        await connection.copy_records_to_table("knowledge_changes", records=changes, columns=columns)
    return written


def _may_be_corrected(stored: StoredAttempt, now_ms: int) -> bool:
    return know(stored.attempt, max(now_ms, stored.as_of_ms)).state is State.INDETERMINATE
