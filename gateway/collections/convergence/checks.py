"""Audit checks of convergence's invariants over the store. They can run while the service does."""

from collections import defaultdict
from collections.abc import AsyncIterator, Iterator

from msgspec import UNSET
from msgspec.structs import replace

from gateway.collections.convergence import invariants, queries
from gateway.collections.convergence.invariants import BrokenInvariant
from gateway.collections.convergence.knowledge import Attempt, due_ms, know
from gateway.collections.convergence.log_consumer import signals_of
from gateway.collections.convergence.permission import Account, may_act, may_signal_inactivity, period_of
from gateway.collections.convergence.queries import ActionAnswer, GatewayEvidence, StoredAttempt
from gateway.core.findings import Finding
from gateway.events.log import LogEntry, UnreadableEntry, decode_entry
from gateway.storage.database import Database

PAGE_ACCOUNTS = 500
PAGE_RECORDS = 2_000
LOG_END = 2**63 - 1
CLOCK_SKEW_MS = 1_000  # two processes' timestamps are trusted to be in order only if further apart

_ANNOUNCED = """
SELECT attempt_id, step, body ->> 'to' FROM knowledge_changes WHERE attempt_id = ANY($1::text[])
ORDER BY attempt_id, position
"""
_ACTED_ON = "SELECT DISTINCT account_id FROM answers WHERE permitted AND account_id > $1 ORDER BY 1 LIMIT $2"
_INSTALMENT_RECORDS = """
SELECT position, record, object_id FROM records
WHERE position > $1 AND position <= $2 AND collections ORDER BY position LIMIT $3
"""


async def attempts_follow_their_signals(store: Database) -> AsyncIterator[Finding]:
    async for page in queries.all_attempts(store):
        announced = defaultdict(list)
        for attempt_id, step, state in await store.fetch(_ANNOUNCED, [each.attempt.id for each in page]):
            announced[attempt_id].append((step, state))
        for each in page:
            for rule, detail in _check_attempt(each, announced[each.attempt.id]):
                yield Finding(rule, each.attempt.id, detail)
    [(count, last)] = await store.fetch("SELECT count(*), coalesce(max(position), 0) FROM knowledge_changes")
    if count != last:
        yield Finding("change_missing", "the feed", f"it has {count} changes of state, and the last is number {last}")


def _check_attempt(stored: StoredAttempt, announced: list[tuple[int, str]]) -> Iterator[BrokenInvariant]:
    attempt = stored.attempt
    known, place = know(attempt, stored.as_of_ms), attempt.place
    yield from invariants.check_attempt(known)
    in_row = stored.state, list(stored.flags), stored.due_ms, stored.account, stored.period
    derived = known.state, list(known.flags), due_ms(attempt, known), place and place.account, place and place.period
    if in_row != derived:
        detail = f"its row ({stored.state}) differs from what its signals give ({known.state})"
        yield "one_state_per_attempt", detail
    elif stored.converged_ms != known.converged_ms:
        yield (
            "convergence_timestamped",
            f"it converged at {known.converged_ms}, but its row says {stored.converged_ms}",
        )
    # The feed was read after the row, and may have grown since.
    steps = list(enumerate(step.state for step in known.history)) if place else []
    if announced[: len(steps)] != steps or stored.announced != len(steps):
        yield "change_missing", "the feed does not show each of its changes of state once, in order"


async def permissions_were_justified(store: Database) -> AsyncIterator[Finding]:
    after = ""
    while names := [name for (name,) in await store.fetch(_ACTED_ON, after, PAGE_ACCOUNTS)]:
        after = names[-1]
        answers = await queries.permitted_answers(store, names)
        accounts = await queries.accounts_by_id(store, names, GatewayEvidence())
        for answer in answers:
            place = answer.place
            for rule, detail in _check_answer(answer, accounts[place.account].attempts):
                yield Finding(rule, f"{place.account} {place.period} {answer.id}", detail)


def _check_answer(answer: ActionAnswer, attempts: tuple[Attempt, ...]) -> Iterator[BrokenInvariant]:
    if answer.seen.keys() - {each.id for each in attempts}:
        return  # the log has since shown that an attempt was another account's
    then = [_attempt_when_answered(each, answer) for each in attempts]
    name, at_ms = answer.place.period, answer.at_ms
    account = Account(
        tuple(each for each in then if each.place and each.place.account == answer.place.account),
        {name: answer.instalment} if answer.instalment else {},
        answer.segment,
    )
    if answer.cured_ms is not UNSET:
        account = replace(account, cured_ms=answer.cured_ms)
    elif answer.segment in ("NOT_PURSUABLE", "UP_TO_DATE"):  # an answer is judged by the rules of its time
        account = replace(account, segment=None)
    period, action = period_of(account, name, answer.policy, at_ms), answer.action
    broken = list(invariants.check_permission(account, period, answer.policy, at_ms, action is None))
    refused = may_act(account, period, action, at_ms) if action else may_signal_inactivity(account, period, at_ms)
    yield from broken or ([("action_not_permitted", refused.message)] if refused else [])


def _attempt_when_answered(attempt: Attempt, answer: ActionAnswer) -> Attempt:
    """The attempt with the signals that the answer saw, and any that it should have seen."""
    earlier = sum(each.received_ms < answer.at_ms - CLOCK_SKEW_MS for each in attempt.signals)
    return replace(attempt, signals=attempt.signals[: max(earlier, answer.seen.get(attempt.id, 0))])


async def signals_follow_the_log(store: Database, shard: Database) -> AsyncIterator[Finding]:
    """Each signal in the log up to the checkpoint must be stored. Later records need only be readable."""
    after, through = 0, (await queries.checkpoint(store, shard.name)).position
    for row in await shard.fetch(_INSTALMENT_RECORDS, through, LOG_END, PAGE_RECORDS):
        if isinstance(ahead := decode_entry(*row), UnreadableEntry):
            detail = f"{shard.name}, position {ahead.position}, cannot be read, so nobody may be chased: {ahead.cause}"
            yield Finding("log_stalled", ahead.object_id, detail)
    while rows := await shard.fetch(_INSTALMENT_RECORDS, after, through, PAGE_RECORDS):
        after = rows[-1][0]
        entries = [entry for row in rows if isinstance(entry := decode_entry(*row), LogEntry)]
        incoming = [each for entry in entries for each in signals_of(entry.record)]
        expected = dict.fromkeys((each.attempt_id, each.signal.event, each.signal.result) for each in incoming)
        found = await queries.attempts_by_id(store, [name for name, _, _ in expected])
        received = {
            (name, signal.event, signal.result) for name, each in found.items() for signal in each.attempt.signals
        }
        for name, event, result in expected:
            if (name, event, result) not in received:
                yield Finding(
                    "signal_missing", name, f"the log of {shard.name} gives it an {event}, which is not stored"
                )
