"""Where files are exchanged with providers and banks: a local folder, or one on an SFTP server.

A name that starts with a dot is a file still being written. Every failure is Unavailable, and names the place.
"""

import asyncio
import contextlib
import os
import shutil
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Protocol

from msgspec import Struct

from gateway.core.errors import Unavailable
from gateway.core.settings import Folder, Place, SettingsError


class Listed(Struct, frozen=True):
    name: str
    size: int
    modified_ms: int


class Files(Protocol):
    async def list(self) -> list[Listed]:
        """The plain files, by name, without those that are hidden."""

    async def fetch(self, name: str, into: Path) -> None: ...

    async def put(self, name: str, content: bytes) -> None:
        """The file appears whole or not at all. If one of that name is there already, it is left as it is."""

    async def put_hidden(self, name: str, content: bytes) -> None:
        """The first half of a delivery that must never be repeated, even once the file has been collected."""

    async def reveal(self, name: str) -> None:
        """Renames the hidden file. If it is gone from a folder that is still there, this has been done before."""

    async def discard_hidden(self, name: str) -> None: ...


def describe(place: Place) -> str:
    return place.path if isinstance(place, Folder) else f"sftp://{place.host}:{place.port}/{place.path.lstrip('/')}"


def unfinished_name(name: str) -> str:
    return f".{name}.{os.urandom(4).hex()}.part"


def hidden_name(name: str) -> str:
    return f".{name}.part"


@contextlib.asynccontextmanager
async def open_place(place: Place) -> AsyncIterator[Files]:
    if isinstance(place, Folder):
        yield _LocalFiles(Path(place.path))
        return
    try:
        from gateway.books.sftp import open_sftp
    except ModuleNotFoundError:
        raise SettingsError("SFTP needs asyncssh. Install it with: pip install 'tillgate[sftp]'") from None
    async with open_sftp(place) as files:
        yield files


class _LocalFiles:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    @contextlib.asynccontextmanager
    async def _trying(self, verb: str) -> AsyncIterator[None]:
        try:
            yield
        except OSError as error:
            raise Unavailable(f"Cannot {verb} {self._folder}: {error.strerror}.") from error

    async def list(self) -> list[Listed]:
        async with self._trying("list"):
            return await asyncio.to_thread(_list_folder, self._folder)

    async def fetch(self, name: str, into: Path) -> None:
        async with self._trying(f"fetch {name} from"):
            await asyncio.to_thread(shutil.copyfile, self._folder / name, into)

    async def put(self, name: str, content: bytes) -> None:
        async with self._trying(f"put {name} in"):
            await asyncio.to_thread(_write_whole, self._folder / name, content)

    async def put_hidden(self, name: str, content: bytes) -> None:
        await self.put(hidden_name(name), content)

    async def reveal(self, name: str) -> None:
        async with self._trying(f"rename {name} in"):
            await asyncio.to_thread(_reveal, self._folder / name)

    async def discard_hidden(self, name: str) -> None:
        async with self._trying(f"remove {hidden_name(name)} from"):
            await asyncio.to_thread((self._folder / hidden_name(name)).unlink, missing_ok=True)


def _list_folder(folder: Path) -> list[Listed]:
    listed = []
    for path in sorted(folder.iterdir()):
        with contextlib.suppress(FileNotFoundError):  # renamed since the folder was read
            if not path.name.startswith(".") and path.is_file():
                status = path.stat()
                listed.append(Listed(path.name, status.st_size, status.st_mtime_ns // 1_000_000))
    return listed


def _write_whole(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.exists():
        return
    unfinished = path.with_name(unfinished_name(path.name))
    with unfinished.open("wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())
    unfinished.rename(path)
    _sync_folder_of(path)


def _reveal(path: Path) -> None:
    with contextlib.suppress(FileNotFoundError):
        path.with_name(hidden_name(path.name)).rename(path)
    _sync_folder_of(path)


def _sync_folder_of(path: Path) -> None:
    folder = os.open(path.parent, os.O_RDONLY)
    try:
        os.fsync(folder)
    finally:
        os.close(folder)
