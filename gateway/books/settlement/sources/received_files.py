"""Imports each file that a source delivers, and records it, so that it is imported once and a bad one reported once."""

import contextlib
import os
from collections.abc import AsyncIterator, Iterable
from typing import BinaryIO, Literal

import asyncpg
from msgspec import Struct

from adapters.settlement import UnreadableFile
from adapters.sheets.cells import shown
from gateway.books.file_transfer.interface import FileInfo
from gateway.books.settlement.imports.importer import import_settlement_file
from gateway.books.settlement.reconciliation.matcher import Matcher
from gateway.core.errors import Refusal
from gateway.core.logs import log, scrub
from gateway.storage.database import Database
from gateway.storage.locks import Lock, LockBusy, locked_connection

Source = Literal["place", "api"]  # `place` is a folder, as the settings call it

_PROCESSED = "SELECT name, size, modified_ms FROM settlement_arrivals WHERE provider = $1 AND source = $2"
_DELETE = "DELETE FROM settlement_arrivals WHERE provider = $1 AND source = $2 AND name = ANY($3::bytea[])"
_MARK_PROCESSED = """
INSERT INTO settlement_arrivals VALUES ($1, $2, $3, $4, $5, $6) ON CONFLICT (provider, source, name)
DO UPDATE SET size = $4, modified_ms = $5, problem = $6
"""
_REFUSED = "SELECT provider, name, problem FROM settlement_arrivals WHERE problem IS NOT NULL ORDER BY 1, 2"


class RefusedFile(Struct, frozen=True):
    provider: str
    name: str
    problem: str


async def refused_files(books: Database) -> list[RefusedFile]:
    """Those that are still at their source, unchanged."""
    return [RefusedFile(row[0], shown(os.fsdecode(row[1])), row[2]) for row in await books.fetch(_REFUSED)]


class ReceivedFiles:
    """The files of one provider's folder or API that have been imported or refused."""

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
        rows = await self._matcher.books.fetch(_PROCESSED, *self._key)
        return {FileInfo(os.fsdecode(name), size, modified_ms) for name, size, modified_ms in rows}

    async def delete(self, names: Iterable[str]) -> None:
        if encoded := [os.fsencode(name) for name in names]:
            await self._matcher.books.fetch(_DELETE, *self._key, encoded)

    async def import_file(self, info: FileInfo, file: BinaryIO) -> None:
        """The file is marked as processed last, so an interrupted import is tried again."""
        try:
            imported = await import_settlement_file(self._matcher, self._provider, file, shown(info.name))
        except (UnreadableFile, Refusal, asyncpg.DataError) as error:
            return await self.refuse(info, str(error))
        counts = {"added": imported.added, "removed": imported.removed}
        log.info("settlement file imported", provider=self._provider, file=shown(info.name), **counts)
        return await self.mark_processed(info)

    async def refuse(self, info: FileInfo, problem: str) -> None:
        log.error("settlement file refused", provider=self._provider, file=shown(info.name), cause=problem)
        await self.mark_processed(info, scrub(problem))

    async def mark_processed(self, info: FileInfo, problem: str | None = None) -> None:
        row = os.fsencode(info.name), info.size, info.modified_ms, problem
        await self._matcher.books.fetch(_MARK_PROCESSED, *self._key, *row)
