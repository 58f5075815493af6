"""The HTTP layer of the collections service: authentication, routing, and reading JSON bodies and queries."""

import hmac
import re
from collections.abc import Awaitable, Callable, Iterable, Sequence
from typing import TypeVar
from urllib.parse import unquote

import msgspec

from gateway.core.errors import Refusal, overloaded
from gateway.core.http import Handler, Request, Response, api_key, read_body
from gateway.core.params import invalid
from gateway.storage.database import Database

T = TypeVar("T")

# A target is called with the request and the text that stood for each `{name}` in its path.
Route = tuple[str, str, Callable[..., Awaitable[Response]]]

MAX_REQUESTS_IN_FLIGHT = 2_000  # a second's worth of single updates; more would only wait
MAX_JSON_BYTES = 64 * 1024  # a signal or a rule version is under 1 kB
DEFAULT_PAGE_ITEMS = 100
MAX_PAGE_ITEMS = 1_000


class CollectionsApp:
    def __init__(self, key: str, routes: Iterable[Route], store: Database) -> None:
        self._store = store
        self._key = key.encode()
        self._in_flight = 0
        self._targets: dict[re.Pattern[str], dict[str, Callable[..., Awaitable[Response]]]] = {}
        for method, path, target in routes:
            self._targets.setdefault(re.compile(re.sub(r"\{\w+\}", "([^/]+)", path)), {})[method] = target

    async def __call__(self, request: Request) -> Response:
        if not hmac.compare_digest(api_key(request).encode(), self._key):
            raise Refusal(None, "That is not the collections key. It is `key` in [collections].", status=401)
        if self._in_flight >= MAX_REQUESTS_IN_FLIGHT:
            raise overloaded(f"{MAX_REQUESTS_IN_FLIGHT} requests are in progress.")
        self._in_flight += 1
        try:
            return await self._resolve(request.method, request.raw_path.partition("?")[0])(request)
        finally:
            self._in_flight -= 1
            if request.method != "GET" and self._store.guard:  # so that a restore that undoes this write is detected
                self._store.guard.note_write(self._store.name)

    def _resolve(self, method: str, path: str) -> Handler:
        for pattern, targets in self._targets.items():
            if (match := pattern.fullmatch(path)) and all(unquote(part).isprintable() for part in match.groups()):
                if method not in targets:
                    raise Refusal(None, f"{method} is not allowed on {path}. Use {' or '.join(targets)}.", status=405)
                return lambda request: targets[method](request, *map(unquote, match.groups()))
        raise Refusal(None, f"Unrecognized request URL: {path}", status=404)


async def read_json(request: Request, shape: type[T]) -> T:
    try:
        return msgspec.json.decode((await read_body(request, MAX_JSON_BYTES)).decode("utf-8-sig"), type=shape)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise Refusal("parameter_invalid", f"The body cannot be used: {error}.") from None


def read_query(request: Request, *names: str) -> dict[str, str]:
    """The parameters that have a value. One that is not among `names`, or is there twice, is refused."""
    for name in request.query:
        if name not in names:
            takes = f"This takes {', '.join(names) or 'none'}."
            raise Refusal("parameter_unknown", f"Unknown parameter: {name}. {takes}", param=name)
        if len(request.query.getall(name)) > 1:
            raise invalid(name, "given only once")
    return {name: value for name, value in request.query.items() if value}


def whole_number(query: dict[str, str], name: str, default: int, least: int = 0, most: int = 2**63 - 1) -> int:
    text = query.get(name, str(default))
    if not re.fullmatch(r"[0-9]{1,19}", text) or not least <= int(text) <= most:
        raise invalid(name, f"a whole number from {least} to {most}")
    return int(text)


def page_limit(query: dict[str, str], default: int = DEFAULT_PAGE_ITEMS) -> int:
    return whole_number(query, "limit", default, 1, MAX_PAGE_ITEMS)


def page_of(items: Sequence[T], limit: int, cursor_of: Callable[[T], object]) -> dict[str, object]:
    """`items` were read with one more than `limit`, which shows whether there is a next page."""
    return {"data": items[:limit], "next": str(cursor_of(items[limit - 1])) if len(items) > limit else None}
