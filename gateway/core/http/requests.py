"""Reads a request's key, body and fields, each within its limit."""

import asyncio
import base64
from collections.abc import Callable
from functools import lru_cache
from typing import Any, cast

import msgspec
from aiohttp import web
from aiohttp.http import HttpProcessingError, HttpVersion11

from gateway.core.errors import Refusal
from gateway.core.http.limits import BODY_TIMEOUT_S, MAX_BODY_BYTES
from hotpath import FormError, ParsedRequest, decode_form

Request = web.BaseRequest

MAX_FIELDS = 1_000  # full metadata is 50 fields
MAX_DEPTH = 6  # Stripe's deepest parameter that we take has four levels
MAX_CACHED_CONTENT_TYPES = 32  # each SDK spells it one way

CONTINUE = b"HTTP/1.1 100 Continue\r\n\r\n"


def api_key(request: Request) -> str:
    """The key from `Authorization`, as a bearer token or as the user name of `curl -u KEY:`."""
    scheme, _, key = request.headers.get("Authorization", "").partition(" ")
    scheme = scheme.lower()
    key = _basic_user(key) if scheme == "basic" else key.strip()
    if scheme in ("bearer", "basic") and key and key.isascii():
        return key
    raise Refusal(None, "No API key was given. Send `Authorization: Bearer KEY`.", status=401)


def _basic_user(encoded: str) -> str:
    try:
        return base64.b64decode(encoded.strip()).partition(b":")[0].decode()
    except ValueError:
        return ""


def body_bytes_upper_bound(request: Request) -> int:
    """The most that `read_body` can return for this request, known before any of it is read."""
    if request.content.is_eof():
        return request.content.total_bytes
    return min(request.content_length or MAX_BODY_BYTES, MAX_BODY_BYTES)


async def read_body(request: Request, max_bytes: int = MAX_BODY_BYTES) -> bytes:
    content = request.content
    try:
        if content.is_eof():  # the usual case, which needs no timer
            body: bytes | None = content.read_nowait()
        elif (request.content_length or 0) > max_bytes:
            body = None
        elif isinstance(thin := cast(object, request), ParsedRequest):
            body = await thin.connection.upload(thin, max_bytes)
        else:
            body = await _upload(request, max_bytes)
    except TimeoutError:
        raise Refusal(None, f"The body did not arrive within {BODY_TIMEOUT_S} s.", status=408) from None
    except (web.RequestPayloadError, HttpProcessingError, ConnectionError):
        raise Refusal(None, "The body was cut short or badly framed.") from None
    if body is None or len(body) > max_bytes:
        raise Refusal("body_too_large", f"The body is larger than {max_bytes} bytes.", status=413)
    return body


async def _upload(request: Request, max_bytes: int) -> bytes:
    """Stops once it has more than `max_bytes`."""
    body = bytearray()
    async with asyncio.timeout(BODY_TIMEOUT_S):
        if awaits_continue(request):
            await request.writer.write(CONTINUE)
        while len(body) <= max_bytes and (chunk := await request.content.readany()):
            body += chunk
    return bytes(body)


def awaits_continue(request: Request | ParsedRequest) -> bool:
    return request.headers.get("Expect", "").lower() == "100-continue" and request.version == HttpVersion11


async def read_fields(request: Request) -> dict[str, Any]:
    return decode_fields(request, await read_body(request))


def decode_fields(request: Request, body: bytes) -> dict[str, Any]:
    """The query string and the form or JSON body, as one nested dict."""
    fields: dict[str, Any] = {}
    if body:
        headers = request.headers
        if "Content-Encoding" in headers:
            raise Refusal(None, "Send the body uncompressed.", status=415)
        fields = _decoder_for(headers.get("Content-Type", ""))(body)
    if "?" in request.raw_path:
        in_query = _form(request.raw_path.partition("?")[2].encode(errors="surrogateescape"))
        if twice := in_query.keys() & fields.keys():
            name = min(twice)
            raise Refusal("parameter_invalid", f"{name} is in both the URL and the body.", param=name)
        fields |= in_query
    return fields


@lru_cache(MAX_CACHED_CONTENT_TYPES)
def _decoder_for(content_type: str) -> Callable[[bytes], dict[str, Any]]:
    media_type = content_type.partition(";")[0].strip().lower()
    if media_type in ("application/x-www-form-urlencoded", ""):
        return _form
    if media_type == "application/json":
        return _json_object
    raise Refusal(None, "Send the body as application/x-www-form-urlencoded or as application/json.", status=415)


def _form(encoded: bytes) -> dict[str, Any]:
    try:
        return decode_form(encoded, max_fields=MAX_FIELDS, max_depth=MAX_DEPTH)
    except FormError as error:
        raise Refusal("parameter_invalid", str(error), param=error.param) from None


def _json_object(body: bytes) -> dict[str, Any]:
    try:
        fields = msgspec.json.decode(body, type=dict[str, Any])  # orjson would make a huge integer a float
    except RecursionError:
        raise _too_deep() from None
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
        if not level:
            break
        count += len(level)
    else:
        raise _too_deep()
    if count > MAX_FIELDS:
        raise Refusal("parameter_invalid", f"The body has more than {MAX_FIELDS} fields.")
    return fields


def _too_deep() -> Refusal:
    return Refusal("parameter_invalid", f"The body is nested more than {MAX_DEPTH} levels deep.")
