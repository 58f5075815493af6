"""Polls the bank's folder, local or on SFTP, for files to import. They stay there, and each is imported once."""

import asyncio
import tempfile
from pathlib import Path

from gateway.books.bank.formats.detection import check_size
from gateway.books.bank.formats.model import UnreadableBankFile
from gateway.books.bank.importer import import_bank_file
from gateway.books.file_transfer.interface import FileInfo, TransferFolder
from gateway.books.file_transfer.transport import open_folder
from gateway.core.clock import Clock
from gateway.core.errors import Refusal, Unavailable
from gateway.core.logs import log
from gateway.core.settings import Bank, FileLocation
from gateway.storage.database import Database

_WAS_READ = "SELECT true FROM bank_inbox WHERE (name, size, modified_ms) = ($1, $2, $3)"


class BankInbox:
    def __init__(self, books: Database, bank: Bank, location: FileLocation, clock: Clock) -> None:
        self._books, self._bank, self._location, self._clock = books, bank, location, clock
        self._last_listing: set[FileInfo] = set()
        self._done: set[FileInfo] = set()
        self._unfetched: set[FileInfo] = set()

    async def poll(self) -> None:
        """A file is read once two polls have found it unchanged, so that one still being written is left alone."""
        async with open_folder(self._location) as files:
            listed = set(await files.list())
            unchanged, self._last_listing = listed & self._last_listing, listed
            self._done &= listed
            for each in sorted(unchanged - self._done, key=lambda each: (each.modified_ms, each.name)):
                key = each.name.encode(errors="surrogateescape"), each.size, each.modified_ms
                if not await self._books.value(_WAS_READ, *key):
                    try:
                        content = await _fetch(files, each)
                    except (Unavailable, UnreadableBankFile) as fault:  # one such file must not keep the others waiting
                        if each not in self._unfetched:
                            log.error("bank file refused", file=each.name, cause=fault)
                        self._unfetched.add(each)
                        continue
                    await self._import(each, content)
                    await self._books.fetch("INSERT INTO bank_inbox VALUES ($1, $2, $3) ON CONFLICT DO NOTHING", *key)
                self._done.add(each)
            self._unfetched &= listed - self._done

    @property
    def unfetched(self) -> int:
        return len(self._unfetched)

    async def _import(self, listed: FileInfo, content: bytes) -> None:
        try:
            done = await import_bank_file(self._books, self._bank, listed.name, content, self._clock.now_ms())
        except (UnreadableBankFile, Refusal) as error:
            log.error("bank file refused", file=listed.name, cause=error)
            return
        log.info("bank file imported", file=listed.name, sha256=done.sha256, breaks=done.breaks)
        for each in done.statements:
            if each.state in ("waiting", "set_aside"):
                log.error("bank statement not taken", file=listed.name, cause=each.note)


async def _fetch(files: TransferFolder, listed: FileInfo) -> bytes:
    check_size(listed.size)
    with tempfile.TemporaryDirectory() as folder:
        await files.fetch(listed.name, copy := Path(folder, "file"))
        return await asyncio.to_thread(copy.read_bytes)
