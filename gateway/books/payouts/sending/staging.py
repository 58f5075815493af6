"""The staging folder, where a file waits under a hidden name until one atomic rename puts it in the bank's outbox."""

import contextlib
import posixpath
import re
from collections.abc import AsyncIterator

from gateway.books.file_transfer.interface import TransferFolder
from gateway.books.file_transfer.transport import open_folder
from gateway.core.errors import Unavailable
from gateway.core.settings import Bank

_STAGED_NAME = re.compile(r"\.(TG[0-9]{8}-[A-Z2-7]{16}\.xml)\.part")
_ADVICE = "Set `staging` in [bank] to a folder on the outbox's file system that the bank never reads."


class StagingFolder:
    """`outbox` and `folder` are absolute. Staged files are also looked for in the outbox, where 0.1.0 put them."""

    def __init__(self, files: TransferFolder, outbox: str, folder: str) -> None:
        self.files = files
        self.folder = folder
        self.is_in_outbox = posixpath.commonpath((outbox, folder)) == outbox  # then the bank may collect staged files
        self._outbox = outbox
        self._folders = [*dict.fromkeys((folder, outbox))]

    async def stage(self, name: str, content: bytes) -> None:
        """Uploads the file under its hidden name, where it waits for `deliver` or `discard`."""
        try:
            await self.files.make_folder(self.folder)
        except Unavailable as fault:
            raise Unavailable(f"{fault} {_ADVICE}") from fault
        await self.files.write(_staged_path(self.folder, name), content)

    async def deliver(self, name: str) -> None:
        """Renames the staged file into the outbox. If the folders exist and it is in neither, that was already done."""
        for folder in self._folders:
            if await self.files.rename(_staged_path(folder, name), posixpath.join(self._outbox, name)):
                return
            if not await self.files.is_folder(folder):
                raise Unavailable(f"Cannot rename {name}, because the folder {folder} is missing.")

    async def discard(self, name: str) -> bool:
        """Removes the staged file, and returns whether it was there."""
        return any([await self.files.remove(_staged_path(folder, name)) for folder in self._folders])

    async def staged_names(self) -> set[str]:
        names = [name for folder in self._folders for name in await self.files.names(folder)]
        return {found[1] for name in names if (found := _STAGED_NAME.fullmatch(name))}


@contextlib.asynccontextmanager
async def open_staging(bank: Bank, *, read_only: bool = False) -> AsyncIterator[StagingFolder]:
    async with open_folder(bank.outbox) as files:
        if not read_only:
            await files.make_folder(".")
        outbox = await files.real_path()
        if bank.staging:
            folder = posixpath.normpath(posixpath.join(outbox, bank.staging))
        else:
            folder = await _default_folder(files, outbox, read_only)
        yield StagingFolder(files, outbox, folder)


async def _default_folder(files: TransferFolder, outbox: str, read_only: bool) -> str:
    """Beside the outbox and never inside it, since the bank may collect anything that is inside."""
    parent, name = posixpath.split(outbox)
    beside = posixpath.join(parent, f".{name}.staging")
    if read_only:
        return beside
    if name and not await files.is_folder(beside):
        with contextlib.suppress(Unavailable):  # moving an empty folder out shows that files can be moved in
            await files.make_folder(probe := posixpath.join(outbox, ".staging"))
            await files.rename(probe, beside)
    if not (name and await files.is_folder(beside)):
        raise Unavailable(f"Cannot make a staging folder beside the outbox {outbox}. {_ADVICE}")
    return beside


def _staged_path(folder: str, name: str) -> str:
    return posixpath.join(folder, f".{name}.part")
