"""Turns Tillgate's own log into signals, for the intents that name an account and a period."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterator, Sequence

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
from gateway.events.log import PAGE_RECORDS, Row, ShardLog, Unreadable, entry_of, is_the_one_read, time_of
from gateway.events.objects import State, Status
from gateway.events.packing import is_packed, unpack
from gateway.events.records import PaymentRecord
from gateway.storage.database import Database

CATCH_UP_S = 3.0  # how long a request waits for the log to be read, before it is refused
BUSY_RECORDS = 50  # of others' payments, passed over in one read
BUSY_REST_S = 2.0  # before the next such read, since a read costs about the same whatever its length

_MARK = b'"collections"'  # few records hold this word, and the others are not decoded

_LOOK = """
SELECT last, record, object_id FROM (SELECT coalesce(max(position), 0) AS last FROM log) AS whole
LEFT JOIN records ON position = $1
"""
_STALLED = Gauge(
    "tillgate_convergence_log_stalled", "1 while a payment log cannot be followed", ["log"], multiprocess_mode="livemax"
)


class _Progress(Struct, frozen=True):
    mark: Bookmark
    end: int  # of the log, before the page was read
    passed_over: int  # how far the page went, if it held no signal

    @property
    def through(self) -> int:
        return self.mark.position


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
        self._shard, self._store, self._relayed = shard, store, relayed
        self._name = f"{shard.name} through Kafka" if relayed else shard.name
        self._turn = asyncio.Lock()
        self._stalled = False
        self._last: _Progress | None = None
        self._resting_until = 0.0

    async def step(self) -> bool:
        """Reads one page, and says whether a whole one more is waiting. No answer depends on this."""
        if time.monotonic() < self._resting_until or (progress := await self._advance(self._read_if_grown)) is None:
            return False
        more = progress.end - progress.through >= PAGE_RECORDS
        if not more and progress.passed_over >= BUSY_RECORDS:
            self._resting_until = time.monotonic() + BUSY_REST_S
        return more

    async def catch_up(self) -> bool:
        """Whether every record that was committed before this call has been dealt with."""
        deadline = time.monotonic() + CATCH_UP_S
        progress = first = await self._advance(self._read_page)
        while first and progress and progress.through < first.end and time.monotonic() < deadline:
            progress = await self._advance(self._read_page)
        return bool(first and progress and progress.through >= first.end)

    async def _advance(self, read: Callable[[], Awaitable[_Progress]]) -> _Progress | None:
        async with self._turn:
            try:
                progress = await read()
            except Unavailable as fault:
                if not self._stalled:
                    log.error("a payment log cannot be followed", log=self._name, cause=fault)
                progress = None
            self._last, self._stalled = progress, progress is None
            _STALLED.labels(self._name).set(self._stalled)
            return progress

    async def _read_if_grown(self) -> _Progress:
        """While the log still ends at the last record that was read, the bookmark need not be fetched."""
        if last := self._last:
            end, is_intact = await self._look(last.mark)
            if is_intact and end == last.through:
                return _Progress(last.mark, end, 0)
        return await self._read_page()

    async def _look(self, mark: Bookmark) -> tuple[int, bool]:
        """Where the log ends, and whether it still holds the marked record."""
        [(end, record, object_id)] = await self._shard.fetch(_LOOK, mark.position)
        if record is None:
            return end, not mark.position
        return end, is_the_one_read(entry_of(mark.position, record, object_id), mark.object_id, mark.at_ms)

    async def _read_page(self) -> _Progress:
        mark = await reading.bookmark(self._store.database, self._shard.name)
        end, is_intact = await self._look(mark)
        if not is_intact:
            log.warning("a payment log has gone back, and is being read again from its start", log=mark.log)
            mark = Bookmark(mark.log)
        arrivals: list[Arrival] = []
        after, last, unreadable = mark.position, None, None
        for row in await self._rows(after) if after < end else ():
            if _MARK in (text := unpack(row[1])) or is_packed(text):
                if isinstance(entry := entry_of(*row), Unreadable):
                    unreadable = entry  # it may be somebody's payment, so it is never passed over
                    break
                arrivals += arrivals_of(entry.record)
            last = row
        if last:
            mark = Bookmark(mark.log, last[0], last[2], time_of(entry_of(*last)))
            await (self._store.hear(arrivals, mark) if arrivals else self._store.pass_over(mark))
        if unreadable:
            raise Unavailable(f"the record of {unreadable.object_id} at {unreadable.position}: {unreadable.cause}")
        return _Progress(mark, end, 0 if arrivals else mark.position - after)

    async def _rows(self, after: int) -> Sequence[Row]:
        if self._relayed:
            return await self._relayed.rows(after, PAGE_RECORDS)
        return await ShardLog(self._shard).sift(after)


class Barrier:
    """Requests that wait together share one catching up, which starts after the last of them came."""

    def __init__(self, followers: Sequence[LogFollower]) -> None:
        self._followers = followers
        self.batcher: Batcher[None, bool] = Batcher(self._catch_up, max_batch=10_000)

    async def passed(self) -> bool:
        return not self._followers or await self.batcher.submit(None)

    async def _catch_up(self, waiting: list[None]) -> list[bool]:
        return [all(await asyncio.gather(*(each.catch_up() for each in self._followers)))] * len(waiting)
