"""Reads one log for the poster, and queues its pages for the writer. It stays one page ahead."""

import asyncio
import contextlib
import time
from collections import deque
from collections.abc import Sequence

from msgspec import Struct

from gateway.books.ledger.input import checkpoints
from gateway.books.ledger.poster import parked_records
from gateway.books.ledger.poster.pages import PostingPage
from gateway.books.ledger.poster.writer import WRITE_TIMEOUT_S, PageWriter
from gateway.core.clock import Clock
from gateway.core.errors import Unavailable
from gateway.core.periodic import repeat
from gateway.core.throttle import TokenBucket
from gateway.events.books_records import MovementRecord
from gateway.events.checkpoints import START, Checkpoint
from gateway.events.consumer import Consumer, LogReader, OnLoss, OnUnreadable, ReaderPolicy
from gateway.events.log import Log, LogEntry, UnreadableEntry, checkpoint_at
from gateway.events.parked_objects import ParkedObject
from gateway.storage.database import Database

POLICY = ReaderPolicy(
    "poster",
    OnLoss.CLOSE_AND_WAIT,  # a rewind is permanent, and the wrong backup may have been restored
    OnUnreadable.PARK,  # one bad record must not keep every other payment out of the ledger
)
PAGE_RECORDS = 4_000  # about 2,000 payments and 5 MB; a larger page is no quicker
QUICK_PAGE_S = WRITE_TIMEOUT_S / 10  # after a page that was written faster, try one twice the size
POLL_S = 0.1  # between reads that reach the log's end
STEADY_POLL_S = 0.5  # the same, under steady traffic or none. A page's fixed cost is that of about 70 payments
STEADY_AFTER_S = 10  # traffic or silence counts as steady after about this long


class PollInterval:
    """How long to wait after reaching the end of a log.

    A short burst, such as the steps of one command, is polled quickly. Steady traffic or silence is polled slowly.
    """

    def __init__(self, now_s: float) -> None:
        self._last_found_s = now_s
        self._reads = TokenBucket(STEADY_POLL_S, STEADY_AFTER_S)

    def pause_s(self, found: bool, now_s: float) -> float:
        if found:
            self._last_found_s = now_s
            return max(POLL_S, self._reads.take(now_s))
        return STEADY_POLL_S if now_s > self._last_found_s + STEADY_AFTER_S else POLL_S


class QueuedPage(Struct, frozen=True):
    reader: "PosterLogReader"
    page: PostingPage
    sent: asyncio.Event  # the reader waits for this before it prepares another page


class PosterLogReader(LogReader):
    _writer: PageWriter  # this and the queue are replaced in each epoch
    _queue: asyncio.Queue[QueuedPage]

    def __init__(self, source: Log, books: Database, clock: Clock) -> None:
        self.source = source
        self._books = books
        self._clock = clock
        self._consumer = Consumer(source, POLICY, PAGE_RECORDS)
        self._poll_interval = PollInterval(time.monotonic())
        self._max_page_cost = PAGE_RECORDS
        self._queued = START
        self._posted: Checkpoint | None = None  # None while this poster is a standby
        self._unposted_ms: deque[int] = deque()  # the time of each queued page's first record

    def oldest_unposted_ms(self) -> int | None:
        return self._unposted_ms[0] if self._unposted_ms else None

    async def run(self, posted: Checkpoint, writer: PageWriter, queue: asyncio.Queue[QueuedPage]) -> None:
        """Reads on from the stored checkpoint until it is cancelled, which happens when the epoch ends."""
        self._queued = self._posted = posted
        self._writer, self._queue = writer, queue
        self._unposted_ms.clear()
        await repeat(self._step, POLL_S)

    def note_posted(self, page: PostingPage, took_s: float) -> None:
        self._posted = checkpoint_at(page.drafts[-1].entry)
        self._unposted_ms.popleft()
        self._consumer.charge(took_s)
        if took_s < QUICK_PAGE_S:
            self._max_page_cost = min(self._max_page_cost * 2, PAGE_RECORDS)

    def note_too_large(self, page: PostingPage) -> None:
        self._max_page_cost = max(sum(posting_cost(each.entry) for each in page.drafts) // 4, 1)

    def stand_by(self) -> None:
        self._consumer.stand_by()
        self._posted = None
        self._unposted_ms.clear()

    async def measure_backlog(self) -> None:
        """Finds the oldest unposted record, so that the metric of its age stays right while the books are down."""
        if self._posted is not None and not self._unposted_ms:
            with contextlib.suppress(Unavailable):
                self._unposted_ms.extend(map(self._time_of, await self.source.read(self._posted.position, 1)))

    async def checkpoint(self) -> Checkpoint:
        """The last queued record. It is safe to read on from there, since a page that fails ends the epoch."""
        return self._queued

    async def apply_page(self, after: Checkpoint, page: Sequence[LogEntry | UnreadableEntry]) -> None:
        while page:
            count, sent = count_that_fit(page, self._max_page_cost), asyncio.Event()
            self._queued = checkpoint_at(page[count - 1])
            self._unposted_ms.append(self._time_of(page[0]))
            prepared = self._writer.prepare(self.source.name, page[:count])
            self._queue.put_nowait(QueuedPage(self, prepared, sent))
            page = page[count:]
            await sent.wait()

    async def rewind(self) -> None:
        """A rewind ends the epoch, and the next epoch starts from the rewound checkpoint."""
        await checkpoints.rewind_checkpoints(self._books, [self.source])
        raise Unavailable(f"{self.source.name} has been rewound, and is read on in the poster's next term")

    async def list_parked(self) -> list[ParkedObject]:
        return await parked_records.list_unreadable(self._books, self.source.name)

    async def retry_parked(self, parked: ParkedObject, records: Sequence[LogEntry], through: Checkpoint) -> bool:
        """Requests a retry in the poster's next housekeeping round. A record that a restore lost stays parked."""
        is_there = any(each.position == parked.position for each in records)
        return is_there and bool(await parked_records.request_retry(self._books, parked.object_id))

    async def _step(self) -> bool:
        progress = await self._consumer.step(self)
        await self._consumer.pause()
        if not progress.more:
            await asyncio.sleep(self._poll_interval.pause_s(progress.records > 0, time.monotonic()))
        return True

    def _time_of(self, entry: LogEntry | UnreadableEntry) -> int:
        return entry.record.at_ms if isinstance(entry, LogEntry) else self._clock.now_ms()


def count_that_fit(entries: Sequence[LogEntry | UnreadableEntry], max_cost: int) -> int:
    """How many of the leading entries fit in one page. The first always does."""
    for count, entry in enumerate(entries):
        if (max_cost := max_cost - posting_cost(entry)) < 0:
            return max(count, 1)
    return len(entries)


def posting_cost(entry: LogEntry | UnreadableEntry) -> int:
    """In units of one ordinary record. Each charge that a release covers costs the database about one more."""
    return 1 + len(entry.record.covers) if isinstance(entry, LogEntry) and type(entry.record) is MovementRecord else 1
