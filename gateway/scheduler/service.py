"""The scheduler role: runs every package's periodic jobs.

A package with periodic work has a `jobs.py`, whose `run_jobs(role, ...)` is a context manager: it opens the connections
that the jobs need, and runs them until the block ends. Each job claims its work in its own store, so several
schedulers can run at once.
"""

import contextlib
from collections.abc import AsyncIterator, Iterator
from contextlib import AbstractAsyncContextManager

from gateway.backoffice.books_actions import books_actions
from gateway.backoffice.recovery import jobs as recovery
from gateway.books.approvals import jobs as approvals
from gateway.books.bank import jobs as bank
from gateway.books.breaks import jobs as breaks
from gateway.books.closing import jobs as closing
from gateway.books.payouts import jobs as payouts
from gateway.books.projections import jobs as projections
from gateway.books.settlement import jobs as settlement
from gateway.books.settlement.sources import jobs as settlement_sources
from gateway.core.runner import Role
from gateway.core.settings import Settings
from gateway.core.throttle import lower_priority
from gateway.operators import jobs as operators
from gateway.payments import jobs as payments
from gateway.payments.bootstrap import open_engine
from gateway.payments.engine import PaymentEngine
from gateway.storage.changes import jobs as changes


def _job_table(role: Role, settings: Settings, engine: PaymentEngine) -> Iterator[AbstractAsyncContextManager[None]]:
    yield payments.run_jobs(role, engine)
    yield operators.run_jobs(role, engine.control)
    yield changes.run_jobs(role, settings, engine.control, [shard.database for shard in engine.shards])
    yield recovery.run_jobs(role, engine)
    if settings.books and settings.bank:
        yield closing.run_jobs(role, settings, engine.clock)
        yield bank.run_jobs(role, settings, engine.clock)
    if settings.books:
        yield payouts.run_jobs(role, settings, engine.clock)
        yield projections.run_jobs(role, settings, engine.clock)
        yield settlement.run_jobs(role, settings, engine.clock)
        yield settlement_sources.run_jobs(role, settings, engine.clock, engine.cde.report_page)
        yield breaks.run_jobs(role, settings, engine.clock)
    if settings.books and settings.approvals:
        yield approvals.run_jobs(role, settings, books_actions(settings))


@contextlib.asynccontextmanager
async def serve(settings: Settings, role: Role) -> AsyncIterator[None]:
    async with open_engine(settings, role) as engine, contextlib.AsyncExitStack() as stack:
        for jobs in _job_table(role, settings, engine):
            await stack.enter_async_context(jobs)
        lower_priority(settings.scheduler.nice)
        yield
