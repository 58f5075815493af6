"""Adds rows by COPY, which writes one record of the write-ahead log for each page. INSERT writes one for each row.

They go as text, so it is the store that refuses a value out of range, with its usual error.
"""

from collections.abc import AsyncIterator, Sequence

from gateway.storage.connection import Connection

_ESCAPES = str.maketrans({"\\": "\\\\", "\t": "\\t", "\n": "\\n", "\r": "\\r"})


async def copy_rows(
    connection: Connection, table: str, columns: Sequence[str], cells: Sequence[int | str], *, null: str | None = None
) -> None:
    """`cells` is the values, row after row. One that equals `null` is stored as NULL."""
    rows, template = len(cells) // len(columns), "\t".join(["%s"] * len(columns)) + "\n"
    text = template * rows % tuple(cells)
    if "\\" in text or "\r" in text or text.count("\t") + text.count("\n") != len(cells):
        text = template * rows % tuple(str(cell).translate(_ESCAPES) for cell in cells)
    schema, _, name = table.rpartition(".")
    await connection.copy_to_table(
        name, schema_name=schema or None, columns=columns, source=_one_chunk(text), null=null
    )


async def _one_chunk(text: str) -> AsyncIterator[bytes]:
    """asyncpg would take plain bytes for a file's name, and would read a file object in another thread."""
    yield text.encode()
