"""What the books can do in a folder that they share with a provider or a bank, whether it is local or on SFTP.

A name that starts with a dot is a file that is still being written. Every failure is Unavailable, and names the folder.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Protocol

from msgspec import Struct


class FileInfo(Struct, frozen=True):
    name: str
    size: int
    modified_ms: int


class TransferFolder(Protocol):
    async def list(self) -> list[FileInfo]:
        """The regular files that are not hidden, sorted by name."""

    async def fetch(self, name: str, into: Path) -> None: ...

    async def real_path(self) -> str:
        """This folder's absolute path. The methods below take paths that are relative to it, or absolute."""

    async def names(self, folder: str) -> Sequence[str]:
        """Of everything in a folder. A missing folder has none."""

    async def is_folder(self, path: str) -> bool: ...
    async def make_folder(self, path: str) -> None: ...
    async def read(self, path: str) -> bytes: ...
    async def write(self, path: str, content: bytes) -> None: ...

    async def rename(self, source: str, target: str) -> bool:
        """False if there is no such source."""

    async def remove(self, path: str) -> bool:
        """False if there is no such file."""
