"""One base URL: how a request to it is written, and how it is reached, directly or through a proxy."""

import asyncio
import base64
import contextlib
import re
import ssl
from typing import cast
from urllib.parse import SplitResult, unquote, urlsplit

from adapters.interface import HttpRequest
from gateway.core.settings import SettingsError
from hotpath import encode_request

MAX_PROXY_REPLY_BYTES = 16_384

_TUNNEL_OPEN = re.compile(rb"HTTP/1\.[01] 2[0-9][0-9][ \r]")


class ProxyRefused(OSError):
    pass


class Origin:
    def __init__(self, base_url: str, tls: ssl.SSLContext, proxy_url: str | None = None) -> None:
        self._url = _split(base_url)
        self._proxy = _split(proxy_url) if proxy_url else None
        self._tls = tls
        self._path = self._url.path
        self.host = self._url.netloc.rpartition("@")[2]
        if self._url.username or self._url.query or self._url.fragment:
            raise SettingsError(f"The base URL for {self.host} may have a path, and no user, query or fragment.")

    def encode(self, request: HttpRequest) -> bytes:
        """Raises ValueError, quoting nothing, for text that could end a line or reframe the request."""
        return encode_request(request.method, self.host, self._path, request.path, request.headers, request.body)

    async def connect(self, protocol: asyncio.Protocol) -> asyncio.Transport:
        loop = asyncio.get_running_loop()
        if self._proxy is None:
            return await self._dial(self._url, protocol)
        tunnel = _Tunnel()
        transport = await self._dial(self._proxy, tunnel)
        with contextlib.ExitStack() as on_failure:
            on_failure.callback(transport.abort)
            transport.write(self._tunnel_request(self._proxy))
            if not await tunnel.opened:
                raise ProxyRefused("the proxy would not open a tunnel")
            if self._url.scheme == "https":
                secured = await loop.start_tls(transport, protocol, self._tls, server_hostname=self._url.hostname)
                transport = cast(asyncio.Transport, secured)
            else:
                transport.set_protocol(protocol)
            on_failure.pop_all()
        protocol.connection_made(transport)
        return transport

    async def _dial(self, url: SplitResult, protocol: asyncio.Protocol) -> asyncio.Transport:
        transport, _ = await asyncio.get_running_loop().create_connection(
            lambda: protocol, url.hostname or "", _port(url), ssl=self._tls if url.scheme == "https" else None
        )
        return transport

    def _tunnel_request(self, proxy: SplitResult) -> bytes:
        target = self.host if self._url.port else f"{self.host}:{_port(self._url)}"
        head = f"CONNECT {target} HTTP/1.1\r\nHost: {target}\r\n"
        if proxy.username:
            login = f"{unquote(proxy.username)}:{unquote(proxy.password or '')}"
            head += f"Proxy-Authorization: Basic {base64.b64encode(login.encode()).decode()}\r\n"
        return f"{head}\r\n".encode()


class _Tunnel(asyncio.Protocol):
    """Reads a proxy's reply to CONNECT."""

    def __init__(self) -> None:
        self.opened: asyncio.Future[bool] = asyncio.get_running_loop().create_future()
        self._reply = b""

    def data_received(self, data: bytes) -> None:
        if not self.opened.done():
            self._reply += data
            if b"\r\n\r\n" in self._reply or len(self._reply) > MAX_PROXY_REPLY_BYTES:
                self.opened.set_result(bool(_TUNNEL_OPEN.match(self._reply)) and self._reply.endswith(b"\r\n\r\n"))

    def connection_lost(self, exc: Exception | None) -> None:
        if not self.opened.done():
            self.opened.set_result(False)


def _port(url: SplitResult) -> int:
    return url.port or (443 if url.scheme == "https" else 80)


def _split(url: str) -> SplitResult:
    with contextlib.suppress(ValueError):
        parts = urlsplit(url)
        if url.isascii() and parts.hostname and parts.hostname.encode("idna") and _port(parts):
            return parts
    raise SettingsError(f"{url.rpartition('@')[2]} needs a valid host in ASCII, and a port of at most 65535.")
