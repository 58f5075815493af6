"""CORS for the routes that take a publishable key, so that a page on any site can call them."""

from collections.abc import Awaitable, Callable, Iterable, Iterator
from functools import partial

from gateway.api.endpoints import ApiEndpoint
from gateway.core.http import Request, Response, api_key, failure_response

Target = Callable[[Request, str], Awaitable[Response]]

PREFLIGHT_KEPT_S = 7_200  # the most that Chromium honours

# Any origin will do, because the key and the client secret are the authority, and no cookie is.
_READABLE = {
    "Access-Control-Allow-Origin": "*",
    "Access-Control-Expose-Headers": "Idempotent-Replayed, Request-Id, Stripe-Should-Retry",
}
_PREFLIGHT = {
    "Access-Control-Allow-Origin": "*",
    "Access-Control-Allow-Methods": "GET, POST",
    "Access-Control-Allow-Headers": "Authorization, Content-Type, Idempotency-Key",
    "Access-Control-Max-Age": str(PREFLIGHT_KEPT_S),
}


def merchant_routes(
    table: Iterable[ApiEndpoint], handle: Callable[[ApiEndpoint, Request, str], Awaitable[Response]]
) -> Iterator[tuple[str, str, Target]]:
    for endpoint in table:
        target = partial(handle, endpoint)
        if endpoint.browser is None:
            yield endpoint.method, endpoint.path, target
        else:
            yield endpoint.method, endpoint.path, partial(_by_caller, target)
            yield "OPTIONS", endpoint.path, _preflight


def _by_caller(target: Target, request: Request, path_id: str) -> Awaitable[Response]:
    """Not a coroutine, so a server's confirm pays for one header look-up and no more."""
    if "Origin" in request.headers and api_key(request).startswith("pk_"):
        return _for_page(target, request, path_id)
    return target(request, path_id)


async def _for_page(target: Target, request: Request, path_id: str) -> Response:
    try:
        response = await target(request, path_id)
    except Exception as error:  # noqa: BLE001 - answered as the server would, but so that the page can read it
        response = failure_response(error, request)
    response.headers.update(_READABLE)
    return response


async def _preflight(_request: Request, _id: str) -> Response:
    return Response(status=204, headers=_PREFLIGHT)
