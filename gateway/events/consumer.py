"""The consumer that follows a log for any reader. It pages, throttles, and checks that the log was not restored.

A `LogReader` applies each page, and commits the result together with its checkpoint. Its `ReaderPolicy` says what
happens when the checkpoint is lost in a restore, and when a record cannot be decoded.
"""

import asyncio
import contextlib
import math
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from enum import Enum, auto
from typing import NoReturn, cast

from msgspec import Struct
from prometheus_client import Gauge

from gateway.core.errors import Unavailable
from gateway.core.logs import log
from gateway.core.throttle import Throttle
from gateway.events.checkpoints import Checkpoint
from gateway.events.log import WRITER_WAITS_S, Log, LogEntry, UnreadableEntry, checkpoint_at
from gateway.events.parked_objects import ParkedObject
from gateway.storage.restores.losses import StoreClosed
from gateway.storage.restores.lost_records import report_lost_record

CHECK_S = 5.0  # between checks that an idle log has not been restored
BLOCKED_RETRY_S = 1.0  # between tries of a blocked reader, since each may read a whole page for nothing
RETRY_PARKED_S = 5.0  # between retries of parked records
RETRIES_AT_ONCE = 50  # objects. Each costs a query, and new records wait meanwhile

_LOST_CHECKPOINT = Gauge(
    "tillgate_log_went_back", "1 while a log lacks records that were read from it", ["log"], multiprocess_mode="livemax"
)
_UNREADABLE = Gauge(
    "tillgate_unreadable_records",
    "Objects that a reader has parked or is stalled on, because it cannot read a record of theirs",
    ["reader", "log"],
    multiprocess_mode="livemax",
)

LogPage = Sequence[LogEntry | UnreadableEntry]


class OnLoss(Enum):
    """What to do when a restore has removed the checkpoint's record from the log."""

    RELOAD = auto()  # the stored checkpoint was restored with the log, so only the copy in memory is stale
    CLOSE_AND_WAIT = auto()  # close the log's store, and rewind once operators have reopened it
    CLOSE_AND_REWIND = auto()  # close it, and rewind at once


class OnUnreadable(Enum):
    """What to do with a record that cannot be decoded. Either way, it is retried until it can be."""

    PARK = auto()  # the record's object waits, and all others go on
    STALL = auto()  # nothing after it is read


class ReaderPolicy(Struct, frozen=True):
    reader: str
    on_loss: OnLoss
    on_unreadable: OnUnreadable


class LogReader(ABC):
    """What one consumer does with the records, and where it stores its checkpoint."""

    @abstractmethod
    async def checkpoint(self) -> Checkpoint:
        """The last record that has been applied."""

    @abstractmethod
    async def apply_page(self, after: Checkpoint, page: LogPage) -> None:
        """Commits the page's effects together with the checkpoint of its last record. A page is never empty."""

    @abstractmethod
    async def rewind(self) -> None:
        """Moves the checkpoint back to a record that the log still has."""

    async def depends_on(self, record: UnreadableEntry) -> bool:
        """For a reader that stalls: False only if it is certain that it can skip the record."""
        return True

    async def list_parked(self) -> Sequence[ParkedObject]:
        """For a reader that parks: the objects that it has parked."""
        raise NotImplementedError

    async def retry_parked(self, parked: ParkedObject, records: Sequence[LogEntry], through: Checkpoint) -> bool:
        """For a reader that parks: applies an object's records, now all readable. False if it stays parked."""
        raise NotImplementedError


class ReadProgress(Struct, frozen=True):
    checkpoint: Checkpoint
    records: int
    more: bool  # more records may be waiting


