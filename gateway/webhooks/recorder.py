"""Reads a shard's log and records its events, each once, however often a record is read."""

import asyncio
from collections import OrderedDict
from collections.abc import Awaitable, Sequence
from typing import Protocol

from prometheus_client import Counter, Gauge

from gateway.core.clock import Clock
from gateway.core.priority import Throttle
from gateway.events.log import Entry, still_holds
from gateway.events.records import Record
from gateway.storage.database import Database
from gateway.webhooks.announcing import Story
from gateway.webhooks.history import histories
from gateway.webhooks.stream import Head, NewEvent, append, appending, end_stalled_appends, read_head

BATCH_RECORDS = 2_000  # no delivery starts while a batch is being worked on, which takes some 30 ms
# Each batch costs a commit and a few queries whatever its size. So after one of this many records, more are awaited.
BUSY_RECORDS = 40
GATHER_S = 0.1
# Of each shard, at about 3 kB each. A story that has been forgotten is read again from the log.
KEPT_STORIES = 5_000  # a second at peak, or many more of a buyer's steps at an ordinary rate
KEPT_IN_FLIGHT = 40_000  # those with a call in flight, which are sure to go on: the providers' deadline at peak

_EVENTS = Counter("tillgate_events", "Events recorded", ["shard"])
_LAG = Gauge("tillgate_event_lag_seconds", "The age of the last log record read, or 0 if there was none", ["shard"])


class Log(Protocol):
    """It gives records in order, with their positions in the shard's log, and may repeat those that it has given."""

    @property
    def name(self) -> str: ...
    def read(self, after: int, limit: int) -> Awaitable[Sequence[Entry]]: ...


class Recorder:
    def __init__(self, shard: int, database: Database, log: Log, clock: Clock) -> None:
        self._shard = shard
        self._database = database
        self._log = log
        self._clock = clock
        self._throttle = Throttle()
        self._head: Head | None = None  # while it is known, the stories agree with it
        self._at_rest: OrderedDict[str, Story] = OrderedDict()  # in each, the longest unheard of comes first
        self._in_flight: OrderedDict[str, Story] = OrderedDict()

    async def step(self) -> bool:
        """Records one batch, and says whether more may be waiting."""
        head, self._head = self._head, None
        if head is None:
            self._at_rest.clear()
            self._in_flight.clear()
            await end_stalled_appends(self._database)  # one may be why the last step failed
            head = await read_head(self._database)
        limit = self._throttle.start_page(BATCH_RECORDS)
        entries = await self._log.read(head.positions.get(self._log.name, 0), limit)
        lag_ms = self._clock.now_ms() - entries[-1].record.at_ms if entries else 0
        _LAG.labels(self._shard).set(lag_ms / 1_000)
        if not entries:
            self._head = head
            return False
        self._head = await self._record(head, entries)
        for stories, most in ((self._at_rest, KEPT_STORIES), (self._in_flight, KEPT_IN_FLIGHT)):
            for _ in range(len(stories) - most):
                stories.popitem(last=False)
        await self._throttle.after_page(len(entries))
        if self._head and BUSY_RECORDS <= len(entries) < limit:
            await asyncio.sleep(GATHER_S)
        return self._head is None or len(entries) == limit

    async def _record(self, head: Head, entries: Sequence[Entry]) -> Head | None:
        position = head.positions.get(self._log.name, 0)
        stories = await self._stories(entries, position)
        events = []
        for entry in entries:
            record = entry.record
            if entry.position <= position or not isinstance(record, Record):
                continue
            position, subject = entry.position, record.subject
            for ordinal, each in enumerate(stories[subject.id].hear(record)):
                kind, extra = each.type, each.view.extra(each.type, each.previous)
                events.append(
                    NewEvent(record.at_ms, subject.merchant, kind, each.object_id, each.seq, extra, position, ordinal)
                )
        for owner, story in stories.items():
            (self._in_flight if story.in_flight else self._at_rest)[owner] = story
        # A restored shard gives lost positions to other merchants' records, which these events would then show.
        # No connection outlives a restore, so the check and the append share one.
        last = entries[-1]
        async with appending(self._database) as shard:
            if not await still_holds(shard, last.position, last.record.subject.id, last.record.at_ms):
                return None
            moved = await append(shard, self._shard, head, events, {self._log.name: position}, self._clock.now_ms())
        if moved is not None:
            _EVENTS.labels(self._shard).inc(len(events))
        return moved

    async def _stories(self, entries: Sequence[Entry], read_through: int) -> dict[str, Story]:
        """Takes out each entry's story, as it stood at that position. A new or a recent one needs no query."""
        stories, forgotten = {}, []
        for entry in entries:
            subject = entry.record.subject
            if (owner := subject.id) not in stories:
                story = self._in_flight.pop(owner, None) or self._at_rest.pop(owner, None)
                stories[owner] = story or Story()
                if story is None and (subject.seq > 1 or entry.position <= read_through):
                    forgotten.append(owner)
        if forgotten:
            for owner, history in (await histories(self._database, forgotten, read_through)).items():
                stories[owner].resume(history.records, [(each.object_id, each.seq) for each in history.events])
        return stories
