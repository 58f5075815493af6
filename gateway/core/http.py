"""The HTTP server that every role uses: request ids, one error envelope, bounded bodies and a drain."""

import asyncio
import base64
import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any, cast

import msgspec
from aiohttp import web
from aiohttp.abc import AbstractStreamWriter
from aiohttp.helpers import rfc822_formatted_time
from aiohttp.http import HttpProcessingError, HttpVersion11

from gateway.core import logs
from gateway.core.clock import Clock
from gateway.core.errors import Refusal, Unavailable
from gateway.core.ids import new_id
from gateway.core.link_tls import server_tls
from gateway.core.listeners import open_listener
from gateway.core.logs import log
from gateway.core.settings import Tls
from hotpath import FormError, decode_form

Request = web.BaseRequest
Response = web.Response
Handler = Callable[[Request], Awaitable[Response]]

MAX_BODY_BYTES = 256 * 1024  # full metadata is 27 kB, and dispute evidence 150,000 characters
MAX_FIELDS = 1_000  # full metadata is 50 fields
MAX_DEPTH = 6  # Stripe's deepest parameter that we take has four levels
BODY_TIMEOUT_S = 30  # so that a stalled upload cannot hold its place for ever
DRAIN_TIMEOUT_S = 25  # a confirm can make two 8-second calls; Kubernetes kills at 30
BACKLOG_CONNECTIONS = 4_096

_REAL_TIME = Clock()


class _JsonResponse(Response):
    """Is written in one step on a connection that stays open, where aiohttp's general way takes a dozen calls."""

    async def prepare(self, request: Request) -> AbstractStreamWriter | None:
        stays_open = self.keep_alive is None and request.keep_alive and request.version == HttpVersion11
        if not stays_open or request.method == "HEAD":
            return await super().prepare(request)
        body, headers, writer = cast(bytes, self.body), self.headers, request.writer
        headers["Content-Length"], headers["Date"] = str(len(body)), rfc822_formatted_time()
        self._keep_alive = self._eof_sent = True
        await writer.write_headers(f"HTTP/1.1 {self.status} {self.reason}", headers)
        await writer.write_eof(body)
        return writer


def json_response(body: Any, status: int = 200) -> Response:
    encoded = body if isinstance(body, bytes) else msgspec.json.encode(body)
    return _JsonResponse(body=encoded, status=status, headers={"Content-Type": "application/json"})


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


def api_key(request: Request) -> str:
    """The key from `Authorization`, as a bearer token or as the user name of `curl -u KEY:`."""
    scheme, _, key = request.headers.get("Authorization", "").partition(" ")
    scheme, key = scheme.lower(), key.strip()
    if scheme == "basic":
        try:
            key = base64.b64decode(key).partition(b":")[0].decode()
        except ValueError:
            key = ""
    if scheme not in ("bearer", "basic") or not key or not key.isascii():
        raise Refusal(None, "No API key was given. Send `Authorization: Bearer KEY`.", status=401)
    return key


def most_body_bytes(request: Request) -> int:
    """How much `read_body` may come to hold, known before any of it is read."""
    if request.content.is_eof():
        return request.content.total_bytes
    return min(request.content_length or MAX_BODY_BYTES, MAX_BODY_BYTES)


async def read_body(request: Request, max_bytes: int = MAX_BODY_BYTES) -> bytes:
    content = request.content
    body = bytearray()
    try:
        if content.is_eof():  # the usual case, which needs no timer
            body += content.read_nowait()
        elif (request.content_length or 0) <= max_bytes:
            async with asyncio.timeout(BODY_TIMEOUT_S):
                while len(body) <= max_bytes and (chunk := await content.readany()):
                    body += chunk
    except TimeoutError:
        raise Refusal(None, f"The body did not arrive within {BODY_TIMEOUT_S} s.", status=408) from None
    except (web.RequestPayloadError, HttpProcessingError, ConnectionError):
        raise Refusal(None, "The body was cut short or badly framed.") from None
    if max(len(body), request.content_length or 0) > max_bytes:
        raise Refusal("body_too_large", f"The body is larger than {max_bytes} bytes.", status=413)
    return bytes(body)


async def read_fields(request: Request) -> dict[str, Any]:
    return decode_fields(request, await read_body(request))


def decode_fields(request: Request, body: bytes) -> dict[str, Any]:
    """The query string and the form or JSON body, as one nested dict."""
    fields: dict[str, Any] = {}
    if body:
        media_type = request.headers.get("Content-Type", "").partition(";")[0].strip().lower()
        if "Content-Encoding" in request.headers:
            raise Refusal(None, "Send the body uncompressed.", status=415)
        if media_type in ("application/x-www-form-urlencoded", ""):
            fields = _form(body)
        elif media_type == "application/json":
            fields = _json_object(body)
        else:
            message = "Send the body as application/x-www-form-urlencoded or as application/json."
            raise Refusal(None, message, status=415)
    if query := request.raw_path.partition("?")[2]:
        in_query = _form(query.encode(errors="surrogateescape"))
        if twice := in_query.keys() & fields.keys():
            name = min(twice)
            raise Refusal("parameter_invalid", f"{name} is in both the URL and the body.", param=name)
        fields |= in_query
    return fields


def _form(encoded: bytes) -> dict[str, Any]:
    try:
        return decode_form(encoded, max_fields=MAX_FIELDS, max_depth=MAX_DEPTH)
    except FormError as error:
        raise Refusal("parameter_invalid", str(error), param=error.param) from None


def _json_object(body: bytes) -> dict[str, Any]:
    too_deep = Refusal("parameter_invalid", f"The body is nested more than {MAX_DEPTH} levels deep.")
    try:
        fields = msgspec.json.decode(body, type=dict[str, Any])
    except RecursionError:
        raise too_deep from None
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise Refusal("parameter_invalid", f"The body is not a JSON object: {error}.") from None
    level: list[Any] = [fields]
    count = 0
    for _ in range(MAX_DEPTH + 1):
        level = [
            child
            for node in level
            if isinstance(node, dict | list)
            for child in (node.values() if isinstance(node, dict) else node)
        ]
        count += len(level)
    if level:
        raise too_deep
    if count > MAX_FIELDS:
        raise Refusal("parameter_invalid", f"The body has more than {MAX_FIELDS} fields.")
    return fields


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
        if self.draining:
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
