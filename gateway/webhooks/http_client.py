"""Posts one event to one URL. Whatever the endpoint does is returned as a reply, and never raised."""

import asyncio
import ssl
import time

import aiohttp

from gateway.core.logs import scrub
from gateway.core.settings import Mode
from gateway.webhooks.destinations import DestinationRefused, public_socket
from gateway.webhooks.objects import EndpointReply
from gateway.wire.webhook_shapes import Fault

TIMEOUT_S = 10.0  # for all of it, from the name's look-up; a handler should answer first and work afterwards
READ_BYTES = 4_096  # of a response's body; the connection is dropped if there is more
KEPT_CHARS = 500
KEEP_ALIVE_S = 4.0  # Node's server closes an idle connection after five

_HEADERS = {"Content-Type": "application/json; charset=utf-8", "User-Agent": "Tillgate", "Accept-Encoding": "identity"}


class WebhookClient:
    def __init__(self, mode: Mode, timeout_s: float = TIMEOUT_S) -> None:
        self._guarded = mode != "sandbox"
        self._timeout_s = timeout_s
        connector = aiohttp.TCPConnector(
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
            timeout=aiohttp.ClientTimeout(),
        )

    async def __aenter__(self) -> "WebhookClient":
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._session.close()

    async def post(self, url: str, body: bytes, signature: str) -> EndpointReply:
        if self._guarded and not url.lower().startswith("https://"):
            return EndpointReply(0, "destination_refused")
        started = time.monotonic()
        status, start_of_body, fault = None, b"", None
        try:
            async with (
                asyncio.timeout(self._timeout_s),
                self._session.post(
                    url, data=body, headers={"Stripe-Signature": signature}, allow_redirects=False
                ) as response,
            ):
                status = response.status
                while part := await response.content.read(READ_BYTES - len(start_of_body)):
                    start_of_body += part
        except (aiohttp.ClientError, aiohttp.http.HttpProcessingError, OSError, ValueError) as error:
            fault = _fault_of(error)
        if status is not None:  # the status decides, whatever became of the body
            fault = None if 200 <= status < 300 else "redirect" if 300 <= status < 400 else "http_status"
        text = scrub(start_of_body.decode(errors="replace").replace("\0", ""))[:KEPT_CHARS] if fault else None
        return EndpointReply(int((time.monotonic() - started) * 1_000), fault, status, text or None)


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
