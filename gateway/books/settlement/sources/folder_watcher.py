"""Polls a provider's folder, local or on SFTP, for settlement files. They stay there, and are imported when changed."""

import asyncio
import tempfile
import time
from fnmatch import fnmatchcase
from pathlib import Path

from gateway.books.file_transfer.interface import FileInfo, TransferFolder
from gateway.books.file_transfer.transport import open_folder
from gateway.books.settlement.sources.received_files import ReceivedFiles
from gateway.core.errors import Unavailable
from gateway.core.settings import FileLocation, SettlementSource

MAX_FILE_BYTES = 4 << 30  # over ten million lines. Each file is copied to the temporary folder
UNFINISHED_ENDINGS = (".part", ".partial", ".filepart", ".tmp", ".crdownload", "~")  # as uploaders name them


class FolderWatcher:
    def __init__(self, received: ReceivedFiles, location: FileLocation, source: SettlementSource) -> None:
        self._received = received
        self._location = location
        self._source = source
        self._seen_since: dict[FileInfo, float] = {}  # by our own clock, since a server's may be wrong

    async def poll(self) -> None:
        """Imports each new file that has not changed for `quiet_s`, oldest first."""
        async with self._received.claim() as is_locked:
            if is_locked:
                async with open_folder(self._location) as files:
                    await self._import_new_files(files)

    async def _import_new_files(self, files: TransferFolder) -> None:
        listed, processed = await self._list(files), await self._received.list_processed()
        await self._received.delete({each.name for each in processed} - {each.name for each in listed})
        now = time.monotonic()
        self._seen_since = {each: self._seen_since.get(each, now) for each in listed - processed}
        quiet = [each for each, since in self._seen_since.items() if now - since >= self._source.quiet_s]
        faults = []
        for each in sorted(quiet, key=lambda each: (each.modified_ms, each.name)):
            if each.size > MAX_FILE_BYTES:
                await self._received.refuse(each, f"It is over {MAX_FILE_BYTES >> 30} GB. Export a shorter period.")
                continue
            with tempfile.TemporaryDirectory(prefix="tillgate-") as folder:
                try:
                    await files.fetch(each.name, copy := Path(folder, "file"))
                except Unavailable as fault:  # it may be this file alone, so the others are still tried
                    faults.append(fault)
                    continue
                if each in await self._list(files):  # otherwise it changed during the copy
                    with await asyncio.to_thread(copy.open, "rb") as file:
                        await self._received.import_file(each, file)
        if faults:
            raise faults[0]

    async def _list(self, files: TransferFolder) -> set[FileInfo]:
        return {each for each in await files.list() if self._is_wanted(each.name.lower())}

    def _is_wanted(self, name: str) -> bool:
        return fnmatchcase(name, self._source.pattern.lower()) and not name.endswith(UNFINISHED_ENDINGS)
