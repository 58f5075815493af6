"""A folder on an SFTP server. Only the configured host key is trusted, and only the configured login is offered."""

import contextlib
import posixpath
import stat
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

import asyncssh

from gateway.books.file_transfer.interface import FileInfo, TransferFolder
from gateway.core.errors import Unavailable
from gateway.core.settings import SettingsError, Sftp

CONNECT_TIMEOUT_S = 30  # login included
KEEPALIVE_S = 15  # a server that misses three of these is given up on


def _url(server: Sftp) -> str:
    return f"sftp://{server.host}:{server.port}/{server.path.lstrip('/')}"


@contextlib.contextmanager
def _translate_errors(verb: str, server: Sftp) -> Iterator[None]:
    try:
        yield
    except asyncssh.HostKeyNotVerifiable as error:
        advice = "If its owner confirms that the key has changed, put the new one in host_keys."
        raise Unavailable(f"{_url(server)} did not show a host key that is in host_keys. {advice}") from error
    except (OSError, asyncssh.Error) as error:
        raise Unavailable(f"Cannot {verb} {_url(server)}: {str(error) or 'no answer'}.") from error


def _load_keys(server: Sftp) -> tuple[list[asyncssh.SSHKey], list[asyncssh.SSHKey]]:
    try:
        trusted = [asyncssh.import_public_key(line) for line in server.host_keys]
    except asyncssh.KeyImportError:
        raise SettingsError(f"{_url(server)}: each of host_keys must be like 'ssh-ed25519 AAAAC3Nz…'.") from None
    try:
        return trusted, [asyncssh.read_private_key(server.private_key, server.passphrase)] if server.private_key else []
    except (OSError, asyncssh.KeyImportError, asyncssh.KeyEncryptionError) as error:
        raise SettingsError(f"{_url(server)}: cannot read the private_key {server.private_key}: {error}.") from None


@contextlib.asynccontextmanager
async def open_sftp(server: Sftp) -> AsyncIterator[TransferFolder]:
    trusted, ours = _load_keys(server)
    async with contextlib.AsyncExitStack() as stack:
        with _translate_errors("log in to", server):
            connection = await stack.enter_async_context(
                asyncssh.connect(
                    server.host,
                    server.port,
                    username=server.username,
                    password=server.password,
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
        yield _SftpFolder(client, server)


class _SftpFolder:
    def __init__(self, client: asyncssh.SFTPClient, server: Sftp) -> None:
        self._client = client
        self._server = server

    def _path(self, name: str) -> str:
        return posixpath.join(self._server.path, name)

    async def list(self) -> list[FileInfo]:
        with _translate_errors("list", self._server):
            entries = await self._client.readdir(self._server.path)
        return [
            FileInfo(name, entry.attrs.size or 0, (entry.attrs.mtime or 0) * 1_000)
            for entry in sorted(entries, key=lambda each: each.filename)
            if stat.S_ISREG(entry.attrs.permissions or 0) and not (name := str(entry.filename)).startswith(".")
        ]

    async def fetch(self, name: str, into: Path) -> None:
        with _translate_errors(f"fetch {name} from", self._server):
            await self._client.get(self._path(name), into, follow_symlinks=True)

    async def real_path(self) -> str:
        with _translate_errors("find", self._server):
            return posixpath.join("/", str(await self._client.realpath(self._server.path)))

    async def names(self, folder: str) -> Sequence[str]:
        with _translate_errors(f"list {folder} from", self._server):
            return [*map(str, await self._client.listdir(self._path(folder)))] if await self.is_folder(folder) else ()

    async def is_folder(self, path: str) -> bool:
        """False too if our login may not see it."""
        with _translate_errors(f"look for {path} from", self._server):
            return await self._client.isdir(self._path(path))

    async def make_folder(self, path: str) -> None:
        with _translate_errors(f"put the folder {path} in", self._server):
            try:
                await self._client.mkdir(posixpath.normpath(self._path(path)))
            except asyncssh.SFTPError:
                if not await self.is_folder(path):
                    raise

    async def read(self, path: str) -> bytes:
        with _translate_errors(f"read {path} from", self._server):
            async with self._client.open(self._path(path), "rb") as file:
                content: bytes = await file.read()
        return content

    async def write(self, path: str, content: bytes) -> None:
        with _translate_errors(f"put {path} in", self._server):
            async with self._client.open(self._path(path), "wb") as file:
                await file.write(content)

    async def rename(self, source: str, target: str) -> bool:
        with _translate_errors(f"rename {source} into", self._server):
            return await self._unless_missing(source, partial(self._client.rename, newpath=self._path(target)))

    async def remove(self, path: str) -> bool:
        with _translate_errors(f"remove {path} from", self._server):
            return await self._unless_missing(path, self._client.remove)

    async def _unless_missing(self, path: str, act: Callable[[str], Awaitable[None]]) -> bool:
        """False if the path does not exist. asyncssh's own `exists` would mistake a denial of access for that."""
        try:
            await act(self._path(path))
        except asyncssh.SFTPError:  # of any kind: the slower of two senders may be told that the target exists
            try:
                await self._client.stat(self._path(path))
            except asyncssh.SFTPNoSuchFile:
                return False
            raise
        return True
