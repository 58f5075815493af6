"""A routing table from method and path to any kind of target. A path may hold one `{id}` segment."""

from collections.abc import Awaitable, Callable, Iterable
from typing import Generic, TypeVar

from gateway.core.errors import Refusal
from gateway.core.http import Handler, Request, Response

Target = TypeVar("Target")

MAX_PATH_SEGMENTS = 6


class Routes(Generic[Target]):
    def __init__(self, table: Iterable[tuple[str, str, Target]]) -> None:
        self._by_path: dict[str, dict[str, Target]] = {}
        for method, path, target in table:
            self._by_path.setdefault(path, {})[method] = target

    def resolve(self, method: str, path: str) -> tuple[Target, str]:
        """The target, and the text that stood for `{id}`."""
        methods, path_id = (self._by_path[path], "") if path in self._by_path else self._match(path)
        if method not in methods:
            message = f"{method} is not allowed on {path}. Use {' or '.join(methods)}."
            raise Refusal(None, message, status=405)
        return methods[method], path_id

    def _match(self, path: str) -> tuple[dict[str, Target], str]:
        segments = path.split("/", MAX_PATH_SEGMENTS)
        for place, segment in enumerate(segments):
            pattern = "/".join([*segments[:place], "{id}", *segments[place + 1 :]])
            if segment and segment.isprintable() and pattern in self._by_path:
                return self._by_path[pattern], segment
        raise Refusal(None, f"Unrecognized request URL: {path}", status=404)


def dispatch(table: Iterable[tuple[str, str, Callable[[Request, str], Awaitable[Response]]]]) -> Handler:
    """A handler that calls each target with the request and its path's id."""
    routes = Routes(table)

    def handle(request: Request) -> Awaitable[Response]:
        target, path_id = routes.resolve(request.method, request.path)
        return target(request, path_id)

    return handle
