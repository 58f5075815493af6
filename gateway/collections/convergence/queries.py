"""Reads attempts, accounts and answers from the store, as the model's structs."""

from collections import defaultdict
from collections.abc import AsyncIterator, Sequence

import msgspec
from msgspec import UNSET, Struct, UnsetType

from gateway.collections.convergence.delay import DelayAccumulator, DelayReport
from gateway.collections.convergence.knowledge import Attempt, Clearance, Flag, Place, Signal, State, know
from gateway.collections.convergence.permission import (
    NOT_REPUBLISHED,
    Account,
    AccountSnapshot,
    Action,
    AttemptSnapshot,
    Breaks,
    Denial,
    Instalment,
    Policy,
    snapshot_attempt,
)
from gateway.core.settings import Collections
from gateway.events.checkpoints import START, Checkpoint
from gateway.storage.connection import Connection
from gateway.storage.database import Database

Queryable = Database | Connection

PAGE_ATTEMPTS = 2_000

_ATTEMPTS = """
SELECT id, deadline_ms, window_ms,
       (SELECT coalesce(json_agg(body ORDER BY seq), '[]') FROM payment_signals WHERE attempt_id = id),
       (SELECT coalesce(json_agg(body ORDER BY number), '[]') FROM clearances WHERE attempt_id = id),
       account_id, period, as_of_ms, state, converged_ms, due_ms, flags, announced
FROM attempts
"""
_ATTEMPTS_BY_ID = f"{_ATTEMPTS} WHERE id = ANY($1::text[])"
_ATTEMPTS_OF_ACCOUNTS = f"{_ATTEMPTS} WHERE account_id = ANY($1::text[])"
_ATTEMPTS_PAGE = f"{_ATTEMPTS} WHERE id > $1 ORDER BY id LIMIT $2"
_OVERDUE_ATTEMPTS = f"{_ATTEMPTS} WHERE due_ms < $1 ORDER BY due_ms LIMIT $2"
_FLAGGED_ATTEMPTS = f"{_ATTEMPTS} WHERE flags <> '{{}}' AND flags @> $1::text[] AND id > $2 ORDER BY id LIMIT $3"
_STATES = """
SELECT account_id, id, period, CASE WHEN due_ms < $2 THEN 'Indeterminate' ELSE state END, $3 = ANY(flags)
FROM attempts WHERE account_id = ANY($1::text[])
"""
# An account was cured by the decision that follows the last one in which the host had it in arrears. That goes by
# the host's figure and not by the segment, since an account can pass through HOLD or EXCEPTION on its way.
_SEGMENTS = """
SELECT account_id, segment, CASE WHEN segment = 'UP_TO_DATE' THEN (
    SELECT decided_at_us / 1000 FROM decisions WHERE account_id = accounts.account_id AND seq = 1 + (
        SELECT seq FROM decisions
        WHERE account_id = accounts.account_id AND (record -> 'S' ->> 'monthsInArrears')::integer > 0
        ORDER BY seq DESC LIMIT 1)
) END
FROM accounts WHERE account_id = ANY($1::text[])
"""
# A host that publishes no accounts shows by a due date that it has sent an account's signals again.
_NOT_REPUBLISHED = """
SELECT id FROM (SELECT number, after_entry FROM restores ORDER BY number DESC LIMIT 1) AS last, unnest($1::text[]) AS id
WHERE NOT EXISTS (SELECT FROM decisions WHERE account_id = id AND entry > after_entry)
  AND NOT EXISTS (SELECT FROM ingestion
                  WHERE account_id = id AND NOT decided AND position > after_entry AND classification <> 'Stale')
  AND (EXISTS (SELECT FROM accounts WHERE account_id = id)
       OR NOT EXISTS (SELECT FROM instalments WHERE account_id = id AND after_restore = number))
"""
_STATE_NAMED = {state.value: state for state in State}
_decode_signals = msgspec.json.Decoder(tuple[Signal, ...]).decode
_decode_clearances = msgspec.json.Decoder(tuple[Clearance, ...]).decode


class StoredAttempt(Struct, frozen=True, gc=False):
    """An attempt, and the rest of its row."""

    attempt: Attempt
    account: str | None = None
    period: str | None = None
    as_of_ms: int = 0
    state: str = State.NO_ATTEMPT
    converged_ms: int | None = None
    due_ms: int | None = None
    flags: Sequence[str] = ()
    announced: int = 0  # how many of its changes of state are in the feed


class ActionAnswer(Struct, frozen=True):
    """The stored answer to a request to act, with all that `audit` needs to decide it again."""

    id: str
    place: Place
    action: Action | None  # None asks to signal inactivity
    at_ms: int
    state: State  # the period's
    refused: Denial | None
    segment: str | None
    instalment: Instalment | None
    policy: Policy
    seen: dict[str, int]  # how many signals each of the account's attempts had
    indeterminate: tuple[str, ...]  # those of the period's attempts that could still be corrected
    cured_ms: int | UnsetType | None = UNSET  # unset by the first release, which did not ask what an account owed


class GatewayEvidence(Struct, frozen=True):
    """What the payment logs and the books showed about some accounts, just before those were read."""

    caught_up: bool = True
    breaks: Breaks = {}


decode_answer = msgspec.json.Decoder(ActionAnswer).decode


def policy_of(section: Collections) -> Policy:
    deadline_s, window_s = section.convergence_deadline_s, section.reconciliation_window_s
    spans_s = deadline_s, window_s, section.minimum_grace_s, section.notification_interval_s
    return Policy(*(round(each * 1_000) for each in spans_s))


