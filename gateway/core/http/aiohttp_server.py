"""The general HTTP server, on aiohttp's low-level one. Its handlers get aiohttp's full request."""

import asyncio

from aiohttp import web

from gateway.core.http import limits
from gateway.core.http.boundary import NOT_HTTP, RequestBoundary, closing_refusal
from gateway.core.http.requests import Request
from gateway.core.http.responses import Response


class _AiohttpConnection(web.RequestHandler):
    __slots__ = ()

    def handle_error(
        self,
        request: Request,
        status: int = 500,
        exc: BaseException | None = None,
        message: str | None = None,
    ) -> Response:
        # aiohttp would answer in plain text, and would quote and log the bytes that it could not parse.
        return closing_refusal(NOT_HTTP)


class AiohttpServer:
    def __init__(self, boundary: RequestBoundary) -> None:
        self._server = web.Server(boundary.answer)

    def __call__(self) -> asyncio.Protocol:
        return _AiohttpConnection(
            self._server,
            loop=asyncio.get_running_loop(),
            access_log=None,  # type: ignore[arg-type]
            auto_decompress=False,
            max_line_size=limits.MAX_LINE_BYTES,
            max_field_size=limits.MAX_LINE_BYTES,
            max_headers=limits.MAX_HEADERS,
            lingering_time=limits.LINGER_TIMEOUT_S,
            keepalive_timeout=limits.IDLE_TIMEOUT_S,
        )

    async def close(self) -> None:
        self._server.pre_shutdown()
        await self._server.shutdown(limits.CLOSE_TIMEOUT_S)
