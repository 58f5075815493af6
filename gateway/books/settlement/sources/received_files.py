"""Imports what a source brings, and remembers it, so that each file is read once and each bad one reported once."""

import contextlib
import os
from collections.abc import AsyncIterator, Iterable
from typing import BinaryIO, Literal

import asyncpg
from msgspec import Struct

from adapters.settlement import UnreadableFile
from adapters.sheets.cells import shown
from gateway.books.file_transfer.transport import FileInfo
from gateway.books.settlement.imports.importer import import_settlement_file
from gateway.books.settlement.reconciliation.matcher import Matcher
from gateway.core.errors import Refusal
from gateway.core.logs import log, scrub
from gateway.storage.database import Database
from gateway.storage.locks import Lock, LockBusy, locked_connection

Source = Literal["place", "api"]

_OF_SOURCE = "FROM settlement_arrivals WHERE provider = $1 AND source = $2"
_NOTE = """
INSERT INTO settlement_arrivals VALUES ($1, $2, $3, $4, $5, $6) ON CONFLICT (provider, source, name)
DO UPDATE SET size = $4, modified_ms = $5, problem = $6
"""
_REFUSED = "SELECT provider, name, problem FROM settlement_arrivals WHERE problem IS NOT NULL ORDER BY 1, 2"


class RefusedFile(Struct, frozen=True):
    provider: str
    name: str
    problem: str


async def refused_files(books: Database) -> list[RefusedFile]:
    """Those that are still there, as they were."""
    return [RefusedFile(row[0], shown(os.fsdecode(row[1])), row[2]) for row in await books.fetch(_REFUSED)]


class ReceivedFiles:
    def __init__(self, matcher: Matcher, provider: str, source: Source) -> None:
        self._matcher = matcher
        self._provider = provider
        self._key = provider, source

    @contextlib.asynccontextmanager
    async def claim(self) -> AsyncIterator[bool]:
        """False while another scheduler is at this source."""
        lock = locked_connection(self._matcher.books, Lock.SETTLEMENT_SOURCE, per=" ".join(self._key), wait=False)
        async with contextlib.AsyncExitStack() as stack:
            claimed = False
            with contextlib.suppress(LockBusy):
                await stack.enter_async_context(lock)
                claimed = True
            yield claimed

    async def list_processed(self) -> set[FileInfo]:
        rows = await self._matcher.books.fetch(f"SELECT name, size, modified_ms {_OF_SOURCE}", *self._key)
        return {FileInfo(os.fsdecode(name), size, modified_ms) for name, size, modified_ms in rows}

    async def delete(self, names: Iterable[str]) -> None:
        if encoded := [os.fsencode(name) for name in names]:
            await self._matcher.books.fetch(f"DELETE {_OF_SOURCE} AND name = ANY($3::bytea[])", *self._key, encoded)

    async def import_file(self, listed: FileInfo, file: BinaryIO) -> None:
        """It is noted last, so an import that is cut short is taken up again."""
        try:
            imported = await import_settlement_file(self._matcher, self._provider, file, shown(listed.name))
        except (UnreadableFile, Refusal, asyncpg.DataError) as error:
            return await self.refuse(listed, str(error))
        counts = {"added": imported.added, "removed": imported.removed}
        log.info("settlement file imported", provider=self._provider, file=shown(listed.name), **counts)
        return await self.mark_processed(listed)

    async def refuse(self, listed: FileInfo, problem: str) -> None:
        log.error("settlement file refused", provider=self._provider, file=shown(listed.name), cause=problem)
        await self.mark_processed(listed, scrub(problem))

    async def mark_processed(self, listed: FileInfo, problem: str | None = None) -> None:
        row = os.fsencode(listed.name), listed.size, listed.modified_ms, problem
        await self._matcher.books.fetch(_NOTE, *self._key, *row)
