"""Reads payouts' records from the books' log and records one event for each, on its merchant's shard."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import msgspec
from msgspec.structs import replace

from gateway.core.clock import Clock
from gateway.core.ids import shard_of
from gateway.events.movements import Payout, PayoutRecord
from gateway.storage.database import Database
from gateway.storage.schema import Connection
from gateway.webhooks.announcing import former
from gateway.webhooks.objects import Extra, decode_extra
from gateway.webhooks.stream import Head, NewEvent, append, appending, read_head
from gateway.wire.payouts import render_payout

LOG = "books"
LAST_MS = "books, time"  # of the last record that was read, kept beside its position
BATCH_RECORDS = 500  # the shard's other events wait while a batch is written

_PAGE = "SELECT position, record FROM payout_log WHERE position > $1 ORDER BY position LIMIT $2"
_LAST_THROUGH = "SELECT position, record FROM payout_log WHERE position <= $1 ORDER BY position DESC LIMIT 1"
_TOLD = "SELECT object_id, type, extra FROM events WHERE object_id = ANY($1::text[])"
_decode = msgspec.json.Decoder(PayoutRecord).decode


def event_of(record: PayoutRecord, livemode: bool) -> NewEvent:
    def shown(payout: Payout) -> Any:
        return msgspec.to_builtins(render_payout(payout, livemode))

    payout, now = record.subject, shown(record.subject)
    name = "failed" if record.change == "returned" else record.change
    extra = Extra(shown=now, previous=former(shown(record.before), now) if record.before else None)
    return NewEvent(record.at_ms, payout.merchant, f"payout.{name}", payout.id, payout.seq, extra)


async def _renumbered(shard: Connection, events: Sequence[NewEvent]) -> list[NewEvent]:
    """Restored books use a payout's `seq` again. What its merchant has been told is dropped, and the rest counts on."""
    told: dict[str, list[tuple[str, object]]] = defaultdict(list)
    for payout, kind, extra in await shard.fetch(_TOLD, [each.object_id for each in events]):
        told[payout].append((kind, decode_extra(extra).shown))
    news = []
    for event in events:
        earlier, said = told[event.object_id], (event.type, event.extra and event.extra.shown)
        if event.seq > len(earlier) or said not in earlier:
            earlier.append(said)
            news.append(replace(event, seq=len(earlier)))
    return news


class PayoutRecorder:
    def __init__(
        self, shard: int, database: Database, books: Database, clock: Clock, livemode: bool, on_duty: Callable[[], bool]
    ) -> None:
        self._shard = shard
        self._database = database
        self._books = books
        self._clock = clock
        self._livemode = livemode
        self._on_duty = on_duty

    async def step(self) -> bool:
        """Records one batch, and says whether more may be waiting."""
        if not self._on_duty():
            return False
        place = _place_in(await read_head(self._database))
        after = await self._last_read(*place)
        if not (rows := await self._books.fetch(_PAGE, after, BATCH_RECORDS)):
            return False
        records = [_decode(body) for _, body in rows]
        events = [event_of(each, self._livemode) for each in records if shard_of(each.subject.id) == self._shard]
        # The head is locked, since at peak the payments' events would move it on before every try.
        async with appending(self._database) as connection:
            head = await read_head(connection, lock=True)
            if _place_in(head) == place:
                news, moved = await _renumbered(connection, events), {LOG: rows[-1][0], LAST_MS: records[-1].at_ms}
                await append(connection, self._shard, head, news, moved, self._clock.now_ms())
        return len(rows) == BATCH_RECORDS

    async def _last_read(self, position: int, at_ms: int) -> int:
        """Restored books give old positions to new records, which are known by their later times."""
        while rows := await self._books.fetch(_LAST_THROUGH, position):
            [(position, body)] = rows
            if _decode(body).at_ms <= at_ms:
                return int(position)
            position -= 1
        return 0


def _place_in(head: Head) -> tuple[int, int]:
    return head.positions.get(LOG, 0), head.positions.get(LAST_MS, 0)
