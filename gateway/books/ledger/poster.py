"""The poster: a reader for each log, feeding the one writer. After any fault it starts again from the store."""

import asyncio
import contextlib
import time
from collections import deque
from collections.abc import Sequence
from datetime import timedelta

import asyncpg

from gateway.books.ledger import metrics, parking, registry
from gateway.books.ledger.pages import Page, fitting, work_of
from gateway.books.ledger.places import START, Place, is_intact, places
from gateway.books.ledger.posting import day_of
from gateway.books.ledger.rulebook import default_rulebook
from gateway.books.ledger.term import Replaced, begin_term, may_resume
from gateway.books.ledger.writer import WRITE_TIMEOUT_S, Duty, Hook, Writer
from gateway.core.clock import Clock
from gateway.core.errors import Unavailable
from gateway.core.logs import log
from gateway.events.log import Entry, Log, Unreadable, entry_of, subject_of
from gateway.operators.signatures import PublicKeys
from gateway.storage.database import Database
from gateway.storage.schema import Connection

PAGE_RECORDS = 4_000  # about 2,000 payments and 5 MB; a larger page is no quicker
QUICK_PAGE_S = WRITE_TIMEOUT_S / 10  # after one that took less, a page twice the size is safe to try
FREE_AFTER_S = 0.006  # from handing the store a page, by when the next has been asked for and this process is idle
POLL_S = 0.1  # after a short page, so that a steady trickle is still posted in batches
ROUNDS_S = 0.5  # between looks at the term, the parked records and the calendar
CHECK_PLACE_S = 5  # between checks that a log with nothing new has not gone back
RETRIES_PER_ROUND = 50  # each is a transaction of its own, and new records wait meanwhile
REST_AFTER_SLOW_ROUND_S = WRITE_TIMEOUT_S  # retries and duties that time out leave new records half the time

_Queue = asyncio.Queue[tuple[Page, asyncio.Event]]  # each reader adds a page, and waits until it is under way

_DUE = "SELECT number, log, position, subject, record FROM parked WHERE retry AND waits ORDER BY number LIMIT $1"


