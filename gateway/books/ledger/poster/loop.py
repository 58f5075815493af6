"""The poster: takes a term, and writes what each log's feed offers. After any fault it starts again from the store."""

import asyncio
import contextlib
import time
from collections.abc import Sequence
from datetime import timedelta

import asyncpg

from gateway.books.ledger.input.checkpoints import load_checkpoints
from gateway.books.ledger.poster import metrics, parked_records
from gateway.books.ledger.poster.fencing import StaleEpoch, begin_epoch, may_take_over
from gateway.books.ledger.poster.log_reader import PosterLogReader, QueuedPage
from gateway.books.ledger.poster.pages import PostingPage
from gateway.books.ledger.poster.writer import WRITE_TIMEOUT_S, PageWriter, PosterTask, PostingHook
from gateway.books.ledger.rules import versions
from gateway.books.ledger.rules.post import day_of
from gateway.books.ledger.rules.rulebook import default_rulebook
from gateway.core.clock import Clock
from gateway.core.errors import Unavailable
from gateway.core.logs import log
from gateway.core.periodic import repeat
from gateway.events.checkpoints import START, Checkpoint
from gateway.events.log import Log, LogEntry, UnreadableEntry, decode_entry, subject_of
from gateway.operators.signatures import PublicKeys
from gateway.storage.connection import Connection
from gateway.storage.database import Database

FREE_AFTER_S = 0.006  # from handing the store a page, by when the next has been asked for and this process is idle
HOUSEKEEPING_S = 0.5  # between looks at the term, the parked records and the calendar
RETRIES_PER_ROUND = 50  # each is a transaction of its own, and new records wait meanwhile
REST_AFTER_SLOW_ROUND_S = WRITE_TIMEOUT_S  # retries and duties that time out leave new records half the time

_OUTAGES = (Unavailable, asyncpg.DeadlockDetectedError)
_CHECK_EPOCH_AND_PARKED = "SELECT count(*), min(since_ms), bool_or(retry), hold_term($1) FROM parked WHERE waits"
_RETRIES_DUE = (
    "SELECT number, log, position, subject, record FROM parked WHERE retry AND waits ORDER BY number LIMIT $1"
)


