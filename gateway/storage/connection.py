"""Opens a PostgreSQL connection. An address may name several servers, of which the current primary is used."""

import asyncio
import socket
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

import asyncpg

if TYPE_CHECKING:
    Connection = asyncpg.Connection[Any]
else:
    Connection = asyncpg.Connection  # which is generic only in the stubs

# Each end takes the other for gone after a minute of silence, and not the system's two hours. So a lost site's sessions
# give up their locks, and a command that waits with no time limit fails.
KEEPALIVE = {"idle": 30, "interval": 10, "count": 3}  # seconds, seconds and probes
# Dropping an asyncpg connection also drops its request to cancel. Unless the server checks for its client, the
# statement goes on, and statements that time out behind one lock would use up the server's connections.
CHECK_FOR_CLIENT_MS = 2_000

_SERVER_SETTINGS = {
    "client_connection_check_interval": str(CHECK_FOR_CLIENT_MS),
    **{f"tcp_keepalives_{name}": str(value) for name, value in KEEPALIVE.items()},
}


def split_by_server(url: str) -> list[str]:
    """`postgresql://me@one,two:5433/db` as an address for each of its servers."""
    parts = urlsplit(url)
    login, at, servers = parts.netloc.rpartition("@")
    if "," not in servers:
        return [url]
    return [parts._replace(netloc=login + at + server).geturl() for server in servers.split(",")]


async def connect(url: str, **options: Any) -> Connection:
    """Tries all the servers at once. Tried in order, a silent one would use up the caller's whole deadline."""
    if len(urls := split_by_server(url)) == 1:
        return await _connect_to_one(url, options)
    attempts = [asyncio.create_task(_connect_if_primary(each, options)) for each in urls]
    chosen, causes = None, []
    try:
        for ended in asyncio.as_completed(attempts):
            try:
                chosen = await ended
            except (OSError, asyncpg.PostgresError) as error:
                causes.append(str(error) or "no answer in time")
            else:
                return chosen
        raise ConnectionError(f"none of its servers is a primary that answers: {'; '.join(causes)}")
    finally:
        for each in attempts:
            if not each.cancel() and not each.cancelled() and not each.exception() and each.result() is not chosen:
                each.result().terminate()


async def _connect_to_one(url: str, options: dict[str, Any]) -> Connection:
    options = options | {"server_settings": _SERVER_SETTINGS | options.get("server_settings", {})}
    try:
        connection: Connection = await asyncpg.connect(url, **options)
    except asyncpg.TargetServerAttributeNotMatched as error:  # which asyncpg counts among its own bugs
        raise ConnectionError(f"{urlsplit(url).hostname} is not what target_session_attrs asks for") from error
    _keep_alive(connection)
    return connection


def _keep_alive(connection: Connection) -> None:
    """Turns TCP keepalive on. asyncpg, unlike libpq, has no option for it."""
    sock = connection._transport.get_extra_info("socket")  # type: ignore[attr-defined]
    if sock is None or sock.family == socket.AF_UNIX:
        return
    sock.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, KEEPALIVE["idle"])
    sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPINTVL, KEEPALIVE["interval"])
    sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPCNT, KEEPALIVE["count"])


async def _connect_if_primary(url: str, options: dict[str, Any]) -> Connection:
    connection = await _connect_to_one(url, options)
    if connection.get_settings().in_hot_standby == "on":
        connection.terminate()
        raise ConnectionError(f"{urlsplit(url).hostname} is a standby")
    return connection
