"""The scheduler's job: compares the projections with a rebuild once a week, and reports what was last found."""

import asyncio
import contextlib

import asyncpg
from prometheus_client import Gauge

from gateway.books.projections.comparison import compare_with_rebuild, latest_comparison
from gateway.books.projections.rebuild import BuildInProgress
from gateway.core.clock import DAY_MS, Clock
from gateway.core.logs import log
from gateway.core.periodic import repeat
from gateway.storage.database import Database

EVERY_MS = 7 * DAY_MS
LOOK_S = 5  # one small query
REST_AFTER_FAULT_S = 600  # a rebuild that fails near its end is too much work to repeat at once

DIFFERENCES = Gauge(
    "tillgate_projection_differences", "Rows in which the live projections last differed from a rebuild"
)
AGE = Gauge("tillgate_projection_comparison_age_seconds", "Since the projections were last compared with a rebuild")


async def compare_if_due(books: Database, now_ms: int) -> None:
    latest = await latest_comparison(books)
    if latest is not None:
        DIFFERENCES.set(latest.open_differences)
        AGE.set(max(0, now_ms - latest.at_ms) / 1_000)
    if latest is None or now_ms - latest.at_ms >= EVERY_MS:
        with contextlib.suppress(BuildInProgress):
            DIFFERENCES.set((await compare_with_rebuild(books, now_ms, wait_s=0)).differences)
            AGE.set(0)


async def compare_weekly(books: Database, clock: Clock) -> None:
    """Until it is cancelled, which is safe at any point. `books` must have no time limit."""

    async def look() -> None:
        try:
            await compare_if_due(books, clock.now_ms())
        except asyncpg.PostgresError as fault:  # which must not stop the payments' jobs in this process
            log.error("the projections could not be compared", cause=fault)
            await asyncio.sleep(REST_AFTER_FAULT_S)

    await repeat(look, LOOK_S)
