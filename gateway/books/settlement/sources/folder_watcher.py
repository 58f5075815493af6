"""Watches one provider's folder or SFTP place. Files are left there, and one that changes is imported again."""

import asyncio
import tempfile
import time
from fnmatch import fnmatchcase
from pathlib import Path

from gateway.books.file_transfer.transport import Files, Listed, open_place
from gateway.books.settlement.sources.received_files import Arrivals
from gateway.core.errors import Unavailable
from gateway.core.settings import Place, SettlementSource

MAX_FILE_BYTES = 4 << 30  # over ten million lines. Each file is copied to the temporary folder
UNFINISHED_ENDINGS = (".part", ".partial", ".filepart", ".tmp", ".crdownload", "~")  # as uploaders name them


class Watcher:
    def __init__(self, arrivals: Arrivals, place: Place, source: SettlementSource) -> None:
        self._arrivals = arrivals
        self._place = place
        self._source = source
        self._seen_since: dict[Listed, float] = {}  # by our own clock, since a server's may be wrong

    async def look(self) -> None:
        """Takes each new file that has not changed for `quiet_s`, oldest first."""
        async with self._arrivals.claim() as ours:
            if ours:
                async with open_place(self._place) as files:
                    await self._look(files)

    async def _look(self, files: Files) -> None:
        listed, known = await self._list(files), await self._arrivals.known()
        await self._arrivals.forget({each.name for each in known} - {each.name for each in listed})
        now = time.monotonic()
        self._seen_since = {each: self._seen_since.get(each, now) for each in listed - known}
        quiet = [each for each, since in self._seen_since.items() if now - since >= self._source.quiet_s]
        faults = []
        for each in sorted(quiet, key=lambda each: (each.modified_ms, each.name)):
            if each.size > MAX_FILE_BYTES:
                await self._arrivals.refuse(each, f"It is over {MAX_FILE_BYTES >> 30} GB. Export a shorter period.")
                continue
            with tempfile.TemporaryDirectory(prefix="tillgate-") as folder:
                try:
                    await files.fetch(each.name, copy := Path(folder, "file"))
                except Unavailable as fault:  # it may be this file alone, so the others still get their turn
                    faults.append(fault)
                    continue
                if each in await self._list(files):  # or else its writer had only paused
                    with await asyncio.to_thread(copy.open, "rb") as file:
                        await self._arrivals.take(each, file)
        if faults:
            raise faults[0]

    async def _list(self, files: Files) -> set[Listed]:
        return {each for each in await files.list() if self._is_wanted(each.name.lower())}

    def _is_wanted(self, name: str) -> bool:
        return fnmatchcase(name, self._source.pattern.lower()) and not name.endswith(UNFINISHED_ENDINGS)
