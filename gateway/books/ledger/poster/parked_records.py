"""The poster's dead-letter table: records that could not be posted, and later ones of their objects that wait."""

from collections.abc import Sequence

import msgspec
from msgspec import Struct

from gateway.books.ledger.poster.decisions import UNREADABLE, RefusedRecord
from gateway.events.log import LogEntry
from gateway.events.parked_objects import ParkedObject, storable_cause
from gateway.storage.connection import Connection
from gateway.storage.database import Database

_PARK = """
INSERT INTO parked (log, position, subject, merchant, record, cause, since_ms) VALUES ($1, $2, $3, $4, $5, $6, $7)
ON CONFLICT (log, position, subject) WHERE waits DO UPDATE SET cause = excluded.cause, retry = false
"""
_UNREADABLE = """
SELECT subject, position, cause FROM parked WHERE waits AND NOT retry AND log = $1 AND starts_with(cause, $2)
"""
_COLUMNS = "log, position, subject, merchant, cause, since_ms, retry"
_WAITING = f"SELECT {_COLUMNS} FROM parked WHERE waits ORDER BY number"
_WAITING_OF_SUBJECT = f"SELECT {_COLUMNS} FROM parked WHERE waits AND subject = $1 ORDER BY number"
_RELEASE = """
UPDATE parked SET posted = number = $1, retry = number <> $1
WHERE waits AND number >= $1 AND subject = (SELECT subject FROM parked WHERE number = $1)
"""


class ParkedRecord(Struct, frozen=True):
    log: str
    position: int
    subject: str
    merchant: str | None
    cause: str
    since_ms: int
    retry: bool  # a retry has been requested


async def park(connection: Connection, log: str, refused: Sequence[RefusedRecord], now_ms: int) -> None:
    rows = []
    for each in refused:
        entry, cause = each.entry, storable_cause(each.cause)
        if isinstance(entry, LogEntry):
            merchant, body = entry.record.subject.merchant, msgspec.json.encode(entry.record)
            rows.append(
                (log, entry.position, each.subject, None if "\0" in merchant else merchant, body, cause, now_ms)
            )
        else:
            rows.append((log, entry.position, each.subject, None, entry.body, cause, now_ms))
    await connection.executemany(_PARK, rows)


async def release(connection: Connection, number: int) -> None:
    """Marks a parked record as posted, and requests a retry of those that waited behind it."""
    await connection.execute(_RELEASE, number)


async def list_waiting(books: Database | Connection, subject: str | None = None) -> list[ParkedRecord]:
    """The records that are still parked, oldest first: all of them, or one object's."""
    if subject is None:
        return [ParkedRecord(*row) for row in await books.fetch(_WAITING)]
    return [ParkedRecord(*row) for row in await books.fetch(_WAITING_OF_SUBJECT, subject)]


async def list_unreadable(books: Database, log: str) -> list[ParkedObject]:
    return [ParkedObject(*row) for row in await books.fetch(_UNREADABLE, log, UNREADABLE)]


async def unposted_keys(connection: Connection) -> set[tuple[str, int, str]]:
    """The log, position and subject of each record that was parked and never posted, including dismissed ones."""
    rows = await connection.fetch("SELECT log, position, subject FROM parked WHERE NOT posted")
    return {(log, position, subject) for log, position, subject in rows}


async def request_retry(books: Database | Connection, subject: str | None = None) -> int:
    """Asks the poster to try one object's parked records again, or all of them. Returns how many."""
    sql = "UPDATE parked SET retry = true WHERE waits AND subject = coalesce($1, subject) RETURNING true"
    return len(await books.fetch(sql, subject))
