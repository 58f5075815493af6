"""The daily jobs: close the books and run payouts when they are due, and check whether the books were restored."""

import contextlib
from collections.abc import AsyncIterator, Sequence
from datetime import UTC, datetime, time

from prometheus_client import Gauge

from gateway.books.bank import store
from gateway.books.closing.daily_close import recent_closes, run_daily_close
from gateway.books.closing.schedule import ScheduleState, next_due
from gateway.books.ledger.input.logs import open_books_and_logs
from gateway.books.ledger.rules.post import day_of
from gateway.books.payouts.run import BooksNotProved, run_payouts
from gateway.books.recovery import restore_hold
from gateway.books.recovery.receipt_store import ReceiptStore, sync_with_bank_folder
from gateway.core.clock import DAY_MS, Clock
from gateway.core.errors import Refusal, Unavailable
from gateway.core.logs import log
from gateway.core.periodic import repeat
from gateway.core.runner import Role
from gateway.core.settings import Settings, SettingsError
from gateway.events.log import Log
from gateway.storage.database import Database
from gateway.storage.locks import Lock, try_lock_until_commit
from gateway.storage.stores import control_database

CHECK_EVERY_S = 2
PAUSE_AFTER_FAULT_S = 15  # a close or a run that fails is costly to try again
RESTORES_EVERY_S = 15  # for the metric and this host's receipts. Each proof makes its own check

PROVED = Gauge("tillgate_books_proved", "0 while the latest close is not proved")
CLOSED = Gauge("tillgate_books_closed_until_seconds", "The end of the last day that a close has ended, as a Unix time")
DIFFERENCE = Gauge("tillgate_cash_difference_minor", "The books' client cash less the bank's", ["currency"])
SHORTFALL = Gauge("tillgate_cash_shortfall_minor", "What client cash lacks to cover merchants' money", ["currency"])
RESTORED = Gauge("tillgate_books_restored", "1 while payouts wait because the books were restored or promoted")
PROVED.set(1)

_SCHEDULE_STATE = """
SELECT (SELECT period FROM transactions ORDER BY number LIMIT 1), coalesce(number, 0), coalesce(taken_ms, 0),
       (SELECT max(day) FROM payout_days), (SELECT coalesce(max(statement), 0) FROM payout_days)
FROM (SELECT) AS one LEFT JOIN (SELECT number, taken_ms FROM bank_statements ORDER BY 1 DESC LIMIT 1) AS last ON true
"""


class DailySchedule:
    def __init__(self, settings: Settings, books: Database, logs: Sequence[Log], clock: Clock) -> None:
        self._settings, self._books, self._logs, self._clock = settings, books, logs, clock
        self._synced_account_changes: set[str] = set()  # those last copied to the bank's folder

    async def run_due(self) -> None:
        """Does all that is due, unless another scheduler is doing it."""
        if not await self._next_due():
            return
        async with self._books.transaction() as claim:
            if await try_lock_until_commit(claim, Lock.DAILY_SCHEDULE):
                while task := await self._next_due():
                    await (self._close() if task == "close" else self._run_payouts())

    async def check_for_restore(self) -> None:
        RESTORED.set(await restore_hold.payouts_are_held(self._books, self._settings, self._clock.now_ms()))
        async with control_database(self._settings, bulk=True) as control:
            receipts = ReceiptStore(self._settings, control, self._books)
            await restore_hold.close_if_records_missing(self._books, receipts, self._clock.now_ms())
            if (changes := await receipts.account_changes()) != self._synced_account_changes:
                await sync_with_bank_folder(self._settings, control, self._books)
                self._synced_account_changes = changes

    async def _next_due(self) -> str | None:
        """Also updates the metrics of the latest close."""
        now_ms = self._clock.now_ms()
        [(first_day, *progress)] = await self._books.fetch(_SCHEDULE_STATE)
        state = ScheduleState(first_day, next(iter(await recent_closes(self._books, 1)), None), *progress)
        if last := state.last:
            PROVED.set(last.proof.proved)
            CLOSED.set(datetime.combine(last.through, time(), UTC).timestamp() + DAY_MS // 1_000)
            DIFFERENCE.clear()
            SHORTFALL.clear()
            for each in last.proof.positions:
                DIFFERENCE.labels(each.currency).set(each.difference)
                SHORTFALL.labels(each.currency).set(max(0, each.available + each.in_transit - each.cash))
        return next_due(state, now_ms)

    async def _close(self) -> None:
        close = await run_daily_close(self._books, self._logs, self._settings, self._clock.now_ms(), scheduled=True)
        if close.proof.proved:
            log.info("books proved", through=close.through)
        else:
            log.error("books not proved", through=close.through, cause=" ".join(close.proof.reasons))

    async def _run_payouts(self) -> None:
        today, statement = day_of(self._clock.now_ms()), await store.last_statement_number(self._books)
        try:
            run = await run_payouts(self._settings, scheduled=True, clock=self._clock)
        except BooksNotProved:  # something has changed since the close
            await self._close()
            raise
        await self._books.fetch("INSERT INTO payout_days VALUES ($1, $2) ON CONFLICT DO NOTHING", today, statement)
        log.info("payouts run", day=today, payouts=len(run.payouts), skipped=len(run.skipped))


@contextlib.asynccontextmanager
async def run_jobs(role: Role, settings: Settings, clock: Clock) -> AsyncIterator[None]:
    """Each job can be interrupted at any point, so none holds up a shutdown."""
    async with open_books_and_logs(settings) as (books, logs):
        schedule, outages = DailySchedule(settings, books, logs, clock), (Unavailable, Refusal, SettingsError)
        async with (
            role.background(
                repeat(schedule.run_due, CHECK_EVERY_S, outages=outages, outage_pause_s=PAUSE_AFTER_FAULT_S)
            ),
            role.background(repeat(schedule.check_for_restore, RESTORES_EVERY_S, outages=outages)),
        ):
            yield