async def _read_attempts(reader: Queryable, sql: str, *arguments: object) -> list[StoredAttempt]:
    return [
        StoredAttempt(
            Attempt(name, deadline_ms, window_ms, _decode_signals(signals), _decode_clearances(cleared)), *rest
        )
        for name, deadline_ms, window_ms, signals, cleared, *rest in await reader.fetch(sql, *arguments)
    ]


async def attempts_by_id(reader: Queryable, ids: Sequence[str]) -> dict[str, StoredAttempt]:
    return {each.attempt.id: each for each in await _read_attempts(reader, _ATTEMPTS_BY_ID, ids)}


async def overdue_attempts(reader: Queryable, now_ms: int, limit: int) -> list[StoredAttempt]:
    return await _read_attempts(reader, _OVERDUE_ATTEMPTS, now_ms, limit)


async def flagged_attempts(reader: Queryable, flag: Flag | None, after: str, limit: int) -> list[StoredAttempt]:
    return await _read_attempts(reader, _FLAGGED_ATTEMPTS, [flag] if flag else [], after, limit)


async def all_attempts(reader: Queryable) -> AsyncIterator[list[StoredAttempt]]:
    after = ""
    while page := await _read_attempts(reader, _ATTEMPTS_PAGE, after, PAGE_ATTEMPTS):
        after = page[-1].attempt.id
        yield page


async def instalments_of(reader: Queryable, accounts: Sequence[str | None]) -> dict[str, dict[str, Instalment]]:
    found: dict[str, dict[str, Instalment]] = defaultdict(dict)
    sql = "SELECT account_id, period, due_ms, grace_ms FROM instalments WHERE account_id = ANY($1::text[])"
    for account, period, due_ms, grace_ms in await reader.fetch(sql, accounts):
        found[account][period] = Instalment(due_ms, grace_ms)
    return found


async def accounts_by_id(reader: Queryable, ids: Sequence[str], evidence: GatewayEvidence) -> dict[str, Account]:
    attempts = defaultdict(list)
    for each in await _read_attempts(reader, _ATTEMPTS_OF_ACCOUNTS, ids):
        attempts[each.account].append(each.attempt)
    instalments, (segments, cured_ms) = await instalments_of(reader, ids), await _segments(reader, ids)
    return {
        each: Account(
            tuple(sorted(attempts[each], key=_age)),
            instalments[each],
            segments.get(each),
            evidence.caught_up,
            evidence.breaks,
            cured_ms.get(each),
        )
        for each in ids
    }


async def account_snapshots(
    reader: Queryable, ids: Sequence[str], now_ms: int, evidence: GatewayEvidence
) -> dict[str, AccountSnapshot]:
    """Mostly from the attempts' rows alone: between two signals, a state changes only when `due_ms` passes."""
    rows = await reader.fetch(_STATES, ids, now_ms, Flag.CONTRADICTORY_OUTCOME)
    instalments, (segments, cured_ms) = await instalments_of(reader, ids), await _segments(reader, ids)
    needing_signals = [
        name for account, name, _, _, flagged in rows if flagged or name in evidence.breaks or account in cured_ms
    ]
    with_signals = await attempts_by_id(reader, needing_signals) if needing_signals else {}
    attempts = defaultdict(list)
    for account, name, period, state, _ in rows:
        if stored := with_signals.get(name):
            known = know(stored.attempt, max(now_ms, stored.as_of_ms))
            attempts[account].append(snapshot_attempt(stored.attempt, period, known, evidence.breaks, now_ms))
        else:
            attempts[account].append(AttemptSnapshot(name, period, _STATE_NAMED[state]))
    return {
        each: AccountSnapshot(
            attempts[each], instalments[each], segments.get(each), evidence.caught_up, cured_ms.get(each)
        )
        for each in ids
    }


async def _segments(reader: Queryable, ids: Sequence[str]) -> tuple[dict[str, str], dict[str, int]]:
    """Each account's segment, and when those that are UP_TO_DATE came out of arrears."""
    rows = await reader.fetch(_SEGMENTS, ids)
    outdated = {row[0]: NOT_REPUBLISHED for row in await reader.fetch(_NOT_REPUBLISHED, ids)}
    return {row[0]: row[1] for row in rows} | outdated, {row[0]: row[2] for row in rows if row[2] is not None}


def _age(attempt: Attempt) -> tuple[list[int], str]:
    return [signal.received_ms for signal in attempt.signals[:1]], attempt.id


def present_ms(attempts: Sequence[Attempt], clock_ms: int) -> int:
    """Another process's clock may be ahead of this one's, and what it has received must count."""
    return max([clock_ms, *(signal.received_ms for each in attempts for signal in each.signals)])


async def permitted_answers(reader: Queryable, accounts: Sequence[str]) -> list[ActionAnswer]:
    rows = await reader.fetch("SELECT body FROM answers WHERE account_id = ANY($1::text[]) AND permitted", accounts)
    return sorted((decode_answer(body) for (body,) in rows), key=lambda each: (each.at_ms, each.id))


async def checkpoint(reader: Queryable, log: str) -> Checkpoint:
    rows = await reader.fetch("SELECT position, object_id, at_ms FROM followed_logs WHERE log = $1", log)
    return Checkpoint(*rows[0]) if rows else START


async def delay_report(reader: Queryable, candidates_ms: Sequence[int], now_ms: int, since_ms: int = 0) -> DelayReport:
    """Covers the attempts made at or after `since_ms`."""
    accumulator = DelayAccumulator(candidates_ms, now_ms)
    async for page in all_attempts(reader):
        instalments = await instalments_of(reader, [each.account for each in page])
        for each in page:
            if (know(each.attempt, now_ms).event_ms or 0) >= since_ms:
                accumulator.add(each.attempt, instalments[each.account or ""].get(each.period or ""))
    return accumulator.report()
