"""The scheduler's watch on open breaks: their count and value, and the alarm for one that is overdue."""

from prometheus_client import Gauge

from gateway.books.breaks.register import open_totals, overdue_until_ms
from gateway.core.clock import Clock
from gateway.core.logs import log
from gateway.core.settings import Breaks
from gateway.storage.database import Database

EVERY_S = 5
ALARMS_PER_ROUND = 200  # a file that is wholly wrong must not flood the log; the metric counts them all at once

OPEN = Gauge("tillgate_open_breaks", "Breaks that are open", ["currency"])
VALUE = Gauge("tillgate_open_break_value", "The open breaks' amounts in minor units, without signs", ["currency"])
OVERDUE = Gauge("tillgate_overdue_breaks", "Breaks that have been open for longer than the settings allow")
OLDEST = Gauge("tillgate_oldest_break_age_seconds", "The age of the oldest open break")

# A break that an import is withdrawing is locked, and can wait.
_CLAIM = """
UPDATE breaks SET alarmed = true WHERE number = ANY (ARRAY(
    SELECT number FROM breaks WHERE state = 'open' AND NOT alarmed AND opened_ms <= $1
    ORDER BY number LIMIT $2 FOR UPDATE SKIP LOCKED
)) RETURNING id, owner, currency, amount, cause
"""


class BreakWatch:
    def __init__(self, books: Database, clock: Clock, limits: Breaks) -> None:
        self._books = books
        self._clock = clock
        self._limits = limits
        self._currencies: set[str] = set()

    async def look(self) -> None:
        now_ms = self._clock.now_ms()
        found = {each.currency: each for each in await open_totals(self._books, now_ms, self._limits)}
        self._currencies |= found.keys()
        for currency in self._currencies:
            OPEN.labels(currency).set(found[currency].count if currency in found else 0)
            VALUE.labels(currency).set(found[currency].value if currency in found else 0)
        OVERDUE.set(overdue := sum(each.overdue for each in found.values()))
        OLDEST.set((now_ms - min((each.oldest_ms for each in found.values()), default=now_ms)) / 1_000)
        until_ms = overdue_until_ms(now_ms, self._limits)
        for row in await self._books.fetch(_CLAIM, until_ms, ALARMS_PER_ROUND) if overdue else ():
            log.error("break overdue", **dict(row))
