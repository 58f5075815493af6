"""Builds a PaymentEngine on open stores, for a long-running role or for one command."""

import contextlib
from collections.abc import AsyncIterator

from adapters import link
from gateway.core.link import LinkClient
from gateway.core.runner import Role
from gateway.core.settings import Settings, required
from gateway.payments.cde import CdeClient
from gateway.payments.engine import PaymentEngine
from gateway.payments.store.shard import Shard
from gateway.storage.business_time import business_clock, read_clock
from gateway.storage.database import Database
from gateway.storage.stores import control_database, shard_databases


@contextlib.asynccontextmanager
async def _stores(settings: Settings, bulk: bool) -> AsyncIterator[tuple[Database, list[Shard]]]:
    async with contextlib.AsyncExitStack() as stack:
        databases = [control_database(settings, bulk=bulk), *shard_databases(settings, bulk=bulk)]
        for database in databases:
            await stack.enter_async_context(database)
            await database.verify()
        control, *shards = databases
        yield control, [Shard(number, each, settings.payments.first_inquiry_s) for number, each in enumerate(shards)]


@contextlib.asynccontextmanager
async def open_engine(settings: Settings, role: Role) -> AsyncIterator[PaymentEngine]:
    client: LinkClient[link.CdeReply] = LinkClient(required(settings.link, "link"), link.CdeReply)
    async with _stores(settings, bulk=False) as (control, shards), role.background(client.run()):
        role.add_health_check("control", control.ping)
        role.add_health_check("cde", client.ping)
        for shard in shards:
            role.add_health_check(shard.database.name, shard.database.ping, need="a shard")
        async with business_clock(settings, role, control) as clock:
            yield PaymentEngine(settings, clock, control, shards, CdeClient(client))


@contextlib.asynccontextmanager
async def command_engine(settings: Settings) -> AsyncIterator[PaymentEngine]:
    """Its link to the CDE is never connected, so a command cannot reach a provider."""
    client: LinkClient[link.CdeReply] = LinkClient(required(settings.link, "link"), link.CdeReply)
    async with _stores(settings, bulk=True) as (control, shards):
        yield PaymentEngine(settings, await read_clock(control), control, shards, CdeClient(client))
