"""Turns Tillgate's own log into signals, for the intents that name an account and a period."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterator, Sequence

from prometheus_client import Gauge

from adapters.vocabulary import Step
from gateway.collections.convergence import queries
from gateway.collections.convergence.knowledge import Event, Place, Result, Signal
from gateway.collections.convergence.store import ConvergenceStore, IncomingSignal
from gateway.core.batcher import Batcher
from gateway.core.errors import Unavailable
from gateway.core.ids import created_ms
from gateway.core.logs import log
from gateway.events.checkpoints import START, Checkpoint
from gateway.events.compression import is_packed, unpack
from gateway.events.consumer import Consumer, LogPage, LogReader, OnLoss, OnUnreadable, ReaderPolicy
from gateway.events.log import (
    PAGE_RECORDS,
    LogEntry,
    ShardLog,
    TolerantLog,
    UnreadableEntry,
    checkpoint_at,
    decode_entry,
)
from gateway.events.objects import State, Status
from gateway.events.records import PaymentRecord
from gateway.storage.database import Database

POLICY = ReaderPolicy(
    "collections service",
    OnLoss.CLOSE_AND_WAIT,  # a restored shard may have lost somebody's payment
    OnUnreadable.STALL,  # it may be anybody's payment of an instalment, so nobody may be chased
)
CATCH_UP_S = 3.0  # how long a request waits for the log to be read, before it is refused
BUSY_RECORDS = 50  # skipped in one read because they are not instalments
BUSY_PAUSE_S = 2.0  # before the next such read, since a read costs about the same whatever its length

_MARK = b'"collections"'  # few records hold this word, and the others are not decoded

_END = "SELECT coalesce(max(position), 0) FROM log"
_IS_INSTALMENT = "SELECT collections FROM records WHERE position = $1"
_STALLED = Gauge(
    "tillgate_convergence_log_stalled", "1 while a payment log cannot be followed", ["log"], multiprocess_mode="livemax"
)


def signals_of(record: object) -> Iterator[IncomingSignal]:
    """The signals that a record gives about its charges. Many repeat earlier ones, and are dropped as duplicates.

    Only captured money is success. An `unknown` is no outcome, and nor is an authorization that is still held.
    """
    if not isinstance(record, PaymentRecord) or (debt := record.intent.collections) is None:
        return
    intent, place = record.intent, Place(debt.account, debt.period)

    def signal_for(charge: str, result: Result | None) -> IncomingSignal:
        event = Event.OUTCOME if result else Event.NOTIFIED
        return IncomingSignal(charge, Signal(event, record.at_ms, place, created_ms(charge), result, source="log"))

    for operation in record.operations:
        if operation.kind is Step.AUTHORIZE:
            yield signal_for(operation.id, None)
            if operation.captured or operation.state is State.FAILED:
                yield signal_for(operation.id, "success" if operation.captured else "failure")
    if intent.status is Status.CANCELED and intent.attempt:
        yield signal_for(intent.attempt, "failure")
    if intent.contradicted:
        yield signal_for(intent.contradicted, "success")


class _InstalmentLog(TolerantLog):
    """Returns only the records that may be of instalments, and the last one scanned, for the checkpoint."""

    def __init__(self, shard: Database, relayed: ShardLog | None) -> None:
        super().__init__(shard)
        self._relayed = relayed

    async def read(self, after: int, limit: int = PAGE_RECORDS) -> list[LogEntry | UnreadableEntry]:
        rows = await (self._relayed.rows(after, limit) if self._relayed else self._log.instalment_rows(after))
        marked = [row for row in rows[:-1] if _MARK in (text := unpack(row[1])) or is_packed(text)]
        return [decode_entry(*row) for row in (*marked, *rows[-1:])]


class LogFollower(LogReader):
    """A signal that is applied twice has no effect. So any number of processes may follow a log, or read it again."""

    def __init__(self, shard: Database, store: ConvergenceStore, relayed: ShardLog | None = None) -> None:
        self._shard, self._store = shard, store
        self._name = f"{shard.name} through Kafka" if relayed else shard.name
        self._consumer = Consumer(_InstalmentLog(shard, relayed), POLICY, PAGE_RECORDS)
        self._lock = asyncio.Lock()
        self._stalled = False
        self._through: int | None = None  # the position that the last step got to
        self._skipped = 0  # how far the last page went, if it held no signal
        self._paused_until = 0.0

    async def step(self) -> bool:
        """Reads one page, and says whether a whole one more is waiting. No answer depends on this."""
        return time.monotonic() >= self._paused_until and await self._read_under_lock(self._read_if_grown)

    async def catch_up(self) -> bool:
        """Whether every record that was committed before this call has been dealt with."""
        return await self._read_under_lock(lambda end: self._consumer.catch_up(self, end, CATCH_UP_S))

    async def checkpoint(self) -> Checkpoint:
        return await queries.checkpoint(self._store.database, self._shard.name)

    async def apply_page(self, after: Checkpoint, page: LogPage) -> None:
        last = checkpoint_at(page[-1])
        if incoming := [each for entry in page if isinstance(entry, LogEntry) for each in signals_of(entry.record)]:
            await self._store.apply_signals(incoming, {self._shard.name: last})
        else:
            await self._store.save_checkpoint(self._shard.name, last)
            self._skipped = last.position - after.position

    async def rewind(self) -> None:
        await self._store.save_checkpoint(self._shard.name, START)

    async def depends_on(self, record: UnreadableEntry) -> bool:
        return await self._shard.value(_IS_INSTALMENT, record.position) is not False

    async def _read_under_lock(self, read: Callable[[int], Awaitable[bool]]) -> bool:
        """`read` is given the log's last position. False if the log cannot be followed."""
        async with self._lock:
            try:
                result, self._stalled = await read(await self._shard.value(_END)), False
            except Unavailable as fault:
                if not self._stalled:
                    log.error("a payment log cannot be followed", log=self._name, cause=fault)
                result, self._stalled, self._through = False, True, None
            _STALLED.labels(self._name).set(self._stalled)
            return result

    async def _read_if_grown(self, end: int) -> bool:
        if end == self._through and not self._consumer.is_check_due:
            return False
        self._skipped = 0
        self._through = (await self._consumer.step(self)).checkpoint.position
        more = end - self._through >= PAGE_RECORDS
        if not more and self._skipped >= BUSY_RECORDS:
            self._paused_until = time.monotonic() + BUSY_PAUSE_S
        return more


class CatchUpBarrier:
    """Makes a request wait until every shard's log is read up to now.

    Requests that wait together share one catch-up, which starts after the last of them came.
    """

    def __init__(self, followers: Sequence[LogFollower]) -> None:
        self._followers = followers
        self.batcher: Batcher[None, bool] = Batcher(self._catch_up, max_batch=10_000)

    async def passed(self) -> bool:
        return not self._followers or await self.batcher.submit(None)

    async def _catch_up(self, waiting: list[None]) -> list[bool]:
        return [all(await asyncio.gather(*(each.catch_up() for each in self._followers)))] * len(waiting)
