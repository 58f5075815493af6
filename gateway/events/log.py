"""Reads an event log: every committed record, in order of position, with none skipped.

The problem. The ledger, webhooks and collections must each learn of every change to a payment. Sending them a message
after the commit would lose it in a crash. So the change *is* the message: a payment changes by appending a record to
its shard's `log` table, and each consumer polls that table for whatever follows its *checkpoint*. This is a
transactional outbox, except that the record is also the only copy of the object.

Two numbers order the records. `seq` counts one object's versions. It is part of the primary key, so of two writers that
start from the same version only one commits. `position` numbers the whole log, and is what a checkpoint remembers.

The trap. A position is drawn from a sequence *before* its transaction commits, so records appear out of order:

    writer A   draws 7 ................................ commits
    writer B          draws 8, commits
    reader                             sees 6 and 8

A reader that now moves its checkpoint to 8 will never see 7. Nor can it simply wait for 7, because A may roll back and
leave that gap for ever. No time-out can tell a slow commit from a rollback.

The invariant. A read returns a position only when every lower one is *final*: it is visible, or it never will be.

Why it holds. An INSERT locks the table (in a mode that blocks no other writer) before it draws a position, and keeps
that lock until its transaction ends. The reader has seen 8, so 7 has been drawn. Its writer has therefore either ended,
or holds the lock now. On meeting a gap, the reader lists the lock's holders in `pg_locks`, waits for just those to end,
and looks again, no further than 8. Whatever is still missing was rolled back. Writers that arrive meanwhile draw higher
positions, and do not matter. If a holder is slow, the reader returns the records before the gap, and tries again later.

A page with no gap needs none of this. Writers never wait for a reader, and a long transaction that does not write this
log holds nothing back, as it would with a cursor on transaction ids. The argument does need the primary, since a
standby cannot see those locks, and a sequence that hands out one value at a time. Version n + 1 of an object is written
only after version n has committed, so order of position is also each object's order of `seq`.

Restores. A log that is restored from a backup gives its lost positions to new records. So a checkpoint also names the
record at its position, and `contains_checkpoint` detects that this record has gone. `consumer` acts on that.
"""

import asyncio
from collections.abc import AsyncIterator, Sequence
from typing import Protocol, cast

import msgspec
from msgspec import Struct

from gateway.events.books_records import AnyRecord, decode_any_record
from gateway.events.checkpoints import Checkpoint
from gateway.events.records import Record, decode_record
from gateway.storage.connection import Connection
from gateway.storage.database import Database

PAGE_RECORDS = 1_000
INSTALMENT_SCAN_RECORDS = 20_000  # scanned by one statement, in some tens of milliseconds
REQUEST_SPAN_RECORDS = 200  # the most versions that may lie between one request's first record and its last
WRITER_WAITS_S = (0.001, 0.002, 0.005, 0.01, 0.03, 0.1)  # a commit takes milliseconds; after these, give up

_PAGE = """
SELECT position, record, object_id FROM records WHERE position > $1 AND position <= $2 ORDER BY position LIMIT $3
"""
_COUNT = "SELECT count(*) FROM log WHERE position > $1 AND position <= $2"
_SCAN_END = """
SELECT coalesce(max(position), $1), coalesce(max(position) FILTER (WHERE position = $1 + place), $1)
FROM (SELECT position, row_number() OVER (ORDER BY position) AS place FROM log WHERE position > $1
      ORDER BY position LIMIT $2) span
"""
_INSTALMENT_ROWS = """
SELECT position, record, object_id FROM records
WHERE position > $1 AND position <= $2 AND (position = $2 OR collections) ORDER BY position LIMIT $3
"""
_WRITERS = """
SELECT virtualtransaction FROM pg_locks
WHERE locktype = 'relation' AND relation = 'log'::regclass AND mode = 'RowExclusiveLock' AND granted
  AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
"""
_RECORDS_FROM_SEQ = "SELECT record FROM records WHERE object_id = $1 AND seq >= $2 AND seq < $3 ORDER BY seq"
_RECORDS_OF = "SELECT position, record, object_id FROM records WHERE object_id = $1 AND position + 0 <= $2 ORDER BY seq"
_MAX_BIGINT = 2**63 - 1

DECODING_FAULTS = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)

LogRow = tuple[int, bytes, str]  # a position, the record as it is stored, and its object's id


class LogEntry(Struct, frozen=True, gc=False):
    """A decoded record, with its position in the log."""

    position: int
    record: AnyRecord


class UnreadableEntry(Struct, frozen=True):
    """A record that cannot be decoded, because it is damaged or was written by a newer release."""

    position: int
    object_id: str
    body: bytes
    cause: str


class Backlog(Struct, frozen=True):
    records: int
    end: int  # the last one's position


class Log(Protocol):
    """What a consumer needs from a log. A record may be delivered again, at a later position."""

    @property
    def name(self) -> str: ...
    @property
    def database(self) -> Database: ...
    async def read(self, after: int, limit: int) -> Sequence[LogEntry | UnreadableEntry]: ...
    async def backlog(self, after: int) -> Backlog: ...
    async def records_of(self, object_id: str, through: int) -> Sequence[LogEntry | UnreadableEntry]: ...
    async def contains_checkpoint(self, checkpoint: Checkpoint) -> bool:
        """False if the checkpoint's record is gone, as it is after a restore from an older backup."""


def subject_of(entry: LogEntry | UnreadableEntry) -> str:
    return entry.record.subject.id if isinstance(entry, LogEntry) else entry.object_id


