"""Reads a shard's log and records its events, each once, however often a record is read."""

import asyncio
from collections import OrderedDict
from collections.abc import Awaitable, Sequence
from typing import Protocol

import asyncpg
from prometheus_client import Counter, Gauge

from gateway.core.clock import Clock
from gateway.core.priority import Throttle
from gateway.events.log import Entry
from gateway.events.records import PaymentRecord, Record, decode_record
from gateway.storage.database import Database
from gateway.webhooks.announcing import Story
from gateway.webhooks.stream import Head, NewEvent, append, read_head

BATCH_RECORDS = 500  # no delivery starts while a batch is being worked on
# Each batch costs a commit and a few queries whatever its size. So after one of this many records, more are awaited.
BUSY_RECORDS = 40
GATHER_S = 0.1
KEPT_STORIES = 5_000  # of each shard, at about 5 kB each. A second at peak, by when most have had their last record

_HISTORIES = """
SELECT record FROM unnest($1::text[], $2::integer[]) AS wanted (id, below), LATERAL (
    SELECT record FROM records WHERE object_id = wanted.id AND seq < wanted.below ORDER BY seq OFFSET 0) AS earlier
"""
_LATEST = """
SELECT owner, owner_seq, object_id, seq FROM unnest($1::text[]) AS wanted (id), LATERAL (
    SELECT owner, owner_seq, object_id, seq FROM events WHERE object_id = wanted.id ORDER BY seq DESC LIMIT 1) AS latest
"""
_EVENTS = Counter("tillgate_events", "Events recorded", ["shard"])
_LAG = Gauge("tillgate_event_lag_seconds", "The age of the last log record read, or 0 if there was none", ["shard"])


class Log(Protocol):
    """It may repeat records, but gives each object's in order."""

    @property
    def name(self) -> str: ...
    def read(self, after: int, limit: int) -> Awaitable[Sequence[Entry]]: ...


class _Account:
    """A story, and how much of it is in the events table."""

    __slots__ = ("recorded_through", "seqs", "story")

    def __init__(self) -> None:
        self.story = Story()
        self.seqs: dict[str, int] = {}
        self.recorded_through = 0


class Recorder:
    def __init__(self, shard: int, database: Database, log: Log, clock: Clock) -> None:
        self._shard = shard
        self._database = database
        self._log = log
        self._clock = clock
        self._throttle = Throttle()
        self._head: Head | None = None  # while it is known, the accounts agree with it
        self._accounts: OrderedDict[str, _Account] = OrderedDict()

    async def step(self) -> bool:
        """Records one batch, and says whether more may be waiting."""
        head, self._head = self._head, None
        if head is None:
            self._accounts.clear()
            head = await read_head(self._database)
        limit = self._throttle.start_page(BATCH_RECORDS)
        entries = await self._log.read(head.positions.get(self._log.name, 0), limit)
        lag_ms = self._clock.now_ms() - entries[-1].record.at_ms if entries else 0
        _LAG.labels(self._shard).set(lag_ms / 1_000)
        if not entries:
            self._head = head
            return False
        try:
            self._head = await self._record(head, entries, trust_first_records=True)
        except asyncpg.UniqueViolationError:  # an object's first record has come again
            self._accounts.clear()
            self._head = await self._record(head, entries, trust_first_records=False)
        while len(self._accounts) > KEPT_STORIES:
            self._accounts.popitem(last=False)
        await self._throttle.after_page(len(entries))
        if self._head and BUSY_RECORDS <= len(entries) < limit:
            await asyncio.sleep(GATHER_S)
        return self._head is None or len(entries) == limit

    async def _record(self, head: Head, entries: Sequence[Entry], trust_first_records: bool) -> Head | None:
        records = [entry.record for entry in entries if isinstance(entry.record, Record)]
        await self._recall(records, trust_first_records)
        events = []
        for record in records:
            subject = record.subject
            merchant, owner, owner_seq = subject.merchant, subject.id, subject.seq
            account = self._accounts[owner]
            if owner_seq <= account.story.seq:
                continue
            announcements = account.story.hear(record)
            for each in announcements if owner_seq > account.recorded_through else ():
                seq = account.seqs[each.object_id] = account.seqs.get(each.object_id, 0) + 1
                extra = each.view.extra(each.previous)
                events.append(NewEvent(record.at_ms, merchant, each.type, each.object_id, seq, owner, owner_seq, extra))
        position = {self._log.name: entries[-1].position}
        moved = await append(self._database, self._shard, head, events, position, self._clock.now_ms())
        if moved is not None:
            _EVENTS.labels(self._shard).inc(len(events))
        return moved

    async def _recall(self, records: list[Record], trust_first_records: bool) -> None:
        """Brings each record's story up to the record before it. A new or a recent one needs no query."""
        firsts = {each.id: each.seq for each in [record.subject for record in reversed(records)]}
        cold = {}
        for owner, seq in firsts.items():
            account = self._accounts.get(owner)
            if account is not None and seq <= account.story.seq + 1:
                self._accounts.move_to_end(owner)
                continue
            self._accounts[owner] = _Account()
            if seq > 1 or not trust_first_records:
                cold[owner] = seq
        if not cold:
            return
        earlier = [decode_record(row[0]) for row in await self._database.fetch(_HISTORIES, [*cold], [*cold.values()])]
        for record in sorted(earlier, key=lambda each: each.subject.seq):
            self._accounts[record.subject.id].story.hear(record)
        objects = set(cold)
        for record in (*earlier, *records):
            if isinstance(record, PaymentRecord) and record.intent.id in cold:
                objects.update([each.id for each in record.operations], [each.id for each in record.disputes])
        for owner, owner_seq, object_id, seq in await self._database.fetch(_LATEST, list(objects)):
            account = self._accounts[owner]
            account.seqs[object_id] = seq
            account.recorded_through = max(account.recorded_through, owner_seq)
