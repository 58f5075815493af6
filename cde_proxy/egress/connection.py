"""One HTTP/1.1 connection, carrying one exchange at a time."""

import asyncio
from collections.abc import Callable
from typing import cast

from httptools import HttpParserError, HttpParserUpgrade, HttpResponseParser
from msgspec import Struct

from adapters.interface import HttpReply

MAX_REPLY_BYTES = 1024 * 1024  # with its headers; a provider's answer about one payment is a few kB


class HttpFailure(Struct, frozen=True, gc=False):
    sent: bool  # False only if no byte of the request was written
    cause: str


OnDone = Callable[[HttpReply | HttpFailure], None]

TIMED_OUT = HttpFailure(True, "timeout")
CONNECTION_LOST = HttpFailure(True, "connection_lost")


class Exchange(Struct, frozen=True):
    request: bytes
    send_by_ms: int
    deadline_ms: int
    on_done: OnDone

    def __repr__(self) -> str:
        return "<Exchange>"


class HttpConnection(asyncio.Protocol):
    transport: asyncio.Transport

    def __init__(
        self, on_free: Callable[["HttpConnection"], None], on_closed: Callable[["HttpConnection"], None]
    ) -> None:
        self.exchange: Exchange | None = None
        self._on_free = on_free
        self._on_closed = on_closed
        self._headers: dict[bytes, bytes] = {}
        self._body: list[bytes] = []
        self.on_header, self.on_body = self._headers.__setitem__, self._body.append  # for the parser
        self._parser = HttpResponseParser(self)
        self._received_bytes = 0
        self._status = 0  # known once the headers have ended
        self._complete = False
        self._reusable = False

    def start(self, exchange: Exchange) -> None:
        self.exchange = exchange
        self._received_bytes = self._status = 0
        self._complete = False
        self.transport.write(exchange.request)

    def close(self, outcome: HttpReply | HttpFailure = CONNECTION_LOST) -> None:
        exchange, self.exchange = self.exchange, None
        self.transport.abort()  # which also discards any of the request that is still unwritten
        if exchange is not None:
            exchange.on_done(outcome)

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        exchange = self.exchange
        if exchange is None:
            self.close()  # bytes that nobody asked for must never be read as the next request's reply
            return
        self._received_bytes += len(data)
        if self._received_bytes > MAX_REPLY_BYTES:
            self.close(HttpFailure(True, "reply_too_large"))
            return
        try:
            self._parser.feed_data(data)
        except (HttpParserError, HttpParserUpgrade):  # not kept: the error may quote the reply
            self.close(HttpFailure(True, "reply_not_http"))
            return
        if not self._complete:
            return
        reply = self._reply()
        if self._reusable and not self.transport.get_write_buffer_size():
            self.exchange = None
            self._on_free(self)
            exchange.on_done(reply)
        else:
            self.close(reply)

    def connection_lost(self, exc: Exception | None) -> None:
        exchange, self.exchange = self.exchange, None
        del self._parser  # it refers back to this object
        self._on_closed(self)
        if exchange is not None:
            is_framed = any(name.lower() in (b"content-length", b"transfer-encoding") for name in self._headers)
            ends_at_close = exc is None and self._status >= 200 and not is_framed
            exchange.on_done(self._reply() if ends_at_close else CONNECTION_LOST)

    def _reply(self) -> HttpReply:
        reply = HttpReply(self._status, b"".join(self._body))
        self._headers.clear()
        self._body.clear()
        return reply

    # Called by the parser:

    def on_message_begin(self) -> None:
        if self._complete:
            raise HttpParserError("two replies to one request")

    def on_headers_complete(self) -> None:
        self._status = self._parser.get_status_code()

    def on_message_complete(self) -> None:
        if self._status >= 200:  # anything lower is interim
            self._complete = True
            self._reusable = self._parser.should_keep_alive()
