"""The connection pool for one base URL. One periodic sweep enforces all deadlines, in place of a timer each."""

import asyncio
import math
import ssl
from collections import deque
from itertools import takewhile

from adapters.interface import HttpReply, HttpRequest
from cde_proxy.egress.connection import TIMED_OUT, Exchange, HttpConnection, HttpFailure, OnDone
from cde_proxy.egress.origin import Origin, ProxyRefused
from gateway.core.clock import real_ms
from gateway.core.logs import log

MAX_CONNECTIONS = 4_096  # peak traffic to a provider that takes a second
MAX_WAITING_REQUESTS = 20_000
CONNECT_TIMEOUT_S = 3.0  # which leaves most of a call's eight seconds
LAST_SEND_MS = 500  # a request sent closer to its deadline than this would most likely end unknown
IDLE_MS = 4_000  # Apache and Node close at five seconds, and a request that crosses their close is unknown
SWEEP_S = 0.05

_TOO_LATE = HttpFailure(False, "too_late")


class Pool:
    def __init__(
        self, base_url: str, tls: ssl.SSLContext, proxy_url: str | None = None, max_connections: int = MAX_CONNECTIONS
    ) -> None:
        self._origin = Origin(base_url, tls, proxy_url)
        self._max_connections = max_connections
        self._loop = asyncio.get_running_loop()
        self._open: set[HttpConnection] = set()
        self._idle: dict[HttpConnection, int] = {}  # with when each became so, oldest first
        self._connecting: set[asyncio.Task[None]] = set()
        self._waiting: deque[Exchange] = deque()
        self._will_dispatch = False
        self._earliest_deadline_ms = math.inf  # no exchange's is earlier, so until then the sweep need look at none
        self._sweeper: asyncio.TimerHandle | None = None
        self._reported: str | None = None

    def send(self, request: HttpRequest, deadline_ms: int, on_done: OnDone) -> None:
        """Calls `on_done` exactly once, by about the deadline."""
        try:
            encoded = self._origin.encode(request)
        except ValueError:
            on_done(HttpFailure(False, "malformed_request"))
            return
        if len(self._waiting) >= MAX_WAITING_REQUESTS:
            on_done(HttpFailure(False, "too_many_calls"))
            return
        if not self._will_dispatch:  # A write wakes the peer, which may take this core, so writes are batched.
            self._will_dispatch = True
            self._loop.call_soon(self._dispatch)
        self._waiting.append(Exchange(encoded, deadline_ms - LAST_SEND_MS, deadline_ms, on_done))
        if deadline_ms < self._earliest_deadline_ms:
            self._earliest_deadline_ms = deadline_ms
        if self._sweeper is None:
            self._sweeper = self._loop.call_later(SWEEP_S, self._sweep)

    async def fetch(self, request: HttpRequest, deadline_ms: int) -> HttpReply | HttpFailure:
        future: asyncio.Future[HttpReply | HttpFailure] = self._loop.create_future()
        self.send(request, deadline_ms, lambda outcome: None if future.done() else future.set_result(outcome))
        return await future

    def close(self) -> None:
        while self._waiting:
            self._waiting.popleft().on_done(HttpFailure(False, "shutting_down"))
        for task in self._connecting:
            task.cancel()
        for connection in list(self._open):
            connection.close()

    def _dispatch(self) -> None:
        waiting, self._will_dispatch = self._waiting, False
        while waiting:
            now_ms = real_ms()  # read afresh for each request, since this process may be paused at any point
            if waiting[0].send_by_ms < now_ms:
                waiting.popleft().on_done(_TOO_LATE)
                continue
            if not self._idle:
                break
            connection, since_ms = self._idle.popitem()
            if connection.transport.is_closing() or now_ms - since_ms > IDLE_MS:
                connection.close()
            else:
                connection.start(waiting.popleft())
        while len(self._connecting) < min(len(waiting), self._max_connections - len(self._open)):
            self._connecting.add(self._loop.create_task(self._connect()))

    async def _connect(self) -> None:
        connection = HttpConnection(self._freed, self._closed)
        try:
            async with asyncio.timeout(CONNECT_TIMEOUT_S):
                transport = await self._origin.connect(connection)
            if transport.is_closing():
                raise ConnectionResetError("closed as soon as it was opened")
        except OSError as error:
            self._connect_failed(error)
        else:
            self._reported = None
            self._open.add(connection)
            self._idle[connection] = real_ms()
        finally:
            self._connecting.discard(asyncio.current_task())
        self._dispatch()

    def _connect_failed(self, error: OSError) -> None:
        cause = _cause(error)
        if cause != self._reported:
            log.warning("cannot connect", host=self._origin.host, cause=cause, detail=error)
            self._reported = cause
        if self._waiting:
            self._waiting.popleft().on_done(HttpFailure(False, cause))

    def _freed(self, connection: HttpConnection) -> None:
        self._idle[connection] = real_ms()
        if self._waiting:
            self._dispatch()

    def _closed(self, connection: HttpConnection) -> None:
        self._open.discard(connection)
        self._idle.pop(connection, None)
        self._dispatch()

    def _sweep(self) -> None:
        now_ms = real_ms()
        self._sweeper = None
        if self._open or self._connecting or self._waiting:
            self._sweeper = self._loop.call_later(SWEEP_S, self._sweep)
        for connection in list(takewhile(lambda each: now_ms - self._idle[each] > IDLE_MS, self._idle)):
            connection.close()
        if now_ms + LAST_SEND_MS >= self._earliest_deadline_ms:
            self._expire(now_ms)

    def _expire(self, now_ms: int) -> None:
        for connection in [each for each in self._open if each.exchange and each.exchange.deadline_ms <= now_ms]:
            connection.close(TIMED_OUT)
        if late := [exchange for exchange in self._waiting if exchange.send_by_ms < now_ms]:
            self._waiting = deque(exchange for exchange in self._waiting if exchange.send_by_ms >= now_ms)
            for exchange in late:
                exchange.on_done(_TOO_LATE)
        exchanges = (*self._waiting, *[each.exchange for each in self._open if each.exchange])
        self._earliest_deadline_ms = min([exchange.deadline_ms for exchange in exchanges], default=math.inf)


def _cause(error: OSError) -> str:
    match error:
        case ssl.SSLError():
            return "tls_failed"
        case ProxyRefused():
            return "proxy_refused"
        case ConnectionRefusedError():
            return "connection_refused"
        case TimeoutError():
            return "connect_timeout"
    return "connect_failed"
