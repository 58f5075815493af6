"""The `cde` role: card entry on the public listener, and the link on its own."""

import contextlib
from collections.abc import AsyncIterator
from functools import partial

from adapters.link import CdeRequest
from adapters.registry import connected_providers
from cde_proxy import orphan_cards, restores
from cde_proxy.api_client import ApiClient
from cde_proxy.card_entry import CardEntry
from cde_proxy.card_entry_limits import EntryLimits
from cde_proxy.checkout.routes import checkout_routes
from cde_proxy.credentials import REFRESH_S, ProviderAccounts
from cde_proxy.egress import Pool
from cde_proxy.key_labels import KEY_LABELS
from cde_proxy.link_handlers import LinkHandlers
from cde_proxy.provider_calls import PUBLISH_METRICS_S, ProviderCalls
from cde_proxy.security_codes import SecurityCodes, refuse_persistent_redis
from cde_proxy.vault import Vault
from gateway.core.errors import Unavailable
from gateway.core.http import listen
from gateway.core.link_server import serve_link
from gateway.core.logs import log
from gateway.core.routes import dispatch
from gateway.core.runner import Role
from gateway.core.settings import Settings, SettingsError, required
from gateway.core.tls import client_tls
from gateway.keys import open_keyring
from gateway.storage.cache import Cache
from gateway.storage.stores import vault_database

__all__ = ["KEY_LABELS", "serve"]

MAX_API_CONNECTIONS = 256  # the api answers in a few milliseconds


@contextlib.asynccontextmanager
async def serve(settings: Settings, role: Role) -> AsyncIterator[None]:
    cde, link = required(settings.cde, "cde"), required(settings.link, "link")
    providers = connected_providers(settings)
    try:
        await refuse_persistent_redis(settings)
    except Unavailable as fault:  # saved cards pay without Redis, and a hosted one may hide its settings
        log.warning("cannot check that the CDE's Redis saves nothing to disk", cause=fault)
    keyring = open_keyring(cde.keys, settings.mode)
    keyring.check(KEY_LABELS)

    async def check_keys() -> None:
        try:
            keyring.check(KEY_LABELS)
        except SettingsError as missing:  # a new generation, so the others in the pool take this CDE's traffic
            raise Unavailable(str(missing)) from None

    async with contextlib.AsyncExitStack() as stack:
        database = await stack.enter_async_context(vault_database(settings))
        api_pool = Pool(link.api, client_tls(link.cde_ca), max_connections=MAX_API_CONNECTIONS)
        stack.callback(api_pool.close)
        api = ApiClient(api_pool, link.secret)
        guard = restores.VaultGuard(database, api, settings.watermarks_file)
        stack.push_async_callback(guard.drain)
        await database.verify()
        await stack.enter_async_context(role.repeating(guard.detect, restores.EVERY_S))
        # Not needed for readiness: refunds go on, and the vault is reopened over the link.
        role.add_health_check("vault open", guard.check_not_closed)
        cache = await stack.enter_async_context(Cache(cde.redis))
        role.add_health_check("keys", check_keys, need="keys")
        role.add_health_check("redis", cache.ping)  # saved cards pay without it

        codes = SecurityCodes(cache)
        stack.push_async_callback(codes.drain)
        vault = Vault(database, codes, keyring, guard.check_open)
        accounts = ProviderAccounts(providers, database, keyring)
        with contextlib.suppress(Unavailable):  # which readiness reports
            await accounts.refresh()
        await stack.enter_async_context(role.repeating(accounts.refresh, REFRESH_S))

        async def check_vault() -> None:
            await accounts.refresh()  # being ready includes having the credentials
            await database.ping()

        role.add_health_check("vault", check_vault, need="vault")

        egress_tls = client_tls(cde.egress_ca)
        pools = {name: Pool(each.settings.base_url, egress_tls, cde.egress_proxy) for name, each in providers.items()}
        for pool in pools.values():
            stack.callback(pool.close)

        erase_orphans = partial(orphan_cards.erase_orphans, database, vault, api)
        await stack.enter_async_context(role.repeating(erase_orphans, orphan_cards.EVERY_S))
        entry = CardEntry(api, EntryLimits(cache), vault)
        routes = dispatch(
            [
                ("POST", "/v1/payment_methods", entry.create_payment_method),
                *checkout_routes(settings.payments.public_url),
                ("GET", "/healthz", role.liveness),
                ("GET", "/readyz", role.readiness),
            ]
        )
        await stack.enter_async_context(listen(cde.listen, routes, tls=cde.tls, thin=True))
        calls = ProviderCalls(providers, pools, accounts, vault, codes)
        await stack.enter_async_context(role.repeating(calls.publish_metrics, PUBLISH_METRICS_S))
        handlers = LinkHandlers(calls, guard, settings.mode)
        await stack.enter_async_context(
            serve_link(cde.link_listen, link.secret, CdeRequest, handlers.answer, tls=cde.link_tls)
        )
        yield
