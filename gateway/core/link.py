"""The client end of the link: one multiplexed connection to each CDE, which carries all of a worker's calls.

A call sends a *question* and awaits its *answer*. No question is ever sent twice, since it may move money.
"""

import asyncio
import contextlib
import hmac
import math
import os
import socket
import ssl
from collections.abc import Callable
from time import monotonic
from typing import Any, Generic, TypeVar

import msgspec
from prometheus_client import Gauge

from gateway.core.errors import Unavailable, Uncertain
from gateway.core.link_frames import (
    HANDSHAKE_TIMEOUT_S,
    MAX_CALLS_IN_FLIGHT,
    NONCE_BYTES,
    FrameKind,
    LinkFault,
    LinkPeer,
    handshake_proof,
)
from gateway.core.logs import log
from gateway.core.settings import Link, SettingsError, host_and_port
from gateway.core.tls import client_tls

Answer = TypeVar("Answer")

RECONNECT_PAUSE_S = 0.1
DISCOVER_EVERY_S = 2.0
# A sweep is the timer tick that expires calls and sends heartbeats. A CDE's silence is counted in sweeps, not seconds:
# the loop reads its sockets between any two, so a stall of this process cannot look like silence.
SWEEP_S = 0.05
HEARTBEAT_SWEEPS = 5
STALLED_SWEEPS = 15  # three heartbeats
UNUSABLE_SWEEPS = 45  # over two seconds; calls in flight still wait, in case the CDE was only slow
ABANDON_SWEEPS = 300  # fifteen seconds, which is past any call's time-out

_IN_FLIGHT = Gauge(
    "tillgate_cde_calls_in_flight", "Calls by way of the CDE that are awaited", multiprocess_mode="livesum"
)


async def addresses_of(name: str, port: int) -> set[str]:
    found = await asyncio.get_running_loop().getaddrinfo(name, port, type=socket.SOCK_STREAM)
    return {str(address[0]) for *_, address in found}


class _ClientConnection(LinkPeer):
    def __init__(self, secret: str, answer_type: Any) -> None:
        super().__init__(answer_type)
        self.opened = asyncio.Event()  # the handshake has ended, well or not
        self.retired = asyncio.Event()  # it is draining or closed
        self.calls: dict[int, tuple[asyncio.Future[Any], float]] = {}
        self._secret = secret
        self._challenges = b""
        self._last_id = 0
        self._earliest_deadline = math.inf  # of any call. Until then, a sweep need not look at the calls
        self._silent_sweeps = 0

    def usable(self) -> bool:
        return self._silent_sweeps < UNUSABLE_SWEEPS and not self.retired.is_set() and not self.transport.is_closing()

    def stalled(self) -> bool:
        return self._silent_sweeps >= STALLED_SWEEPS and bool(self.calls)

    def ask(self, question: object, timeout_s: float) -> asyncio.Future[Any]:
        self._last_id += 1
        try:
            self.queue(self._last_id, question)
        except ValueError as error:
            raise Unavailable(f"the question cannot be sent: {error}") from None
        future, deadline = self.loop.create_future(), monotonic() + timeout_s
        self.calls[self._last_id] = future, deadline
        if deadline < self._earliest_deadline:
            self._earliest_deadline = deadline
        return future

    def sweep(self, expired_by: float) -> None:
        if self._earliest_deadline <= expired_by:
            for call_id in [call_id for call_id, (_, deadline) in self.calls.items() if deadline <= expired_by]:
                self._fail(call_id, Uncertain("the CDE did not answer in time"))
            self._earliest_deadline = min([deadline for _, deadline in self.calls.values()], default=math.inf)
        self._silent_sweeps += 1
        if self._silent_sweeps >= ABANDON_SWEEPS:
            self.fault = "it has gone silent"
            self.transport.abort()
        elif self._silent_sweeps % HEARTBEAT_SWEEPS == 0:
            self.write(FrameKind.HEARTBEAT)

    def handshake_received(self, payload: bytes) -> None:
        if not self._challenges:
            ours = os.urandom(NONCE_BYTES)
            self._challenges = payload + ours
            self.write(FrameKind.HANDSHAKE, ours + handshake_proof(self._secret, "client", self._challenges))
        elif hmac.compare_digest(payload, handshake_proof(self._secret, "server", self._challenges)):
            self.authenticated = True
            self.opened.set()
        else:
            raise LinkFault("it does not know link.secret")

    def frame_received(self, kind: int, payload: bytearray) -> None:
        self._silent_sweeps = 0
        if kind == FrameKind.BATCH:
            answers, unreadable = self.read_batch(payload)
            for call_id, answer in answers:
                call = self.calls.pop(call_id, None)
                if call is not None and not call[0].done():
                    call[0].set_result(answer)
            for call_id in unreadable:
                self._fail(call_id, Uncertain("the CDE's answer cannot be read"))
        elif kind == FrameKind.REFUSED:
            for call_id in msgspec.msgpack.decode(payload, type=list[int]):
                self._fail(call_id, Unavailable("the CDE is full, or does not know the question"))
        elif kind == FrameKind.DRAINING:
            self.retired.set()
            self.flush()
            self.write(FrameKind.DRAINING)

    def connection_lost(self, exc: Exception | None) -> None:
        self.opened.set()
        self.retired.set()
        for call_id in list(self.calls):
            fault = Uncertain if call_id <= self.written_id else Unavailable
            self._fail(call_id, fault("the connection to the CDE was lost"))

    def _fail(self, call_id: int, fault: Unavailable) -> None:
        call = self.calls.pop(call_id, None)
        if call is not None and not call[0].done():
            call[0].set_exception(fault)


