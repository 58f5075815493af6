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
from gateway.core.logs import log
from gateway.core.routes import dispatch
from gateway.core.settings import Sandbox
from gateway.sandbox.shop import orders

_STATIC = {"shop.css": "text/css", "shop.js": "text/javascript"}
_TEMPLATES = {"succeeded": "paid.html", "processing": "processing.html", "canceled": "canceled.html"}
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
        routes = dispatch(
            [
                ("GET", "/", _new_order),
                ("GET", "/orders/{id}", _OrderPage(session, Path(sandbox.shop_stack_file)).show),
                *(("GET", f"/{name}", partial(_static, name)) for name in _STATIC),
            ]
        )
        async with listen(sandbox.shop_listen, routes):
            yield


async def _new_order(request: Request, _id: str) -> Response:
    reference = orders.new_reference(request.query.get("currency", "usd"))
    return Response(status=303, headers={"Location": f"/orders/{reference}"})


async def _static(name: str, _request: Request, _id: str) -> Response:
    text = (resources.files(__package__) / "static" / name).read_text("utf-8")
    return Response(text=text, content_type=_STATIC[name])


class _OrderPage:
    def __init__(self, session: aiohttp.ClientSession, stack_file: Path) -> None:
        self._session = session
        self._stack_file = stack_file
        self._templates = jinja2.Environment(
            loader=jinja2.PackageLoader(__package__), autoescape=True, undefined=jinja2.StrictUndefined
        )
        self._templates.filters["price"] = orders.price
        self._templates.globals |= {"basket": orders.BASKET, "test_cards": _TEST_CARDS}

    async def show(self, _request: Request, reference: str) -> Response:
        """The status comes from the api. The query that a return brings is the buyer's to edit, so it is not read."""
        try:
            gateway = await asyncio.to_thread(self._gateway)
            intent = await orders.intent_of(self._session, gateway, reference)
        except Unavailable as fault:
            log.warning("the shop cannot show an order", cause=fault)
            return Response(status=503, text="The shop cannot reach Tillgate. Reload this page in a moment.")
        template = self._templates.get_template(_TEMPLATES.get(intent["status"], "checkout.html"))
        policy = (
            f"default-src 'self'; script-src 'self' {gateway.cde}; frame-src {gateway.cde}; "
            f"connect-src {gateway.api}; img-src data: {gateway.api}; frame-ancestors 'none'"
        )
        return Response(
            text=template.render(intent=intent, gateway=gateway),
            content_type="text/html",
            headers={"Content-Security-Policy": policy, "Cache-Control": "no-store", "Referrer-Policy": "no-referrer"},
        )

    def _gateway(self) -> orders.Gateway:
        try:
            return msgspec.json.decode(self._stack_file.read_bytes(), type=orders.Gateway)
        except FileNotFoundError:
            raise Unavailable("the stack is still starting") from None