class PageSizer:
    """Chooses each page's size, so that reading neither slows payments nor keeps timing out on large records."""

    def __init__(self, most_records: int) -> None:
        self.throttle = Throttle()
        self._most_records = self._records = most_records

    @contextlib.contextmanager
    def page(self, *, throttled: bool = True) -> Iterator[int]:
        """Yields how many records to read. A page that fails makes the next one smaller."""
        limit = self.throttle.start_page(self._records) if throttled else self._records
        try:
            yield limit
        except Unavailable:
            self._records = max(limit // 4, 1)  # a page of very large records can be what took too long
            raise
        self._records = min(self._records * 2, self._most_records)


class Consumer:
    def __init__(self, source: Log, policy: ReaderPolicy, page_records: int) -> None:
        self.source = source
        self._policy = policy
        self._page_sizer = PageSizer(page_records)
        self._lost_checkpoint = _LOST_CHECKPOINT.labels(source.name)
        self._unreadable = _UNREADABLE.labels(policy.reader, source.name)
        self._is_lost = False
        self._check_at = self._retry_at = self._blocked_until = 0.0
        self._blocked_by = ""
        self._retried_through = ""  # an object's id
        self._last_records = 0

    @property
    def is_check_due(self) -> bool:
        return time.monotonic() >= self._check_at

    async def step(self, reader: LogReader, *, urgent: bool = False) -> ReadProgress:
        """Gives the reader one page. Raises Unavailable while the reader is blocked.

        Pass `urgent` when a caller is waiting. That skips the throttle, and always checks the checkpoint.
        """
        if not urgent and time.monotonic() < self._blocked_until:
            raise Unavailable(self._blocked_by)
        after = await reader.checkpoint()
        with self._page_sizer.page(throttled=not urgent) as limit:
            page = await self.source.read(after.position, limit)
        self._last_records = len(page)
        # Checked after the read, so that the page is known to come from the log that has the checkpoint.
        if (urgent or self._needs_check(page)) and await self._rewind_if_lost(reader, after):
            return ReadProgress(await reader.checkpoint(), 0, True)
        if self._policy.on_unreadable is OnUnreadable.STALL:
            await self._apply_or_stall(reader, after, page)
        else:
            if page:
                await reader.apply_page(after, page)
            if time.monotonic() >= self._retry_at:
                await self._retry_parked(reader)
        return ReadProgress(checkpoint_at(page[-1]) if page else after, len(page), len(page) >= limit)

    async def pause(self) -> None:
        """Sleeps for as long as the throttle asks after the last step. Hold no lock meanwhile."""
        await self._page_sizer.throttle.after_page(self._last_records)

    def charge(self, seconds: float) -> None:
        """Counts work on a page that was done after its step, which lengthens the next pause."""
        self._page_sizer.throttle.charge(seconds)

    async def catch_up(
        self, reader: LogReader, end: int, within_s: float = math.inf, on_page: Callable[[int], None] = lambda _: None
    ) -> bool:
        """Reads up to position `end`, and returns whether it got there. `on_page` gets each page's record count."""
        deadline = time.monotonic() + within_s
        while True:
            progress = await self.step(reader, urgent=True)
            on_page(progress.records)
            if progress.checkpoint.position >= end:
                return True
            if time.monotonic() >= deadline:
                return False
            if not (progress.records or progress.more):
                if not (await self.source.backlog(progress.checkpoint.position)).records:
                    return False
                await asyncio.sleep(WRITER_WAITS_S[-1])  # a slow writer has left a gap

    async def intact_checkpoint(self, reader: LogReader) -> Checkpoint:
        """The reader's checkpoint, after any rewind that its policy calls for."""
        checkpoint = await reader.checkpoint()
        return await reader.checkpoint() if await self._rewind_if_lost(reader, checkpoint) else checkpoint

    def stand_by(self) -> None:
        """Clears this process's metrics, since the leader reports them."""
        self._lost_checkpoint.set(0)
        self._unreadable.set(0)
        self._is_lost = False

    def _needs_check(self, page: LogPage) -> bool:
        if page:  # a RELOAD reader's own commit fails if it starts from a lost checkpoint
            return self._policy.on_loss is not OnLoss.RELOAD
        return self.is_check_due

    async def _rewind_if_lost(self, reader: LogReader, checkpoint: Checkpoint) -> bool:
        if is_lost := not await self.source.contains_checkpoint(checkpoint):
            if self._policy.on_loss is not OnLoss.RELOAD:
                await self._close_store(checkpoint)
            await reader.rewind()
        self._lost_checkpoint.set(0)
        self._is_lost, self._check_at, self._blocked_until = False, time.monotonic() + CHECK_S, 0
        return is_lost

    async def _close_store(self, lost: Checkpoint) -> None:
        """Returns only when the reader may rewind. Until then, operators may still restore a better backup."""
        name, store = self.source.name, self.source.database
        if not self._is_lost:
            log.error("a log has lost records that were read", reader=self._policy.reader, log=name)
        self._lost_checkpoint.set(1)
        self._is_lost, self._check_at = True, 0
        is_reopened = await report_lost_record(store, self._policy.reader, lost.position, lost.object_id, lost.at_ms)
        if not is_reopened and self._policy.on_loss is OnLoss.CLOSE_AND_WAIT:
            self._block(str(StoreClosed(name)))
        log.warning("a log is being read again", reader=self._policy.reader, log=name)

    async def _apply_or_stall(self, reader: LogReader, after: Checkpoint, page: LogPage) -> None:
        for count, entry in enumerate(page):
            if isinstance(entry, UnreadableEntry) and await reader.depends_on(entry):
                if count:
                    await reader.apply_page(after, page[:count])
                self._unreadable.set(1)
                self._block(f"the record of {entry.object_id} at {entry.position}: {entry.cause}")
        if page:
            await reader.apply_page(after, page)
        self._unreadable.set(0)

    def _block(self, cause: str) -> NoReturn:
        self._blocked_by, self._blocked_until = cause, time.monotonic() + BLOCKED_RETRY_S
        raise Unavailable(cause)

    async def _retry_parked(self, reader: LogReader) -> None:
        """Retries them round-robin, so that objects which stay unreadable do not starve the others."""
        parked, released = await reader.list_parked(), 0
        due = sorted(parked, key=lambda each: (each.object_id <= self._retried_through, each.object_id))
        for each in due[:RETRIES_AT_ONCE]:
            self._retried_through, through = each.object_id, await reader.checkpoint()
            records = await self.source.records_of(each.object_id, through.position)
            is_readable = all(isinstance(entry, LogEntry) for entry in records)
            if is_readable and await reader.retry_parked(each, cast(Sequence[LogEntry], records), through):
                log.info("a parked record can be read", reader=self._policy.reader, id=each.object_id)
                released += 1
        self._unreadable.set(len(parked) - released)
        self._retry_at = time.monotonic() + (0 if released else RETRY_PARKED_S)
