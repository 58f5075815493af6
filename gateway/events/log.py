"""Reads a shard's log: every committed record once, and one object's records in `seq` order.

Positions are drawn before commit, so a gap may be a record that is still on its way or one that never will be.
An INSERT takes its lock on the table before it draws a position and keeps it until it ends. So once those who
hold that lock now have ended, every position below one that was already visible is final. Transactions that do
not write the log hold nothing back, and writers never wait for a reader.
"""

import asyncio

from msgspec import Struct

from gateway.events.records import Record, decode_record
from gateway.storage.database import Database

PAGE_RECORDS = 1_000
REQUEST_SPAN_RECORDS = 200  # how many changes by others may come between one request's first record and its last
WRITER_WAITS_S = (0.001, 0.002, 0.005, 0.01, 0.03, 0.1)  # a commit takes milliseconds; past these, read again later

_PAGE = "SELECT position, record FROM log WHERE position > $1 AND position <= $2 ORDER BY position LIMIT $3"
_WRITERS = """
SELECT virtualtransaction FROM pg_locks
WHERE locktype = 'relation' AND relation = 'log'::regclass AND mode = 'RowExclusiveLock' AND granted
  AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
"""
_WRITTEN_BY = """
SELECT record FROM log WHERE object_id = $1 AND seq >= $2 AND seq < $3 AND strpos(record::text, $4) > 0 ORDER BY seq
"""
_NO_END = 2**63 - 1


class Entry(Struct, frozen=True, gc=False):
    position: int
    record: Record


class ShardLog:
    def __init__(self, database: Database) -> None:
        self.name = database.name
        self._database = database
        self._final_through = 0

    async def read(self, after: int, limit: int = PAGE_RECORDS) -> list[Entry]:
        """The next records, perhaps none yet. Pass the last one's position as `after` to go on."""
        if self._final_through <= after:
            rows = await self._database.fetch(_PAGE, after, _NO_END, limit)
            if not rows or rows[-1][0] == after + len(rows):
                return [Entry(position, decode_record(record)) for position, record in rows]
            if not await self._writers_end():
                unbroken = [row for count, row in enumerate(rows, 1) if row[0] == after + count]
                return [Entry(position, decode_record(record)) for position, record in unbroken]
            self._final_through = max(self._final_through, rows[-1][0])
        rows = await self._database.fetch(_PAGE, after, self._final_through, limit)
        return [Entry(position, decode_record(record)) for position, record in rows]

    async def written_by(self, request: str, object_id: str, first_seq: int) -> list[Record]:
        """One request's records of an object, without reading the rest of a long history."""
        rows = await self._database.fetch(_WRITTEN_BY, object_id, first_seq, first_seq + REQUEST_SPAN_RECORDS, request)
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
