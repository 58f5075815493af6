"""A shadow run: posts live records in memory under a candidate version of the rules, and reports what would change."""

import contextlib
from collections import Counter
from collections.abc import AsyncIterator, Collection, Sequence

from msgspec import Struct

from gateway.books.ledger.queries.journal import last_run
from gateway.books.ledger.rules import versions
from gateway.books.ledger.rules.facts import REVERSALS, UnpostableRecord
from gateway.books.ledger.rules.post import post
from gateway.books.ledger.rules.rulebook import Rulebook
from gateway.books.ledger.transaction import Transaction, canonical_bytes
from gateway.books.replay.journal_replay import JournalReplayer, ReplayDifference, ReplayedTransaction, entries_text
from gateway.books.replay.rule_requirements import unmet_requirements
from gateway.books.replay.scratch import ReplayScratch
from gateway.core.errors import Refusal
from gateway.events.log import Log
from gateway.operators.signatures import PublicKeys
from gateway.storage.connection import Connection
from gateway.storage.database import Database

# The run just before the first one posted at or after $1. A clock can be set back, so times need not be in order.
_RUN_BEFORE = """
SELECT run, first + transactions - 1 FROM journal
WHERE run < coalesce((SELECT min(run + 0) FROM journal WHERE posted_ms >= $1), (SELECT max(run) + 1 FROM journal))
ORDER BY run DESC LIMIT 1
"""


class KindReport(Struct):
    declared: bool
    transactions: int = 0
    changed: int = 0
    example: ReplayDifference | None = None


class BalanceShift(Struct, frozen=True):
    """How much more the candidate would have debited to an account, all its holders taken together."""

    account: str
    currency: str
    amount: int


class ShadowReport(Struct, frozen=True):
    candidate: str
    in_force: str
    kinds: dict[str, KindReport]
    shifts: list[BalanceShift]
    faults: int  # any fault prevents a promotion
    examples: list[ReplayDifference]


async def rules_in_force(books: Database | Connection, keys: PublicKeys) -> Rulebook:
    if await versions.last_activated(books) is None:
        raise Refusal(None, "No posting rules are in force yet. Start the poster, which installs the packaged ones.")
    return await versions.load(books, await versions.approved_version(books, keys))


def changed_kinds(old: Rulebook, new: Rulebook) -> list[str]:
    return sorted(kind for kind in old.rules.keys() | new.rules.keys() if old.rules.get(kind) != new.rules.get(kind))


class Shadow:
    """Checks that the replay matches the ledger, and that the candidate changes only the kinds that it declares."""

    def __init__(
        self,
        books: Database,
        replayer: JournalReplayer,
        in_force: Rulebook,
        candidate: Rulebook,
        closed: Collection[str],
    ) -> None:
        self._books = books
        self._replayer = replayer
        self._in_force = in_force
        self._candidate = candidate
        self._faults = replayer.differences
        self._kinds = {kind: KindReport(True) for kind in candidate.changes}
        self._shifts: Counter[tuple[str, str]] = Counter()
        for kind in changed_kinds(in_force, candidate):  # a rare kind may have no recent record
            if kind not in candidate.changes:
                self._faults.add(kind, "its rule is not the one in force, and `changes` does not name it")
        for kind, cause in unmet_requirements(candidate, closed):
            self._faults.add(kind, cause)

    async def catch_up(self) -> int:
        """Replays what has been posted since the last call, and returns how many records that was."""
        before = self._replayer.records
        async for page in self._replayer.through(await last_run(self._books)):
            for each in page:
                self._compare_rules(each)
        return self._replayer.records - before

    def report(self) -> ShadowReport:
        shifts = [BalanceShift(*key, amount) for key, amount in sorted(self._shifts.items()) if amount]
        versions, kinds = (self._candidate.version, self._in_force.version), dict(sorted(self._kinds.items()))
        return ShadowReport(*versions, kinds, shifts, self._faults.count, self._faults.examples)

    def _compare_rules(self, replayed: ReplayedTransaction) -> None:
        fact = replayed.transaction.fact
        kind = self._kinds.setdefault(REVERSALS.get(fact.kind, fact.kind), KindReport(False))
        kind.transactions += 1
        try:
            live, new = _post_under(self._in_force, replayed), _post_under(self._candidate, replayed)
        except UnpostableRecord as fault:
            return self._faults.add(fact.event_id, str(fault))
        if canonical_bytes(live) == canonical_bytes(new):
            return None
        lost, gained = (
            entries_text(each for each in a.lines if each not in b.lines) for a, b in ((live, new), (new, live))
        )
        change = ReplayDifference(fact.event_id, f"{lost} would be {gained}")
        kind.changed += 1
        kind.example = kind.example or change
        for sign, transaction in ((-1, live), (1, new)):
            for line in transaction.lines:
                self._shifts[line.account, line.currency] += sign * line.amount
        if not new.lines:
            self._faults.add(fact.event_id, "the books would refuse it: it has no entries")
        elif not kind.declared:
            self._faults.add(change.subject, change.detail)
        return None


def _post_under(rulebook: Rulebook, replayed: ReplayedTransaction) -> Transaction:
    own = replayed.transaction
    if own.rules == rulebook.version:
        return own
    return next(each for each in post(replayed.record, rulebook, own.period) if each.fact.event_id == own.fact.event_id)


@contextlib.asynccontextmanager
async def open_shadow(
    books: Database, logs: Sequence[Log], keys: PublicKeys, candidate: Rulebook, since_ms: int
) -> AsyncIterator[Shadow]:
    """A shadow run that starts with the first record posted at or after `since_ms`."""
    in_force = await rules_in_force(books, keys)
    after, number = next(iter(await books.fetch(_RUN_BEFORE, since_ms)), (0, 0))
    closed = {row[0] for row in await books.fetch("SELECT name FROM accounts WHERE NOT open")}
    with contextlib.closing(ReplayScratch()) as scratch:
        yield Shadow(books, JournalReplayer(books, logs, scratch, after, number), in_force, candidate, closed)
