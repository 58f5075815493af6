"""Closes and archives the ledger's periods, which are UTC days.

Each step is idempotent, so running an interrupted close or archive again finishes it.
"""

import asyncio
import time
from collections.abc import Sequence
from datetime import date, timedelta
from typing import Literal

import asyncpg
from msgspec import Struct

from gateway.books.ledger.input.checkpoints import lost_checkpoints
from gateway.books.ledger.queries.journal import log_positions
from gateway.books.ledger.rules.post import day_of
from gateway.core.errors import Refusal
from gateway.events.log import Log
from gateway.storage.database import Database

BARRIER_WAIT_S = 60  # a poster that is running gets through several hundred thousand payments in this time
BARRIER_POLL_S = 0.05
LOCK_TRIES = 5  # each try times out within seconds, so that the poster never queues long behind it

_PERIODS = """
SELECT period, CASE WHEN period IN (SELECT period FROM archived_periods) THEN 'archived'
                    WHEN period <= (SELECT max(through) FROM closings) THEN 'closed' ELSE 'open' END
FROM periods ORDER BY period
"""
_UNTOTALLED = "SELECT period FROM periods WHERE period <= $1 EXCEPT SELECT period FROM totalled_periods ORDER BY 1"


class LedgerPeriod(Struct, frozen=True):
    day: date
    state: Literal["open", "closed", "archived"]


async def list_periods(books: Database) -> list[LedgerPeriod]:
    return [LedgerPeriod(*row) for row in await books.fetch(_PERIODS)]


async def close_periods(
    books: Database, logs: Sequence[Log], now_ms: int, through: date | None = None, wait_s: float = BARRIER_WAIT_S
) -> date:
    """Closes every day up to `through` (by default yesterday), and returns the last closed day.

    Open `books` with `bulk=True`, because totalling a day reads all of its entries.
    """
    today = day_of(now_ms)
    through = through or today - timedelta(1)
    if through >= today:
        raise Refusal(None, f"{through} is not over yet: it is {today} in UTC. Name an earlier day.")
    await wait_for_poster(books, logs, wait_s)
    await _run_with_lock_retries(books, "SELECT close_through($1)", through)
    closed: date = await books.value("SELECT max(through) FROM closings")
    for (day,) in await books.fetch(_UNTOTALLED, closed):
        await books.fetch("SELECT total_period($1)", day)
    return closed


async def archive_periods(books: Database, through: date, tablespace: str | None = None) -> list[date]:
    """Archives every day up to `through` that is not archived yet, and returns them."""
    if not await books.value("SELECT true FROM closings WHERE through >= $1", through):
        raise Refusal(None, f"{through} is not closed. Close it first.")
    days = [each.day for each in await list_periods(books) if each.state == "closed" and each.day <= through]
    try:
        for day in days:
            await _run_with_lock_retries(books, "SELECT archive_period($1, $2)", day, tablespace)
    except (asyncpg.UndefinedObjectError, asyncpg.InsufficientPrivilegeError) as error:
        raise Refusal(None, f"Cannot archive: {error}. The books' owner needs CREATE on the tablespace.") from None
    return days


async def wait_for_poster(books: Database, logs: Sequence[Log], wait_s: float = BARRIER_WAIT_S) -> None:
    """A barrier: waits until the poster has posted or parked every record that the logs hold now."""
    if lost := await lost_checkpoints(books, logs):
        raise Refusal(None, f"The log of {', '.join(lost)} has lost records. See `tillgate restores status`.")
    positions, deadline = await log_positions(books), time.monotonic() + wait_s
    ends = {each.name: (await each.backlog(positions.get(each.name, 0))).end for each in logs}
    while behind := [name for name, end in ends.items() if positions.get(name, 0) < end]:
        if time.monotonic() > deadline:
            raise Refusal(None, f"The poster is behind in {', '.join(behind)}. Is it stopped, or its machine full?")
        await asyncio.sleep(BARRIER_POLL_S)
        positions = await log_positions(books)


async def _run_with_lock_retries(books: Database, sql: str, *arguments: object) -> None:
    for _ in range(LOCK_TRIES):
        try:
            await books.fetch(sql, *arguments)
        except (asyncpg.LockNotAvailableError, asyncpg.DeadlockDetectedError):
            await asyncio.sleep(BARRIER_POLL_S)
        else:
            return
    raise Refusal(None, "A long query or a stalled poster is using the ledger. Try again when it has ended.")
