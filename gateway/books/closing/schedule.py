"""When the scheduler closes, proves again and pays out. Times are business time, in UTC."""

from datetime import date, timedelta
from typing import Literal

from msgspec import Struct

from gateway.books.closing.daily_close import DailyClose
from gateway.books.ledger.rules.post import day_of
from gateway.core.clock import DAY_MS

CLOSE_AT_MS = 2 * 3_600_000
PAYOUTS_AT_MS = 6 * 3_600_000
REPROVE_AFTER_MS = 15 * 60_000  # unproved books may be mended by a correction, which no statement announces
QUIET_MS = 20_000  # a late statement may be the first of several files, and whoever closes by hand may be about to pay


class ScheduleState(Struct, frozen=True):
    first_day: date | None  # on which anything was posted
    last: DailyClose | None
    statement: int = 0  # the number of the last one taken
    statement_ms: int = 0
    paid_day: date | None = None  # of the last scheduled run
    paid_statement: int = 0  # the last one that had been taken before that run


def next_due(standing: ScheduleState, now_ms: int) -> Literal["close", "payouts"] | None:
    """Missed days need no runs of their own: one close ends them all, and a payout takes the whole balance."""
    last, today = standing.last, day_of(now_ms)
    to_close = day_of(now_ms - CLOSE_AT_MS) - timedelta(1)
    if last is None:
        return "close" if standing.first_day is not None and standing.first_day <= to_close else None
    if last.through < to_close:
        return "close"
    if last.through < today - timedelta(1):  # between midnight and the close
        return None
    if standing.statement > last.proof.statement:
        return "close"
    if not last.proof.proved:
        return "close" if now_ms - last.at_ms >= REPROVE_AFTER_MS else None
    stirred_ms = max(standing.statement_ms, 0 if last.scheduled else last.at_ms)
    is_owed = standing.paid_day != today or standing.statement > standing.paid_statement
    if is_owed and now_ms % DAY_MS >= PAYOUTS_AT_MS and now_ms - stirred_ms >= QUIET_MS:
        return "payouts"
    return None
