"""The console role: checks its settings and its login to the books, and serves the site."""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from functools import cache

from msgspec.structs import replace

from gateway.core.errors import Unavailable
from gateway.core.http import Handler, Request, Response, listen
from gateway.core.runner import Role
from gateway.core.settings import Settings, SettingsError, Store, required
from gateway.storage.database import Database
from gateway.storage.stores import books_database, control_database

RECHECK_S = 0.5  # while the books are down, and the login has yet to be checked

_WRITES_PROJECTIONS = """
SELECT has_table_privilege('entries', 'INSERT') OR has_function_privilege('keep_projections()', 'EXECUTE')
"""


@contextlib.asynccontextmanager
async def serve(settings: Settings, role: Role) -> AsyncIterator[None]:
    section, settings = required(settings.console, "console"), as_console(settings)
    if required(settings.approvals, "approvals").keys is None:
        raise SettingsError("The console signs sessions and approvals, so it needs `keys` in [approvals].")
    if section.replicas.shards and len(section.replicas.shards) != len(settings.shards):
        raise SettingsError("[console.replicas] needs one address in `shards` for each of [[shards]], or none.")
    async with contextlib.AsyncExitStack() as stack:
        control = await stack.enter_async_context(control_database(settings))
        await control.verify()
        role.add_health_check("control", control.ping, need="the operators")
        books = await stack.enter_async_context(books_database(settings))
        await books.verify()
        if not await _login_checked(books):  # the other pages are wanted most when the books are down
            await stack.enter_async_context(role.background(_check_login_later(books)))

        @cache
        def site() -> Handler:
            from gateway.console.site import Site  # most of a second, which a stack whose console is unused is spared

            return Site(settings, control, stack)

        async def handle(request: Request) -> Response:
            return await site()(request)

        async with listen(section.listen, handle, tls=section.tls):
            yield


def as_console(settings: Settings) -> Settings:
    """Settings in which the books are reached by the console's own login, and the vault not at all."""
    books = required(settings.books, "books")
    return replace(settings, books=Store(books.console_url or books.url), vault=None)


async def _login_checked(books: Database) -> bool:
    """False while the books are down. A login that could write a projection is refused."""
    try:
        if await books.value(_WRITES_PROJECTIONS):
            raise SettingsError(
                "The console's login to the books could write a projection. "
                "Set console_url in [books], and run `tillgate init` to create that role."
            )
    except Unavailable:
        return False
    return True


async def _check_login_later(books: Database) -> None:
    """A refusal ends the process."""
    while True:
        await asyncio.sleep(RECHECK_S)
        if await _login_checked(books):
            return
