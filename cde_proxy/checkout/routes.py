"""Serves the two scripts and the card frame from memory."""

from collections.abc import Awaitable, Callable
from functools import partial
from hashlib import blake2b
from importlib import resources

import orjson

from gateway.core.http import Request, Response

# Each script's parts, in order. The second is a layer over all that the first has but its public face.
_CORE = tuple(f"script/{name}.js" for name in ("arguments", "errors", "api", "card", "panel", "confirm"))
_LAYER = ("unsupported", "results", "styles", "element", "card-element", "payment-element", "elements", "stripe")
_TILLGATE = (*_CORE, "script/tillgate.js")
_STRIPE_COMPAT = (*_CORE, *(f"compat/{name}.js" for name in _LAYER))
_JAVASCRIPT = "text/javascript"
_FRAME_FILES = {
    "card.html": "text/html",
    "card.css": "text/css",
    "card.js": _JAVASCRIPT,
    "fields.js": _JAVASCRIPT,
    "row.js": _JAVASCRIPT,
    "rules.js": _JAVASCRIPT,
    "theme.js": _JAVASCRIPT,
}
# Any site may embed the frame, so there is no frame-ancestors.
_FRAME_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; "
    "form-action 'none'; base-uri 'none'; require-trusted-types-for 'script'"
)
_HEADERS = {
    "Cache-Control": "no-cache",  # always revalidated, so that the script and the frame are of one version
    "Content-Security-Policy": _FRAME_POLICY,
    "Cross-Origin-Resource-Policy": "cross-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}


def checkout_routes(api_url: str) -> list[tuple[str, str, Callable[[Request, str], Awaitable[Response]]]]:
    constants = {"API": api_url, "PANEL_CSS": _read("script/panel.css")}
    compat = _script(_STRIPE_COMPAT, constants | {"PAYMENT_CSS": _read("compat/payment-element.css")})
    files = {
        "/v1/tillgate.js": (_script(_TILLGATE, constants), _JAVASCRIPT),
        "/v1/stripe-compat.js": (compat, _JAVASCRIPT),
    }
    files |= {f"/v1/frame/{name}": (_read(f"frame/{name}"), kind) for name, kind in _FRAME_FILES.items()}
    routes: list[tuple[str, str, Callable[[Request, str], Awaitable[Response]]]] = []
    for path, (text, kind) in files.items():
        body = text.encode()
        own = {"Content-Type": f"{kind}; charset=utf-8", "ETag": f'"{blake2b(body, digest_size=12).hexdigest()}"'}
        routes.append(("GET", path, partial(_serve, body, _HEADERS | own)))
    return routes


def _script(names: tuple[str, ...], constants: dict[str, str]) -> str:
    """The parts share one function's scope, so the page gains no name but `Tillgate` or `Stripe`."""
    declared = "".join(f"const {name} = {orjson.dumps(value).decode()};\n" for name, value in constants.items())
    parts = "\n".join(map(_read, names))
    return f'(() => {{\n"use strict";\n{declared}\n{parts}}})();\n'


def _read(name: str) -> str:
    return (resources.files(__package__) / name).read_text("utf-8")


async def _serve(body: bytes, headers: dict[str, str], request: Request, _id: str) -> Response:
    if headers["ETag"] in request.headers.get("If-None-Match", ""):
        return Response(status=304, headers=headers)
    return Response(body=body, headers=headers)