def checkpoint_at(entry: LogEntry | UnreadableEntry) -> Checkpoint:
    return Checkpoint(entry.position, subject_of(entry), entry.record.at_ms if isinstance(entry, LogEntry) else None)


async def contains_checkpoint(store: Database | Connection, checkpoint: Checkpoint, page_sql: str = _PAGE) -> bool:
    if not checkpoint.position:
        return True
    rows = await store.fetch(page_sql, checkpoint.position - 1, checkpoint.position, 1)
    return any(checkpoint.is_same_record(checkpoint_at(decode_entry(*row))) for row in rows)


async def read_pages(log: Log, after: int, end: int, limit: int) -> AsyncIterator[list[LogEntry | UnreadableEntry]]:
    """Every record up to position `end`. An empty read may only mean that a slow writer has left a gap."""
    while after < end:
        if page := await log.read(after, limit):
            after = page[-1].position
            yield [each for each in page if each.position <= end]
        elif (await log.backlog(after)).records:
            await asyncio.sleep(WRITER_WAITS_S[-1])
        else:
            return


def decode_entry(position: int, body: bytes, object_id: str) -> LogEntry | UnreadableEntry:
    try:
        record = decode_any_record(body)
    except DECODING_FAULTS as error:
        return UnreadableEntry(position, object_id, body, str(error))
    if record.subject.id != object_id:  # its checkpoint would not match, and the log would look restored
        return UnreadableEntry(position, object_id, body, "its row names another object than it does")
    if not 0 <= record.at_ms <= _MAX_BIGINT:  # each reader stores the time with its checkpoint
        return UnreadableEntry(position, object_id, body, "its time is out of range")
    return LogEntry(position, record)


class ShardLog:
    """Reads a `log` table directly. The books' own log has the same table, and is read in the same way."""

    def __init__(self, database: Database) -> None:
        self.name = database.name
        self._database = database

    async def read(self, after: int, limit: int = PAGE_RECORDS) -> list[LogEntry]:
        """The next records, perhaps none yet. Pass the last one's position as `after` to go on."""
        return [LogEntry(position, decode_record(record)) for position, record, _ in await self.rows(after, limit)]

    async def rows(self, after: int, limit: int) -> Sequence[LogRow]:
        """The next final rows, undecoded. Nothing is cached about finality, since the shard may be restored."""
        rows = await self._page(after, _MAX_BIGINT, limit)
        if not rows or rows[-1][0] == after + len(rows):  # no gap
            return rows
        if not await self._wait_for_writers():  # so stop at the first gap
            return [row for count, row in enumerate(rows, 1) if row[0] == after + count]
        if await self._database.value(_COUNT, after, rows[-1][0]) == len(rows):  # no gap has been filled
            return rows
        return await self._page(after, rows[-1][0], limit)

    async def instalment_rows(self, after: int) -> Sequence[LogRow]:
        """For collections: only the records of instalment payments, and then the last row scanned, as a checkpoint."""
        [(last, last_before_gap)] = await self._database.fetch(_SCAN_END, after, INSTALMENT_SCAN_RECORDS)
        through = last if last == last_before_gap or await self._wait_for_writers() else last_before_gap
        return cast(Sequence[LogRow], await self._database.fetch(_INSTALMENT_ROWS, after, through, PAGE_RECORDS))

    def delay_s(self) -> float:
        """How long committed records have been waiting to reach this reader. A direct read has no delay."""
        return 0

    async def _page(self, after: int, through: int, limit: int) -> Sequence[LogRow]:
        return cast(Sequence[LogRow], await self._database.fetch(_PAGE, after, through, limit))

    async def records_by_request(self, request: str, object_id: str, first_seq: int) -> list[Record]:
        """One request's records of an object, without reading the rest of a long history."""
        rows = await self._database.fetch(_RECORDS_FROM_SEQ, object_id, first_seq, first_seq + REQUEST_SPAN_RECORDS)
        return [record for (stored,) in rows if (record := decode_record(stored)).request == request]

    async def _wait_for_writers(self) -> bool:
        """Waits for the transactions that are writing the log now. False if any is still open after the last wait."""
        writers = await self._writers()
        for wait_s in WRITER_WAITS_S:
            if not writers:
                break
            await asyncio.sleep(wait_s)
            writers &= await self._writers()
        return not writers

    async def _writers(self) -> set[str]:
        return {writer for (writer,) in await self._database.fetch(_WRITERS)}


class TolerantLog:
    """A log that returns an `UnreadableEntry` for a record that it cannot decode, so that a reader can go on.

    Only `read` uses `source`, which may be Kafka. So the backlog includes records that have not been relayed yet.
    """

    def __init__(self, database: Database, source: ShardLog | None = None) -> None:
        self.name = database.name
        self.database = database
        self._log = source or ShardLog(database)

    def delay_s(self) -> float:
        return self._log.delay_s()

    async def read(self, after: int, limit: int = PAGE_RECORDS) -> list[LogEntry | UnreadableEntry]:
        return [decode_entry(*row) for row in await self._log.rows(after, limit)]

    async def backlog(self, after: int) -> Backlog:
        sql = "SELECT count(*), coalesce(max(position), $1) FROM log WHERE position > $1"
        return Backlog(*(await self.database.fetch(sql, after))[0])

    async def records_of(self, object_id: str, through: int) -> list[LogEntry | UnreadableEntry]:
        return [decode_entry(*row) for row in await self.database.fetch(_RECORDS_OF, object_id, through)]

    async def contains_checkpoint(self, checkpoint: Checkpoint) -> bool:
        return await contains_checkpoint(self.database, checkpoint)
