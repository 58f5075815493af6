"""The scheduler's part: the daily timetable, the bank's inbox, and their alarms."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from datetime import UTC, datetime, time
from pathlib import Path

from prometheus_client import Gauge

from gateway.books.bank import store
from gateway.books.bank.inbox import Inbox
from gateway.books.closing import restores
from gateway.books.closing.closes import close, recent_closes
from gateway.books.closing.timetable import Standing, due
from gateway.books.ledger.posting import day_of
from gateway.books.ledger.sources import open_logs
from gateway.books.payouts.run import Unproved, run_payouts
from gateway.core.clock import DAY_MS, Clock
from gateway.core.errors import Refusal, Unavailable
from gateway.core.logs import log
from gateway.core.runner import Role
from gateway.core.settings import Folder, Settings, SettingsError
from gateway.events.log import Log
from gateway.storage.database import Database
from gateway.storage.stores import books_database

LOOK_EVERY_S = 2
SFTP_EVERY_S = 60  # each look is a login, which banks count
AFTER_FAULT_S = 15
REFUSED_ALARM_MS = 2 * DAY_MS  # a refused file stays refused, so its alarm has to lapse

PROVED = Gauge("tillgate_books_proved", "0 while the latest close is not proved")
CLOSED = Gauge("tillgate_books_closed_until_seconds", "The end of the last day that a close has ended, as a Unix time")
DIFFERENCE = Gauge("tillgate_cash_difference_minor", "The books' client cash less the bank's", ["currency"])
SHORTFALL = Gauge("tillgate_cash_shortfall_minor", "What client cash lacks to cover merchants' money", ["currency"])
WAITING = Gauge("tillgate_bank_statements_waiting", "Statements that wait for a missing one or an opening balance")
REFUSED = Gauge("tillgate_bank_files_refused", "The bank's files of the last two days that could not be imported")
UNFETCHED = Gauge("tillgate_bank_files_unfetched", "Files in the bank's inbox that are too large or cannot be fetched")
RESTORED = Gauge("tillgate_books_restored", "1 while payouts wait because the books were restored or promoted")
PROVED.set(1)

_STANDING = """
SELECT (SELECT period FROM transactions ORDER BY number LIMIT 1), coalesce(number, 0), coalesce(taken_ms, 0),
       (SELECT max(day) FROM payout_days), (SELECT coalesce(max(statement), 0) FROM payout_days),
       (SELECT count(*) FROM waiting_statements),
       (SELECT count(*) FROM bank_files WHERE refused IS NOT NULL AND received_ms > $1)
FROM (SELECT) AS one LEFT JOIN (SELECT number, taken_ms FROM bank_statements ORDER BY 1 DESC LIMIT 1) AS last ON true
"""


class Timetable:
    def __init__(self, settings: Settings, books: Database, logs: Sequence[Log], clock: Clock) -> None:
        self._settings, self._books, self._logs, self._clock = settings, books, logs, clock

    async def keep(self) -> None:
        """Does all that is due, unless another scheduler is doing it."""
        if not await self._due():
            return
        async with self._books.transaction() as claim:
            if await claim.fetchval("SELECT pg_try_advisory_xact_lock($1, 2)", store.LOCK_CLASS):
                while duty := await self._due():
                    await (self._close() if duty == "close" else self._pay())

    async def _due(self) -> str | None:
        now_ms = self._clock.now_ms()
        [(first_day, *news, waiting, refused)] = await self._books.fetch(_STANDING, now_ms - REFUSED_ALARM_MS)
        standing = Standing(first_day, next(iter(await recent_closes(self._books, 1)), None), *news)
        await restores.notice(self._books, now_ms)
        RESTORED.set(await restores.open_restore(self._books, self._settings) is not None)
        WAITING.set(waiting)
        REFUSED.set(refused)
        if last := standing.last:
            PROVED.set(last.proof.proved)
            CLOSED.set(datetime.combine(last.through, time(), UTC).timestamp() + DAY_MS // 1_000)
            DIFFERENCE.clear()
            SHORTFALL.clear()
            for each in last.proof.positions:
                DIFFERENCE.labels(each.currency).set(each.difference)
                SHORTFALL.labels(each.currency).set(max(0, each.available + each.in_transit - each.cash))
        return due(standing, now_ms)

    async def _close(self) -> None:
        done = await close(self._books, self._logs, self._settings, self._clock.now_ms(), scheduled=True)
        if done.proof.proved:
            log.info("books proved", through=done.through)
        else:
            log.error("books not proved", through=done.through, cause=" ".join(done.proof.reasons))

    async def _pay(self) -> None:
        today, statement = day_of(self._clock.now_ms()), await store.last_taken(self._books)
        try:
            run = await run_payouts(self._settings, scheduled=True, clock=self._clock)
        except Unproved:  # something has changed since the close
            await self._close()
            raise
        await self._books.fetch("INSERT INTO payout_days VALUES ($1, $2) ON CONFLICT DO NOTHING", today, statement)
        log.info("payouts run", day=today, payouts=len(run.payouts), skipped=len(run.skipped))


@contextlib.asynccontextmanager
async def daily_jobs(settings: Settings, role: Role, clock: Clock) -> AsyncIterator[None]:
    """Each can be cut short at any point, so none holds up a shutdown."""
    async with contextlib.AsyncExitStack() as stack:
        if settings.books and (bank := settings.bank):
            books = await stack.enter_async_context(books_database(settings, bulk=True))
            logs = await stack.enter_async_context(open_logs(settings, bulk=True))
            jobs = [_again("timetable", Timetable(settings, books, logs, clock).keep, LOOK_EVERY_S)]
            if place := bank.inbox:
                if settings.mode == "sandbox" and isinstance(place, Folder):
                    await asyncio.to_thread(Path(place.path).mkdir, parents=True, exist_ok=True)
                pause_s = LOOK_EVERY_S if isinstance(place, Folder) else SFTP_EVERY_S
                inbox = Inbox(books, bank, place, clock)
                UNFETCHED.set_function(lambda: inbox.unfetched)
                jobs.append(_again("bank inbox", inbox.look, pause_s))
            for job in jobs:
                await stack.enter_async_context(role.background(job))
        yield


async def _again(name: str, step: Callable[[], Awaitable[None]], pause_s: float) -> None:
    while True:
        await asyncio.sleep(pause_s)
        try:
            await step()
        except (Unavailable, Refusal, SettingsError) as fault:
            log.warning("job put off", job=name, cause=fault)
            await asyncio.sleep(AFTER_FAULT_S)
