"""Where the poster stands in each log, and the way on when a log has been restored from an older copy.

Such a log gives its old positions to new records, which a reader that went only by position would never see.
"""

from collections.abc import Sequence

from msgspec.structs import astuple, replace

from gateway.books.ledger.rules.facts import Fact
from gateway.books.ledger.transaction import Transaction
from gateway.events.checkpoints import START, Checkpoint
from gateway.events.log import Log
from gateway.storage.connection import Connection
from gateway.storage.database import Database

# Parked records are posted out of order, so a run is a safe checkpoint only if it went further than all before it.
_RUN_ENDS = """
SELECT position, subject, at_ms FROM (
    SELECT run, first + transactions - 1 AS number, transactions, positions[1] > coalesce(
        max(positions[cardinality(positions)]) OVER (ORDER BY run ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING), 0
    ) AS onward
    FROM journal WHERE log = $1
) AS runs JOIN transactions USING (number) WHERE onward AND runs.transactions > 0 ORDER BY number DESC
"""
_LOST = f"""
SELECT {", ".join(Fact.__struct_fields__)} FROM transactions AS posted WHERE event_id = ANY($1::text[]) AND EXISTS (
    SELECT FROM journal JOIN rewinds USING (log)
    WHERE journal.run = posted.run AND posted.run <= last_run AND posted.position > rewinds.position)
"""
# The poster and a command may both be rewinding. Whichever comes second finds the checkpoint moved, and does nothing.
_REWIND = """
SELECT rewind_log(log, $2, $3, $4) FROM log_positions
WHERE log = $1 AND (position, subject, at_ms) IS NOT DISTINCT FROM ($5::bigint, $6::text, $7::bigint)
"""


async def load_checkpoints(books: Database | Connection) -> dict[str, Checkpoint]:
    rows = await books.fetch("SELECT log, position, subject, at_ms FROM log_positions")
    return {name: Checkpoint(*fields) for name, *fields in rows}


async def lost_checkpoints(books: Database, logs: Sequence[Log]) -> dict[str, Checkpoint]:
    """Each log that lacks the poster's checkpoint, with that checkpoint."""
    stored = await load_checkpoints(books)
    return {
        each.name: stored[each.name]
        for each in logs
        if not await each.contains_checkpoint(stored.get(each.name, START))
    }


async def rewind_checkpoints(books: Database, logs: Sequence[Log]) -> dict[str, int]:
    """Moves each log that has gone back to the latest posted record that it still holds. Returns those positions."""
    lost, moved = await lost_checkpoints(books, logs), {}
    for source in logs:
        if source.name in lost:
            async with books.connection() as connection:  # with no time limit, since a long journal is searched
                shared = await _last_surviving_checkpoint(connection, source)
                await connection.execute(_REWIND, source.name, *astuple(shared), *astuple(lost[source.name]))
            moved[source.name] = shared.position
    return moved


async def match_lost_facts(connection: Database | Connection, facts: Sequence[Fact]) -> dict[str, int | None]:
    """Of those that were posted from a record which a restore lost: each one's `seq`, or None if its money differs.

    A restored shard learns again from the provider that a payment was paid or disputed, and says so in a new record.
    That may have the lost one's `seq` or another, so only what it says can show whether the two agree.
    """
    rows = await connection.fetch(_LOST, [each.event_id for each in facts])
    lost = {fact.event_id: _however_told(fact) for fact in (Fact(*row) for row in rows)}
    return {
        each.event_id: each.seq if _however_told(each) == lost[each.event_id] else None
        for each in facts
        if each.event_id in lost
    }


def moves_same_money(lost: Transaction, told: Transaction) -> bool:
    """For a transaction whose record a restore lost, and what a later record of that fact gives under its rules."""
    return lost.lines == told.lines and _however_told(lost.fact) == _however_told(told.fact)


def _however_told(fact: Fact) -> Fact:
    return replace(fact, seq=0, at_ms=0, source="" if fact.kind.startswith("dispute_") else fact.source)


async def _last_surviving_checkpoint(connection: Connection, source: Log) -> Checkpoint:
    async with connection.transaction():
        async for row in connection.cursor(_RUN_ENDS, source.name):
            if await source.contains_checkpoint(checkpoint := Checkpoint(*row)):
                return checkpoint
    return START
