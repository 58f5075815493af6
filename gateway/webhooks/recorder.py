"""Reads a shard's log and records its events, each once, however often a record is read."""

import asyncio
from collections import OrderedDict
from collections.abc import Sequence

from msgspec.structs import replace
from prometheus_client import Counter, Gauge

from gateway.core.clock import Clock
from gateway.events.checkpoints import Checkpoint
from gateway.events.consumer import Consumer, LogPage, LogReader, OnLoss, OnUnreadable, ReaderPolicy
from gateway.events.log import Log, LogEntry, UnreadableEntry, checkpoint_at, contains_checkpoint
from gateway.events.parked_objects import ParkedObject, ParkedObjectStore
from gateway.events.records import Record
from gateway.webhooks.event_rules import EventTimeline
from gateway.webhooks.event_store import NewEvent, StreamHead, append, appending, end_stalled_appends, read_head
from gateway.webhooks.history import EventHistory, histories
from gateway.webhooks.seq_floors import SeqFloor, seq_floors

POLICY = ReaderPolicy(
    "dispatcher",
    OnLoss.RELOAD,  # the events and their checkpoint are in the shard, and go back with it
    OnUnreadable.PARK,  # an object's events are in order, so its own wait, and nobody else's
)
BATCH_RECORDS = 2_000  # no delivery starts while a batch is being worked on, which takes some 30 ms
# Each batch costs a commit and a few queries whatever its size. So after one of this many records, more are awaited.
BUSY_RECORDS = 40
GATHER_S = 0.1
# Timelines cached for each shard, at about 3 kB each. One that was evicted is rebuilt from the log.
CACHED_TIMELINES = 5_000  # a second at peak, or many more of a buyer's steps at an ordinary rate
CACHED_IN_FLIGHT = 40_000  # those with a call in flight, which will get another record: one deadline's worth at peak

_EVENTS = Counter("tillgate_events", "Events recorded", ["shard"])
_LAG = Gauge("tillgate_event_lag_seconds", "The age of the last log record read, or 0 if there was none", ["shard"])


class _Inconsistent(Exception):
    """An object's events cannot be derived, because one of its records is missing or damaged."""


