"""Reads payouts' records from the books' log and records one event for each, on its merchant's shard."""

from collections.abc import Callable
from typing import Any

import msgspec

from gateway.core.clock import Clock
from gateway.core.ids import shard_of
from gateway.events.movements import Payout, PayoutRecord
from gateway.storage.database import Database
from gateway.webhooks.announcing import former
from gateway.webhooks.objects import Extra
from gateway.webhooks.stream import NewEvent, append, read_head
from gateway.wire.payouts import render_payout

LOG = "books"
BATCH_RECORDS = 500  # the shard's other events wait while a batch is written

_PAGE = "SELECT position, record FROM payout_log WHERE position > $1 ORDER BY position LIMIT $2"
_decode = msgspec.json.Decoder(PayoutRecord).decode


def event_of(record: PayoutRecord, livemode: bool) -> NewEvent:
    def shown(payout: Payout) -> Any:
        return msgspec.to_builtins(render_payout(payout, livemode))

    payout, now = record.subject, shown(record.subject)
    name = "failed" if record.change == "returned" else record.change
    extra = Extra(shown=now, previous=former(shown(record.before), now) if record.before else None)
    return NewEvent(record.at_ms, payout.merchant, f"payout.{name}", payout.id, payout.seq, payout.id, 0, extra)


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
        after = (await read_head(self._database)).positions.get(LOG, 0)
        if not (rows := await self._books.fetch(_PAGE, after, BATCH_RECORDS)):
            return False
        records = [_decode(body) for _, body in rows]
        events = [event_of(each, self._livemode) for each in records if shard_of(each.subject.id) == self._shard]
        # The head is locked, since at peak the payments' events would move it on before every try.
        async with self._database.transaction() as connection:
            await connection.execute("SET LOCAL idle_in_transaction_session_timeout = '5s'")
            head = await read_head(connection, lock=True)
            if head.positions.get(LOG, 0) == after:
                await append(connection, self._shard, head, events, {LOG: rows[-1][0]}, self._clock.now_ms())
        return len(rows) == BATCH_RECORDS
