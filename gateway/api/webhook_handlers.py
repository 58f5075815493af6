"""The routes for events, webhook endpoints and delivery attempts. Each renders its own answer."""

from collections.abc import Awaitable, Callable
from typing import Any

from msgspec import UNSET, Struct
from msgspec.structs import replace

from gateway.core.clock import Clock
from gateway.core.errors import no_such
from gateway.core.ids import new_id
from gateway.core.params import invalid
from gateway.core.settings import Mode
from gateway.payments.engine import Caller
from gateway.payments.idempotency import insert_key
from gateway.storage.connection import Connection
from gateway.webhooks import endpoint_rules, endpoint_store, queries, undelivered
from gateway.webhooks.endpoint_urls import credentials_in
from gateway.webhooks.event_types import matching
from gateway.webhooks.objects import Endpoint
from gateway.webhooks.render import WebhookRenderer
from gateway.webhooks.signing import SigningSecrets
from gateway.wire import shapes
from gateway.wire import webhook_params as wire
from gateway.wire.pagination import window_for
from gateway.wire.params import Paging, unsupported
from gateway.wire.webhook_shapes import Event


class RenderedAnswer(Struct, frozen=True):
    shape: Any
    replay_of: str | None = None  # the request that did the work, if it was not this one


class WebhookHandlers:
    def __init__(self, secrets: SigningSecrets, clock: Clock, mode: Mode) -> None:
        self._secrets = secrets
        self._clock = clock
        self._mode: Mode = mode
        self._renderer = WebhookRenderer(livemode=mode == "live")

    async def event(self, caller: Caller, event_id: str, _params: object) -> RenderedAnswer:
        return RenderedAnswer(await self._event(caller, event_id))

    async def events(self, caller: Caller, _id: str, params: wire.EventList) -> RenderedAnswer:
        if params.delivery_success:
            raise unsupported("delivery_success", "It can only be false. /v1/webhook_attempts lists every delivery")
        if params.type and params.types:
            raise invalid("types", "left out when type is given")
        types = matching(params.types or [params.type or "*"])
        window = window_for(shapes.PREFIXES["event"], params)
        read_page = queries.event_page if params.delivery_success is None else undelivered.event_page
        page = await read_page(caller.shard.database, self._renderer, caller.merchant.id, types, window)
        return RenderedAnswer(shapes.List(*page, "/v1/events"))

    async def resend(self, caller: Caller, event_id: str, params: wire.EventResend) -> RenderedAnswer:
        event, now_ms = await self._event(caller, event_id), self._clock.now_ms()
        async with caller.shard.database.transaction() as connection:
            if first := await insert_key(connection, caller, event_id, now_ms):
                return RenderedAnswer(event, first.request)
            named = params.webhook_endpoint or None
            await endpoint_store.queue_resend(connection, caller.merchant.id, event_id, event.type, named, now_ms)
        return RenderedAnswer(event)

    async def attempts(self, caller: Caller, _id: str, params: wire.AttemptList) -> RenderedAnswer:
        database, merchant, endpoint = caller.shard.database, caller.merchant.id, params.webhook_endpoint
        window = window_for(shapes.PREFIXES["webhook_attempt"], params)
        if params.event:
            await self._event(caller, params.event, "event")
        if endpoint and not await queries.endpoint_was_of(database, merchant, endpoint):
            raise no_such("webhook_endpoint", endpoint, "webhook_endpoint")
        page = await queries.attempt_page(database, self._renderer, merchant, params.event, endpoint, window)
        return RenderedAnswer(shapes.List(*page, "/v1/webhook_attempts"))

    async def endpoint(self, caller: Caller, endpoint_id: str, _params: object) -> RenderedAnswer:
        endpoint = await endpoint_store.find(caller.shard.database, caller.merchant.id, endpoint_id)
        return RenderedAnswer(self._renderer.endpoint(endpoint))

    async def endpoints(self, caller: Caller, _id: str, params: Paging) -> RenderedAnswer:
        window = window_for(shapes.PREFIXES["webhook_endpoint"], params)
        found = await endpoint_store.endpoints_of(caller.shard.database, [caller.merchant.id])
        by_id = {each.id: each for each in found.get(caller.merchant.id, [])}
        ids, has_more = window.select(by_id)
        return RenderedAnswer(
            shapes.List([self._renderer.endpoint(by_id[each]) for each in ids], has_more, "/v1/webhook_endpoints")
        )

    async def create(self, caller: Caller, _id: str, params: wire.EndpointCreate) -> RenderedAnswer:
        endpoint_id = new_id(shapes.PREFIXES["webhook_endpoint"], self._clock, caller.shard.number)
        sealed = self._seal_credentials(caller, endpoint_id, params.url)

        def add(connection: Connection, now_ms: int) -> Awaitable[Endpoint]:
            new = endpoint_rules.create(
                endpoint_id, caller.merchant.id, params, self._secrets.key_id, self._mode, sealed
            )
            return endpoint_store.add(connection, new, caller.request, now_ms)

        return await self._once(caller, endpoint_id, add, with_secret=True)

    async def update(self, caller: Caller, endpoint_id: str, params: wire.EndpointUpdate) -> RenderedAnswer:
        sealed = self._seal_credentials(caller, endpoint_id, params.url or "")
        return await self._change(
            caller, endpoint_id, lambda now: endpoint_rules.update(now, params, self._mode, sealed)
        )

    async def rotate(self, caller: Caller, endpoint_id: str, params: wire.SecretRotation) -> RenderedAnswer:
        def decide(endpoint: Endpoint) -> Endpoint:
            return endpoint_rules.rotate(endpoint, params.expires_in, self._secrets.key_id, self._clock.now_ms())

        return await self._change(caller, endpoint_id, decide, with_secret=True)

    async def delete(self, caller: Caller, endpoint_id: str, _params: object) -> RenderedAnswer:
        return await self._change(caller, endpoint_id, lambda now: replace(now, deleted=True))

    def _seal_credentials(self, caller: Caller, endpoint_id: str, url: str) -> bytes | None:
        """The request's fingerprint covers them too, and is stored with its idempotency key."""
        if credentials := credentials_in(url):
            caller.fingerprint = self._secrets.blind(caller.fingerprint)
        return self._secrets.seal(endpoint_id, credentials)

    async def _event(self, caller: Caller, event_id: str, param: str | None = None) -> Event:
        found = await queries.event(caller.shard.database, self._renderer, caller.merchant.id, event_id)
        if not found:
            raise no_such("event", event_id, param)
        return found

    async def _change(
        self, caller: Caller, endpoint_id: str, decide: Callable[[Endpoint], Endpoint], with_secret: bool = False
    ) -> RenderedAnswer:
        def change(connection: Connection, now_ms: int) -> Awaitable[Endpoint]:
            return endpoint_store.change(connection, caller.merchant.id, endpoint_id, decide, caller.request, now_ms)

        return await self._once(caller, endpoint_id, change, with_secret)

    async def _once(
        self,
        caller: Caller,
        endpoint_id: str,
        work: Callable[[Connection, int], Awaitable[Endpoint]],
        with_secret: bool,
    ) -> RenderedAnswer:
        now_ms = self._clock.now_ms()
        async with caller.shard.database.transaction() as connection:
            if first := await insert_key(connection, caller, endpoint_id, now_ms):
                endpoint = await endpoint_store.version_made_by(connection, first.object_id, first.request)
            else:
                endpoint = await work(connection, now_ms)
        secret = self._secrets.secret(endpoint.id, endpoint.generation) if with_secret else UNSET
        return RenderedAnswer(self._renderer.endpoint(endpoint, secret), first.request if first else None)
