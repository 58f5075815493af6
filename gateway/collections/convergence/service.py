"""Starts convergence's part of the collections role."""

import contextlib
from collections.abc import AsyncIterator

from gateway.collections.context import ServiceContext
from gateway.collections.convergence.breaks import open_books
from gateway.collections.convergence.log_consumer import CatchUpBarrier, LogFollower
from gateway.collections.convergence.queries import policy_of
from gateway.collections.convergence.routes import ConvergenceRoutes
from gateway.collections.convergence.store import ConvergenceStore
from gateway.core.logs import log
from gateway.events.log_source import open_shard_log
from gateway.storage.stores import shard_databases

LOG_POLL_S = 0.25  # a request to act does not wait for this: it has the log read at once
OVERDUE_POLL_S = 10.0  # only the metrics wait for this: a read of the feed has them announced at once


@contextlib.asynccontextmanager
async def serve_convergence(context: ServiceContext) -> AsyncIterator[ConvergenceRoutes]:
    store = ConvergenceStore(context.database, context.clock, policy_of(context.section))
    async with contextlib.AsyncExitStack() as stack:
        followers = []
        for shard in shard_databases(context.settings) if context.settings.shards else ():
            await stack.enter_async_context(shard)
            await shard.verify()
            context.role.add_health_check(shard.name, shard.ping)
            followers.append(polling := LogFollower(shard, store))
            if context.settings.kafka:  # a request to act reads the shard itself, and never waits behind this one
                polling = LogFollower(
                    shard, store, await stack.enter_async_context(open_shard_log(context.settings, shard))
                )
            await stack.enter_async_context(context.role.repeating(polling.step, LOG_POLL_S))
        if not followers:
            log.warning("the settings name no shards, so payment signals come only over HTTP")
        if books := await stack.enter_async_context(open_books(context.settings)):
            await books.verify()
        elif followers:
            log.warning("the settings name no books, so a failed charge that a provider has settled may be chased")
        await stack.enter_async_context(context.role.repeating(store.announce_overdue, OVERDUE_POLL_S))
        barrier = CatchUpBarrier(followers)
        routes = ConvergenceRoutes(context.settings, store, barrier, books)
        stack.push_async_callback(barrier.batcher.drain)
        stack.push_async_callback(routes.signals.drain)
        yield routes
