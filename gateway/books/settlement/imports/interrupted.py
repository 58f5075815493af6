"""Finishes an import that was interrupted, from the archived copy of its file. The scheduler runs it."""

import contextlib
import tempfile

from msgspec.structs import replace

from adapters.readers import READERS
from adapters.settlement import UnreadableFile
from gateway.books.settlement.imports import file_archive
from gateway.books.settlement.imports.importer import apply_batches, stage_file
from gateway.books.settlement.lock import lock_settlement
from gateway.books.settlement.reconciliation import operation_index
from gateway.books.settlement.reconciliation.matcher import Matcher
from gateway.core.logs import log
from gateway.storage.connection import Connection
from gateway.storage.locks import LockBusy

EVERY_S = 10

_INTERRUPTED_RUNS = """
SELECT DISTINCT importing, b.provider, sha256 FROM settlement_batches b JOIN settlement_runs run ON run.id = importing
WHERE b.provider = ANY($1::text[]) AND importing <> ALL($2::text[]) ORDER BY 1
"""
_UNFINISHED_BATCHES = """
SELECT name, id, (SELECT digest FROM settlement_revisions WHERE batch = id ORDER BY revision DESC LIMIT 1)
FROM settlement_batches WHERE importing = $1
"""


class ImportResumer:
    def __init__(self, matcher: Matcher) -> None:
        self._matcher = matcher
        self._given_up: list[str] = []

    async def step(self) -> None:
        """An import holds the lock throughout, so one that is unfinished while the lock is free was interrupted."""
        arguments = [*self._matcher.providers], self._given_up
        if await self._matcher.books.fetch(_INTERRUPTED_RUNS, *arguments):
            with contextlib.suppress(LockBusy):
                async with lock_settlement(self._matcher.books, wait=False) as connection:
                    for run, provider, sha256 in await connection.fetch(_INTERRUPTED_RUNS, *arguments):
                        try:
                            await self._finish(connection, run, provider, sha256)
                        except UnreadableFile as fault:
                            self._given_up.append(run)
                            log.error("the kept file cannot finish its run, so import it again", run=run, cause=fault)

    async def _finish(self, connection: Connection, run: str, provider: str, sha256: str) -> None:
        matcher = self._matcher
        with tempfile.TemporaryFile() as file:
            async for part in file_archive.read_archived_file(connection, sha256):
                file.write(part)
            file.seek(0)
            read = READERS[matcher.providers[provider].settings.adapter]
            staged = await stage_file(connection, read(file), lambda: None)
        left = await connection.fetch(_UNFINISHED_BATCHES, run)  # a later run may have taken some over
        if any(staged.digests.get(name) != digest for name, _, digest in left):
            raise UnreadableFile("Masking a card number has changed what it says.")
        changed = {name: batch for name, batch, _ in left}
        staged = replace(staged, batches=[each for each in staged.batches if each.id in changed])
        await operation_index.catch_up(connection, matcher.logs, matcher.clock.now_ms())
        added, removed = await apply_batches(connection, matcher, provider, run, changed, staged)
        log.info("an import that was cut short is finished", run=run, added=added, removed=removed)