class Poster:
    def __init__(
        self,
        books: Database,
        logs: Sequence[Log],
        clock: Clock,
        hooks: Sequence[Hook] = (),
        duties: Sequence[Duty] = (),
        keys: PublicKeys | None = None,
    ) -> None:
        self._books = books
        self._logs = {each.name: each for each in logs}
        self._clock = clock
        self._hooks = hooks
        self._duties = duties
        self._keys = keys
        self._term: int | None = None
        self._has_retried = False
        self._page_work = PAGE_RECORDS
        self._spent: list[Page] = []  # freeing a page takes a tenth of its time, for which the store should not wait
        self._resting_until = 0.0
        self._places: dict[str, Place] | None = None
        self._unposted_ms: dict[str, deque[int]] = {name: deque() for name in self._logs}  # a time for each page
        self._parked_ms: int | None = None

    def oldest_unposted_s(self) -> float:
        times = [pages[0] for pages in self._unposted_ms.values() if pages]
        if self._parked_ms is not None:
            times.append(self._parked_ms)
        return max(0, self._clock.now_ms() - min(times)) / 1_000 if times else 0

    async def run(self) -> None:
        """Until it is cancelled, which is safe at any point."""
        well = True
        while True:
            try:
                if self._term is None or await may_resume(self._books, self._term):
                    async with self._books.connection() as connection:
                        well = True
                        await self._serve_term(connection)
                else:
                    self._stand_by()
            except Replaced:
                log.warning("another poster has taken over")
            except (Unavailable, asyncpg.DeadlockDetectedError) as fault:
                if well:
                    log.warning("unavailable", cause=fault)
                well = False
                await self._watch_logs()
            await asyncio.sleep(ROUNDS_S)

    async def _serve_term(self, connection: Connection) -> None:
        try:
            async with asyncio.timeout(WRITE_TIMEOUT_S):
                self._term = await begin_term(connection)
                if await registry.version_in_force(connection) is None:
                    await registry.register(connection, default_rulebook())
                    await registry.activate(connection, default_rulebook().version, None)
                if not self._has_retried:  # this may be the version that can post them
                    await parking.ask_for_retry(connection)
                    self._has_retried = True
                self._places = await places(connection)
            metrics.POSTING.set(1)
            await self._post(
                connection, Writer(connection, self._term, self._clock, self._hooks, self._keys), self._places
            )
        finally:
            metrics.POSTING.set(0)
            with contextlib.suppress(asyncpg.InterfaceError):  # the pool has already taken back one that broke
                connection.terminate()  # its locks and settings are the term's

    async def _post(self, connection: Connection, writer: Writer, written: dict[str, Place]) -> None:
        pages = _Queue()
        for times in self._unposted_ms.values():
            times.clear()
        readers = [
            asyncio.create_task(self._read(each, written.get(name, START), writer, pages))
            for name, each in self._logs.items()
        ]
        try:
            while True:
                await self._make_rounds(connection, writer)
                until = time.monotonic() + ROUNDS_S
                while queued := await _next(pages, until):
                    page, under_way = queued
                    await self._write(writer, page, under_way)
                    written[page.log] = _place_of(page.drafts[-1].entry)
                    self._unposted_ms[page.log].popleft()
                for reader in readers:
                    if reader.done():
                        reader.result()
        finally:
            for reader in readers:
                reader.cancel()

    async def _write(self, writer: Writer, page: Page, under_way: asyncio.Event) -> None:
        def go_on() -> None:
            under_way.set()
            asyncio.get_running_loop().call_later(FREE_AFTER_S, self._spent.clear)

        began = time.monotonic()
        try:
            await writer.write(page, go_on)
        except (TimeoutError, asyncpg.QueryCanceledError, asyncpg.OutOfMemoryError):
            self._page_work = max(sum(work_of(each.entry) for each in page.drafts) // 4, 1)
            raise
        under_way.set()
        self._spent[:] = [page]
        if time.monotonic() < began + QUICK_PAGE_S:
            self._page_work = min(self._page_work * 2, PAGE_RECORDS)

    async def _read(self, source: Log, place: Place, writer: Writer, pages: _Queue) -> None:
        well, limit, checked_at = True, PAGE_RECORDS, 0.0
        while True:
            try:
                entries = await source.read(place.position, limit)
                if entries or time.monotonic() > checked_at + CHECK_PLACE_S:
                    if not await is_intact(source, place):  # after the read, so that it vouches for what was read
                        await _wait_until_intact(source, place)
                        continue
                    metrics.WENT_BACK.labels(source.name).set(0)
                    checked_at = time.monotonic()
                well, limit = True, min(limit * 2, PAGE_RECORDS)
            except Unavailable as fault:
                if well:
                    log.warning("unavailable", cause=fault)
                # A page of very large records can be what took too long.
                entries, well, limit = [], False, max(limit // 4, 1)
            is_short = len(entries) <= limit // 4
            while entries:
                count = fitting(entries, self._page_work)
                place = _place_of(entries[count - 1])
                self._unposted_ms[source.name].append(self._time_of(entries[0]))
                pages.put_nowait((writer.page(source.name, entries[:count]), under_way := asyncio.Event()))
                entries = entries[count:]
                await under_way.wait()
            if is_short:
                await asyncio.sleep(POLL_S)

    async def _make_rounds(self, connection: Connection, writer: Writer) -> None:
        async with asyncio.timeout(WRITE_TIMEOUT_S):
            await connection.execute("SELECT hold_term($1)", self._term)
            today = day_of(self._clock.now_ms())
            for day in (today, today + timedelta(1)):
                await writer.open_period(day)
            due = await connection.fetch(_DUE, RETRIES_PER_ROUND)
        if time.monotonic() >= self._resting_until:
            try:
                await self._retry(due, writer)
                for duty in self._duties:
                    await writer.perform(duty)
            except TimeoutError:
                self._resting_until = time.monotonic() + REST_AFTER_SLOW_ROUND_S
                raise
        async with asyncio.timeout(WRITE_TIMEOUT_S):
            [(count, self._parked_ms)] = await connection.fetch(
                "SELECT count(*), min(since_ms) FROM parked WHERE waits"
            )
        metrics.PARKED.set(count)

    async def _retry(self, due: Sequence[asyncpg.Record], writer: Writer) -> None:
        down: set[str] = set()
        for number, name, position, subject, body in due:
            found: Sequence[Entry | Unreadable] = ()
            if name in self._logs and name not in down:
                try:  # the log's copy comes first, since it may have been restored
                    found = await self._logs[name].read(position - 1, 1)
                    found = [each for each in found if _place_of(each) == Place(position, subject)]
                except Unavailable:
                    down.add(name)
            await writer.write(writer.page(name, found or [entry_of(position, body, subject)], number))

    async def _watch_logs(self) -> None:
        """Keeps the age of the oldest unposted record true while the books are down."""
        for name, source in self._logs.items():
            if self._places is not None and not self._unposted_ms[name]:
                with contextlib.suppress(Unavailable):
                    self._unposted_ms[name].extend(
                        map(self._time_of, await source.read(self._places.get(name, START).position, 1))
                    )

    def _stand_by(self) -> None:
        """The poster on duty reports the figures."""
        self._places = self._parked_ms = None
        metrics.PARKED.set(0)
        for times in self._unposted_ms.values():
            times.clear()

    def _time_of(self, entry: Entry | Unreadable) -> int:
        return entry.record.at_ms if isinstance(entry, Entry) else self._clock.now_ms()


def _place_of(entry: Entry | Unreadable) -> Place:
    return Place(entry.position, subject_of(entry))


async def _wait_until_intact(source: Log, place: Place) -> None:
    """The right copy of the shard may yet come back. Otherwise a rewind ends this term."""
    metrics.WENT_BACK.labels(source.name).set(1)
    log.error("the log has lost records that were posted; see `tillgate books rewind`", log=source.name)
    while True:
        await asyncio.sleep(CHECK_PLACE_S)
        if await is_intact(source, place):
            return


async def _next(pages: _Queue, until: float) -> tuple[Page, asyncio.Event] | None:
    if (left_s := until - time.monotonic()) > 0:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(left_s):
                return await pages.get()
    return None
