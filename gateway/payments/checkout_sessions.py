"""The API's requests about Checkout Sessions. `rules/sessions.py` has the theory, and the buyer pays by confirming."""

import asyncio

from msgspec.structs import replace

from gateway.core.errors import Refusal, no_such
from gateway.core.ids import child_id, created_ms, id_at
from gateway.core.params import invalid, missing
from gateway.core.settings import required
from gateway.events.catalog import Cart, LineItem
from gateway.events.objects import SessionStage, Status
from gateway.events.records import CartRecord, Payment, Source
from gateway.payments.catalog import Catalog, CatalogRecord
from gateway.payments.customers import Customers
from gateway.payments.engine import Caller, Decide, PaymentEngine
from gateway.payments.lifecycle import Cause
from gateway.payments.queries import ObjectPage
from gateway.payments.rules import sessions, voids
from gateway.payments.store.pagination import Index, read_page
from gateway.payments.store.shard import KeyTaken
from gateway.payments.store.tables import scoped
from gateway.wire import params as wire
from gateway.wire.checkout_params import LineItemData, SessionCreate, SessionList
from gateway.wire.pagination import time_range_of, window_for


class CheckoutSessions:
    """A session is returned as the payment that holds it."""

    def __init__(self, engine: PaymentEngine, customers: Customers, catalog: Catalog) -> None:
        self._engine = engine
        self._customers = customers
        self._catalog = catalog

    async def create(self, caller: Caller, params: SessionCreate) -> Payment:
        """The intent, the cart and any inline products and prices are one commit."""
        sessions.check_offered(params)
        if not required(self._engine.settings.api, "api").cde_url:
            message = "Checkout has no page yet. The gateway's operator must set api.cde_url to the CDE's address."
            raise Refusal("checkout_not_configured", message)
        cause, merchant = self._engine.cause(Source.REQUEST, caller), caller.merchant.id
        intent_id = id_at("seti_" if params.mode == "setup" else "pi_", cause.at_us, caller.shard.number)
        customer = await self._customers.customer(caller, params.customer, "customer") if params.customer else None
        reading = (self._line(caller, intent_id, place, each, cause) for place, each in enumerate(params.line_items))
        items: list[LineItem] = []
        inline: list[CatalogRecord] = []
        for line in await asyncio.gather(*reading, return_exceptions=True):
            if isinstance(line, BaseException):
                raise line  # the first in the request, whichever was found first
            items.append(line[0])
            inline += line[1]
        payment = sessions.create(intent_id, merchant, params, items, customer, cause)
        cart = Cart(sessions.session_id_of(intent_id), merchant, 1, intent_id, tuple(items))
        also = (*inline, CartRecord(cart, **cause.record_fields()))
        key = await caller.claim_key(intent_id)
        return await self._engine.commit(caller.shard, payment, payment, cause, key=key, also=also)

    async def _line(
        self, caller: Caller, intent_id: str, place: int, params: LineItemData, cause: Cause
    ) -> tuple[LineItem, tuple[CatalogRecord, ...]]:
        param = f"line_items[{place}][price]"
        records: tuple[CatalogRecord, ...] = ()
        if params.price_data is not None:
            if params.price is not None:
                raise invalid(param, "left out when price_data is given")
            param = f"line_items[{place}][price_data]"
            product, record, made = await self._catalog.new_price(caller, params.price_data, param, cause, inline=True)
            price, records, is_on_sale = record.subject, (*made, record), product.active or product.inline
        elif params.price is None:
            raise missing(param)
        else:
            price = await self._catalog.price(caller, params.price, param)
            product = await self._catalog.product(caller, price.product, param)
            is_on_sale = price.active and product.active
        if not is_on_sale:
            raise invalid(param, "an active price of an active product")
        item = LineItem(
            child_id("li_", intent_id, cause.at_us),
            price,
            params.quantity,
            product.name,
            product.description,
            next(iter(product.images), None),
            wire.merge_metadata({}, params.metadata),
        )
        return item, records

    async def update(self, caller: Caller, session_id: str, params: wire.Annotating) -> Payment:
        payment = await find_session(caller, session_id)
        return await self._change(caller, payment, lambda now, cause: sessions.describe(now, params, cause))

    async def expire(self, caller: Caller, session_id: str) -> Payment:
        payment = await find_session(caller, session_id)
        if _waits_for_buyer(payment):
            await self._void_attempt(caller, payment)
        return await self._change(caller, payment, sessions.expire)

    async def _void_attempt(self, caller: Caller, payment: Payment) -> None:
        """The void is committed without the idempotency key, so that only an expiry is ever replayed as one."""
        engine, intent = self._engine, payment.intent

        def start(now: Payment, cause: Cause) -> Payment:
            return voids.void(now, "abandoned", engine.capabilities(now), cause) if _waits_for_buyer(now) else now

        if caller.digest is not None and await caller.shard.key(caller.digest):
            raise KeyTaken
        keyless = replace(caller, digest=None, key=None)
        await engine.start_and_send(caller.shard, intent.merchant, intent.id, start, keyless)

    async def _change(self, caller: Caller, payment: Payment, decide: Decide) -> Payment:
        cause = self._engine.cause(Source.REQUEST, caller)
        return await self._engine.change(
            caller.shard, caller.merchant.id, payment.intent.id, cause, decide, caller=caller
        )


def _waits_for_buyer(payment: Payment) -> bool:
    return payment.intent.status is Status.REQUIRES_ACTION and sessions.session_of(payment).stage is SessionStage.OPEN


async def find_session(caller: Caller, session_id: str) -> Payment:
    reading = (caller.shard.payment(caller.merchant.id, each) for each in sessions.intent_ids_of(session_id))
    for payment in await asyncio.gather(*reading):
        if payment and payment.intent.session and payment.intent.session.id == session_id:
            return payment
    raise no_such("checkout_session", session_id)


async def list_sessions(caller: Caller, params: SessionList) -> ObjectPage:
    window, merchant = window_for("cs_", params), caller.merchant.id
    if params.payment_link or params.subscription:
        return ObjectPage([], False)
    # The narrowest first, since its index is the one that is read.
    wanted: dict[Index, str | None] = {
        "customer": params.customer,
        "email_key": scoped(merchant, params.customer_details.email) if params.customer_details else None,
        "status_key": scoped(merchant, params.status),
        "merchant": merchant,
    }
    index = next(name for name, value in wanted.items() if value)
    filters = {str(name): value for name, value in wanted.items() if name != index}
    if params.payment_intent:
        filters |= {"id": sessions.session_id_of(params.payment_intent), "intent": params.payment_intent}
    return ObjectPage(*await read_page(caller.shard, "checkout_sessions", index, wanted[index], window, filters))


async def list_line_items(caller: Caller, session_id: str, params: wire.Paging) -> ObjectPage:
    """In the order in which they were sent."""
    cart = await caller.shard.owned(Cart, caller.merchant.id, session_id)
    if cart is None:
        raise no_such("checkout_session", session_id)
    first_s, end_s = time_range_of(params)
    items = [(each.id, each) for each in cart.items if first_s <= created_ms(each.id) // 1_000 < end_s]
    if cursor := params.starting_after or params.ending_before:
        place = next((place for place, (item_id, _) in enumerate(items) if item_id == cursor), None)
        if place is None:
            raise no_such("line_item", cursor, "starting_after" if params.starting_after else "ending_before")
        items = items[place + 1 :] if params.starting_after else items[:place]
    page = items[-params.limit :] if params.ending_before else items[: params.limit]
    return ObjectPage(page, len(items) > params.limit)
