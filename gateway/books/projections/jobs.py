"""The periodic job that compares the projections with a rebuild once a week, and reports the latest result."""

import asyncio
import contextlib
from collections.abc import AsyncIterator

import asyncpg
from prometheus_client import Gauge

from gateway.books.projections.comparison import compare_with_rebuild, latest_comparison
from gateway.books.projections.rebuild import BuildInProgress
from gateway.core.clock import DAY_MS, Clock
from gateway.core.logs import log
from gateway.core.periodic import repeat
from gateway.core.runner import Role
from gateway.core.settings import Settings
from gateway.storage.database import Database
from gateway.storage.stores import books_database

EVERY_MS = 7 * DAY_MS
CHECK_EVERY_S = 5  # one small query
PAUSE_AFTER_FAULT_S = 600  # a rebuild that fails near its end is too much work to repeat at once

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


@contextlib.asynccontextmanager
async def run_jobs(role: Role, settings: Settings, clock: Clock) -> AsyncIterator[None]:
    """A comparison can be interrupted at any point, so it does not hold up a shutdown."""

    async def check() -> None:
        try:
            await compare_if_due(books, clock.now_ms())
        except asyncpg.PostgresError as fault:  # which must not stop the payments' jobs in this process
            log.error("the projections could not be compared", cause=fault)
            await asyncio.sleep(PAUSE_AFTER_FAULT_S)

    async with books_database(settings, bulk=True) as books, role.background(repeat(check, CHECK_EVERY_S)):
        yield
