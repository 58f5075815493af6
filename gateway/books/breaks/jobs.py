"""The periodic job that monitors open breaks: their count and value, and an alert for each one that is overdue."""

import contextlib
from collections.abc import AsyncIterator

from prometheus_client import Gauge

from gateway.books.breaks.register import open_totals, overdue_until_ms
from gateway.core.clock import Clock
from gateway.core.logs import log
from gateway.core.runner import Role
from gateway.core.settings import Breaks, Settings
from gateway.storage.database import Database
from gateway.storage.stores import books_database

EVERY_S = 5
MAX_ALERTS_PER_CHECK = 200  # a file that is wholly wrong must not flood the log. The metric counts them all

OPEN = Gauge("tillgate_open_breaks", "Breaks that are open", ["currency"])
VALUE = Gauge("tillgate_open_break_value", "The open breaks' amounts in minor units, without signs", ["currency"])
OVERDUE = Gauge("tillgate_overdue_breaks", "Breaks that have been open for longer than the settings allow")
OLDEST = Gauge("tillgate_oldest_break_age_seconds", "The age of the oldest open break")

# A break that an import is withdrawing is locked, and can wait.
_CLAIM_OVERDUE = """
UPDATE breaks SET alarmed = true WHERE number = ANY (ARRAY(
    SELECT number FROM breaks WHERE state = 'open' AND NOT alarmed AND opened_ms <= $1
    ORDER BY number LIMIT $2 FOR UPDATE SKIP LOCKED
)) RETURNING id, owner, currency, amount, cause
"""


class BreakMonitor:
    def __init__(self, books: Database, clock: Clock, limits: Breaks) -> None:
        self._books = books
        self._clock = clock
        self._limits = limits
        self._currencies: set[str] = set()

    async def check(self) -> None:
        now_ms = self._clock.now_ms()
        totals = {each.currency: each for each in await open_totals(self._books, now_ms, self._limits)}
        self._currencies |= totals.keys()
        for currency in self._currencies:
            OPEN.labels(currency).set(totals[currency].count if currency in totals else 0)
            VALUE.labels(currency).set(totals[currency].value if currency in totals else 0)
        OVERDUE.set(overdue := sum(each.overdue for each in totals.values()))
        OLDEST.set((now_ms - min((each.oldest_ms for each in totals.values()), default=now_ms)) / 1_000)
        until_ms = overdue_until_ms(now_ms, self._limits)
        for row in await self._books.fetch(_CLAIM_OVERDUE, until_ms, MAX_ALERTS_PER_CHECK) if overdue else ():
            log.error("break overdue", **dict(row))


@contextlib.asynccontextmanager
async def run_jobs(role: Role, settings: Settings, clock: Clock) -> AsyncIterator[None]:
    async with books_database(settings) as books:
        role.add_health_check(
            "books", books.ping
        )  # reported, but not needed for readiness: payments' jobs run without the books
        async with role.repeating(BreakMonitor(books, clock, settings.breaks).check, EVERY_S):
            yield
