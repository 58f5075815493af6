"""The `sandbox` role, which serves the simulated providers, bank and lender's host, and the demo shop."""

import contextlib
from collections.abc import AsyncIterator
from pathlib import Path

import aiohttp

from gateway.core.clock import Clock
from gateway.core.http import listen
from gateway.core.http.error_pages import with_not_found_page
from gateway.core.routes import dispatch
from gateway.core.runner import Role
from gateway.core.settings import Settings, SettingsError, required
from gateway.sandbox.bank.routes import bank_routes
from gateway.sandbox.host.service import open_host
from gateway.sandbox.providers.behaviours import Behaviours
from gateway.sandbox.providers.callback_sender import CallbackSender
from gateway.sandbox.providers.control_routes import ControlRoutes
from gateway.sandbox.providers.pages import IssuerPages
from gateway.sandbox.providers.provider_routes import ProviderRoutes
from gateway.sandbox.providers.simulator import Simulator
from gateway.sandbox.providers.store import FLUSH_S, JournalStore
from gateway.sandbox.shop.pages import serve_shop
from gateway.storage.business_time import business_clock
from gateway.storage.stores import control_database

POLL_S = 0.05  # how late a callback or an expiry can be


@contextlib.asynccontextmanager
async def serve(settings: Settings, role: Role) -> AsyncIterator[None]:
    if settings.mode != "sandbox":
        raise SettingsError("The simulated providers run only in sandbox mode.")
    async with control_database(settings) as control:
        await control.verify()
        role.add_health_check("control", control.ping)
        async with (
            business_clock(settings, role, control, leading=True) as clock,
            simulate(settings, role, clock),
            serve_shop(required(settings.sandbox, "sandbox")),
        ):
            yield


@contextlib.asynccontextmanager
async def simulate(settings: Settings, role: Role, clock: Clock) -> AsyncIterator[None]:
    """Serves everything but the shop, on the given business time."""
    sandbox = required(settings.sandbox, "sandbox")
    async with contextlib.AsyncExitStack() as stack:
        store = JournalStore(Path(sandbox.directory))
        stack.push_async_callback(store.close)
        session = await stack.enter_async_context(aiohttp.ClientSession(cookie_jar=aiohttp.DummyCookieJar()))
        sender = CallbackSender(store, session, sandbox.callback_url or settings.payments.public_url, sandbox.secret)
        behaviours = Behaviours()
        simulator = Simulator(store, sender, behaviours, clock, sandbox.public_url)
        pages = IssuerPages(simulator, store)
        routes = [
            *ProviderRoutes(simulator, behaviours, sandbox.secret, role.stopping).table(),
            *ControlRoutes(simulator, behaviours, store, sender).table(),
            *bank_routes(settings, clock),
            *pages.table(),
            *await stack.enter_async_context(open_host(settings, role, clock)),
        ]
        await stack.enter_async_context(role.repeating(store.flush, FLUSH_S))
        await stack.enter_async_context(role.repeating(simulator.sweep, POLL_S))
        await stack.enter_async_context(role.repeating(sender.deliver_due, POLL_S))
        handler = with_not_found_page(dispatch(routes), pages.error_page)
        await stack.enter_async_context(listen(sandbox.listen, handler, thin=True))
        yield
