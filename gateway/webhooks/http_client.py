"""Posts one event to one URL. Whatever the endpoint does is returned as a reply, and never raised.

The status line decides. aiohttp gives no status for a response whose headers it refuses or is still waiting for, so
each connection reads the status too, as the bytes arrive.
"""

import asyncio
import ssl
import time
from base64 import b64encode
from contextvars import ContextVar
from functools import partial
from typing import Any, cast

import aiohttp
from aiohttp.client_proto import ResponseHandler
from aiohttp.connector import Connection

from gateway.core.logs import scrub
from gateway.core.settings import Mode
from gateway.webhooks.destinations import DestinationRefused, public_socket
from gateway.webhooks.endpoint_urls import HIDDEN, destination
from gateway.webhooks.objects import EndpointReply
from gateway.webhooks.status_reader import StatusReader
from gateway.wire.webhook_shapes import Fault

TIMEOUT_S = 10.0  # for all of it, from the name's look-up; a handler should answer first and work afterwards
MAX_RESPONSE_BYTES = 256 * 1024  # then the connection is dropped; a long security policy in a header is 12 kB
MAX_RESPONSE_LINES = 1_000  # likewise; each takes far more time and memory than its bytes
READ_BYTES = 4_096  # of a response's body; the connection is dropped if there is more
KEPT_CHARS = 500
KEEP_ALIVE_S = 4.0  # Node's server closes an idle connection after five

_HEADERS = {"Content-Type": "application/json; charset=utf-8", "User-Agent": "Tillgate", "Accept-Encoding": "identity"}

_status_reader: ContextVar[StatusReader] = ContextVar("status_reader")  # of the post that this task is making


class _StatusReadingProtocol(ResponseHandler):
    _reader: StatusReader | None = None
    _bytes_left, _lines_left = MAX_RESPONSE_BYTES, MAX_RESPONSE_LINES

    def start_post(self, reader: StatusReader) -> None:
        self._reader, self._bytes_left, self._lines_left = reader, MAX_RESPONSE_BYTES, MAX_RESPONSE_LINES

    def data_received(self, data: bytes) -> None:
        """Lines beyond the limit are never parsed, because one read can bring a quarter of a million."""
        *lines, rest = data.split(b"\n", self._lines_left)
        self._bytes_left -= len(data)
        self._lines_left -= len(lines)
        if not self._lines_left:
            data = data.removesuffix(rest)
        if self._reader is not None:
            self._reader.feed(data)
        super().data_received(data)
        if (self._bytes_left < 0 or not self._lines_left) and self.transport is not None:
            self.set_exception(aiohttp.http.HttpProcessingError(message="too long"))
            self.transport.abort()


class _StatusReadingConnector(aiohttp.TCPConnector):
    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        # aiohttp has no option for the protocol's class.
        self._factory = cast("partial[ResponseHandler]", partial(_StatusReadingProtocol, loop=self._loop))

    async def connect(self, *arguments: Any, **options: Any) -> Connection:
        connection = await super().connect(*arguments, **options)
        cast(_StatusReadingProtocol, connection.protocol).start_post(_status_reader.get())
        return connection


class WebhookClient:
    def __init__(self, mode: Mode, timeout_s: float = TIMEOUT_S) -> None:
        self._guarded = mode != "sandbox"
        self._timeout_s = timeout_s
        connector = _StatusReadingConnector(
            limit=0,
            keepalive_timeout=KEEP_ALIVE_S,
            resolver=aiohttp.AsyncResolver(),  # the system's has a few threads, which slow names would fill
            socket_factory=public_socket if self._guarded else None,
        )
        self._session = aiohttp.ClientSession(
            connector=connector,
            headers=_HEADERS,
            cookie_jar=aiohttp.DummyCookieJar(),
            auto_decompress=False,
            read_bufsize=READ_BYTES,
            max_line_size=MAX_RESPONSE_BYTES,
            max_field_size=MAX_RESPONSE_BYTES,
            max_headers=MAX_RESPONSE_LINES,
            timeout=aiohttp.ClientTimeout(),
        )

    async def __aenter__(self) -> "WebhookClient":
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._session.close()

    async def post(self, url: str, body: bytes, signature: str, credentials: bytes | None = None) -> EndpointReply:
        if self._guarded and not url.lower().startswith("https://"):
            return EndpointReply(0, "destination_refused")
        headers = {"Stripe-Signature": signature}
        if credentials:
            headers["Authorization"] = f"Basic {b64encode(credentials).decode()}"
        _status_reader.set(reader := StatusReader())
        started = time.monotonic()
        status, start_of_body, fault = None, b"", None
        try:
            async with (
                asyncio.timeout(self._timeout_s),
                self._session.post(destination(url), data=body, headers=headers, allow_redirects=False) as response,
            ):
                status = response.status
                while part := await response.content.read(READ_BYTES - len(start_of_body)):
                    start_of_body += part
        except (aiohttp.ClientError, aiohttp.http.HttpProcessingError, OSError, ValueError) as error:
            fault = _fault_of(error)
        if (status := status or reader.status) is not None:
            fault = None if 200 <= status < 300 else "redirect" if 300 <= status < 400 else "http_status"
        text = _kept_text(start_of_body, credentials) if fault else None
        return EndpointReply(int((time.monotonic() - started) * 1_000), fault, status, text or None)


def _kept_text(body: bytes, credentials: bytes | None) -> str:
    """An error page may quote the request's credentials."""
    body = body.replace(b"\0", b"")
    if credentials:
        for secret in sorted((b64encode(credentials).rstrip(b"="), *credentials.split(b":", 1)), key=len, reverse=True):
            body = body.replace(secret, HIDDEN.encode()) if secret else body
    return scrub(body.decode(errors="replace"))[:KEPT_CHARS]


def _fault_of(error: Exception) -> Fault:
    if isinstance(error, TimeoutError):
        return "timeout"
    if isinstance(error, aiohttp.ClientConnectorDNSError):
        return "name_not_resolved"
    if isinstance(error, aiohttp.ClientSSLError | ssl.SSLError):
        return "tls_failed"
    if isinstance(error, ValueError) or isinstance(error.__cause__, DestinationRefused):
        return "destination_refused"
    if isinstance(error, aiohttp.ClientConnectionError | OSError):
        return "connection_failed"
    return "invalid_response"
