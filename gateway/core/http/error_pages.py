"""Answers a browser with a page where a program would get the JSON error."""

from base64 import b64encode
from collections.abc import Awaitable, Callable
from hashlib import sha256

from gateway.core.errors import Refusal
from gateway.core.http.boundary import Handler
from gateway.core.http.requests import Request
from gateway.core.http.responses import Response, failure_response

RouteHandler = Callable[[Request, str], Awaitable[Response]]
ErrorPage = Callable[[int], Response]  # is given only the status, since an error's message is for a developer


def inline_source(script: str) -> str:
    """What a security policy needs to allow this script inline. Such a page must not depend on another request."""
    return f"'sha256-{b64encode(sha256(script.encode()).digest()).decode()}'"


def is_transient(status: int) -> bool:
    return status in (408, 429) or status >= 500


def with_error_page(handler: RouteHandler, error_page: ErrorPage) -> RouteHandler:
    """For a route that a browser opens. Outages and bugs are logged as on any other."""

    async def handle(request: Request, path_id: str) -> Response:
        try:
            return await handler(request, path_id)
        except Exception as error:  # noqa: BLE001 - `failure_response` tells refusals, outages and bugs apart
            return error_page(failure_response(error, request).status)

    return handle


def with_not_found_page(dispatch: Handler, error_page: ErrorPage) -> Handler:
    """For a browser whose address matches no route, as when a link was cut short. `/v1/` keeps its JSON errors."""

    async def refuse(status: int) -> Response:
        return error_page(status)

    def handle(request: Request) -> Awaitable[Response]:
        try:
            return dispatch(request)
        except Refusal as refusal:
            if request.path.startswith("/v1/") or "text/html" not in request.headers.get("Accept", ""):
                raise
            return refuse(refusal.status)

    return handle
