"""The `poster` role: runs the poster, with the hooks and tasks that the rest of the books add to its transactions."""

import contextlib
from collections.abc import AsyncIterator, Sequence

from prometheus_client import Gauge

from gateway.books.corrections.actions import require_executed_approval
from gateway.books.ledger.input.logs import follow_logs
from gateway.books.ledger.poster.loop import Poster
from gateway.books.ledger.poster.writer import PosterTask, PostingHook
from gateway.books.payouts.orders import create_ordered_payouts
from gateway.books.projections.balances import record_balance_increases, update_projections
from gateway.books.settlement.reconciliation.mismatch_acceptance import verify_acceptances
from gateway.core.runner import Role
from gateway.core.settings import Settings
from gateway.core.throttle import lower_priority
from gateway.operators.signatures import public_keys
from gateway.storage.business_time import business_clock
from gateway.storage.stores import books_database, control_database

# They run in this order: the two that can reject a record, and then the projections.
HOOKS: Sequence[PostingHook] = (
    require_executed_approval,
    verify_acceptances,
    update_projections,
    record_balance_increases,
)
TASKS: Sequence[PosterTask] = (create_ordered_payouts,)

_OLDEST = Gauge("tillgate_oldest_unposted_age_seconds", "The age of the oldest record not yet posted, parked or not")


@contextlib.asynccontextmanager
async def serve(settings: Settings, role: Role) -> AsyncIterator[None]:
    async with control_database(settings) as control, books_database(settings) as books, follow_logs(settings) as logs:
        await control.verify()
        await books.verify()
        role.add_health_check("books", books.ping, need="the books")
        async with business_clock(settings, role, control) as clock:
            poster = Poster(books, logs, clock, HOOKS, TASKS, keys=public_keys(settings))
            _OLDEST.set_function(lambda: max(poster.oldest_unposted_s(), *(each.delay_s() for each in logs)))
            async with role.background(poster.run()):
                lower_priority(settings.poster.nice)
                yield
