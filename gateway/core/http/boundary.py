"""What both HTTP servers do around a handler: give the request an id, turn errors into responses, and drain."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable

from gateway.core import logs
from gateway.core.clock import Clock
from gateway.core.errors import Refusal
from gateway.core.http import limits
from gateway.core.http.requests import Request
from gateway.core.http.responses import Response, failure_response, refusal_response
from gateway.core.ids import new_id

Handler = Callable[[Request], Awaitable[Response]]

NOT_HTTP = (
    f"The request is not valid HTTP, or its URL or a header is longer than {limits.MAX_LINE_BYTES:,} bytes, "
    f"or it has more than {limits.MAX_HEADERS} headers."
)

_REAL_TIME = Clock()


class RequestBoundary:
    def __init__(self, handler: Handler) -> None:
        self._handler = handler
        self._in_flight = 0  # counted here because a request outlives the connection of a client that hangs up
        self._draining = False

    async def answer(self, request: Request) -> Response:
        request_id = new_id("req_", _REAL_TIME)
        logs.request_id.set(request_id)
        self._in_flight += 1
        try:
            response = await self._handler(request)
        except Exception as error:  # noqa: BLE001 - the last resort: a bug is logged and answered with 500
            response = failure_response(error, request)
        finally:
            self._in_flight -= 1
        response.headers["Request-Id"] = request_id
        # A client that was not asked for its body may never send it, and its next request would be taken for that.
        if self._draining or (not request.content.is_eof() and "Expect" in request.headers):
            response.force_close()
        return response

    async def drain(self) -> None:
        self._draining = True
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(limits.DRAIN_TIMEOUT_S):
                while self._in_flight:  # noqa: ASYNC110 - an event would cost every request
                    await asyncio.sleep(0.02)


def closing_refusal(cause: str, status: int = 400) -> Response:
    """For bytes that reached no handler. They may hold a card number, so they are neither quoted nor logged."""
    response = refusal_response(Refusal(None, cause, status=status))
    response.headers["Request-Id"] = new_id("req_", _REAL_TIME)
    response.force_close()
    return response
