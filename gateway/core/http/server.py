"""Runs aiohttp's low-level server with request ids, a last boundary for errors, and a drain."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable

from aiohttp import web

from gateway.core import logs
from gateway.core.clock import Clock
from gateway.core.errors import Refusal
from gateway.core.http.requests import Request
from gateway.core.http.responses import Response, failure_response, refusal_response
from gateway.core.ids import new_id
from gateway.core.link_tls import server_tls
from gateway.core.listeners import open_listener
from gateway.core.settings import Tls

Handler = Callable[[Request], Awaitable[Response]]

DRAIN_TIMEOUT_S = 25  # a confirm can make two 8-second calls; Kubernetes kills at 30
BACKLOG_CONNECTIONS = 4_096

_REAL_TIME = Clock()


class _Connection(web.RequestHandler):
    __slots__ = ()

    def handle_error(
        self,
        request: Request,
        status: int = 500,
        exc: BaseException | None = None,
        message: str | None = None,
    ) -> Response:
        # aiohttp would answer in plain text, and would quote and log the bytes that it could not parse.
        cause = "The request is not valid HTTP, or its URL or a header is longer than 8,190 bytes."
        response = refusal_response(Refusal(None, cause))
        response.headers["Request-Id"] = new_id("req_", _REAL_TIME)
        response.force_close()
        return response


class _Server(web.Server):
    def __init__(self, handler: Handler) -> None:
        super().__init__(self._answer)
        self._handler = handler
        self.in_flight = 0  # counted here because aiohttp forgets a request whose client has hung up
        self.draining = False

    def __call__(self) -> web.RequestHandler:
        return _Connection(self, loop=asyncio.get_running_loop(), access_log=None, auto_decompress=False)  # type: ignore[arg-type]

    async def _answer(self, request: Request) -> Response:
        request_id = new_id("req_", _REAL_TIME)
        logs.request_id.set(request_id)
        self.in_flight += 1
        try:
            response = await self._handler(request)
        except Exception as error:  # noqa: BLE001 - the last boundary: a bug is logged and the caller is told
            response = failure_response(error, request)
        finally:
            self.in_flight -= 1
        response.headers["Request-Id"] = request_id
        # A client that was not asked for its body may never send it, and its next request would be taken for that.
        if self.draining or (not request.content.is_eof() and "Expect" in request.headers):
            response.force_close()
        return response


@contextlib.asynccontextmanager
async def listen(
    address: str, handler: Handler, *, shared: bool = False, tls: Tls | None = None
) -> AsyncIterator[None]:
    """Serves until the block ends, then finishes the requests in flight. Workers of one role share a port."""
    server = _Server(handler)
    context = server_tls(tls) if tls else None
    listener = await open_listener(address, server, reuse_port=shared, backlog=BACKLOG_CONNECTIONS, ssl=context)
    try:
        yield
    finally:
        listener.close()
        server.draining = True
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(DRAIN_TIMEOUT_S):
                while server.in_flight:  # noqa: ASYNC110 - an event would cost every request
                    await asyncio.sleep(0.02)
        server.pre_shutdown()
        await server.shutdown(1)
