"""A folder on an SFTP server. Only the configured host key is trusted, and only the configured login is offered."""

import contextlib
import posixpath
import stat
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

import asyncssh

from gateway.books.file_transfer.transport import FileInfo, TransferFolder, describe
from gateway.core.errors import Unavailable
from gateway.core.settings import SettingsError, Sftp

CONNECT_TIMEOUT_S = 30  # login included
KEEPALIVE_S = 15  # a server that misses three of these is given up on


@contextlib.contextmanager
def _trying(verb: str, place: Sftp) -> Iterator[None]:
    try:
        yield
    except asyncssh.HostKeyNotVerifiable as error:
        advice = "If its owner confirms that the key has changed, put the new one in host_keys."
        raise Unavailable(f"{describe(place)} did not show a host key that is in host_keys. {advice}") from error
    except (OSError, asyncssh.Error) as error:
        raise Unavailable(f"Cannot {verb} {describe(place)}: {str(error) or 'no answer'}.") from error


def _keys(place: Sftp) -> tuple[list[asyncssh.SSHKey], list[asyncssh.SSHKey]]:
    try:
        trusted = [asyncssh.import_public_key(line) for line in place.host_keys]
    except asyncssh.KeyImportError:
        raise SettingsError(f"{describe(place)}: each of host_keys must be like 'ssh-ed25519 AAAAC3Nz…'.") from None
    try:
        return trusted, [asyncssh.read_private_key(place.private_key, place.passphrase)] if place.private_key else []
    except (OSError, asyncssh.KeyImportError, asyncssh.KeyEncryptionError) as error:
        raise SettingsError(f"{describe(place)}: cannot read the private_key {place.private_key}: {error}.") from None


@contextlib.asynccontextmanager
async def open_sftp(place: Sftp) -> AsyncIterator[TransferFolder]:
    trusted, ours = _keys(place)
    async with contextlib.AsyncExitStack() as stack:
        with _trying("log in to", place):
            connection = await stack.enter_async_context(
                asyncssh.connect(
                    place.host,
                    place.port,
                    username=place.username,
                    password=place.password,
                    client_keys=ours or None,
                    known_hosts=(trusted, [], []),
                    config=None,
                    agent_path=None,
                    gss_host=None,
                    x509_trusted_certs=None,
                    connect_timeout=CONNECT_TIMEOUT_S,
                    keepalive_interval=KEEPALIVE_S,
                )
            )
            client = await stack.enter_async_context(connection.start_sftp_client(path_errors="replace"))
        yield _SftpFolder(client, place)


class _SftpFolder:
    def __init__(self, client: asyncssh.SFTPClient, place: Sftp) -> None:
        self._client = client
        self._place = place

    def _path(self, name: str) -> str:
        return posixpath.join(self._place.path, name)

    async def list(self) -> list[FileInfo]:
        with _trying("list", self._place):
            entries = await self._client.readdir(self._place.path)
        return [
            FileInfo(name, entry.attrs.size or 0, (entry.attrs.mtime or 0) * 1_000)
            for entry in sorted(entries, key=lambda each: each.filename)
            if stat.S_ISREG(entry.attrs.permissions or 0) and not (name := str(entry.filename)).startswith(".")
        ]

    async def fetch(self, name: str, into: Path) -> None:
        with _trying(f"fetch {name} from", self._place):
            await self._client.get(self._path(name), into, follow_symlinks=True)

    async def real_path(self) -> str:
        with _trying("find", self._place):
            return posixpath.join("/", str(await self._client.realpath(self._place.path)))

    async def names(self, folder: str) -> Sequence[str]:
        with _trying(f"list {folder} from", self._place):
            return [*map(str, await self._client.listdir(self._path(folder)))] if await self.is_folder(folder) else ()

    async def is_folder(self, path: str) -> bool:
        """What our login may not look at is no folder that it can use."""
        with _trying(f"look for {path} from", self._place):
            return await self._client.isdir(self._path(path))

    async def make_folder(self, path: str) -> None:
        with _trying(f"put the folder {path} in", self._place):
            try:
                await self._client.mkdir(posixpath.normpath(self._path(path)))
            except asyncssh.SFTPError:
                if not await self.is_folder(path):
                    raise

    async def read(self, path: str) -> bytes:
        with _trying(f"read {path} from", self._place):
            async with self._client.open(self._path(path), "rb") as file:
                content: bytes = await file.read()
        return content

    async def write(self, path: str, content: bytes) -> None:
        with _trying(f"put {path} in", self._place):
            async with self._client.open(self._path(path), "wb") as file:
                await file.write(content)

    async def rename(self, source: str, target: str) -> bool:
        with _trying(f"rename {source} into", self._place):
            return await self._unless_gone(source, partial(self._client.rename, newpath=self._path(target)))

    async def remove(self, path: str) -> bool:
        with _trying(f"remove {path} from", self._place):
            return await self._unless_gone(path, self._client.remove)

    async def _unless_gone(self, path: str, act: Callable[[str], Awaitable[None]]) -> bool:
        """The client's own `exists` would take a refusal for absence."""
        try:
            await act(self._path(path))
        except asyncssh.SFTPError:  # of any kind: to the slower of two senders a server says that the name is taken
            try:
                await self._client.stat(self._path(path))
            except asyncssh.SFTPNoSuchFile:
                return False
            raise
        return True
