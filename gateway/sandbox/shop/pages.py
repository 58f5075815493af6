"""The shop's pages. An order has one address: its checkout, the return from the bank, and its receipt."""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from functools import partial
from importlib import resources
from pathlib import Path

import aiohttp
import jinja2
import msgspec
import orjson

from gateway.core.errors import Unavailable
from gateway.core.http import Request, Response, listen
from gateway.core.http.error_pages import (
    RouteHandler,
    inline_source,
    is_transient,
    with_error_page,
    with_not_found_page,
)
from gateway.core.routes import dispatch
from gateway.core.settings import Sandbox
from gateway.sandbox.shop import orders

_STATIC = {"shop.css": "text/css", "shop.js": "text/javascript"}
# By the intent's status. Only the last three offer a way to pay.
_PAGES = {
    **dict.fromkeys(("succeeded", "requires_capture"), "receipt"),
    "processing": "processing",
    "canceled": "canceled",
    **dict.fromkeys(("requires_payment_method", "requires_confirmation", "requires_action"), "checkout"),
}
_TEST_CARDS = {
    "4242 4242 4242 4242": "Pays",
    "4000 0027 6000 3184": "Asks for 3-D Secure",
    "4000 0000 0000 9995": "Is declined",
    "4000 0099 0000 0020": "The bank goes quiet",
}


@contextlib.asynccontextmanager
async def serve_shop(sandbox: Sandbox) -> AsyncIterator[None]:
    if sandbox.shop_stack_file is None:
        yield
        return
    timeout = aiohttp.ClientTimeout(orders.API_TIMEOUT_S)
    async with aiohttp.ClientSession(timeout=timeout, json_serialize_bytes=orjson.dumps) as session:
        pages = _Pages(session, Path(sandbox.shop_stack_file))
        async with listen(sandbox.shop_listen, with_not_found_page(dispatch(pages.table()), pages.error_page)):
            yield


def _read_static(name: str) -> str:
    return (resources.files(__package__) / "static" / name).read_text("utf-8")


async def _static(name: str, _request: Request, _id: str) -> Response:
    return Response(text=_read_static(name), content_type=_STATIC[name])


class _Pages:
    def __init__(self, session: aiohttp.ClientSession, stack_file: Path) -> None:
        self._session = session
        self._stack_file = stack_file
        self._watch = _read_static("watch.js")
        self._templates = jinja2.Environment(
            loader=jinja2.PackageLoader(__package__), autoescape=True, undefined=jinja2.StrictUndefined
        )
        self._templates.filters["price"] = orders.price
        self._templates.globals |= {"basket": orders.BASKET, "test_cards": _TEST_CARDS, "watch": self._watch}

    def table(self) -> list[tuple[str, str, RouteHandler]]:
        return [
            ("GET", "/", with_error_page(self._new_order, self.error_page)),
            ("GET", "/orders/{id}", with_error_page(self._order, self.error_page)),
            *(("GET", f"/{name}", partial(_static, name)) for name in _STATIC),
        ]

    def error_page(self, status: int) -> Response:
        return self._page("unavailable" if is_transient(status) else "missing", status)

    async def _new_order(self, request: Request, _id: str) -> Response:
        gateway = await asyncio.to_thread(self._gateway)
        reference = await orders.Orders(self._session, gateway).create(request.query.get("currency", "usd"))
        return Response(status=303, headers={"Location": f"/orders/{reference}"})

    async def _order(self, _request: Request, reference: str) -> Response:
        """The status comes from the api. The query that a return brings is the buyer's to edit, so it is not read."""
        gateway = await asyncio.to_thread(self._gateway)
        intent = await orders.Orders(self._session, gateway).intent_of(reference)
        return self._page(_PAGES[intent["status"]], 200, gateway, intent)

    def _page(
        self, name: str, status: int, gateway: orders.Gateway | None = None, intent: orders.Intent | None = None
    ) -> Response:
        api, cde = (gateway.api, gateway.cde) if gateway else ("", "")
        policy = (
            f"default-src 'self'; script-src 'self' {inline_source(self._watch)} {cde}; frame-src 'self' {cde}; "
            f"connect-src 'self' {api}; img-src data: {api}; frame-ancestors 'none'"
        )
        html = self._templates.get_template(f"{name}.html").render(page=name, intent=intent, gateway=gateway)
        headers = {"Content-Security-Policy": policy, "Cache-Control": "no-store", "Referrer-Policy": "no-referrer"}
        return Response(text=html, status=status, content_type="text/html", headers=headers | {"Shop-Page": name})

    def _gateway(self) -> orders.Gateway:
        try:
            return msgspec.json.decode(self._stack_file.read_bytes(), type=orders.Gateway)
        except FileNotFoundError:
            raise Unavailable("the stack is still starting") from None