class Poster:
    def __init__(
        self,
        books: Database,
        logs: Sequence[Log],
        clock: Clock,
        hooks: Sequence[PostingHook] = (),
        tasks: Sequence[PosterTask] = (),
        keys: PublicKeys | None = None,
    ) -> None:
        self._books = books
        self._feeds = {each.name: PosterLogReader(each, books, clock) for each in logs}
        self._clock = clock
        self._hooks = hooks
        self._duties = tasks
        self._keys = keys
        self._epoch: int | None = None
        self._has_retried = False
        self._spent: list[
            PostingPage
        ] = []  # freeing a page takes a tenth of its time, for which the store should not wait
        self._resting_until = 0.0
        self._parked_ms: int | None = None

    def oldest_unposted_s(self) -> float:
        now_ms, times = self._clock.now_ms(), [each.oldest_unposted_ms() for each in self._feeds.values()]
        return max([0, *(now_ms - each for each in (*times, self._parked_ms) if each is not None)]) / 1_000

    async def run(self) -> None:
        """Until it is cancelled, which is safe at any point."""
        await repeat(self._take_turn, HOUSEKEEPING_S, outages=_OUTAGES)

    async def _take_turn(self) -> None:
        last_epoch = self._epoch
        try:
            if last_epoch is None or await may_take_over(self._books, last_epoch):
                async with self._books.connection() as connection:
                    await self._serve_term(connection)
            else:
                self._stand_by()
        except StaleEpoch:
            log.warning("the poster's term has ended: another has taken over, or a log was rewound")
        except _OUTAGES as fault:
            for feed in self._feeds.values():
                await feed.watch()
            if self._epoch == last_epoch:
                raise
            log.warning("a fault ended the poster's term", cause=fault)

    def _stand_by(self) -> None:
        """The poster on duty reports the figures."""
        self._parked_ms = None
        metrics.PARKED.set(0)
        for feed in self._feeds.values():
            feed.stand_by()

    async def _serve_term(self, connection: Connection) -> None:
        try:
            async with asyncio.timeout(WRITE_TIMEOUT_S):
                self._epoch = await begin_epoch(connection)
                if await versions.last_activated(connection) is None:
                    await versions.register(connection, default_rulebook())
                    await versions.activate(connection, default_rulebook().version, None)
                if not self._has_retried:  # this may be the version that can post them
                    await parked_records.request_retry(connection)
                    self._has_retried = True
                posted = await load_checkpoints(connection)
            metrics.POSTING.set(1)
            await self._post(
                connection, PageWriter(connection, self._epoch, self._clock, self._hooks, self._keys), posted
            )
        finally:
            metrics.POSTING.set(0)
            connection.terminate()  # its locks and settings are the term's

    async def _post(self, connection: Connection, writer: PageWriter, posted: dict[str, Checkpoint]) -> None:
        offers: asyncio.Queue[QueuedPage] = asyncio.Queue()
        feeding = [
            asyncio.create_task(feed.run(posted.get(name, START), writer, offers)) for name, feed in self._feeds.items()
        ]
        try:
            while True:
                await self._make_rounds(connection, writer)
                until = time.monotonic() + HOUSEKEEPING_S
                while offer := await _next_page(offers, until):
                    await self._write(writer, offer)
                for task in feeding:
                    if task.done():
                        task.result()
        finally:
            for task in feeding:
                task.cancel()

    async def _write(self, writer: PageWriter, offer: QueuedPage) -> None:
        def go_on() -> None:
            offer.under_way.set()
            asyncio.get_running_loop().call_later(FREE_AFTER_S, self._spent.clear)

        began = time.monotonic()
        try:
            await writer.write(offer.page, go_on)
        except (TimeoutError, asyncpg.QueryCanceledError, asyncpg.OutOfMemoryError):
            offer.feed.note_too_large(offer.page)
            raise
        offer.under_way.set()
        offer.feed.note_posted(offer.page, time.monotonic() - began)
        self._spent[:] = [offer.page]

    async def _make_rounds(self, connection: Connection, writer: PageWriter) -> None:
        async with asyncio.timeout(WRITE_TIMEOUT_S):
            [(parked, self._parked_ms, any_due, _)] = await connection.fetch(_CHECK_EPOCH_AND_PARKED, self._epoch)
            metrics.PARKED.set(parked)
            today = day_of(self._clock.now_ms())
            for day in (today, today + timedelta(1)):
                await writer.open_period(day)
            due = await connection.fetch(_RETRIES_DUE, RETRIES_PER_ROUND) if any_due else ()
        if time.monotonic() >= self._resting_until:
            try:
                await self._retry(due, writer)
                for duty in self._duties:
                    await writer.perform(duty)
            except TimeoutError:
                self._resting_until = time.monotonic() + REST_AFTER_SLOW_ROUND_S
                raise

    async def _retry(self, due: Sequence[asyncpg.Record], writer: PageWriter) -> None:
        down: set[str] = set()
        for number, name, position, subject, body in due:
            found: Sequence[LogEntry | UnreadableEntry] = ()
            if name in self._feeds and name not in down:
                try:  # the log's copy comes first, since it may have been restored
                    found = await self._feeds[name].source.read(position - 1, 1)
                    found = [each for each in found if (each.position, subject_of(each)) == (position, subject)]
                except Unavailable:
                    down.add(name)
            await writer.write(writer.page(name, found or [decode_entry(position, body, subject)], number))


async def _next_page(offers: asyncio.Queue[QueuedPage], until: float) -> QueuedPage | None:
    if (left_s := until - time.monotonic()) > 0:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(left_s):
                return await offers.get()
    return None
