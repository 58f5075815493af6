"""The console role checks its login to the books, even if the books are down when it starts."""

import asyncio
from urllib.parse import urlsplit

import asyncpg

from gateway.console.service import serve
from gateway.core.runner import Role
from gateway.core.settings import Console, Settings
from gateway.storage.stores import books_schema, control_schema
from loadtests.harness.servers import fresh_store
from tests.support.approvals import approvals_section


async def test_a_login_that_could_write_projections_ends_it_though_the_books_were_down_at_its_start(postgres, tmp_path):
    control, books = [await fresh_store(postgres, each(Settings("sandbox"))) for each in (control_schema, books_schema)]
    console, role = Console("s" * 32, listen="127.0.0.1:0"), Role("console")
    settings = Settings("sandbox", control, books=books, approvals=approvals_section(tmp_path), console=console)
    allow = f"ALTER DATABASE {urlsplit(books.url).path[1:]} ALLOW_CONNECTIONS"
    admin = await asyncpg.connect(postgres.admin_url)
    try:
        await admin.execute(f"{allow} false")
        async with serve(settings, role):
            assert not role.failed
            await admin.execute(f"{allow} true")
            await asyncio.wait_for(role.stopping.wait(), 60)
    finally:
        await admin.close()
    assert role.failed
