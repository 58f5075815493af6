"""JSON responses, and the one envelope in which every error is answered."""

from typing import Any, cast

import msgspec
from aiohttp import web

from gateway.core import logs
from gateway.core.errors import Refusal, Unavailable
from gateway.core.http.requests import Request
from gateway.core.logs import log

Response = web.Response

_encode = msgspec.json.Encoder().encode


class JsonResponse:
    """A light stand-in for aiohttp's Response, which would be a large part of a request's cost."""

    __slots__ = ("body", "headers", "keep_alive", "status")

    def __init__(self, body: bytes, status: int) -> None:
        self.body = body
        self.status = status
        self.headers: dict[str, str] = {}
        self.keep_alive = True

    def force_close(self) -> None:
        self.keep_alive = False

    async def prepare(self, request: Request) -> None:
        whole = Response(body=self.body, status=self.status, headers=self.headers, content_type="application/json")
        if not self.keep_alive:
            whole.force_close()
        await whole.prepare(request)
        await whole.write_eof()
        self.keep_alive = bool(whole.keep_alive)

    async def write_eof(self) -> None:
        pass


def json_response(body: Any, status: int = 200) -> Response:
    """Headers can be added to the result, but cookies cannot."""
    return cast(Response, JsonResponse(body if isinstance(body, bytes) else _encode(body), status))


def refusal_response(refusal: Refusal) -> Response:
    response = json_response(refusal.envelope(), refusal.status)
    if refusal.retry is not None:
        response.headers["Stripe-Should-Retry"] = "true" if refusal.retry else "false"
    if refusal.status == 401:
        response.headers["WWW-Authenticate"] = 'Bearer realm="Tillgate"'
    return response


def failure_response(error: Exception, request: Request) -> Response:
    if isinstance(error, Refusal):
        return refusal_response(error)
    if isinstance(error, Unavailable):
        log.warning("unavailable", cause=error)
        cause = "A service behind this one is unavailable. Repeat the request with the same idempotency key."
        return refusal_response(Refusal(None, cause, status=503, type="api_error", retry=True))
    log.error("request failed", method=request.method, exc_info=error)
    cause = f"Tillgate failed on this request. Its operator can look up {logs.request_id.get()} in the log."
    return refusal_response(Refusal(None, cause, status=500, type="api_error"))
