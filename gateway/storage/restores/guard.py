"""Checks each new connection that a role makes, so that it runs no statement on a store that has been restored."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator

from prometheus_client import Gauge

from gateway.core.batcher import Batcher
from gateway.core.errors import Unavailable
from gateway.core.logs import log
from gateway.core.runner import Role, Service
from gateway.core.settings import Settings
from gateway.core.throttle import TokenBucket
from gateway.storage import database
from gateway.storage.connection import Connection
from gateway.storage.restores.detection import FILE, REDIS, Peers, RestoreDetector, is_refused_when_closed, open_peers
from gateway.storage.restores.losses import StoreClosed

EVERY_S = 2.0  # how often every store's watermark is published to every witness
API_EVERY_S = 10.0  # the same, by each api worker, in case the scheduler is down
AFTER_WRITE_S = 0.1  # Redis gets a new watermark this soon after a payment's commit. That costs one more commit
STEADY_S = 1.0  # between such commits in a long stream of payments. Ten a second would cost the peak 3%
BURST_S = 10.0  # this many seconds' worth of them may be made in a burst

_CLOSED = Gauge(
    "tillgate_store_closed", "1 while a restored store waits to be reopened", ["store"], multiprocess_mode="livemax"
)


class RestoreGuard:
    def __init__(self, settings: Settings, role: str) -> None:
        self._settings = settings
        self._without = ("vault",) if role == "collections" else ("vault", "collections")
        self._every_s = API_EVERY_S if role == "api" else EVERY_S
        self._detector = RestoreDetector()
        self._detections = Batcher(self._detect)
        self._verified: frozenset[str] = frozenset()  # the runs that have been compared with their witnesses
        self._reported: set[str] = set()
        self._written: set[str] = set()
        self._wrote = asyncio.Event()

    async def admit(self, store: str, connection: Connection) -> None:
        verified = self._verified  # read first, since only witnesses that answered before the check count
        if (run := await self._detector.check(store, connection)) not in verified:
            if not await self._detections.submit((store, run)):
                raise Unavailable(f"{store} may have gone back, and none of its witnesses answers")
            await self._detector.check(store, connection)
        self._report(store)
        if is_refused_when_closed(store):
            self.require_open(store)

    def require_open(self, store: str) -> None:
        if store in self._detector.closed:
            raise StoreClosed(store)

    def note_write(self, store: str) -> None:
        self._written.add(store)
        self._wrote.set()

    @contextlib.asynccontextmanager
    async def publishing(self, role: Role) -> AsyncIterator[None]:
        async with open_peers(self._settings, without=self._without) as peers:
            await self._detector.detect(peers)
            async with role.background(self._publish_all(peers)), role.background(self._publish_writes(peers)):
                yield
            await self._detector.publish(peers, peers.stores, peers.witnesses)

    async def _publish_all(self, peers: Peers) -> None:
        while True:
            await asyncio.sleep(self._every_s)
            await self._detector.publish(peers, peers.stores, peers.witnesses)
            for store in peers.stores:
                self._report(store)

    async def _publish_writes(self, peers: Peers) -> None:
        commits = TokenBucket(STEADY_S, BURST_S)
        while await self._wrote.wait():
            await asyncio.sleep(max(AFTER_WRITE_S, commits.take(time.monotonic())))
            self._wrote.clear()
            written, self._written = self._written, set()
            # A shard that has just come back may refuse this connection for a moment longer than the payments'.
            for store in written & await self._detector.publish(peers, written, peers.witnesses.keys() & {REDIS}):
                self.note_write(store)

    async def _detect(self, runs: list[tuple[str, str]]) -> list[bool]:
        """The result is kept even if the caller has given up, as a readiness check does while a witness is hung."""
        async with open_peers(self._settings, without=self._without) as peers:
            await self._detector.detect(peers)
        for store, run in runs:
            needs_witness = is_refused_when_closed(store) and peers.witnesses.keys() - {store, FILE}
            if not needs_witness or self._detector.witnesses_reached - {store}:
                self._verified |= {run}
        return [run in self._verified for _, run in runs]

    def _report(self, store: str) -> None:
        is_closed = store in self._detector.closed
        _CLOSED.labels(store).set(is_closed)
        if is_closed and store not in self._reported:
            log.error("a store has gone back, and is closed; see `tillgate restores status`", store=store)
        (self._reported.add if is_closed else self._reported.discard)(store)


def guarded(service: Service, *, publishes: bool) -> Service:
    """Wraps a role's service in a `RestoreGuard`. One that `publishes` also raises and publishes the watermarks."""

    @contextlib.asynccontextmanager
    async def serve(settings: Settings, role: Role) -> AsyncIterator[None]:
        database.guard_connections(guard := RestoreGuard(settings, role.name))
        async with guard.publishing(role) if publishes else contextlib.nullcontext(), service(settings, role):
            yield

    return serve
