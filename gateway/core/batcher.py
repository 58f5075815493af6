"""Gathers small operations into batches, so that many share one round trip or one commit.

Each batch takes whatever queued while the last was in flight, so an idle system adds no wait. But a batch costs about
as much as ten of its items, and a moderate load would spend the whole machine on small ones. So once items come
quickly, batches are spaced out. Under a heavy load a small batch waits longer still, though only while it grows: a few
callers who each wait for their answer would gain nothing by it.
"""

import asyncio
import math
from collections.abc import Awaitable, Callable, Sequence
from time import monotonic
from typing import Generic, TypeVar

from gateway.core.errors import Unavailable
from gateway.core.logs import log

Item = TypeVar("Item")
Answer = TypeVar("Answer")

MAX_BATCH_ITEMS = 500  # beyond this a batch saves nothing more, and holds up those behind it
MAX_WAITING_ITEMS = 20_000  # five seconds at peak; admission control refuses work long before

BUSY_ITEMS_PER_S = 200  # below this, a batch for each item is cheap enough
SPACING_S = 0.004  # between a busy batcher's batches. An attempt passes through five
RATE_MEMORY_S = 0.25  # the time constant of the moving average of the rate

HEAVY_ITEMS_PER_S = 600  # from about here on, small batches would take the CPU that the log's consumers need
HEAVY_SPACING_S = 0.020  # an attempt waits for four batches in turn, so at most 80 ms in all
AMPLE_ITEMS = 40  # a batch's own cost is then a small part of the whole
GROWTH_CHECK_S = 0.004  # a batch that gains no item in this time has stopped growing
MIN_PAUSE_S = 0.001  # the event loop's timers are no finer


class Batcher(Generic[Item, Answer]):
    """Calls `run` with a list of items, for which it returns one answer each, in order.

    `item_faults` are the errors that a single item can cause. `run` must then have had no effect: the batch is
    halved and run again until the bad item fails alone. Any other error is raised to everyone in the batch.
    An item that was submitted is run even if its caller stops waiting.
    """

    def __init__(
        self,
        run: Callable[[list[Item]], Awaitable[Sequence[Answer]]],
        *,
        item_faults: tuple[type[Exception], ...] = (),
        max_batch: int = MAX_BATCH_ITEMS,
        max_waiting: int = MAX_WAITING_ITEMS,
    ) -> None:
        self._run = run
        self._item_faults = item_faults
        self._max_batch = max_batch
        self._max_waiting = max_waiting
        self._items: list[Item] = []
        self._futures: list[asyncio.Future[Answer] | None] = []
        self._worker: asyncio.Task[None] | None = None
        self._loop = asyncio.get_running_loop()
        self._items_per_s = 0.0
        self._last_batch_at = 0.0

    def submit(self, item: Item) -> asyncio.Future[Answer]:
        if len(self._items) >= self._max_waiting:
            raise Unavailable(f"more than {self._max_waiting} items are waiting for one store")
        future = self._loop.create_future()
        self._items.append(item)
        self._futures.append(future)
        if self._worker is None:
            self._worker = self._loop.create_task(self._work())
        return future

    def submit_unawaited(self, item: Item) -> None:
        """For an item whose answer and failure matter to nobody. It is dropped if too many are waiting."""
        if len(self._items) < self._max_waiting:
            self._items.append(item)
            self._futures.append(None)
            if self._worker is None:
                self._worker = self._loop.create_task(self._work())

    async def drain(self) -> None:
        """Waits until every submitted item has been run."""
        if self._worker is not None:
            await asyncio.shield(self._worker)

    async def _work(self) -> None:
        items, futures, max_batch = self._items, self._futures, self._max_batch
        try:
            while items:
                if self._items_per_s > BUSY_ITEMS_PER_S:
                    await self._let_batch_fill()
                batch, waiters = items[:max_batch], futures[:max_batch]
                del items[:max_batch], futures[:max_batch]
                self._update_rate(len(batch))
                await self._run_batch(batch, waiters)
        finally:
            self._worker = None

    async def _let_batch_fill(self) -> None:
        is_heavy, growing = self._items_per_s > HEAVY_ITEMS_PER_S, False
        while (waiting := len(self._items)) < self._max_batch:
            spacing_s = HEAVY_SPACING_S if is_heavy and growing and waiting < AMPLE_ITEMS else SPACING_S
            if (pause_s := self._last_batch_at + spacing_s - monotonic()) < MIN_PAUSE_S:
                return
            await asyncio.sleep(min(pause_s, GROWTH_CHECK_S) if is_heavy else pause_s)
            growing = len(self._items) > waiting

    def _update_rate(self, items: int) -> None:
        now = monotonic()
        decay = math.exp((self._last_batch_at - now) / RATE_MEMORY_S)
        self._items_per_s = self._items_per_s * decay + items / RATE_MEMORY_S
        self._last_batch_at = now

    async def _run_batch(self, batch: list[Item], futures: list[asyncio.Future[Answer] | None]) -> None:
        try:
            for future, answer in zip(futures, await self._run(batch), strict=True):
                if future is not None and not future.done():
                    future.set_result(answer)
        except Exception as error:  # noqa: BLE001 - raised again in each caller
            if len(batch) > 1 and isinstance(error, self._item_faults):
                middle = len(batch) // 2
                await self._run_batch(batch[:middle], futures[:middle])
                await self._run_batch(batch[middle:], futures[middle:])
                return
            if not isinstance(error, Unavailable) and not any(futures):
                log.exception("a batch failed that nobody was waiting for")
            for future in futures:
                if future is not None and not future.done():
                    future.set_exception(error)
