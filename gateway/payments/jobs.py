"""Payments' periodic jobs: expire stale payments, erase retired cards, and purge old idempotency keys and nonces."""

import contextlib
from collections.abc import AsyncIterator

from gateway.core.runner import Role
from gateway.payments.engine import PaymentEngine
from gateway.payments.erasure.eraser import Eraser
from gateway.payments.resolution.callbacks import Callbacks
from gateway.payments.resolution.due_work import sweeping
from gateway.payments.resolution.expiry import Expiry

PURGE_EVERY_S = 10
ERASE_EVERY_S = 2


@contextlib.asynccontextmanager
async def run_jobs(role: Role, engine: PaymentEngine) -> AsyncIterator[None]:
    async with role.repeating(Callbacks(engine).purge_nonces, PURGE_EVERY_S), contextlib.AsyncExitStack() as jobs:
        for shard in engine.shards:
            expiry, eraser = Expiry(engine, shard), Eraser(shard.database, engine.clock, engine.cde.erase_cards)
            await jobs.enter_async_context(sweeping(role, expiry.claim_due, expiry.expire))
            await jobs.enter_async_context(role.repeating(expiry.purge_keys, PURGE_EVERY_S))
            await jobs.enter_async_context(role.repeating(eraser.step, ERASE_EVERY_S))
        yield
