"""What a page's handler is given (`RequestContext`, always called `ctx`) and what it may return."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any, TypeVar

import asyncpg
from msgspec import Struct

from gateway.console.backend import Backend
from gateway.core.errors import Unavailable
from gateway.core.logs import log
from gateway.operators.elevation import Elevation
from gateway.operators.operator import Operator, OperatorRole
from gateway.operators.sessions import Session

PAGE_ROWS = 50
MAX_TERM_CHARS = 500  # the longest order reference or name
ANYONE = tuple(OperatorRole)
FINANCE = (OperatorRole.FINANCE,)
OUTAGES = (Unavailable, asyncpg.SerializationError)  # a replica cancels a query that holds up its replay

T = TypeVar("T")


class RequestContext(Struct, frozen=True):
    backend: Backend
    session: Session
    elevation: Elevation | None
    now_ms: int  # business time
    path: str = "/"  # with its query
    subject: str = ""  # the identifier that is sealed in the path
    query: Mapping[str, str] = {}  # sealed too, so it is always the console's own
    form: Mapping[str, str] = {}

    @property
    def operator(self) -> Operator:
        return self.session.operator

    def field(self, name: str) -> str:
        return self.form.get(name, "").strip()

    def url(self, pattern: str, subject: str = "", **query: object) -> str:
        sealer, asked = self.backend.sealer, {name: str(value) for name, value in query.items() if value}
        path = pattern.replace("{id}", sealer.seal(pattern, subject)) if subject else pattern
        return f"{path}?v={sealer.seal(f'{pattern}?', asked)}" if asked else path

    def paged(self, rows: Sequence[T], pattern: str, cursor: Callable[[T], object]) -> tuple[Sequence[T], str | None]:
        """Takes up to one row more than a page holds. Returns the page, and the URL of the next if there is one."""
        if len(rows) <= PAGE_ROWS:
            return rows, None
        return rows[:PAGE_ROWS], self.url(pattern, self.subject, **{**self.query, "from": cursor(rows[PAGE_ROWS - 1])})


class PageView(Struct, frozen=True):
    template: str
    values: dict[str, Any]


class Redirection(Struct, frozen=True):
    notice: str = ""
    location: str | None = None  # otherwise the page that held the form


class ConsoleRoute(Struct, frozen=True):
    """A GET is a read, which the trail records under `name`. A POST is an action, which records itself."""

    method: str
    path: str
    name: str
    roles: tuple[OperatorRole, ...]  # any one will do
    handler: Callable[[RequestContext], Awaitable[PageView | Redirection]]
    elevated: bool = False  # requires elevation, so that nobody acts on amounts that are masked


class StoreDown(Struct, frozen=True):
    """Shown in place of a panel whose store is not answering."""

    store: str


async def read_panel(store: str, reading: Awaitable[T]) -> T | StoreDown:
    try:
        return await reading
    except OUTAGES as fault:
        log.warning("unavailable", cause=fault)
        return StoreDown(store)


def search_redirect(path: str, *names: str) -> Callable[[RequestContext], Awaitable[Redirection]]:
    """The handler for a search form. It is posted, so that the terms appear in the URL only sealed."""

    async def redirect(ctx: RequestContext) -> Redirection:
        return Redirection(location=ctx.url(path, **{name: ctx.field(name)[:MAX_TERM_CHARS] for name in names}))

    return redirect
