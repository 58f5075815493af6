"""Reads payouts' records from the books' log and records their events, on its merchant's shard."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import msgspec
from msgspec.structs import replace

from gateway.core.clock import Clock
from gateway.core.ids import shard_of
from gateway.events.books_records import Payout, PayoutRecord
from gateway.events.checkpoints import START, Checkpoint
from gateway.events.consumer import Consumer, LogPage, LogReader, OnLoss, OnUnreadable, ReaderPolicy
from gateway.events.log import (
    LogEntry,
    TolerantLog,
    UnreadableEntry,
    checkpoint_at,
    contains_checkpoint,
    decode_entry,
    subject_of,
)
from gateway.events.parked_objects import ParkedObject, ParkedObjectStore
from gateway.storage.connection import Connection
from gateway.storage.database import Database
from gateway.webhooks.event_rules import previous_attributes
from gateway.webhooks.event_store import NewEvent, append, appending, read_head
from gateway.webhooks.event_types import PAYOUT_RECONCILED
from gateway.webhooks.objects import EventExtra, decode_extra
from gateway.wire.payouts import render_payout

POLICY = ReaderPolicy(
    "dispatcher",
    OnLoss.CLOSE_AND_REWIND,  # restored books have lost a payout. While closed, they still update others
    OnUnreadable.PARK,  # a payout's events are in order, so its own wait, and nobody else's
)
BATCH_RECORDS = 500  # the shard's other events wait while a batch is written

_LOG_END = 2**63 - 1
_PAGE = """
SELECT position, record, object_id FROM payout_log WHERE position > $1 AND position <= $2 ORDER BY position LIMIT $3
"""
_RECORDS_OF = "SELECT position, record, object_id FROM payout_log WHERE object_id = $1 AND position + 0 <= $2"
_RECORDED_EVENTS = "SELECT object_id, type, extra FROM events WHERE object_id = ANY($1::text[])"
# The fields by which two events of a payout are compared. The rest of its shape may differ between releases.
_COMPARED_FIELDS = ("status", "amount", "arrival_date", "destination", "failure_code")


class _PayoutLog(TolerantLog):
    """The part of the books' log that the dispatcher may read. Its writers hold a lock, so every gap is final."""

    async def read(self, after: int, limit: int = BATCH_RECORDS) -> list[LogEntry | UnreadableEntry]:
        return [decode_entry(*row) for row in await self.database.fetch(_PAGE, after, _LOG_END, limit)]

    async def records_of(self, object_id: str, through: int) -> list[LogEntry | UnreadableEntry]:
        rows = await self.database.fetch(_RECORDS_OF, object_id, through)
        return sorted((decode_entry(*row) for row in rows), key=lambda each: each.position)

    async def contains_checkpoint(self, checkpoint: Checkpoint) -> bool:
        return await contains_checkpoint(self.database, checkpoint, _PAGE)


def event_of(record: PayoutRecord, livemode: bool) -> NewEvent:
    def shown(payout: Payout) -> Any:
        return msgspec.to_builtins(render_payout(payout, livemode))

    payout, now = record.subject, shown(record.subject)
    name = "failed" if record.change == "returned" else record.change
    extra = EventExtra(shown=now, previous=previous_attributes(shown(record.before), now) if record.before else None)
    return NewEvent(record.at_ms, payout.merchant, f"payout.{name}", payout.id, payout.seq, extra)


def _content_of(event_type: str, extra: EventExtra | None) -> list[object]:
    return [event_type, *map(((extra and extra.shown) or {}).get, _COMPARED_FIELDS)]


async def _renumbered(shard: Connection, events: Sequence[NewEvent]) -> list[NewEvent]:
    """Restored books reuse a payout's `seq`. So this drops events already recorded, and numbers the rest anew."""
    recorded: dict[str, list[list[object]]] = defaultdict(list)
    for payout, kind, extra in await shard.fetch(_RECORDED_EVENTS, [each.object_id for each in events]):
        recorded[payout].append(_content_of(kind, decode_extra(extra)))
    renumbered = []
    for event in events:
        earlier, content = recorded[event.object_id], _content_of(event.type, event.extra)
        if event.seq > sum(kind != PAYOUT_RECONCILED for kind, *_ in earlier) or content not in earlier:
            # A payout's balance transactions can be listed from the moment that it is made.
            for kind in (event.type, PAYOUT_RECONCILED) if event.type == "payout.created" else (event.type,):
                earlier.append(_content_of(kind, event.extra))
                renumbered.append(replace(event, type=kind, seq=len(earlier)))
    return renumbered


class PayoutRecorder(LogReader):
    def __init__(
        self,
        shard: int,
        database: Database,
        books: Database,
        clock: Clock,
        livemode: bool,
        is_leader: Callable[[], bool],
    ) -> None:
        self._shard = shard
        self._database = database
        self._name = books.name
        self._consumer = Consumer(_PayoutLog(books), POLICY, BATCH_RECORDS)
        self._parking = ParkedObjectStore(POLICY.reader, books.name)
        self._clock = clock
        self._livemode = livemode
        self._is_leader = is_leader

    async def step(self) -> bool:
        """Records one batch, and says whether more may be waiting."""
        if not self._is_leader():
            self._consumer.stand_by()
            return False
        progress = await self._consumer.step(self)
        await self._consumer.pause()
        return progress.more

    async def checkpoint(self) -> Checkpoint:
        return (await read_head(self._database)).checkpoint(self._name)

    async def apply_page(self, after: Checkpoint, page: LogPage) -> None:
        ours = [each for each in page if shard_of(subject_of(each)) == self._shard]
        await self._record(after, ours, checkpoint_at(page[-1]))

    async def rewind(self) -> None:
        """Goes back to the start, since only the recorded events can show which records are new."""
        await self._record(await self.checkpoint(), (), START)

    async def list_parked(self) -> list[ParkedObject]:
        return await self._parking.list_parked(self._database)

    async def retry_parked(self, parked: ParkedObject, records: Sequence[LogEntry], through: Checkpoint) -> bool:
        return await self._record(through, records, through, releasing=parked.object_id)

    async def _record(
        self, after: Checkpoint, page: LogPage, reached: Checkpoint, releasing: str | None = None
    ) -> bool:
        """False, with nothing written, if another dispatcher has moved the checkpoint."""
        # The head is locked, since at peak the payments' events would move it on before every try.
        async with appending(self._database) as connection:
            head = await read_head(connection, lock=True)
            if head.checkpoint(self._name) != after:
                return False
            if releasing:
                await self._parking.release(connection, releasing)
            held, events = {each.object_id for each in await self._parking.list_parked(connection)}, []
            for entry in page:
                if subject_of(entry) in held:
                    continue
                if isinstance(entry, UnreadableEntry):
                    held.add(entry.object_id)
                    await self._parking.park(connection, [ParkedObject(entry.object_id, entry.position, entry.cause)])
                elif isinstance(entry.record, PayoutRecord):
                    events.append(event_of(entry.record, self._livemode))
            renumbered = await _renumbered(connection, events)
            await append(connection, self._shard, head, renumbered, {self._name: reached}, self._clock.now_ms())
        return True
