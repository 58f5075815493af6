"""The thin HTTP server, for the busy listeners. It spends far less CPU on a request than aiohttp's does.

One task serves each connection, a request at a time, so answers are in order and a client that hangs up cancels
nothing. The transport's callbacks only note what has happened, and wake that task. Each of its waits has a deadline,
which one sweep of all connections enforces, so no request sets a timer.
"""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable
from email.utils import formatdate
from typing import Any, cast

from aiohttp import Payload
from aiohttp.tcp_helpers import tcp_keepalive

from gateway.core.http import limits
from gateway.core.http.boundary import NOT_HTTP, RequestBoundary, closing_refusal
from gateway.core.http.requests import CONTINUE, Request, awaits_continue
from gateway.core.http.response_heads import BODILESS_STATUSES, JSON_HEADS, response_head
from gateway.core.http.responses import JsonResponse, Response, failure_response
from gateway.core.logs import log
from hotpath import ParsedRequest, RequestReader

SWEEP_S = 0.5  # how late a time-out can be, and how old the Date header


class ThinServer:
    def __init__(self, boundary: RequestBoundary) -> None:
        self.answer: Callable[[Any], Awaitable[Response]] = boundary.answer
        self.connections: dict[ThinConnection, asyncio.Task[None]] = {}
        self.closed = False
        self.swept_s = 0.0  # counted in sweeps, so that a stall of this process is not held against its clients
        self._sweep()

    def __call__(self) -> asyncio.Protocol:
        return ThinConnection(self)

    def _sweep(self) -> None:
        self._timer = asyncio.get_running_loop().call_later(SWEEP_S, self._sweep)
        self.date = formatdate(usegmt=True)
        for connection in self.connections:
            if connection.deadline_s <= self.swept_s:
                connection.time_out()
        self.swept_s += SWEEP_S

    async def close(self) -> None:
        self.closed = True
        self._timer.cancel()
        for connection in self.connections:
            connection.eof_received()
        if self.connections:
            await asyncio.wait(self.connections.values(), timeout=limits.CLOSE_TIMEOUT_S)
        if overdue := [task for task in self.connections.values() if task.cancel()]:
            await asyncio.wait(overdue, timeout=limits.CLOSE_TIMEOUT_S)


