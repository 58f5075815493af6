"""Archives each imported settlement file in the books' database, compressed, with any card number masked."""

import asyncio
import zlib
from collections.abc import AsyncIterator
from itertools import count
from typing import BinaryIO

from gateway.storage.connection import Connection
from gateway.storage.database import Database
from hotpath import mask_card_numbers

PART_BYTES = 1 << 20
_IN_NUMBERS = b"0123456789 -."


async def archive_file(connection: Connection, sha256: str, file: BinaryIO) -> None:
    """Call it in a transaction."""
    if await connection.fetchval("SELECT true FROM settlement_files WHERE sha256 = $1 AND part = 0", sha256):
        return
    file.seek(0)
    for part in count():
        if not (content := await asyncio.to_thread(_next_part, file)):
            return
        await connection.execute("INSERT INTO settlement_files VALUES ($1, $2, $3)", sha256, part, content)


async def read_archived_file(books: Database | Connection, sha256: str) -> AsyncIterator[bytes]:
    for part in count():
        rows = await books.fetch("SELECT content FROM settlement_files WHERE sha256 = $1 AND part = $2", sha256, part)
        if not rows:
            return
        yield zlib.decompress(rows[0][0])


def _next_part(file: BinaryIO) -> bytes:
    data = file.read(PART_BYTES)
    if len(data) == PART_BYTES and (whole := data.rstrip(_IN_NUMBERS)):  # so that no number is cut in two
        file.seek(len(whole) - len(data), 1)
        data = whole
    return data and zlib.compress(mask_card_numbers(data), 1)
