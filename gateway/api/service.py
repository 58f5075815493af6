"""The api role: builds its parts, and opens its public and its internal listener."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Mapping
from functools import partial
from typing import Literal

from gateway.api.absent_resources import absent_routes
from gateway.api.admission import Admission
from gateway.api.balance_handlers import BalanceHandlers
from gateway.api.buyer_pages import BuyerPages
from gateway.api.checkout_endpoints import checkout_routes
from gateway.api.checkout_page.keys import read_page_key
from gateway.api.checkout_page.routes import CheckoutPages
from gateway.api.cors import merchant_routes
from gateway.api.endpoints import (
    account_routes,
    balance_routes,
    charge_refund_routes,
    endpoints,
    payout_routes,
    status_routes,
    webhook_routes,
)
from gateway.api.internal import InternalApi
from gateway.api.merchant_api import MerchantApi
from gateway.api.notices import error_page
from gateway.api.openapi import serving_document
from gateway.api.payout_handlers import PayoutHandlers
from gateway.api.presenter import Presenter
from gateway.api.webhook_handlers import WebhookHandlers
from gateway.core.errors import Unavailable
from gateway.core.http import Request, Response, json_response, listen, read_body
from gateway.core.http.error_pages import with_not_found_page
from gateway.core.routes import dispatch
from gateway.core.runner import Role
from gateway.core.settings import Settings, required
from gateway.keys import open_keyring
from gateway.merchants.directory import REFRESH_S, Directory
from gateway.payments.authorizations import Authorizations
from gateway.payments.bootstrap import open_engine
from gateway.payments.catalog import Catalog
from gateway.payments.checkout_sessions import CheckoutSessions
from gateway.payments.client_secrets import ClientSecrets
from gateway.payments.customers import Customers
from gateway.payments.engine import PaymentEngine
from gateway.payments.idempotency import Idempotency
from gateway.payments.modifications import Modifications
from gateway.payments.resolution.callbacks import Callbacks
from gateway.payments.routing.router import REVIEW_S, Router
from gateway.storage.cache import Cache
from gateway.storage.stores import projections_database
from gateway.webhooks import signing
from gateway.wire.render import Renderer

KEY_LABELS: Mapping[str, Literal["seal", "mac"]] = {"client-secrets": "mac", **signing.KEY_LABELS}
MAX_CALLBACK_BYTES = 1024 * 1024  # a provider's batch of events
WAIT_FOR_CDE_S = 2.0  # so that the first payments after a start are not declined for want of the link


@contextlib.asynccontextmanager
async def serve(settings: Settings, role: Role) -> AsyncIterator[None]:
    api = required(settings.api, "api")
    # Derived once, because a call to the HSM for each answer would cost more than the rest of rendering it.
    keyring = open_keyring(api.keys, settings.mode)
    working_key = keyring.mac("client-secrets", b"working key")
    secrets = ClientSecrets(working_key, settings.payments.public_url)
    async with open_engine(settings, role) as engine, Cache(api.redis) as cache, contextlib.AsyncExitStack() as stack:
        role.add_health_check("redis", cache.ping)
        directory = Directory(engine.control, settings.mode, engine.clock, partial(read_page_key, secrets))
        role.add_health_check("merchants", directory.check_loaded, need="merchants")
        await stack.enter_async_context(role.repeating(directory.refresh, REFRESH_S))
        router = Router(engine.providers, settings.mode, engine.control, engine.cde.is_stalled)
        role.add_health_check("routing", router.check_loaded, need="a routing policy")
        await stack.enter_async_context(role.repeating(router.refresh, REFRESH_S))
        await stack.enter_async_context(role.repeating(router.review, REVIEW_S))
        await _warm_up(engine, role)
        customers = Customers(engine)
        if books := projections_database(settings):  # it connects on first use, and readiness does not wait for it
            await stack.enter_async_context(books)
        balances = BalanceHandlers(books, engine.clock, livemode=settings.mode == "live")
        payouts = PayoutHandlers(balances.books_for)
        renderer = Renderer(livemode=settings.mode == "live")
        presenter = Presenter(renderer, secrets, engine.clock, balances, payouts)
        idempotency = Idempotency(cache, engine.clock)
        stack.push_async_callback(idempotency.drain)
        merchants = MerchantApi(engine, directory, Admission(api.merchant_concurrency), idempotency, presenter, secrets)
        modifications = Modifications(engine)
        table = endpoints(Authorizations(engine, customers, router, secrets), modifications, customers)
        table += charge_refund_routes(modifications) + account_routes() + absent_routes()
        table += status_routes(renderer) + balance_routes(balances) + payout_routes(payouts)
        catalog = Catalog(engine)
        table += checkout_routes(CheckoutSessions(engine, customers, catalog), catalog)
        table += webhook_routes(WebhookHandlers(signing.SigningSecrets(keyring), engine.clock, settings.mode))
        public = dispatch(
            [
                *merchant_routes(table, merchants.handle),
                ("POST", "/callbacks/{id}", partial(_receive_callback, Callbacks(engine))),
                *BuyerPages(engine, secrets).table(),
                *CheckoutPages(engine, directory, secrets, api.cde_url).table(),
                ("GET", "/openapi.json", serving_document(table)),
                ("GET", "/healthz", role.liveness),
                ("GET", "/readyz", role.readiness),
            ]
        )
        public = with_not_found_page(public, error_page)
        internal = InternalApi(engine, directory, customers, presenter, secrets)
        await stack.enter_async_context(
            listen(api.internal_listen, internal.handle, shared=role.shares_ports, tls=api.internal_tls, thin=True)
        )
        await stack.enter_async_context(listen(api.listen, public, shared=role.shares_ports, tls=api.tls, thin=True))
        yield


async def _warm_up(engine: PaymentEngine, role: Role) -> None:
    with contextlib.suppress(TimeoutError):
        await asyncio.wait_for(engine.cde.wait_connected(), WAIT_FOR_CDE_S)
    if engine.settings.mode == "sandbox":
        # Fetched now, so that while the CDE is down a test card is declined as any other card is.
        role.add_health_check("test cards", engine.cde.test_cards)
        with contextlib.suppress(Unavailable):
            await engine.cde.test_cards()


async def _receive_callback(callbacks: Callbacks, request: Request, provider: str) -> Response:
    headers = {name.lower(): value for name, value in request.headers.items() if value.isascii()}
    await callbacks.receive(provider, headers, await read_body(request, MAX_CALLBACK_BYTES))
    return json_response({"received": True})
