"""Turns Tillgate's own log into signals, for the intents that name an account and a period."""

import asyncio
import time
from collections.abc import Iterator, Sequence

from msgspec import Struct
from prometheus_client import Gauge

from adapters.vocabulary import Step
from gateway.collections.convergence import reading
from gateway.collections.convergence.knowledge import Event, Place, Result, Signal
from gateway.collections.convergence.reading import Bookmark
from gateway.collections.convergence.store import Arrival, ConvergenceStore
from gateway.core.batcher import Batcher
from gateway.core.errors import Unavailable
from gateway.core.ids import created_ms
from gateway.core.logs import log
from gateway.events.log import PAGE_RECORDS, ShardLog, Unreadable, entry_of
from gateway.events.objects import State, Status
from gateway.events.records import PaymentRecord
from gateway.storage.database import Database

CATCH_UP_S = 3.0  # how long a request waits for the log to be read, before it is refused

# Few records hold this word, and only those are decoded.
MARK = b'"collections"'

_LOOK = "SELECT coalesce(max(position), 0), (SELECT object_id FROM log WHERE position = $1) FROM log"
_STALLED = Gauge(
    "tillgate_convergence_log_stalled", "1 while a payment log cannot be followed", ["log"], multiprocess_mode="livemax"
)


class _Progress(Struct, frozen=True):
    through: int
    end: int  # of the log, before the page was read


def arrivals_of(record: object) -> Iterator[Arrival]:
    """All that a record says of its charges. Much of it repeats earlier records, and is dropped as duplicate.

    Only captured money is success. An `unknown` is no outcome, and nor is an authorization that is still held.
    """
    if not isinstance(record, PaymentRecord) or (debt := record.intent.collections) is None:
        return
    intent, place = record.intent, Place(debt.account, debt.period)

    def arrival(charge: str, result: Result | None) -> Arrival:
        event = Event.OUTCOME if result else Event.NOTIFIED
        return Arrival(charge, Signal(event, record.at_ms, place, created_ms(charge), result, source="log"))

    for operation in record.operations:
        if operation.kind is Step.AUTHORIZE:
            yield arrival(operation.id, None)
            if operation.captured or operation.state is State.FAILED:
                yield arrival(operation.id, "success" if operation.captured else "failure")
    if intent.status is Status.CANCELED and intent.attempt:
        yield arrival(intent.attempt, "failure")
    if intent.contradicted:
        yield arrival(intent.contradicted, "success")


class LogFollower:
    """A signal that is heard twice has no effect. So any number of processes may follow a log, or read it again."""

    def __init__(self, shard: Database, store: ConvergenceStore, relayed: ShardLog | None = None) -> None:
        self._shard, self._store = shard, store
        self._source = relayed or ShardLog(shard)
        self._name = f"{shard.name} through Kafka" if relayed else shard.name
        self._turn = asyncio.Lock()
        self._stalled = False

    async def step(self) -> bool:
        """Reads one page, and says whether a whole one more is waiting."""
        progress = await self._advance()
        return progress is not None and progress.end - progress.through >= PAGE_RECORDS

    async def catch_up(self) -> bool:
        """Whether every record that was committed before this call has been dealt with."""
        deadline = time.monotonic() + CATCH_UP_S
        progress = first = await self._advance()
        while first and progress and progress.through < first.end and time.monotonic() < deadline:
            progress = await self._advance()
        return bool(first and progress and progress.through >= first.end)

    async def _advance(self) -> _Progress | None:
        async with self._turn:
            try:
                progress = await self._read_page()
            except Unavailable as fault:
                if not self._stalled:
                    log.error("a payment log cannot be followed", log=self._name, cause=fault)
                progress = None
            self._stalled = progress is None
            _STALLED.labels(self._name).set(self._stalled)
            return progress

    async def _read_page(self) -> _Progress:
        mark = await reading.bookmark(self._store.database, self._shard.name)
        [(end, object_there)] = await self._shard.fetch(_LOOK, mark.position)
        if mark.position and object_there != mark.object_id:
            log.warning("a payment log has gone back, and is being read again from its start", log=mark.log)
            mark = Bookmark(mark.log)
        arrivals: list[Arrival] = []
        last = unreadable = None
        for row in await self._source.rows(mark.position, PAGE_RECORDS) if mark.position < end else ():
            if MARK in row[1]:
                if isinstance(entry := entry_of(*row), Unreadable):
                    unreadable = entry  # it may be somebody's payment, so it is never passed over
                    break
                arrivals += arrivals_of(entry.record)
            last = row
        if last:
            mark = Bookmark(mark.log, last[0], last[2])
            await (self._store.hear(arrivals, mark) if arrivals else self._store.pass_over(mark))
        if unreadable:
            raise Unavailable(f"the record of {unreadable.object_id} at {unreadable.position}: {unreadable.cause}")
        return _Progress(mark.position, end)


class Barrier:
    """Requests that wait together share one catching up, which starts after the last of them came."""

    def __init__(self, followers: Sequence[LogFollower]) -> None:
        self._followers = followers
        self.batcher: Batcher[None, bool] = Batcher(self._catch_up, max_batch=10_000)

    async def passed(self) -> bool:
        return not self._followers or await self.batcher.submit(None)

    async def _catch_up(self, waiting: list[None]) -> list[bool]:
        return [all(await asyncio.gather(*(each.catch_up() for each in self._followers)))] * len(waiting)
