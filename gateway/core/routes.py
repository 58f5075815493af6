"""A routing table from method and path to any kind of target. A path may hold one `{id}` segment."""

from collections.abc import Awaitable, Callable, Iterable
from typing import Generic, TypeVar

from gateway.core.errors import Refusal
from gateway.core.http import Handler, Request, Response

Target = TypeVar("Target")

MAX_PATH_SEGMENTS = 6

_ID = "{id}"


class RouteTable(Generic[Target]):
    def __init__(self, table: Iterable[tuple[str, str, Target]]) -> None:
        self._by_path: dict[str, dict[str, Target]] = {}
        self._by_segments: dict[tuple[str, ...], dict[str, Target]] = {}  # the paths that hold an id
        for method, path, target in table:
            if _ID in path:
                self._by_segments.setdefault(tuple(path.split("/")), {})[method] = target
            else:
                self._by_path.setdefault(path, {})[method] = target
        self._id_indexes = sorted({segments.index(_ID) for segments in self._by_segments})

    def resolve(self, method: str, path: str) -> tuple[Target, str]:
        """The target, and the text that stood for `{id}`."""
        methods, path_id = (self._by_path[path], "") if path in self._by_path else self._match(path)
        if method not in methods:
            message = f"{method} is not allowed on {path}. Use {' or '.join(methods)}."
            raise Refusal(None, message, status=405)
        return methods[method], path_id

    def _match(self, path: str) -> tuple[dict[str, Target], str]:
        segments = path.split("/", MAX_PATH_SEGMENTS)
        for index in self._id_indexes:
            if index >= len(segments):
                break
            segment, segments[index] = segments[index], _ID
            methods = self._by_segments.get(tuple(segments))
            if methods and segment and segment.isprintable():
                return methods, segment
            segments[index] = segment
        raise Refusal(None, f"Unrecognized request URL: {path}", status=404)


def dispatch(table: Iterable[tuple[str, str, Callable[[Request, str], Awaitable[Response]]]]) -> Handler:
    """A handler that calls each target with the request and its path's id."""
    routes = RouteTable(table)

    def handle(request: Request) -> Awaitable[Response]:
        target, path_id = routes.resolve(request.method, request.path)
        return target(request, path_id)

    return handle
