"""A Redis client that fails quickly. Nothing in Redis is the only copy of a fact about money."""

import asyncio
import time
from collections.abc import Callable, Sequence
from typing import Any

import hiredis
from redis._parsers.hiredis import NOT_ENOUGH_DATA
from redis.asyncio.connection import AbstractConnection, ConnectionPool, parse_url
from redis.exceptions import ConnectionError as ConnectionLost
from redis.exceptions import RedisError

from gateway.core.errors import Unavailable

TIMEOUT_S = 1.0  # for a whole call, with any connecting
BACKOFF_AFTER_FAULT_S = 1.0  # a hung Redis then delays some batches, not every one

# Whatever the address asks for. In RESP2 the server sends nothing but replies, and the callers expect bytes.
_FIXED_OPTIONS = {"protocol": 2, "decode_responses": False, "socket_timeout": None}

_pack: Callable[[Any], bytes] = hiredis.pack_command  # whose stub allows only one word


def command_template(*words: bytes | int) -> bytes:
    """For a command that is sent very often. Each word `?` is filled in by `%`, from a length and then the bytes."""
    return _pack(words).replace(b"%", b"%%").replace(b"$1\r\n?\r\n", b"$%d\r\n%b\r\n")


class Cache:
    """Uses redis-py's connections without its client, whose bookkeeping costs several times as much as a command."""

    def __init__(self, url: str) -> None:
        options: dict[str, Any] = {**parse_url(url), **_FIXED_OPTIONS}
        self._new_connection = ConnectionPool(**options).make_connection
        self._idle: list[AbstractConnection] = []  # each connects, or connects again, when it is next used
        self._backoff_until = 0.0

    async def __aenter__(self) -> "Cache":
        return self

    async def __aexit__(self, *_: object) -> None:
        for connection in self._idle:
            await connection.disconnect(nowait=True)

    async def call(self, *command: bytes | str | int) -> Any:
        """Gives the reply as Redis sent it. A command must be repeatable."""
        return (await self.pipeline([_pack(command)]))[0]

    async def pipeline(self, commands: Sequence[bytes]) -> list[Any]:
        """Runs packed commands in order, in one round trip. It is not a transaction: a fault may leave some run."""
        if time.monotonic() < self._backoff_until:
            raise Unavailable("Redis failed a moment ago")
        connection = self._idle.pop() if self._idle else self._new_connection()  # type: ignore[no-untyped-call]
        try:
            async with asyncio.timeout(TIMEOUT_S):
                try:
                    return await _exchange(connection, commands)
                except ConnectionLost:  # a restart has closed it
                    return await _exchange(connection, commands)
        except (RedisError, OSError) as error:
            self._backoff_until = time.monotonic() + BACKOFF_AFTER_FAULT_S
            raise Unavailable(f"Redis: {str(error) or 'no answer in time'}") from error
        finally:
            self._idle.append(connection)

    async def ping(self) -> None:
        await self.call("PING")


async def _exchange(connection: AbstractConnection, commands: Sequence[bytes]) -> list[Any]:
    try:
        await connection.send_packed_command(b"".join(commands))
        replies: list[Any] = []
        while len(replies) < len(commands):
            replies.append(await connection.read_response())
            # Buffered replies come straight from the parser, since `read_response` costs more than a command.
            for reply in iter(connection._parser._reader.gets, NOT_ENOUGH_DATA):  # type: ignore[attr-defined]
                if isinstance(reply, RedisError):
                    raise reply
                replies.append(reply)
        return replies
    except BaseException:
        await connection.disconnect(nowait=True)  # or a late reply would be taken for the next command's
        raise
