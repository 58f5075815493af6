"""The API's requests about products and prices: read, apply a rule from `rules/catalog.py`, commit."""

from msgspec.structs import replace

from gateway.core.errors import Refusal, no_such
from gateway.core.ids import id_at
from gateway.core.params import invalid, missing
from gateway.events.catalog import Price, Product
from gateway.events.records import PriceRecord, ProductRecord, Source
from gateway.payments.engine import Caller, PaymentEngine
from gateway.payments.lifecycle import Cause
from gateway.payments.queries import ObjectPage
from gateway.payments.rules import catalog
from gateway.payments.rules.catalog import nested_param
from gateway.payments.store.pagination import Index, read_page
from gateway.payments.store.tables import Commit, scoped
from gateway.wire import catalog_params as wire
from gateway.wire.pagination import window_for

CatalogRecord = ProductRecord | PriceRecord


class Catalog:
    def __init__(self, engine: PaymentEngine) -> None:
        self._engine = engine

    async def product(self, caller: Caller, product_id: str, param: str | None = None) -> Product:
        product = await caller.shard.owned(Product, caller.merchant.id, product_id)
        if product is None or product.deleted:
            raise no_such("product", product_id, param)
        return product

    async def price(self, caller: Caller, price_id: str, param: str | None = None) -> Price:
        price = await caller.shard.owned(Price, caller.merchant.id, price_id)
        if price is None:
            raise no_such("price", price_id, param)
        return price

    async def create_product(self, caller: Caller, params: wire.ProductCreate) -> Product:
        cause = self._engine.cause(Source.REQUEST, caller)
        product, prices = Product(_new_id("prod_", caller, cause), caller.merchant.id, 0), []
        if (terms := params.default_price_data) is not None:
            price = catalog.blank_price(_new_id("price_", caller, cause), product, terms, "default_price_data")
            prices.append(catalog.edit_price(price, terms, cause))
            product = replace(product, default_price=price.id)
        record = catalog.edit_product(product, params, cause)
        await _commit(caller, *prices, record)
        return record.subject

    async def update_product(self, caller: Caller, product_id: str, params: wire.ProductUpdate) -> Product:
        async def once() -> Product:
            product = await self.product(caller, product_id)
            if params.default_price:
                price = await self.price(caller, params.default_price, "default_price")
                if price.product != product_id or not price.active:
                    raise invalid("default_price", "an active price of this product")
            record = catalog.edit_product(product, params, self._engine.cause(Source.REQUEST, caller))
            await _commit(caller, record)
            return record.subject

        return await caller.shard.exclusively(product_id, once)

    async def delete_product(self, caller: Caller, product_id: str) -> Product:
        async def once() -> Product:
            product = await self.product(caller, product_id)
            if (await self.list_prices(caller, wire.PriceList(product=product_id, limit=1))).items:
                raise Refusal(None, f"{product_id} has prices, and so cannot be deleted. Set active=false instead.")
            record = catalog.delete_product(product, self._engine.cause(Source.REQUEST, caller))
            await _commit(caller, record)
            return record.subject

        return await caller.shard.exclusively(product_id, once)

    async def new_price(
        self, caller: Caller, params: wire.PriceData, param: str, cause: Cause, *, inline: bool
    ) -> tuple[Product, PriceRecord, tuple[ProductRecord, ...]]:
        """Commits nothing. Returns the price's product, its record, and the product's too if that is new."""
        made: tuple[ProductRecord, ...] = ()
        if params.product_data is not None:
            if params.product is not None:
                raise invalid(nested_param(param, "product"), "left out when product_data is given")
            blank = Product(_new_id("prod_", caller, cause), caller.merchant.id, 0, active=not inline, inline=inline)
            made = (catalog.edit_product(blank, params.product_data, cause),)
            product = made[0].subject
        elif params.product is None:
            raise missing(nested_param(param, "product"))
        else:
            product = await self.product(caller, params.product, nested_param(param, "product"))
        price = catalog.blank_price(_new_id("price_", caller, cause), product, params, param, inline=inline)
        return product, catalog.edit_price(price, params, cause), made

    async def create_price(self, caller: Caller, params: wire.PriceCreate) -> Price:
        async def once() -> Price:
            cause = self._engine.cause(Source.REQUEST, caller)
            _, record, made = await self.new_price(caller, params, "", cause, inline=False)
            await _commit(caller, *made, *await self._key_released(caller, record.subject, params, cause), record)
            return record.subject

        return await caller.shard.exclusively(caller.request, once)

    async def update_price(self, caller: Caller, price_id: str, params: wire.PriceUpdate) -> Price:
        async def once() -> Price:
            cause = self._engine.cause(Source.REQUEST, caller)
            record = catalog.edit_price(await self.price(caller, price_id), params, cause)
            await _commit(caller, *await self._key_released(caller, record.subject, params, cause), record)
            return record.subject

        return await caller.shard.exclusively(price_id, once)

    async def _key_released(
        self, caller: Caller, price: Price, params: wire.PriceCreate | wire.PriceUpdate, cause: Cause
    ) -> list[PriceRecord]:
        """The record that takes the lookup key from another price, if one has it. A unique index settles a race."""
        if not params.lookup_key:
            return []
        page = await self.list_prices(caller, wire.PriceList(lookup_keys=(params.lookup_key,)))
        holders = [each for _, each in page.items if isinstance(each, Price) and each.id != price.id]
        if holders and not params.transfer_lookup_key:
            message = f"{holders[0].id} already has this lookup_key. Send transfer_lookup_key=true to take it over."
            raise Refusal("resource_already_exists", message, param="lookup_key")
        return [catalog.release_lookup_key(each, cause) for each in holders]

    async def list_products(self, caller: Caller, params: wire.ProductList) -> ObjectPage:
        filters = {"active": params.active, "id": params.ids, "shippable": params.shippable}
        window, merchant = window_for("prod_", params), caller.merchant.id
        more = filters | {"type": params.type, "url": params.url}
        return ObjectPage(*await read_page(caller.shard, "products", "merchant", merchant, window, more))

    async def list_prices(self, caller: Caller, params: wire.PriceList) -> ObjectPage:
        window, merchant = window_for("price_", params), caller.merchant.id
        if params.type == "recurring":
            return ObjectPage([], False)
        keys = tuple(scoped(merchant, each) for each in params.lookup_keys) if params.lookup_keys else None
        filters = {"active": params.active, "currency": params.currency and params.currency.lower(), "lookup_key": keys}
        index: Index = "product" if params.product else "merchant"
        value = (await self.product(caller, params.product, "product")).id if params.product else merchant
        return ObjectPage(*await read_page(caller.shard, "prices", index, value, window, filters))


def _new_id(prefix: str, caller: Caller, cause: Cause) -> str:
    return id_at(prefix, cause.at_us, caller.shard.number)


async def _commit(caller: Caller, *records: CatalogRecord) -> None:
    """The last record is the answer."""
    await caller.shard.commit(Commit(records, await caller.claim_key(records[-1].subject.id)))
