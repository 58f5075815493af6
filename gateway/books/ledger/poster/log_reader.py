"""Reads one log for the poster, a page ahead of the writer, at a pace that keeps a trickle and a silence cheap."""

import asyncio
import contextlib
import time
from collections import deque
from collections.abc import Sequence

from msgspec import Struct

from gateway.books.ledger.input import checkpoints
from gateway.books.ledger.poster import parked_records
from gateway.books.ledger.poster.pages import PostingPage, count_that_fit, posting_cost
from gateway.books.ledger.poster.writer import WRITE_TIMEOUT_S, PageWriter
from gateway.core.clock import Clock
from gateway.core.errors import Unavailable
from gateway.core.periodic import repeat
from gateway.core.throttle import TokenBucket
from gateway.events.checkpoints import START, Checkpoint
from gateway.events.consumer import Consumer, LogReader, OnLoss, OnUnreadable, ReaderPolicy
from gateway.events.log import Log, LogEntry, UnreadableEntry, checkpoint_at
from gateway.events.parked_objects import ParkedObject
from gateway.storage.database import Database

POLICY = ReaderPolicy(
    "poster",
    OnLoss.CLOSE_AND_WAIT,  # a rewind is written in the books for good, and this may merely be the wrong copy
    OnUnreadable.PARK,  # one payment must not keep everybody's out of the ledger
)
PAGE_RECORDS = 4_000  # about 2,000 payments and 5 MB; a larger page is no quicker
QUICK_PAGE_S = WRITE_TIMEOUT_S / 10  # after one that took less, a page twice the size is safe to try
POLL_S = 0.1  # between reads that reach the log's end
STEADY_POLL_S = 0.5  # the same, in a long stream or silence. Any page costs as much as about 70 payments do
STEADY_AFTER_S = 10  # a burst, such as a command's steps, is given this long's worth of steady reads at once


class PollInterval:
    """How long to wait after reading to a log's end."""

    def __init__(self, now_s: float) -> None:
        self._heard_s = now_s
        self._reads = TokenBucket(STEADY_POLL_S, STEADY_AFTER_S)

    def pause_s(self, found: bool, now_s: float) -> float:
        if found:
            self._heard_s = now_s
            return max(POLL_S, self._reads.take(now_s))
        return STEADY_POLL_S if now_s > self._heard_s + STEADY_AFTER_S else POLL_S


class QueuedPage(Struct, frozen=True):
    feed: "PosterLogReader"
    page: PostingPage
    under_way: asyncio.Event  # the feed waits for this before it makes another


class PosterLogReader(LogReader):
    _writer: PageWriter  # the term's, as is the queue
    _offers: asyncio.Queue[QueuedPage]

    def __init__(self, source: Log, books: Database, clock: Clock) -> None:
        self.source = source
        self._books = books
        self._clock = clock
        self._consumer = Consumer(source, POLICY, PAGE_RECORDS)
        self._pace = PollInterval(time.monotonic())
        self._work = PAGE_RECORDS  # of a page
        self._offered = START
        self._posted: Checkpoint | None = None  # unknown unless this poster has the term, or had it until a fault
        self._unposted_ms: deque[int] = deque()  # a time for each page

    def oldest_unposted_ms(self) -> int | None:
        return self._unposted_ms[0] if self._unposted_ms else None

    async def run(self, posted: Checkpoint, writer: PageWriter, offers: asyncio.Queue[QueuedPage]) -> None:
        """For one term, until it is cancelled."""
        self._offered = self._posted = posted
        self._writer, self._offers = writer, offers
        self._unposted_ms.clear()
        await repeat(self._step, POLL_S)

    def note_posted(self, page: PostingPage, took_s: float) -> None:
        self._posted = checkpoint_at(page.drafts[-1].entry)
        self._unposted_ms.popleft()
        self._consumer.charge(took_s)
        if took_s < QUICK_PAGE_S:
            self._work = min(self._work * 2, PAGE_RECORDS)

    def note_too_large(self, page: PostingPage) -> None:
        self._work = max(sum(posting_cost(each.entry) for each in page.drafts) // 4, 1)

    def stand_by(self) -> None:
        self._consumer.stand_by()
        self._posted = None
        self._unposted_ms.clear()

    async def watch(self) -> None:
        """Keeps the age of the oldest unposted record true while the books are down."""
        if self._posted is not None and not self._unposted_ms:
            with contextlib.suppress(Unavailable):
                self._unposted_ms.extend(map(self._time_of, await self.source.read(self._posted.position, 1)))

    async def checkpoint(self) -> Checkpoint:
        """What has been offered is committed, or else the term ends."""
        return self._offered

    async def apply_page(self, after: Checkpoint, page: Sequence[LogEntry | UnreadableEntry]) -> None:
        while page:
            count, under_way = count_that_fit(page, self._work), asyncio.Event()
            self._offered = checkpoint_at(page[count - 1])
            self._unposted_ms.append(self._time_of(page[0]))
            self._offers.put_nowait(QueuedPage(self, self._writer.page(self.source.name, page[:count]), under_way))
            page = page[count:]
            await under_way.wait()

    async def rewind(self) -> None:
        """That ends the term, and the next one starts from the stored checkpoint."""
        await checkpoints.rewind_checkpoints(self._books, [self.source])
        raise Unavailable(f"{self.source.name} has been rewound, and is read on in the poster's next term")

    async def list_parked(self) -> list[ParkedObject]:
        return await parked_records.list_unreadable(self._books, self.source.name)

    async def retry_parked(self, parked: ParkedObject, records: Sequence[LogEntry], through: Checkpoint) -> bool:
        """The poster's next round posts it. One that a restore has lost stays parked."""
        is_there = any(each.position == parked.position for each in records)
        return is_there and bool(await parked_records.request_retry(self._books, parked.object_id))

    async def _step(self) -> bool:
        progress = await self._consumer.step(self)
        await self._consumer.pause()
        if not progress.more:
            await asyncio.sleep(self._pace.pause_s(progress.records > 0, time.monotonic()))
        return True

    def _time_of(self, entry: LogEntry | UnreadableEntry) -> int:
        return entry.record.at_ms if isinstance(entry, LogEntry) else self._clock.now_ms()
