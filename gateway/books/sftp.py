"""A folder on an SFTP server. Only the configured host key is trusted, and only the configured login is offered."""

import contextlib
import posixpath
import stat
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from functools import partial
from pathlib import Path

import asyncssh

from gateway.books.transport import Files, Listed, describe, hidden_name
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
async def open_sftp(place: Sftp, staging: str) -> AsyncIterator[Files]:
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
        yield _RemoteFiles(client, place, staging)


class _RemoteFiles:
    def __init__(self, client: asyncssh.SFTPClient, place: Sftp, staging: str) -> None:
        self._client = client
        self._place = place
        self._staging = staging

    def _path(self, name: str) -> str:
        return posixpath.join(self._place.path, name)

    def _hidden(self, name: str) -> str:
        return self._path(hidden_name(name, self._staging))

    async def list(self) -> list[Listed]:
        with _trying("list", self._place):
            entries = await self._client.readdir(self._place.path)
        return [
            Listed(name, entry.attrs.size or 0, (entry.attrs.mtime or 0) * 1_000)
            for entry in sorted(entries, key=lambda each: each.filename)
            if stat.S_ISREG(entry.attrs.permissions or 0) and not (name := str(entry.filename)).startswith(".")
        ]

    async def fetch(self, name: str, into: Path) -> None:
        with _trying(f"fetch {name} from", self._place):
            await self._client.get(self._path(name), into, follow_symlinks=True)

    async def put_hidden(self, name: str, content: bytes) -> None:
        with _trying(f"put {name} in", self._place):
            async with self._client.open(self._hidden(name), "wb") as file:
                await file.write(content)

    async def reveal(self, name: str) -> None:
        with _trying(f"rename {name} in", self._place):
            await self._unless_gone(name, partial(self._client.rename, newpath=self._path(name)))

    async def discard_hidden(self, name: str) -> None:
        with _trying(f"remove the hidden {name} from", self._place):
            await self._unless_gone(name, self._client.remove)

    async def _unless_gone(self, name: str, act: Callable[[str], Awaitable[None]]) -> None:
        """The client's own `exists` would take a refusal for absence."""
        try:
            try:
                await act(self._hidden(name))
            except asyncssh.SFTPError:  # of any kind: to the slower of two senders a server says that the name is taken
                await self._client.stat(self._hidden(name))
                raise
        except asyncssh.SFTPNoSuchFile:  # it has been done before, provided that the folders are there
            for folder in (self._place.path, self._path(self._staging)):
                await self._client.stat(folder)
