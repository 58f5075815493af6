"""The collections role: serves resegmentation and convergence behind one HTTP listener."""

import contextlib
from collections.abc import AsyncIterator

from gateway.collections.app import CollectionsApp
from gateway.collections.context import ServiceContext
from gateway.collections.convergence.service import serve_convergence
from gateway.collections.segmentation.service import open_segmentation
from gateway.core.clock import Clock
from gateway.core.http import listen
from gateway.core.runner import Role
from gateway.core.settings import Settings, required
from gateway.storage.business_time import business_clock
from gateway.storage.stores import collections_database, control_database


@contextlib.asynccontextmanager
async def serve(settings: Settings, role: Role) -> AsyncIterator[None]:
    async with contextlib.AsyncExitStack() as stack:
        clock = Clock()
        if settings.mode == "sandbox":  # only the sandbox's clock needs the control store
            control = await stack.enter_async_context(control_database(settings))
            await control.verify()
            clock = await stack.enter_async_context(business_clock(settings, role, control))
        await stack.enter_async_context(serve_with_clock(settings, role, clock))
        yield


@contextlib.asynccontextmanager
async def serve_with_clock(settings: Settings, role: Role, clock: Clock) -> AsyncIterator[ServiceContext]:
    """Serves both models on the given business time."""
    section = required(settings.collections, "collections")
    async with contextlib.AsyncExitStack() as stack:
        database = await stack.enter_async_context(collections_database(settings))
        await database.verify()
        role.add_health_check("collections", database.ping, need="its store")
        context = ServiceContext(settings, section, role, database, clock)
        convergence = await stack.enter_async_context(serve_convergence(context))
        routes = convergence.table() + await stack.enter_async_context(
            open_segmentation(context, convergence.chase_fields)
        )
        app = CollectionsApp(section.key, routes, database)
        await stack.enter_async_context(listen(section.listen, app, shared=role.shares_ports, tls=section.tls))
        yield context
