"""The routes of Checkout Sessions, products and prices. `endpoints.py` has the rest of the table."""

from gateway.api.endpoints import ApiEndpoint, Handler
from gateway.api.webhook_handlers import RenderedAnswer
from gateway.payments.catalog import Catalog
from gateway.payments.checkout_sessions import CheckoutSessions, find_session, list_line_items, list_sessions
from gateway.payments.engine import Caller
from gateway.wire.catalog_params import PriceCreate, PriceList, PriceUpdate, ProductCreate, ProductList, ProductUpdate
from gateway.wire.checkout_params import SessionCreate, SessionList
from gateway.wire.params import Annotating, Expanding, Paging
from gateway.wire.shapes import EmptyList

Row = tuple[str, str, type[Expanding], Handler, str]  # a method, the path's end, the parameters, a handler, a summary


def checkout_routes(sessions: CheckoutSessions, catalog: Catalog) -> list[ApiEndpoint]:
    async def features(caller: Caller, product_id: str, _params: object) -> RenderedAnswer:
        await catalog.product(caller, product_id)
        return RenderedAnswer(EmptyList(f"/v1/products/{product_id}/features"))

    path = "/v1/checkout/sessions"
    items = ApiEndpoint(
        *("GET", path + "/{id}/line_items", "line_item", Paging, list_line_items, "List a session's items, in order"),
        scope="checkout_sessions",
    )
    return [
        *_routes(
            "checkout_session",
            path,
            ("GET", "", SessionList, lambda c, _, p: list_sessions(c, p), "List Checkout Sessions"),
            ("GET", "/{id}", Expanding, lambda c, i, _: find_session(c, i), "Get a Checkout Session"),
            ("POST", "", SessionCreate, lambda c, _, p: sessions.create(c, p), "Make a page for a buyer to pay on"),
            ("POST", "/{id}", Annotating, sessions.update, "Update a session's metadata"),
            ("POST", "/{id}/expire", Expanding, lambda c, i, _: sessions.expire(c, i), "End an open session"),
        ),
        items,
        *_routes(
            "product",
            "/v1/products",
            ("GET", "", ProductList, lambda c, _, p: catalog.list_products(c, p), "List products"),
            ("GET", "/{id}", Expanding, lambda c, i, _: catalog.product(c, i), "Get a product"),
            ("POST", "", ProductCreate, lambda c, _, p: catalog.create_product(c, p), "Add a product"),
            ("POST", "/{id}", ProductUpdate, catalog.update_product, "Update a product"),
            ("DELETE", "/{id}", Expanding, lambda c, i, _: catalog.delete_product(c, i), "Delete one with no prices"),
        ),
        ApiEndpoint(
            *("GET", "/v1/products/{id}/features", "product_feature", Paging, features, "Get an empty list"),
            shape=EmptyList,
            scope="products",
        ),
        *_routes(
            "price",
            "/v1/prices",
            ("GET", "", PriceList, lambda c, _, p: catalog.list_prices(c, p), "List prices"),
            ("GET", "/{id}", Expanding, lambda c, i, _: catalog.price(c, i), "Get a price"),
            ("POST", "", PriceCreate, lambda c, _, p: catalog.create_price(c, p), "Add a one-time price"),
            ("POST", "/{id}", PriceUpdate, catalog.update_price, "Update a price, but not its amount"),
        ),
    ]


def _routes(kind: str, path: str, *rows: Row) -> list[ApiEndpoint]:
    return [ApiEndpoint(method, path + end, kind, params, run, summary) for method, end, params, run, summary in rows]