class LinkClient(Generic[Answer]):
    """Sends each question to the least busy CDE in `link.cde`. `run` must be running to keep the connections up."""

    def __init__(self, link: Link, answer_type: Any) -> None:
        if not link.cde:
            raise SettingsError("[link]: cde needs at least one address.")
        self._link = link
        self._answer_type = answer_type
        self._tls: ssl.SSLContext | None = client_tls(link.cde_ca) if link.cde_ca else None
        self._connections: list[_ClientConnection] = []

    def ask(self, question: object, timeout_s: float) -> asyncio.Future[Answer]:
        """Raises Unavailable, at once or when awaited, if no CDE acted on the question. Uncertain if one may have."""
        return self._choose().ask(question, timeout_s)

    async def ping(self) -> None:
        self._choose()

    def is_stalled(self) -> bool:
        """Whether calls are waiting on a CDE that has stopped answering heartbeats."""
        return any(connection.stalled() for connection in self._connections)

    async def wait_connected(self) -> None:
        while not any(connection.usable() for connection in self._connections):  # noqa: ASYNC110 - start-up only
            await asyncio.sleep(0.01)

    async def run(self) -> None:
        try:
            async with asyncio.TaskGroup() as tasks:
                for address in self._link.cde:
                    host, port = host_and_port(address)
                    connecting = self._discover(host, port) if self._link.discover else self._keep_connected(host, port)
                    tasks.create_task(connecting)
                await self._sweep()
        finally:
            for connection in self._connections:
                connection.transport.abort()

    def _choose(self) -> _ClientConnection:
        chosen, fewest = None, MAX_CALLS_IN_FLIGHT
        for connection in self._connections:
            if len(connection.calls) < fewest and connection.usable():
                chosen, fewest = connection, len(connection.calls)
        if chosen is None:
            raise Unavailable("no CDE can be reached, or each is full")
        return chosen

    async def _sweep(self) -> None:
        previous = monotonic()
        while True:
            await asyncio.sleep(SWEEP_S)
            self._connections = [each for each in self._connections if not each.transport.is_closing()]
            for connection in self._connections:
                connection.sweep(previous)  # not now: after a stall of ours, the answers are waiting to be read
            previous = monotonic()
            _IN_FLIGHT.set(sum(len(each.calls) for each in self._connections))

    async def _discover(self, name: str, port: int) -> None:
        """Connects to each address that the name has. A connection outlives its DNS entry, so its calls finish."""
        connectors: dict[str, asyncio.Task[None]] = {}
        listed: set[str] = set()
        reported = False
        async with asyncio.TaskGroup() as tasks:
            while True:
                try:
                    found = await addresses_of(name, port)
                except OSError as error:  # keep the addresses that were last known
                    if not reported:
                        log.warning("cannot look up the CDEs", name=name, cause=str(error))
                    reported = True
                else:
                    listed, reported = found, False
                connectors = {ip: task for ip, task in connectors.items() if not task.done()}
                for ip in listed - connectors.keys():
                    connectors[ip] = tasks.create_task(self._keep_connected(name, port, ip, lambda ip: ip in listed))  # noqa: B023
                await asyncio.sleep(DISCOVER_EVERY_S)

    async def _keep_connected(
        self, name: str, port: int, ip: str = "", is_listed: Callable[[str], bool] = lambda _: True
    ) -> None:
        reported, address = None, f"{ip or name}:{port}"
        while is_listed(ip):
            try:
                connection = await self._connect(name, port, ip or name)
            except (OSError, LinkFault) as error:
                if (cause := str(error) or "no answer in time") != reported:
                    log.warning("cannot reach the CDE", address=address, cause=cause)
                    reported = cause
            else:
                reported = None
                self._connections.append(connection)
                await connection.retired.wait()
                log.info("a CDE has left", address=address, cause=connection.fault)
            await asyncio.sleep(RECONNECT_PAUSE_S)

    async def _connect(self, name: str, port: int, ip: str) -> _ClientConnection:
        with contextlib.ExitStack() as on_failure:
            async with asyncio.timeout(HANDSHAKE_TIMEOUT_S):
                transport, connection = await asyncio.get_running_loop().create_connection(
                    lambda: _ClientConnection(self._link.secret, self._answer_type),
                    ip,
                    port,
                    ssl=self._tls,
                    server_hostname=name if self._tls else None,
                )
                on_failure.callback(transport.abort)
                await connection.opened.wait()
            if not connection.authenticated:
                raise LinkFault(connection.fault or "it hung up in the handshake; is link.secret the same on both?")
            on_failure.pop_all()
        return connection
