"""The proposal that puts a version of the posting rules in force, once it has passed a replay of the last 24 hours."""

import asyncio
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AbstractAsyncContextManager
from functools import partial

from msgspec import Struct

from gateway.books.approvals.action import BooksAction
from gateway.books.approvals.executor import ApprovalExecutor
from gateway.books.ledger.poster.fencing import pause_poster
from gateway.books.ledger.rules import versions
from gateway.books.ledger.rules.rulebook import Leg, Rulebook, require_complete
from gateway.books.replay.journal_replay import PAGE_RECORDS
from gateway.books.replay.shadow import ShadowReport, changed_kinds, open_shadow, rules_in_force
from gateway.core.clock import DAY_MS
from gateway.core.errors import Refusal
from gateway.core.findings import Finding
from gateway.events.approvals import Approval
from gateway.events.log import Log
from gateway.operators.operator import Operator, OperatorRole
from gateway.operators.proposals import Proposal
from gateway.operators.signatures import PublicKeys
from gateway.storage.connection import Connection
from gateway.storage.database import Database

REPLAY_WINDOW_MS = DAY_MS
CATCH_UP_ROUNDS = 10  # each replays what was posted during the one before
MAX_PAUSE_S = 10  # the limit on pausing the poster for the last round, which takes a fraction of a second

# Opens the books, with no time limit, and every log.
OpenBooksAndLogs = Callable[[], AbstractAsyncContextManager[tuple[Database, Sequence[Log]]]]


class RuleChange(Struct, frozen=True):
    kind: str
    before: str
    after: str


class Promotion(Struct, frozen=True):
    version: str
    replaces: str
    changes: list[RuleChange]


def promotion_of(in_force: Rulebook, candidate: Rulebook) -> Promotion:
    changes = [
        RuleChange(kind, *(rule_text(each.rules.get(kind, ())) for each in (in_force, candidate)))
        for kind in changed_kinds(in_force, candidate)
    ]
    return Promotion(candidate.version, in_force.version, changes)


def rule_text(legs: Sequence[Leg]) -> str:
    return "; ".join(filter(None, map(_leg_text, legs))) or "no rule"


def _leg_text(leg: Leg) -> str:
    times = {name: count for name in Leg.__struct_fields__[2:] if (count := getattr(leg, name))}
    side = 1 if next(iter(times.values()), 0) > 0 else -1
    terms = "".join(f" {'+' if side * count > 0 else '-'} {name}" * abs(count) for name, count in times.items())
    return terms and f"{'debit' if side > 0 else 'credit'} {leg.account} {terms.removeprefix(' + ')}"


def describe(promotion: Promotion) -> str:
    lines = [f"Put the posting rules {promotion.version} in force, in place of {promotion.replaces}."]
    for each in promotion.changes:
        lines += [each.kind, f"  now:  {each.before}", f"  then: {each.after}"]
    return "\n".join(lines if promotion.changes else [*lines, "No rule changes."])


def promotion_action(open_stores: OpenBooksAndLogs, keys: PublicKeys) -> BooksAction[Promotion]:
    async def execute(connection: Connection, promotion: Promotion, approval: Approval, now_ms: int) -> str:
        candidate = await versions.load(connection, promotion.version)
        async with (
            open_stores() as (books, logs),
            open_shadow(books, logs, keys, candidate, now_ms - REPLAY_WINDOW_MS) as shadow,
        ):
            for _ in range(CATCH_UP_ROUNDS):
                if await shadow.catch_up() < PAGE_RECORDS:
                    break
            _require_pass(shadow.report())
            # Nothing is posted from here to the commit, so the replay covers all that the old version ever posted.
            async with asyncio.timeout(MAX_PAUSE_S):
                await pause_poster(connection, MAX_PAUSE_S)
                await shadow.catch_up()
            count = _require_pass(shadow.report())
        await versions.activate(connection, promotion.version, approval.proposal)
        return f"The posting rules {promotion.version} are in force. Transactions replayed: {count}."

    return BooksAction(versions.PROMOTION, Promotion, describe, partial(_check, keys), execute, OperatorRole.FINANCE)


async def propose(
    executor: ApprovalExecutor,
    open_stores: OpenBooksAndLogs,
    keys: PublicKeys,
    proposer: Operator,
    candidate: Rulebook,
    reason: str,
) -> tuple[Proposal, ShadowReport]:
    """Runs the replay now as well as at the approval, so that nobody is asked to approve what would fail it."""
    proposer.require(OperatorRole.FINANCE)
    require_complete(candidate)
    now_ms = await executor.control.value("SELECT business_now_ms()")
    async with (
        open_stores() as (books, logs),
        open_shadow(books, logs, keys, candidate, now_ms - REPLAY_WINDOW_MS) as shadow,
    ):
        await shadow.catch_up()
    _require_pass(report := shadow.report())
    await versions.register(executor.books, candidate)
    content = promotion_of(await versions.load(executor.books, report.in_force), candidate)
    return await executor.propose(proposer, promotion_action(open_stores, keys), content, reason), report


async def _check(keys: PublicKeys, connection: Connection, promotion: Promotion) -> None:
    in_force, candidate = await rules_in_force(connection, keys), await versions.load(connection, promotion.version)
    if in_force.version == candidate.version:
        raise Refusal(None, f"The posting rules {candidate.version} are in force already.")
    if promotion != promotion_of(in_force, candidate):
        raise Refusal(None, f"This is not the change from {in_force.version}, which is in force now. Propose it again.")
    require_complete(candidate)


def _require_pass(report: ShadowReport) -> int:
    if report.faults:
        see = "See `tillgate books rules shadow`"
        raise Refusal(None, f"The replay of the last 24 hours has faults: {report.faults}. {see}. {report.examples[0]}")
    return sum(each.transactions for each in report.kinds.values())


async def promotions_were_approved(books: Database, keys: PublicKeys) -> AsyncIterator[Finding]:
    for each in await versions.list_activations(books, keys):
        if not each.is_approved:
            detail = f"activation {each.number} of the posting rules has no true approval"
            yield Finding("dual_control", each.version, detail)
