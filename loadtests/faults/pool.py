"""One HTTP exchange at a time on each of many connections, at little more than the generator's cost."""

import asyncio
import itertools
from collections import deque
from collections.abc import Sequence
from typing import cast
from urllib.parse import urlsplit

import httptools
from msgspec import Struct

MAX_TRIES = 10
MAX_USES = 100  # of one connection, so that a process which has come back gets its share again


class Reply(Struct, frozen=True, gc=False):
    status: int
    body: bytes


NO_REPLY = Reply(0, b"{}")


def request(method: str, path: str, body: bytes = b"", headers: str = "") -> bytes:
    head = f"{method} {path} HTTP/1.1\r\nHost: 127.0.0.1\r\n{headers}Content-Length: {len(body)}\r\n\r\n"
    return head.encode() + body


class _Connection(asyncio.Protocol):
    transport: asyncio.Transport
    port: int

    def __init__(self) -> None:
        self.uses = 0
        self.waiter: asyncio.Future[Reply] | None = None
        self._parser = httptools.HttpResponseParser(self)
        self._body = b""

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        self.port = transport.get_extra_info("sockname")[1]

    def data_received(self, data: bytes) -> None:
        self._parser.feed_data(data)

    def on_body(self, body: bytes) -> None:
        self._body += body

    def on_message_complete(self) -> None:
        self._end(Reply(self._parser.get_status_code(), self._body))
        self._body, self.uses = b"", self.uses + 1
        if self.uses == MAX_USES or not self._parser.should_keep_alive():
            self.transport.close()

    def connection_lost(self, exc: Exception | None) -> None:
        self._end(NO_REPLY)

    def _end(self, reply: Reply) -> None:
        if self.waiter is not None and not self.waiter.done():
            self.waiter.set_result(reply)


class Pool:
    """New connections go to each of `urls` in turn, as from a load balancer."""

    def __init__(self, urls: Sequence[str]) -> None:
        self.awaited: dict[int, object] = {}  # each request in flight: its connection's own port, and its label
        self._ports = itertools.cycle([urlsplit(url).port or 0 for url in urls])
        self._idle: deque[_Connection] = deque()

    async def exchange(self, message: bytes, timeout_s: float, label: object = None) -> Reply:
        loop = asyncio.get_running_loop()
        while self._idle and self._idle[0].transport.is_closing():
            self._idle.popleft()
        if self._idle:
            connection = self._idle.popleft()
        else:
            try:
                _, connection = await loop.create_connection(_Connection, "127.0.0.1", next(self._ports))
            except OSError:
                return NO_REPLY
            if connection.transport.is_closing():
                return NO_REPLY
        connection.waiter = loop.create_future()
        connection.transport.write(message)
        self.awaited[connection.port] = label
        timer = loop.call_later(timeout_s, connection.transport.abort)
        try:
            return await connection.waiter
        finally:
            timer.cancel()
            self.awaited.pop(connection.port, None)
            self._idle.append(connection)

    async def insist(self, message: bytes, timeout_s: float) -> Reply:
        """For the run's own requests, so that one hitch does not end an hour's work."""
        for _ in range(MAX_TRIES):
            if 0 < (reply := await self.exchange(message, timeout_s)).status < 500 and reply.status != 429:
                return reply
            await asyncio.sleep(1)
        raise RuntimeError(f"{message.partition(b' HTTP')[0]!r} was answered with {reply.status}: {reply.body!r}")

    def close(self) -> None:
        for connection in self._idle:
            connection.transport.abort()
