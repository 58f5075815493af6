"""Where the poster stands in each log, and the way on when a log has been restored from an older copy.

Such a log gives its old positions to new records, which a reader that went only by position would never see.
"""

from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import astuple, replace

from gateway.books.ledger.facts import Fact
from gateway.books.ledger.transaction import Transaction
from gateway.events.log import Entry, Log, Unreadable, subject_of, time_of
from gateway.storage.database import Database
from gateway.storage.schema import Connection

# Parked records are posted out of order, so a run is a safe place only if it went further than all before it.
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


class Place(Struct, frozen=True):
    position: int
    subject: str | None  # of the record there
    at_ms: int | None  # likewise, if it could be read


START = Place(0, None, None)


def place_of(entry: Entry | Unreadable) -> Place:
    return Place(entry.position, subject_of(entry), time_of(entry))


async def places(books: Database | Connection) -> dict[str, Place]:
    rows = await books.fetch("SELECT log, position, subject, at_ms FROM log_positions")
    return {name: Place(*place) for name, *place in rows}


async def is_intact(source: Log, place: Place) -> bool:
    return place.subject is None or await source.still_holds(place.position, place.subject, place.at_ms)


async def gone_back(books: Database, logs: Sequence[Log]) -> list[str]:
    stored = await places(books)
    return [each.name for each in logs if not await is_intact(each, stored.get(each.name, START))]


async def rewind(books: Database, logs: Sequence[Log]) -> dict[str, int]:
    """Moves each log that has gone back to the latest posted record that it still holds. Returns those positions."""
    lost, moved = await gone_back(books, logs), {}
    for source in logs:
        if source.name in lost:
            place = await _last_shared(books, source)
            await books.fetch("SELECT rewind_log($1, $2, $3, $4)", source.name, *astuple(place))
            moved[source.name] = place.position
    return moved


async def told_again(connection: Database | Connection, facts: Sequence[Fact]) -> dict[str, int | None]:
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


def moves_the_same(lost: Transaction, told: Transaction) -> bool:
    """For a transaction whose record a restore lost, and what a later record of that fact gives under its rules."""
    return lost.lines == told.lines and _however_told(lost.fact) == _however_told(told.fact)


def _however_told(fact: Fact) -> Fact:
    return replace(fact, seq=0, at_ms=0, source="" if fact.kind.startswith("dispute_") else fact.source)


async def _last_shared(books: Database, source: Log) -> Place:
    async with books.transaction() as connection:
        async for row in connection.cursor(_RUN_ENDS, source.name):
            if await is_intact(source, place := Place(*row)):
                return place
    return START
