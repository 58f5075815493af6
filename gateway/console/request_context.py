"""One request by a signed-in operator, and what a page or an action answers with."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any, TypeVar

import asyncpg
from msgspec import Struct

from gateway.console.backend import Backend
from gateway.core.errors import Unavailable
from gateway.core.logs import log
from gateway.operators.elevation import Elevation
from gateway.operators.operator import Operator, Role
from gateway.operators.sessions import Session

PAGE_ROWS = 50
MAX_TERM_CHARS = 500  # the longest order reference or name
ANYONE = tuple(Role)
FINANCE = (Role.FINANCE,)
OUTAGES = (Unavailable, asyncpg.SerializationError)  # a replica cancels a query that holds up its replay

T = TypeVar("T")


class Visit(Struct, frozen=True):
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
        seals, asked = self.backend.seals, {name: str(value) for name, value in query.items() if value}
        path = pattern.replace("{id}", seals.seal(pattern, subject)) if subject else pattern
        return f"{path}?v={seals.seal(f'{pattern}?', asked)}" if asked else path

    def paged(self, rows: Sequence[T], pattern: str, cursor: Callable[[T], object]) -> tuple[Sequence[T], str | None]:
        """Given up to one row more than a page holds: the page, and the address of the next."""
        if len(rows) <= PAGE_ROWS:
            return rows, None
        return rows[:PAGE_ROWS], self.url(pattern, self.subject, **{**self.query, "from": cursor(rows[PAGE_ROWS - 1])})


class View(Struct, frozen=True):
    template: str
    values: dict[str, Any]


class Done(Struct, frozen=True):
    notice: str = ""
    location: str | None = None  # otherwise the page that held the form


class Route(Struct, frozen=True):
    """A GET is a read, which the trail records under `name`. A POST is an action, which records itself."""

    method: str
    path: str
    name: str
    roles: tuple[Role, ...]  # any one will do
    handler: Callable[[Visit], Awaitable[View | Done]]
    elevated: bool = False  # nobody acts on money that they have not seen


class Down(Struct, frozen=True):
    """Stands in for a panel's figures."""

    store: str


async def panel(store: str, reading: Awaitable[T]) -> T | Down:
    try:
        return await reading
    except OUTAGES as fault:
        log.warning("unavailable", cause=fault)
        return Down(store)


def filtering(path: str, *names: str) -> Callable[[Visit], Awaitable[Done]]:
    """A search form is posted, so that what was typed reaches the address only sealed."""

    async def redirect(visit: Visit) -> Done:
        return Done(location=visit.url(path, **{name: visit.field(name)[:MAX_TERM_CHARS] for name in names}))

    return redirect
