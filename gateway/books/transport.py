"""Where files are exchanged with providers and banks: a local folder, or one on an SFTP server.

A name that starts with a dot is a file still being written. Every failure is Unavailable, and names the place.
"""

import asyncio
import contextlib
import os
import posixpath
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

    async def put_hidden(self, name: str, content: bytes) -> None:
        """The first half of a delivery that must never be repeated, even once the file has been collected."""

    async def reveal(self, name: str) -> None:
        """Renames the hidden file. If it is gone from a folder that is still there, this has been done before."""

    async def discard_hidden(self, name: str) -> None: ...


def describe(place: Place) -> str:
    return place.path if isinstance(place, Folder) else f"sftp://{place.host}:{place.port}/{place.path.lstrip('/')}"


def hidden_name(name: str, staging: str) -> str:
    """From the place's folder, unless `staging` is absolute."""
    return posixpath.join(staging, f".{name}.part")


@contextlib.asynccontextmanager
async def open_place(place: Place, staging: str = "") -> AsyncIterator[Files]:
    """Hidden files wait in `staging`, on the same file system, or else in the place itself."""
    if isinstance(place, Folder):
        yield _LocalFiles(Path(place.path), staging)
        return
    try:
        from gateway.books.sftp import open_sftp
    except ModuleNotFoundError:
        raise SettingsError("SFTP needs asyncssh. Install it with: pip install asyncssh") from None
    async with open_sftp(place, staging) as files:
        yield files


class _LocalFiles:
    def __init__(self, folder: Path, staging: str) -> None:
        self._folder = folder
        self._staging = staging

    def _hidden(self, name: str) -> Path:
        return self._folder / hidden_name(name, self._staging)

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

    async def put_hidden(self, name: str, content: bytes) -> None:
        async with self._trying(f"put {name} in"):
            await asyncio.to_thread(_write, self._hidden(name), content)

    async def reveal(self, name: str) -> None:
        async with self._trying(f"rename {name} in"):
            await asyncio.to_thread(_reveal, self._hidden(name), self._folder / name)

    async def discard_hidden(self, name: str) -> None:
        async with self._trying(f"remove the hidden {name} from"):
            await asyncio.to_thread(self._hidden(name).unlink, missing_ok=True)


def _list_folder(folder: Path) -> list[Listed]:
    listed = []
    for path in sorted(folder.iterdir()):
        with contextlib.suppress(FileNotFoundError):  # renamed since the folder was read
            if not path.name.startswith(".") and path.is_file():
                status = path.stat()
                listed.append(Listed(path.name, status.st_size, status.st_mtime_ns // 1_000_000))
    return listed


def _write(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())
    _sync_folder_of(path)


def _reveal(hidden: Path, path: Path) -> None:
    with contextlib.suppress(FileNotFoundError):
        hidden.rename(path)
    _sync_folder_of(path)  # which fails if it was a folder that was missing
    _sync_folder_of(hidden)


def _sync_folder_of(path: Path) -> None:
    folder = os.open(path.parent, os.O_RDONLY)
    try:
        os.fsync(folder)
    finally:
        os.close(folder)
