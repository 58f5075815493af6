"""Reads a shard's log: every committed record once, and one object's records in `seq` order.

Positions are drawn before commit, so a gap may be a record that is still on its way or one that never will be.
An INSERT takes its lock on the table before it draws a position and keeps it until it ends. So once those who
hold that lock now have ended, every position below one that was already visible is final. Transactions that do
not write the log hold nothing back, and writers never wait for a reader.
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
INSTALMENT_SCAN_RECORDS = 20_000  # looked through by one statement, in some tens of milliseconds
REQUEST_SPAN_RECORDS = 200  # how many changes by others may come between one request's first record and its last
WRITER_WAITS_S = (0.001, 0.002, 0.005, 0.01, 0.03, 0.1)  # a commit takes milliseconds; past these, read again later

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
    position: int
    record: AnyRecord


class UnreadableEntry(Struct, frozen=True):
    """A record that this version cannot decode."""

    position: int
    object_id: str
    body: bytes
    cause: str


class Backlog(Struct, frozen=True):
    records: int
    end: int  # the last one's position


class Log(Protocol):
    """What a consumer needs of a log. A record may come again, at a later position."""

    @property
    def name(self) -> str: ...
    @property
    def database(self) -> Database: ...
    async def read(self, after: int, limit: int) -> Sequence[LogEntry | UnreadableEntry]: ...
    async def backlog(self, after: int) -> Backlog: ...
    async def records_of(self, object_id: str, through: int) -> Sequence[LogEntry | UnreadableEntry]: ...
    async def contains_checkpoint(self, checkpoint: Checkpoint) -> bool:
        """False if the record that was once read there is gone, as it is after a restore from an older copy."""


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
    """Every record up to position `end`. An empty read may mean only that a slow writer is in the way."""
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
    if record.subject.id != object_id:  # a reader that noted the record's id would take the log for a restored one
        return UnreadableEntry(position, object_id, body, "its row names another object than it does")
    if not 0 <= record.at_ms <= _MAX_BIGINT:  # each reader stores the time with its checkpoint
        return UnreadableEntry(position, object_id, body, "its time is out of range")
    return LogEntry(position, record)


class ShardLog:
    def __init__(self, database: Database) -> None:
        self.name = database.name
        self._database = database

    async def read(self, after: int, limit: int = PAGE_RECORDS) -> list[LogEntry]:
        """The next records, perhaps none yet. Pass the last one's position as `after` to go on."""
        return [LogEntry(position, decode_record(record)) for position, record, _ in await self.rows(after, limit)]

    async def rows(self, after: int, limit: int) -> Sequence[LogRow]:
        """Nothing is remembered of which positions are final, since the shard may come back as a restored copy."""
        rows = await self._page(after, _MAX_BIGINT, limit)
        if not rows or rows[-1][0] == after + len(rows):
            return rows
        if not await self._writers_end():
            return [row for count, row in enumerate(rows, 1) if row[0] == after + count]
        if await self._database.value(_COUNT, after, rows[-1][0]) == len(rows):  # no gap has been filled
            return rows
        return await self._page(after, rows[-1][0], limit)

    async def instalment_rows(self, after: int) -> Sequence[LogRow]:
        """For collections: the records of payments of instalments, and the last record that it may go on from."""
        [(last, last_before_gap)] = await self._database.fetch(_SCAN_END, after, INSTALMENT_SCAN_RECORDS)
        through = last if last == last_before_gap or await self._writers_end() else last_before_gap
        return cast(Sequence[LogRow], await self._database.fetch(_INSTALMENT_ROWS, after, through, PAGE_RECORDS))

    def delay_s(self) -> float:
        """For how long committed records have been waiting on their way to this reader."""
        return 0

    async def _page(self, after: int, through: int, limit: int) -> Sequence[LogRow]:
        return cast(Sequence[LogRow], await self._database.fetch(_PAGE, after, through, limit))

    async def records_by_request(self, request: str, object_id: str, first_seq: int) -> list[Record]:
        """One request's records of an object, without reading the rest of a long history."""
        rows = await self._database.fetch(_RECORDS_FROM_SEQ, object_id, first_seq, first_seq + REQUEST_SPAN_RECORDS)
        return [record for (stored,) in rows if (record := decode_record(stored)).request == request]

    async def _writers_end(self) -> bool:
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
    """A shard's log, for a reader that must get past a record which it cannot decode.

    Whatever `source` the records come by, the backlog is the shard's: it counts those that are yet to be relayed.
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