class ThinConnection(asyncio.Protocol):
    __slots__ = (
        "_at_eof",
        "_body_allowance",
        "_lost",
        "_new_future",
        "_reader",
        "_reading_paused",
        "_server",
        "_transport",
        "_waiter",
        "_writing_paused",
        "deadline_s",
    )

    def __init__(self, server: ThinServer) -> None:
        self._server = server
        self._new_future = asyncio.get_running_loop().create_future
        self._waiter: asyncio.Future[None] | None = None
        self.deadline_s = server.swept_s + limits.IDLE_TIMEOUT_S  # of the current wait
        self._body_allowance = limits.MAX_UNASKED_BYTES
        self._at_eof = server.closed  # a TLS handshake can end after the server has
        self._lost = self._reading_paused = self._writing_paused = False

    # Called by the transport and the sweep:

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._reader = RequestReader(self, limits.MAX_LINE_BYTES, limits.MAX_HEADERS)
        with contextlib.suppress(OSError):  # the client has gone already
            tcp_keepalive(self._transport)
        self._server.connections[self] = asyncio.create_task(self._run())

    def data_received(self, data: bytes) -> None:
        reader = self._reader
        if reader.feed(data):
            is_full = reader.request is not None and reader.request.content.total_bytes > self._body_allowance
        else:
            is_full = reader.unread_bytes > 0  # pipelined requests wait in the kernel, all but one read's worth
        if is_full and not self._reading_paused:
            self._reading_paused = True
            self._transport.pause_reading()
        self._wake()

    def eof_received(self) -> bool:
        self._at_eof = True
        self._wake()
        return self._transport.can_write_eof()  # stays open for the answers, unless it is TLS, which cannot

    def connection_lost(self, exc: Exception | None) -> None:
        self._at_eof = self._lost = True
        self._wake()

    def pause_writing(self) -> None:
        self._writing_paused = True

    def resume_writing(self) -> None:
        self._writing_paused = False
        self._wake()

    def time_out(self) -> None:
        waiter, self._waiter = self._waiter, None
        if waiter is not None and not waiter.done():
            waiter.set_exception(TimeoutError())

    def _wake(self) -> None:
        waiter, self._waiter = self._waiter, None
        if waiter is not None and not waiter.done():
            waiter.set_result(None)

    # Called for a handler:

    def open_transport(self) -> asyncio.Transport | None:
        """None once the client has hung up, which looks the same as closing only its own half."""
        return None if self._at_eof else self._transport

    async def upload(self, request: ParsedRequest, max_bytes: int) -> bytes:
        """Waits for the body, or for more than `max_bytes` of it."""
        if awaits_continue(request):
            self._send(CONTINUE)
        body = request.content
        self._body_allowance = max_bytes
        self.deadline_s = self._server.swept_s + limits.BODY_TIMEOUT_S
        try:
            while not body.is_eof() and body.total_bytes <= max_bytes:
                if self._at_eof or self._reader.failed:
                    raise ConnectionResetError
                await self._wait_for_input()
        finally:
            self._body_allowance = limits.MAX_UNASKED_BYTES
        return body.read_nowait()

    # The connection's task:

    async def _run(self) -> None:
        try:
            await self._serve()
            await self._close()
        except (TimeoutError, ConnectionError):
            pass
        except Exception as error:  # noqa: BLE001 - part of an answer may have gone, so the client is only cut off
            log.error("response failed", exc_info=error)
        finally:
            del self._server.connections[self]
            self._reader.close()
            if not self._lost:
                self._transport.abort()

    async def _serve(self) -> None:
        server, reader, transport = self._server, self._reader, self._transport
        while True:
            if reader.request is None and not (self._at_eof or reader.failed or reader.in_head):
                self.deadline_s = server.swept_s + limits.IDLE_TIMEOUT_S
                await self._wait_for_input()
            request = reader.request or await self._rest_of_head()
            if request is None:
                return
            response = await server.answer(request)
            if transport.is_closing():
                return
            headers = response.headers
            if (
                type(cast(object, response)) is JsonResponse
                and len(headers) == 1
                and response.keep_alive
                and request.keep_alive
                and request.version == (1, 1)
                and request.method != "HEAD"
                and not reader.failed
                and (start := JSON_HEADS.get(response.status))
            ):
                body = cast(bytes, response.body)
                head = f"{start}{headers['Request-Id']}\r\nDate: {server.date}\r\nContent-Length: {len(body)}\r\n\r\n"
                transport.write(head.encode() + body)
            elif not await self._respond(request, response):
                return
            if not request.content.is_eof() and not await self._skip_body(request):
                return
            request = response = body = None  # type: ignore[assignment]  # an idle connection holds no card number
            if self._writing_paused:
                await self._wait_for_drain()
            reader.next_request()
            if reader.request is not None:
                await asyncio.sleep(0)  # so that a pipeline does not starve other connections
                if self._lost or server.closed:
                    return

    async def _rest_of_head(self) -> ParsedRequest | None:
        """None if no request is to come."""
        reader = self._reader
        while not (reader.in_head or reader.request or reader.failed or self._at_eof):
            await self._wait_for_input()
        self.deadline_s = self._server.swept_s + limits.HEAD_TIMEOUT_S
        try:
            while reader.in_head and not self._at_eof:
                await self._wait_for_input()
        except TimeoutError:
            self._refuse(f"The request's headers did not arrive within {limits.HEAD_TIMEOUT_S} s.", 408)
            return None
        if reader.request is None and reader.failed:
            self._refuse(NOT_HTTP, 400)
        return reader.request

    def _refuse(self, cause: str, status: int) -> None:
        response = closing_refusal(cause, status)
        body = cast(bytes, response.body)
        own = {"Date": self._server.date, "Content-Length": str(len(body)), "Connection": "close"}
        self._send(response_head(response, own) + body)

    async def _respond(self, request: ParsedRequest, response: Response) -> bool:
        """Sends any kind of response. Returns whether the connection stays open."""
        body, is_http11 = response.body or b"", request.version == (1, 1)
        stays_open = request.keep_alive and response.keep_alive is not False and not self._reader.failed
        own = {"Date": self._server.date}
        if response.status in BODILESS_STATUSES:
            body = b""
        elif not isinstance(body, Payload):
            own["Content-Length"] = str(len(body))
        elif is_http11:
            own["Transfer-Encoding"] = "chunked"
        else:
            stays_open = False  # which is all that can mark the end
        if not (stays_open and is_http11):
            own["Connection"] = "keep-alive" if stays_open else "close"
        try:
            head = response_head(response, own)
        except ValueError as error:
            failure = failure_response(error, cast(Request, request))
            failure.headers["Request-Id"] = response.headers["Request-Id"]
            failure.force_close()
            return await self._respond(request, failure)
        if request.method == "HEAD":
            self._send(head)
        elif isinstance(body, Payload):
            self._send(head)
            await body.write(cast(Any, _BodyWriter(self._stream, chunked=is_http11)))
            self._send(b"0\r\n\r\n" if is_http11 else b"")
        else:
            self._send(head + body)
        return stays_open

    async def _skip_body(self, request: ParsedRequest) -> bool:
        """Returns whether it ended, so that another request can follow."""
        body = request.content
        self.deadline_s = self._server.swept_s + limits.LINGER_TIMEOUT_S
        while not (body.is_eof() or self._at_eof or self._reader.failed):
            body.read_nowait()
            await self._wait_for_input()
        return body.is_eof()

    async def _close(self) -> None:
        reader, transport = self._reader, self._transport
        unfinished = reader.request is None or not reader.request.content.is_eof() or reader.unread_bytes > 0
        reader.close()
        if unfinished and not transport.is_closing():
            # Closing with bytes unread sends a reset, which can overtake the answer.
            self.deadline_s = self._server.swept_s + limits.LINGER_TIMEOUT_S
            with contextlib.suppress(TimeoutError, OSError):
                if transport.can_write_eof():
                    transport.write_eof()
                while not self._at_eof:
                    await self._wait_for_input()
        transport.close()
        self.deadline_s = self._server.swept_s + limits.IDLE_TIMEOUT_S
        while not self._lost:
            await self._wait_for_event()

    def _send(self, data: bytes) -> None:
        if not self._transport.is_closing():
            self._transport.write(data)

    async def _stream(self, data: bytes) -> None:
        self._send(data)
        await self._wait_for_drain()

    async def _wait_for_drain(self) -> None:
        """Waits until the client has taken enough of what was written."""
        self.deadline_s = self._server.swept_s + limits.IDLE_TIMEOUT_S
        while self._writing_paused and not self._lost:
            await self._wait_for_event()
        if self._transport.is_closing():
            raise ConnectionResetError

    def _wait_for_input(self) -> asyncio.Future[None]:
        if self._reading_paused and not self._transport.is_closing():
            self._reading_paused = False
            self._transport.resume_reading()
        return self._wait_for_event()

    def _wait_for_event(self) -> asyncio.Future[None]:
        """Ends at the transport's next callback, or with TimeoutError at the deadline."""
        self._waiter = waiter = self._new_future()
        return waiter


class _BodyWriter:
    """What one of aiohttp's payloads writes itself to."""

    def __init__(self, send: Callable[[bytes], Awaitable[None]], *, chunked: bool) -> None:
        self._send = send
        self._chunked = chunked

    async def write(self, part: bytes) -> None:
        if part:  # an empty chunk would end the body
            await self._send(b"%x\r\n%b\r\n" % (len(part), part) if self._chunked else part)
