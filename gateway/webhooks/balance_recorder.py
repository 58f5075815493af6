"""Records a `balance.available` event, on the merchant's shard, for each rise in a balance that the poster noted."""

from collections.abc import Callable

import msgspec

from gateway.core.clock import Clock
from gateway.core.ids import shard_of
from gateway.events.checkpoints import Checkpoint
from gateway.storage.database import Database
from gateway.webhooks.event_store import NewEvent, append, appending, read_head
from gateway.webhooks.event_types import BALANCE_AVAILABLE
from gateway.webhooks.objects import EventExtra
from gateway.webhooks.seq_floors import seq_floors
from gateway.wire.balance_shapes import render_balance

SOURCE = "balances"
BATCH_ROWS = 500  # the shard's other events wait while a batch is written

_PAGE = "SELECT position, at_ms, merchant, funds FROM balance_increases WHERE position > $1 ORDER BY position LIMIT $2"
_LAST_SEQS = """
SELECT merchant, coalesce((SELECT max(seq) FROM events WHERE object_id = wanted.merchant), 0)
FROM unnest($1::text[]) AS wanted (merchant)
"""
_decode_funds = msgspec.json.Decoder(list[tuple[str, int, int]]).decode


class BalanceRecorder:
    """A balance has no id, so its events take their `object_id` and `seq` from its merchant."""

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
        self._books = books
        self._clock = clock
        self._livemode = livemode
        self._is_leader = is_leader

    async def step(self) -> bool:
        """Records one batch, and says whether more may be waiting."""
        if not self._is_leader():
            return False
        after = (await read_head(self._database)).checkpoint(SOURCE)
        if not (rows := await self._books.fetch(_PAGE, after.position, BATCH_ROWS)):
            return False
        ours = [row for row in rows if shard_of(row["merchant"]) == self._shard]
        async with appending(self._database) as connection:
            head = await read_head(connection, lock=True)
            if head.checkpoint(SOURCE) != after:  # another dispatcher has recorded them
                return True
            found = await connection.fetch(_LAST_SEQS, [row["merchant"] for row in ours])
            seqs, events = {row[0]: row[1] for row in found}, []
            for floor in await seq_floors(connection):
                seqs = {merchant: max(seq, floor.for_object(merchant)) for merchant, seq in seqs.items()}
            for _, at_ms, merchant, funds in ours:
                seqs[merchant] += 1
                extra = EventExtra(shown=msgspec.to_builtins(render_balance(_decode_funds(funds), self._livemode)))
                events.append(NewEvent(at_ms, merchant, BALANCE_AVAILABLE, merchant, seqs[merchant], extra))
            await append(connection, self._shard, head, events, {SOURCE: Checkpoint(rows[-1][0])}, self._clock.now_ms())
        return len(rows) == BATCH_ROWS
