"""The poster's main loop: takes an epoch, then writes the pages that the logs' readers queue.

Any fault ends the epoch, and the next one starts from the stored checkpoints.
"""

import asyncio
import contextlib
import time
from collections.abc import Sequence
from datetime import timedelta

import asyncpg
from prometheus_client import Gauge

from gateway.books.ledger.input.checkpoints import load_checkpoints
from gateway.books.ledger.poster import parked_records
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

FREE_AFTER_S = 0.006  # after a page is sent. By then the next has been requested, and this process is idle
HOUSEKEEPING_S = 0.5  # between rounds that check the epoch, open periods, retry parked records and run tasks
RETRIES_PER_ROUND = 50  # each is a transaction of its own, and new records wait meanwhile
REST_AFTER_SLOW_ROUND_S = WRITE_TIMEOUT_S  # if retries or tasks keep timing out, new records get half the time

_OUTAGES = (Unavailable, asyncpg.DeadlockDetectedError)
_CHECK_EPOCH_AND_PARKED = "SELECT count(*), min(since_ms), bool_or(retry), hold_term($1) FROM parked WHERE waits"
_RETRIES_DUE = """
SELECT number, log, position, subject, record FROM parked WHERE retry AND waits ORDER BY number LIMIT $1
"""

_PARKED = Gauge("tillgate_parked_records", "Records that could not be posted, and those that wait behind them")
_IS_LEADER = Gauge("tillgate_poster_on_duty", "1 while this poster has the latest term and can reach the books")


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
        self._readers = {each.name: PosterLogReader(each, books, clock) for each in logs}
        self._clock = clock
        self._hooks = hooks
        self._tasks = tasks
        self._keys = keys
        self._epoch: int | None = None
        self._has_retried = False
        # Freeing a page takes a tenth of its time, so the last one is kept until the database is busy with the next.
        self._written: list[PostingPage] = []
        self._resting_until = 0.0
        self._oldest_parked_ms: int | None = None

    def oldest_unposted_s(self) -> float:
        now_ms, times = self._clock.now_ms(), [each.oldest_unposted_ms() for each in self._readers.values()]
        return max([0, *(now_ms - each for each in (*times, self._oldest_parked_ms) if each is not None)]) / 1_000

    async def run(self) -> None:
        """Runs until it is cancelled, which is safe at any point."""
        await repeat(self._lead_or_stand_by, HOUSEKEEPING_S, outages=_OUTAGES)

    async def _lead_or_stand_by(self) -> None:
        last_epoch = self._epoch
        try:
            if last_epoch is None or await may_take_over(self._books, last_epoch):
                async with self._books.connection() as connection:
                    await self._lead(connection)
            else:
                self._stand_by()
        except StaleEpoch:
            log.warning("the poster's term has ended: another has taken over, or a log was rewound")
        except _OUTAGES as fault:
            for reader in self._readers.values():
                await reader.measure_backlog()
            if self._epoch == last_epoch:
                raise
            log.warning("a fault ended the poster's term", cause=fault)

    def _stand_by(self) -> None:
        """Clears this process's metrics, since the leader reports them."""
        self._oldest_parked_ms = None
        _PARKED.set(0)
        for reader in self._readers.values():
            reader.stand_by()

    async def _lead(self, connection: Connection) -> None:
        try:
            async with asyncio.timeout(WRITE_TIMEOUT_S):
                self._epoch = await begin_epoch(connection)
                if await versions.last_activated(connection) is None:
                    await versions.register(connection, default_rulebook())
                    await versions.activate(connection, default_rulebook().version, None)
                if not self._has_retried:  # this may be a newer release, which can post them
                    await parked_records.request_retry(connection)
                    self._has_retried = True
                posted = await load_checkpoints(connection)
            _IS_LEADER.set(1)
            writer = PageWriter(connection, self._epoch, self._clock, self._hooks, self._keys)
            await self._post_forever(connection, writer, posted)
        finally:
            _IS_LEADER.set(0)
            connection.terminate()  # which drops the epoch's locks and session settings

    async def _post_forever(self, connection: Connection, writer: PageWriter, posted: dict[str, Checkpoint]) -> None:
        queue: asyncio.Queue[QueuedPage] = asyncio.Queue()
        reading = [
            asyncio.create_task(reader.run(posted.get(name, START), writer, queue))
            for name, reader in self._readers.items()
        ]
        try:
            while True:
                await self._do_housekeeping(connection, writer)
                until = time.monotonic() + HOUSEKEEPING_S
                while queued := await _next_page(queue, until):
                    await self._write_page(writer, queued)
                for each in reading:
                    if each.done():
                        each.result()
        finally:
            for each in reading:
                each.cancel()

    async def _write_page(self, writer: PageWriter, queued: QueuedPage) -> None:
        def on_sent() -> None:
            queued.sent.set()
            asyncio.get_running_loop().call_later(FREE_AFTER_S, self._written.clear)

        began = time.monotonic()
        try:
            await writer.write(queued.page, on_sent)
        except (TimeoutError, asyncpg.QueryCanceledError, asyncpg.OutOfMemoryError):
            queued.reader.note_too_large(queued.page)
            raise
        queued.sent.set()
        queued.reader.note_posted(queued.page, time.monotonic() - began)
        self._written[:] = [queued.page]

    async def _do_housekeeping(self, connection: Connection, writer: PageWriter) -> None:
        async with asyncio.timeout(WRITE_TIMEOUT_S):
            [row] = await connection.fetch(_CHECK_EPOCH_AND_PARKED, self._epoch)
            parked, self._oldest_parked_ms, any_due, _ = row
            _PARKED.set(parked)
            today = day_of(self._clock.now_ms())
            for day in (today, today + timedelta(1)):
                await writer.open_period(day)
            due = await connection.fetch(_RETRIES_DUE, RETRIES_PER_ROUND) if any_due else ()
        if time.monotonic() >= self._resting_until:
            try:
                await self._retry_parked(due, writer)
                for task in self._tasks:
                    await writer.run_task(task)
            except TimeoutError:
                self._resting_until = time.monotonic() + REST_AFTER_SLOW_ROUND_S
                raise

    async def _retry_parked(self, due: Sequence[asyncpg.Record], writer: PageWriter) -> None:
        down: set[str] = set()
        for number, name, position, subject, body in due:
            found: Sequence[LogEntry | UnreadableEntry] = ()
            if name in self._readers and name not in down:
                try:  # prefer the log's copy to the parked one, since it may have been repaired
                    found = await self._readers[name].source.read(position - 1, 1)
                    found = [each for each in found if (each.position, subject_of(each)) == (position, subject)]
                except Unavailable:
                    down.add(name)
            await writer.write(writer.prepare(name, found or [decode_entry(position, body, subject)], number))


async def _next_page(queue: asyncio.Queue[QueuedPage], until: float) -> QueuedPage | None:
    if (left_s := until - time.monotonic()) > 0:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(left_s):
                return await queue.get()
    return None
