"""Opens the folder that the settings name. A local one is implemented here, and one on a server in `sftp.py`."""

import asyncio
import contextlib
import os
import shutil
from collections.abc import AsyncIterator, Sequence
from pathlib import Path

from gateway.books.file_transfer.interface import FileInfo, TransferFolder
from gateway.core.errors import Unavailable
from gateway.core.settings import FileLocation, Folder, SettingsError


@contextlib.asynccontextmanager
async def open_folder(location: FileLocation) -> AsyncIterator[TransferFolder]:
    if isinstance(location, Folder):
        yield LocalFolder(Path(location.path))
        return
    try:
        from gateway.books.file_transfer.sftp import open_sftp  # asyncssh is optional
    except ModuleNotFoundError:
        raise SettingsError("SFTP needs asyncssh. Install it with: pip install asyncssh") from None
    async with open_sftp(location) as files:
        yield files


class LocalFolder:
    def __init__(self, folder: Path, *, private: bool = False) -> None:
        self._folder = folder
        self._mode = 0o770 if private else 0o777  # of the folders that it makes

    @contextlib.asynccontextmanager
    async def _translate_errors(self, verb: str) -> AsyncIterator[None]:
        try:
            yield
        except OSError as error:
            raise Unavailable(f"Cannot {verb} {self._folder}: {error.strerror}.") from error

    async def list(self) -> list[FileInfo]:
        async with self._translate_errors("list"):
            return await asyncio.to_thread(_list_folder, self._folder)

    async def fetch(self, name: str, into: Path) -> None:
        async with self._translate_errors(f"fetch {name} from"):
            await asyncio.to_thread(shutil.copyfile, self._folder / name, into)

    async def real_path(self) -> str:
        return await asyncio.to_thread(os.path.realpath, self._folder)

    async def names(self, folder: str) -> Sequence[str]:
        async with self._translate_errors(f"list {folder} from"):
            return await asyncio.to_thread(os.listdir, self._folder / folder) if await self.is_folder(folder) else ()

    async def is_folder(self, path: str) -> bool:
        async with self._translate_errors(f"look for {path} from"):
            return await asyncio.to_thread((self._folder / path).is_dir)

    async def make_folder(self, path: str) -> None:
        async with self._translate_errors("put a folder in"):
            await asyncio.to_thread(_make_folder, self._folder / path, self._mode)

    async def read(self, path: str) -> bytes:
        async with self._translate_errors(f"read {path} from"):
            return await asyncio.to_thread((self._folder / path).read_bytes)

    async def write(self, path: str, content: bytes) -> None:
        async with self._translate_errors(f"put {path} in"):
            await asyncio.to_thread(_write, self._folder / path, content)

    async def rename(self, source: str, target: str) -> bool:
        async with self._translate_errors(f"rename {source} into"):
            return await asyncio.to_thread(_rename, self._folder / source, self._folder / target)

    async def remove(self, path: str) -> bool:
        async with self._translate_errors(f"remove {path} from"):
            return await asyncio.to_thread(_remove, self._folder / path)


def _list_folder(folder: Path) -> list[FileInfo]:
    listed = []
    for path in sorted(folder.iterdir()):
        with contextlib.suppress(FileNotFoundError):  # renamed since the folder was read
            if not path.name.startswith(".") and path.is_file():
                status = path.stat()
                listed.append(FileInfo(path.name, status.st_size, status.st_mtime_ns // 1_000_000))
    return listed


def _make_folder(path: Path, mode: int) -> None:
    if not path.is_dir():
        path.mkdir(mode, parents=True, exist_ok=True)
        _sync_folder_of(path)


def _write(path: Path, content: bytes) -> None:
    with path.open("wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())
    _sync_folder_of(path)


def _rename(source: Path, target: Path) -> bool:
    try:
        source.rename(target)
    except FileNotFoundError:
        if source.exists():  # it is the target's folder that is missing
            raise
        return False
    _sync_folder_of(target)
    _sync_folder_of(source)
    return True


def _remove(path: Path) -> bool:
    try:
        path.unlink()
    except FileNotFoundError:
        return False
    _sync_folder_of(path)
    return True


def _sync_folder_of(path: Path) -> None:
    folder = os.open(path.parent, os.O_RDONLY)
    try:
        os.fsync(folder)
    finally:
        os.close(folder)
