"""The resolver role: finds lost calls, inquires about open operations, and retries callbacks that were not applied."""

import contextlib
from collections.abc import AsyncIterator
from functools import partial

from prometheus_client import Gauge

from gateway.core.runner import Role
from gateway.core.settings import Settings
from gateway.payments.bootstrap import open_engine
from gateway.payments.engine import PaymentEngine
from gateway.payments.resolution.callbacks import Callbacks
from gateway.payments.resolution.due_work import sweeping
from gateway.payments.resolution.inquiries import Inquiries
from gateway.payments.resolution.lost_calls import LostCalls
from gateway.payments.store.shard import Shard

MEASURE_EVERY_S = 5

_PENDING = Gauge("tillgate_pending_payments", "Payments with an operation that outlived its call", ["shard"])
_OLDEST = Gauge("tillgate_oldest_pending_seconds", "How long the oldest of them has been so", ["shard"])


@contextlib.asynccontextmanager
async def serve(settings: Settings, role: Role) -> AsyncIterator[None]:
    async with open_engine(settings, role) as engine, contextlib.AsyncExitStack() as stack:
        callbacks = Callbacks(engine)
        await stack.enter_async_context(sweeping(role, callbacks.claim_due, callbacks.process))
        for shard in engine.shards:
            lost, inquiries = LostCalls(engine, shard), Inquiries(engine, shard)
            await stack.enter_async_context(sweeping(role, lost.claim_due, lost.record))
            await stack.enter_async_context(sweeping(role, inquiries.claim_due, inquiries.follow_up))
            await stack.enter_async_context(role.repeating(partial(_measure, engine, shard), MEASURE_EVERY_S))
        yield


async def _measure(engine: PaymentEngine, shard: Shard) -> None:
    now_ms = engine.clock.now_ms()
    [(count, oldest_ms)] = await shard.database.fetch(
        "SELECT count(*), min(pending_since_ms) FROM intents "
        "WHERE inquire_at_ms IS NOT NULL AND pending_since_ms <= $1",
        now_ms,
    )
    _PENDING.labels(shard.number).set(count)
    _OLDEST.labels(shard.number).set((now_ms - (oldest_ms or now_ms)) / 1_000)
