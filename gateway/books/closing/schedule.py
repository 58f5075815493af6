"""When the scheduler closes, proves again and pays out. Times are business time, in UTC."""

from datetime import date, timedelta
from typing import Literal

from msgspec import Struct

from gateway.books.closing.daily_close import DailyClose
from gateway.books.ledger.rules.post import day_of
from gateway.core.clock import DAY_MS

CLOSE_AT_MS = 2 * 3_600_000
PAYOUTS_AT_MS = 6 * 3_600_000
REPROVE_AFTER_MS = 15 * 60_000  # a correction can fix unproved books without any new statement
QUIET_MS = 20_000  # more statements may follow a late one, and a manual payout run may follow a manual close


class ScheduleState(Struct, frozen=True):
    first_day: date | None  # on which anything was posted
    last: DailyClose | None
    statement: int = 0  # the number of the last one imported
    statement_ms: int = 0
    paid_day: date | None = None  # of the last scheduled run
    paid_statement: int = 0  # the last statement that had been imported before that run


def next_due(state: ScheduleState, now_ms: int) -> Literal["close", "payouts"] | None:
    """Missed days need no runs of their own: one close ends them all, and a payout takes the whole balance."""
    last, today = state.last, day_of(now_ms)
    to_close = day_of(now_ms - CLOSE_AT_MS) - timedelta(1)
    if last is None:
        return "close" if state.first_day is not None and state.first_day <= to_close else None
    if last.through < to_close:
        return "close"
    if last.through < today - timedelta(1):  # between midnight and the close
        return None
    if state.statement > last.proof.statement:
        return "close"
    if not last.proof.proved:
        return "close" if now_ms - last.at_ms >= REPROVE_AFTER_MS else None
    last_activity_ms = max(state.statement_ms, 0 if last.scheduled else last.at_ms)
    needs_run = state.paid_day != today or state.statement > state.paid_statement
    if needs_run and now_ms % DAY_MS >= PAYOUTS_AT_MS and now_ms - last_activity_ms >= QUIET_MS:
        return "payouts"
    return None
