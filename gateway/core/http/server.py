"""Puts a handler behind a listening socket, on one of the two servers."""

import contextlib
from collections.abc import AsyncIterator

from gateway.core.http.aiohttp_server import AiohttpServer
from gateway.core.http.boundary import Handler, RequestBoundary
from gateway.core.http.limits import BACKLOG_CONNECTIONS
from gateway.core.http.thin_server import ThinServer
from gateway.core.listeners import open_listener
from gateway.core.settings import Tls
from gateway.core.tls import server_tls


@contextlib.asynccontextmanager
async def listen(
    address: str, handler: Handler, *, shared: bool = False, tls: Tls | None = None, thin: bool = False
) -> AsyncIterator[None]:
    """Serves until the block ends, then finishes the requests in flight. Workers of one role share a port.

    `thin` is for a busy listener. Its handlers get only the part of a request that `hotpath.ParsedRequest` has.
    """
    boundary = RequestBoundary(handler)
    context = server_tls(tls) if tls else None
    async with contextlib.AsyncExitStack() as stack:
        server = ThinServer(boundary) if thin else AiohttpServer(boundary)
        stack.push_async_callback(server.close)
        stack.push_async_callback(boundary.drain)
        listener = await open_listener(address, server, reuse_port=shared, backlog=BACKLOG_CONNECTIONS, ssl=context)
        stack.callback(listener.close)
        yield
