"""The poster's checkpoint in each log, and how it is rewound after the log is restored from a backup.

A restored log reuses its lost positions for new records. Without a rewind the poster would never read those.
"""

from collections.abc import Sequence

from msgspec.structs import astuple

from gateway.events.checkpoints import START, Checkpoint
from gateway.events.log import Log
from gateway.storage.connection import Connection
from gateway.storage.database import Database

# The record of each run's last transaction, latest first. Parked records are posted out of order, so a run is a safe
# checkpoint only if it lies beyond every earlier run.
_RUN_ENDS = """
SELECT position, subject, at_ms FROM (
    SELECT run, first + transactions - 1 AS number, transactions, positions[1] > coalesce(
        max(positions[cardinality(positions)]) OVER (ORDER BY run ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING), 0
    ) AS onward
    FROM journal WHERE log = $1
) AS runs JOIN transactions USING (number) WHERE onward AND runs.transactions > 0 ORDER BY number DESC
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
    """The checkpoints whose records are no longer in their logs, by the log's name."""
    stored = await load_checkpoints(books)
    return {
        each.name: stored[each.name]
        for each in logs
        if not await each.contains_checkpoint(stored.get(each.name, START))
    }


async def rewind_checkpoints(books: Database, logs: Sequence[Log]) -> dict[str, int]:
    """Moves each lost checkpoint back to the latest posted record that its log still has. Returns the new positions."""
    lost, moved = await lost_checkpoints(books, logs), {}
    for source in logs:
        if source.name in lost:
            async with books.connection() as connection:  # with no time limit, since a long journal is searched
                surviving = await _last_surviving_checkpoint(connection, source)
                await connection.execute(_REWIND, source.name, *astuple(surviving), *astuple(lost[source.name]))
            moved[source.name] = surviving.position
    return moved


async def _last_surviving_checkpoint(connection: Connection, source: Log) -> Checkpoint:
    async with connection.transaction():
        async for row in connection.cursor(_RUN_ENDS, source.name):
            if await source.contains_checkpoint(checkpoint := Checkpoint(*row)):
                return checkpoint
    return START
