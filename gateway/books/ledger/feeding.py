"""Reads one log for the poster, a page ahead of the writer, at a pace that keeps a trickle and a silence cheap."""

import asyncio
import contextlib
import time
from collections import deque
from collections.abc import Sequence
from functools import partial

from msgspec import Struct

from gateway.books.ledger import metrics
from gateway.books.ledger.checkpoints import START, Place, is_intact, place_of
from gateway.books.ledger.pages import Page, fitting, work_of
from gateway.books.ledger.writer import WRITE_TIMEOUT_S, Writer
from gateway.core.clock import Clock
from gateway.core.errors import Unavailable
from gateway.core.logs import log
from gateway.core.priority import Throttle
from gateway.core.repeating import repeat
from gateway.events.log import Entry, Log, Unreadable, time_of

PAGE_RECORDS = 4_000  # about 2,000 payments and 5 MB; a larger page is no quicker
QUICK_PAGE_S = WRITE_TIMEOUT_S / 10  # after one that took less, a page twice the size is safe to try
CHECK_PLACE_S = 5  # between checks that a log with nothing new has not gone back
POLL_S = 0.1  # between reads that reach the log's end
STEADY_POLL_S = 0.5  # the same, in a long stream or silence. Any page costs as much as about 70 payments do
STEADY_AFTER_S = 10  # a burst, such as a command's steps, is given this long's worth of steady reads at once


class Pace:
    """How long to wait after reading to a log's end."""

    def __init__(self, now_s: float) -> None:
        self._heard_s = now_s
        self._paid_until_s = now_s - STEADY_AFTER_S  # each page uses up STEADY_POLL_S

    def pause_s(self, found: bool, now_s: float) -> float:
        if found:
            self._heard_s = now_s
            self._paid_until_s = max(self._paid_until_s, now_s - STEADY_AFTER_S) + STEADY_POLL_S
            return max(POLL_S, self._paid_until_s - now_s)
        return STEADY_POLL_S if now_s > self._heard_s + STEADY_AFTER_S else POLL_S


class Offer(Struct, frozen=True):
    feed: "Feed"
    page: Page
    under_way: asyncio.Event  # the feed waits for this before it makes another


class Feed:
    def __init__(self, source: Log, clock: Clock) -> None:
        self.source = source
        self._clock = clock
        self._pace = Pace(time.monotonic())
        self._throttle = Throttle()
        self._limit = PAGE_RECORDS  # of a read
        self._work = PAGE_RECORDS  # of a page
        self._checked_at = 0.0
        self._offered = START
        self._posted: Place | None = None  # unknown unless this poster has the term, or had it when the books failed
        self._unposted_ms: deque[int] = deque()  # a time for each page

    def oldest_unposted_ms(self) -> int | None:
        return self._unposted_ms[0] if self._unposted_ms else None

    async def run(self, posted: Place, writer: Writer, offers: asyncio.Queue[Offer]) -> None:
        """For one term, until it is cancelled."""
        self._offered = self._posted = posted
        self._checked_at = 0.0
        self._unposted_ms.clear()
        await repeat(partial(self._offer_more, writer, offers), POLL_S)

    def note_posted(self, page: Page, took_s: float) -> None:
        self._posted = place_of(page.drafts[-1].entry)
        self._unposted_ms.popleft()
        self._throttle.charge(took_s)
        if took_s < QUICK_PAGE_S:
            self._work = min(self._work * 2, PAGE_RECORDS)

    def note_too_large(self, page: Page) -> None:
        self._work = max(sum(work_of(each.entry) for each in page.drafts) // 4, 1)

    def stand_by(self) -> None:
        self._posted = None
        self._unposted_ms.clear()

    async def watch(self) -> None:
        """Keeps the age of the oldest unposted record true while the books are down."""
        if self._posted is not None and not self._unposted_ms:
            with contextlib.suppress(Unavailable):
                self._unposted_ms.extend(map(self._time_of, await self.source.read(self._posted.position, 1)))

    async def _offer_more(self, writer: Writer, offers: asyncio.Queue[Offer]) -> bool:
        limit = self._throttle.start_page(self._limit)
        try:
            entries = await self._read(limit)
        except Unavailable:
            self._limit = max(limit // 4, 1)  # a page of very large records can be what took too long
            raise
        self._limit, found = min(self._limit * 2, PAGE_RECORDS), len(entries)
        while entries:
            count = fitting(entries, self._work)
            self._offered = place_of(entries[count - 1])
            self._unposted_ms.append(self._time_of(entries[0]))
            offers.put_nowait(Offer(self, writer.page(self.source.name, entries[:count]), under_way := asyncio.Event()))
            entries = entries[count:]
            await under_way.wait()
        await self._throttle.after_page(found)
        if found < limit:
            await asyncio.sleep(self._pace.pause_s(found > 0, time.monotonic()))
        return True

    async def _read(self, limit: int) -> Sequence[Entry | Unreadable]:
        entries = await self.source.read(self._offered.position, limit)
        if entries or time.monotonic() > self._checked_at + CHECK_PLACE_S:
            if not await is_intact(self.source, self._offered):  # after the read, so that it vouches for what was read
                await self._wait_until_intact()
                entries = ()
            metrics.WENT_BACK.labels(self.source.name).set(0)
            self._checked_at = time.monotonic()
        return entries

    async def _wait_until_intact(self) -> None:
        """The right copy of the shard may yet come back. Otherwise a rewind ends this term."""
        metrics.WENT_BACK.labels(self.source.name).set(1)
        log.error("the log has lost records that were posted; see `tillgate books rewind`", log=self.source.name)
        while True:
            await asyncio.sleep(CHECK_PLACE_S)
            if await is_intact(self.source, self._offered):
                return

    def _time_of(self, entry: Entry | Unreadable) -> int:
        return self._clock.now_ms() if (at_ms := time_of(entry)) is None else at_ms
