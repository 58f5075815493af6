"""Sends prebuilt HTTP requests as cheaply as Python can, because it shares its cores with what it measures."""

import asyncio
import contextlib
import math
import os
from array import array
from collections import Counter, deque
from collections.abc import AsyncIterator, Callable, Iterator
from time import perf_counter
from typing import cast
from urllib.parse import urlsplit

import httptools

SUCCEEDED, PROCESSING, REFUSED, UNANSWERED = "succeeded", "processing", "429", "unanswered"

TICK_S = 0.001  # the event loop's finest timer
GRACE_S = 1.0
ANSWER_TIMEOUT_S = 30  # after the last request: longer than the api's slowest answer


class Tally:
    """What became of some requests. A latency runs from the time when its request was due."""

    def __init__(self) -> None:
        self.latencies_s: dict[str, array[float]] = {}
        self.unsent = 0
        self.seconds = 0.0  # from the first request to the last that succeeded, or to the end of the schedule

    def add(self, outcome: str, latency_s: float) -> None:
        if outcome not in self.latencies_s:
            self.latencies_s[outcome] = array("d")
        self.latencies_s[outcome].append(latency_s)

    @property
    def counts(self) -> Counter[str]:
        return Counter({outcome: len(each) for outcome, each in self.latencies_s.items()})

    @property
    def errors(self) -> int:
        return self.counts.total() - self.counts[SUCCEEDED] + self.unsent

    @property
    def rate(self) -> float:
        return self.counts[SUCCEEDED] / self.seconds

    def percentile_ms(self, percent: float, outcome: str = SUCCEEDED) -> float:
        """0 if no request had that outcome."""
        ordered = sorted(self.latencies_s.get(outcome, ()))
        return ordered[math.ceil(len(ordered) * percent / 100) - 1] * 1_000 if ordered else 0.0


def outcome_of(status: int, response: bytes) -> str:
    if status == 200 and b'"status":"succeeded"' in response:
        return SUCCEEDED
    if status == 200 and b'"status":"processing"' in response:
        return PROCESSING
    if status == 429 and b"\r\nStripe-Should-Retry: true\r\n" in response:
        return REFUSED
    return f"unexpected {status}"


@contextlib.contextmanager
def _never_preempting() -> Iterator[None]:
    """Otherwise each answer takes the core from the process that wrote it. Waiting for a core counts as latency."""
    with contextlib.ExitStack() as restore:
        if os.sched_getscheduler(0) == os.SCHED_OTHER:
            with contextlib.suppress(OSError):  # which some containers raise
                os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
                restore.callback(os.sched_setscheduler, 0, os.SCHED_OTHER, os.sched_param(0))
        yield


class _Connection(asyncio.Protocol):
    transport: asyncio.Transport

    def __init__(self, answered: Callable[["_Connection", str], None]) -> None:
        self.due_at: float | None = None  # of the request in flight
        self._answered = answered
        self._parser = httptools.HttpResponseParser(self)
        self._response = b""

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        self._response += data
        self._parser.feed_data(data)

    def on_message_complete(self) -> None:
        response, self._response = self._response, b""
        self._answered(self, outcome_of(self._parser.get_status_code(), response))

    def connection_lost(self, exc: Exception | None) -> None:
        if self.due_at is not None:
            self._answered(self, UNANSWERED)


class Client:
    """Keep-alive connections, each with one request at a time."""

    def __init__(self, requests: Iterator[bytes], totals: Counter[str]) -> None:
        self.connections: list[_Connection] = []
        self._requests = requests
        self._totals = totals
        self._idle: deque[_Connection] = deque()
        self._in_flight = 0
        self._succeeded_at = 0.0
        self._tally = Tally()
        self._next_due: Callable[[], float | None] = lambda: None

    async def connect(self, url: str) -> None:
        place = urlsplit(url)
        _, connection = await asyncio.get_running_loop().create_connection(
            lambda: _Connection(self._answered), place.hostname or "", place.port or 0
        )
        self.connections.append(connection)
        self._idle.append(connection)

    async def at_rate(self, rate: float, seconds: float) -> Tally:
        """An open loop. A request that finds no free connection waits for one, and the wait counts as latency.

        Those still waiting a moment after the end are never sent, and count as errors.
        """
        started, total, sent = perf_counter(), round(rate * seconds), 0
        give_up_at = started + seconds + GRACE_S

        def next_due() -> float | None:
            nonlocal sent
            due_at = started + sent / rate
            if sent == total or not due_at <= perf_counter() < give_up_at:
                return None
            sent += 1
            return due_at

        tally = await self._run(next_due, lambda: sent < total and perf_counter() < give_up_at, TICK_S)
        tally.unsent = total - sent
        return tally

    async def flat_out(self, seconds: float) -> Tally:
        """A closed loop: each connection sends again as soon as it is answered."""
        end = perf_counter() + seconds
        return await self._run(
            lambda: now if (now := perf_counter()) < end else None, lambda: perf_counter() < end, 20 * TICK_S
        )

    async def up_to(self, rate: float, seconds: float) -> Tally:
        """At this rate, as far as there are free connections. Each request is timed from its sending."""
        started, sent = perf_counter(), 0
        end = started + seconds

        def next_due() -> float | None:
            nonlocal sent
            now = perf_counter()
            if not started + sent / rate <= now < end:
                return None
            sent += 1
            return now

        return await self._run(next_due, lambda: perf_counter() < end, max(TICK_S, 0.5 / rate))

    async def _run(self, next_due: Callable[[], float | None], going: Callable[[], bool], tick_s: float) -> Tally:
        tally = self._tally = Tally()
        self._next_due = next_due
        started = perf_counter()
        with _never_preempting():
            while going():
                self._send_due()
                await asyncio.sleep(tick_s)
        ended = perf_counter()
        give_up_at = ended + ANSWER_TIMEOUT_S
        while self._in_flight:
            if perf_counter() > give_up_at:
                self.close()
            await asyncio.sleep(TICK_S)
        tally.seconds = max(ended, self._succeeded_at) - started
        self._totals.update(tally.counts)
        return tally

    def _send_due(self) -> None:
        idle = self._idle
        while idle:
            if idle[0].transport.is_closing():
                idle.popleft()
            elif (due_at := self._next_due()) is None:
                return
            else:
                connection = idle.popleft()
                connection.due_at = due_at
                connection.transport.write(next(self._requests))
                self._in_flight += 1

    def _answered(self, connection: _Connection, outcome: str) -> None:
        now = perf_counter()
        self._tally.add(outcome, now - cast(float, connection.due_at))
        if outcome is SUCCEEDED:
            self._succeeded_at = now
        connection.due_at = None
        self._in_flight -= 1
        self._idle.append(connection)
        if len(self._idle) == 1:  # otherwise nothing was waiting for a connection, and the next tick will do
            self._send_due()

    def close(self) -> None:
        for connection in self.connections:
            connection.transport.abort()


@contextlib.asynccontextmanager
async def connected(
    url: str, requests: Iterator[bytes], connections: int, totals: Counter[str]
) -> AsyncIterator[Client]:
    """Every outcome of every run is also added to `totals`."""
    client = Client(requests, totals)
    try:
        for _ in range(connections):
            await client.connect(url)
        yield client
    finally:
        client.close()