class Recorder(LogReader):
    def __init__(self, shard: int, source: Log, clock: Clock) -> None:
        self._shard = shard
        self._database = source.database
        self._name = source.name
        self._clock = clock
        self._consumer = Consumer(source, POLICY, BATCH_RECORDS)
        self._parking = ParkedObjectStore(POLICY.reader, source.name)
        self._head: StreamHead | None = None  # while it is set, the caches and `_parked` agree with it
        self._parked: dict[str, ParkedObject] = {}
        self._floor: SeqFloor | None = None
        self._at_rest: OrderedDict[str, EventTimeline] = OrderedDict()  # both caches are least recently used first
        self._in_flight: OrderedDict[str, EventTimeline] = OrderedDict()

    async def step(self) -> bool:
        """Records one batch, and says whether more may be waiting."""
        progress = await self._consumer.step(self)
        at_ms = progress.checkpoint.at_ms if progress.records else None
        _LAG.labels(self._shard).set(0 if at_ms is None else (self._clock.now_ms() - at_ms) / 1_000)
        await self._consumer.pause()
        if self._head is None or progress.more:
            return True
        if progress.records >= BUSY_RECORDS:
            await asyncio.sleep(GATHER_S)
        return False

    def stand_by(self) -> None:
        self._head = None
        self._consumer.stand_by()

    async def checkpoint(self) -> Checkpoint:
        if self._head is None:
            self._at_rest.clear()
            self._in_flight.clear()
            await end_stalled_appends(self._database)  # one may be why the last step failed
            head = await read_head(self._database)
            self._parked = {each.object_id: each for each in await self._parking.list_parked(self._database)}
            self._floor = next(iter(await seq_floors(self._database)), None)
            self._head = head
        return self._head.checkpoint(self._name)

    async def rewind(self) -> None:
        self._head = None

    async def list_parked(self) -> list[ParkedObject]:
        return list(self._parked.values())

    async def apply_page(self, after: Checkpoint, page: LogPage) -> None:
        head, self._head = self._head, None
        assert head is not None
        timelines, parking = await self._timelines(page, after.position)
        events: list[NewEvent] = []
        position = after.position
        for entry in page:
            if entry.position <= position:
                continue
            position = entry.position
            if isinstance(entry, UnreadableEntry):
                timelines.pop(entry.object_id, None)
                parking.setdefault(entry.object_id, ParkedObject(entry.object_id, position, entry.cause))
            elif (timeline := timelines.get(owner := entry.record.subject.id)) is not None:
                try:
                    events += _events_of(timeline, entry, self._floor)
                except _Inconsistent as fault:
                    del timelines[owner]
                    parking[owner] = ParkedObject(owner, position, str(fault))
        self._cache(timelines)
        newly_parked = [each for each in parking.values() if each.object_id not in self._parked]
        last = checkpoint_at(page[-1])
        reached = {self._name: last} if last.position > after.position else {}
        # A restored shard gives lost positions to other merchants' records, which these events would then show.
        # No connection outlives a restore, so the check and the append share one.
        async with appending(self._database) as shard:
            if not await contains_checkpoint(shard, last):
                return
            if (moved := await append(shard, self._shard, head, events, reached, self._clock.now_ms())) is None:
                return
            await self._parking.park(shard, newly_parked)
        self._parked |= {each.object_id: each for each in newly_parked}
        self._head = moved
        _EVENTS.labels(self._shard).inc(len(events))

    async def retry_parked(self, parked: ParkedObject, records: Sequence[LogEntry], through: Checkpoint) -> bool:
        owner, head, events = parked.object_id, self._head, []
        if head is None or self._parked.get(owner) != parked:  # another dispatcher has been at work
            return False
        try:
            timeline = _resumed((await histories(self._database, [owner], parked.position - 1)).get(owner))
            for entry in records:
                if entry.position >= parked.position:
                    late_for = owner, entry.record.subject.seq
                    derived = _events_of(timeline, entry, self._floor)
                    events += [replace(each, position=0, late_for=late_for) for each in derived]
        except _Inconsistent:
            return False
        self._head = None
        async with appending(self._database) as shard:
            if (moved := await append(shard, self._shard, head, events, {}, self._clock.now_ms())) is None:
                return False
            await self._parking.release(shard, owner)
        del self._parked[owner]
        self._head = moved
        _EVENTS.labels(self._shard).inc(len(events))
        return True

    async def _timelines(
        self, page: LogPage, read_through: int
    ) -> tuple[dict[str, EventTimeline], dict[str, ParkedObject]]:
        """Takes each object's timeline, as of `read_through`, from the cache or the log. Also returns what to park.

        A new or a cached object needs no query. One that is already parked is in neither result.
        """
        timelines, uncached, parking = {}, [], {}
        for entry in page:
            if isinstance(entry, UnreadableEntry):
                self._in_flight.pop(entry.object_id, None)
                self._at_rest.pop(entry.object_id, None)
            elif (owner := (subject := entry.record.subject).id) not in timelines and owner not in self._parked:
                timeline = self._in_flight.pop(owner, None) or self._at_rest.pop(owner, None)
                timelines[owner] = timeline or EventTimeline()
                if timeline is None and (subject.seq > 1 or entry.position <= read_through):
                    uncached.append(owner)
        for owner, history in (await histories(self._database, uncached, read_through)).items() if uncached else ():
            try:
                timelines[owner] = _resumed(history)
            except _Inconsistent as fault:
                del timelines[owner]
                parking[owner] = ParkedObject(owner, read_through + 1, str(fault))
        return timelines, parking

    def _cache(self, timelines: dict[str, EventTimeline]) -> None:
        for owner, timeline in timelines.items():
            (self._in_flight if timeline.in_flight else self._at_rest)[owner] = timeline
        for kept, most in ((self._at_rest, CACHED_TIMELINES), (self._in_flight, CACHED_IN_FLIGHT)):
            for _ in range(len(kept) - most):
                kept.popitem(last=False)


def _resumed(history: EventHistory | None) -> EventTimeline:
    timeline = EventTimeline()
    if history:
        if history.unreadable:
            raise _Inconsistent(f"its earlier record at {history.unreadable[0]} cannot be read")
        try:
            timeline.resume(history.records, [(each.object_id, each.seq) for each in history.events])
        except KeyError as missing:
            raise _Inconsistent(f"no earlier record has {missing}") from None
    return timeline


def _events_of(timeline: EventTimeline, entry: LogEntry, floor: SeqFloor | None) -> list[NewEvent]:
    record, events = entry.record, []
    if not isinstance(record, Record):
        return []
    try:
        derived = timeline.apply(record, floor)
    except KeyError as missing:
        raise _Inconsistent(f"no earlier record has {missing}") from None
    for ordinal, each in enumerate(derived):
        kind, merchant, extra = each.type, record.subject.merchant, each.view.extra(each.type, each.previous)
        events.append(NewEvent(record.at_ms, merchant, kind, each.object_id, each.seq, extra, entry.position, ordinal))
    return events
