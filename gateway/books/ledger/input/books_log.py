"""Appends to the books' own log, through which settlement, the bank, payouts and corrections reach the poster."""

from collections.abc import Sequence

import msgspec

from gateway.events.books_records import AnyRecord
from gateway.events.log import LogEntry
from gateway.storage.connection import Connection

NAME = "books"

_APPEND = """
INSERT INTO log (object_id, seq, record) SELECT * FROM unnest($1::text[], $2::integer[], $3::text[]::json[])
RETURNING position
"""


async def append(connection: Connection, records: Sequence[AnyRecord]) -> None:
    """Call it in the transaction that writes the caller's own rows. A repeated (id, seq) is a unique violation."""
    if records:
        rows = [(each.subject.id, each.subject.seq, each) for each in records]
        await connection.copy_records_to_table("log", records=rows, columns=("object_id", "seq", "record"))


async def append_with_positions(connection: Connection, records: Sequence[AnyRecord]) -> list[LogEntry]:
    """Like `append`, for the poster's own records, whose positions it must write in the journal."""
    rows = await connection.fetch(
        _APPEND,
        [each.subject.id for each in records],
        [each.subject.seq for each in records],
        [msgspec.json.encode(each).decode() for each in records],
    )
    return [LogEntry(position, record) for (position,), record in zip(rows, records, strict=True)]
