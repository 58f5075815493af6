"""An address with several servers."""

import asyncio
import socket
from urllib.parse import urlsplit

import pytest

from gateway.core.errors import Unavailable
from gateway.core.settings import Settings, Store
from gateway.storage import connection
from gateway.storage.connection import KEEPALIVE, connect, split_by_server
from gateway.storage.database import Database
from gateway.storage.provision import initialise
from gateway.storage.stores import vault_schema
from loadtests.harness.servers import unused_store

VAULT = vault_schema(Settings("sandbox"))


def test_each_server_gets_the_login_the_database_and_the_options():
    assert split_by_server("postgresql://me:a,b@one,[::1]:5433/db?sslmode=require") == [
        "postgresql://me:a,b@one/db?sslmode=require",
        "postgresql://me:a,b@[::1]:5433/db?sslmode=require",
    ]


async def test_a_silent_server_that_is_named_first_delays_neither_setting_up_nor_use(postgres):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        single, first = unused_store(postgres), f"@127.0.0.1:{silent.getsockname()[1]},"
        store = Store(single.url.replace("@", first), single.owner_url.replace("@", first))
        await initialise([(store, VAULT)], [postgres.admin_url.replace("@", first)])
        async with Database(store, VAULT) as database:
            assert await database.value("SELECT current_user") == urlsplit(single.url).username


async def test_each_end_notices_that_the_other_has_gone(postgres, monkeypatch):
    assert int(connection._SERVER_SETTINGS["client_connection_check_interval"]) > 0
    monkeypatch.setitem(connection._SERVER_SETTINGS, "client_connection_check_interval", "20")
    holder, waiter = await connect(postgres.admin_url), await connect(postgres.admin_url)
    line, pid = holder._transport.get_extra_info("socket"), waiter.get_server_pid()
    assert line.getsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE)
    assert await holder.fetchval("SHOW tcp_keepalives_idle") == str(KEEPALIVE["idle"])

    async def becomes(waiting):
        while await holder.fetchval("SELECT cardinality(pg_blocking_pids($1)) > 0", pid) != waiting:  # noqa: ASYNC110
            await asyncio.sleep(0.02)

    await holder.execute("SELECT pg_advisory_lock($1)", pid)
    statement = asyncio.create_task(waiter.execute("SELECT pg_advisory_lock($1)", pid))
    await becomes(True)
    statement.cancel()
    waiter.terminate()
    await becomes(False)
    await holder.close()


async def test_with_no_server_up_the_store_is_unavailable():
    with socket.socket() as one, socket.socket() as other:
        for closed in (one, other):
            closed.bind(("127.0.0.1", 0))
        servers = ",".join(f"127.0.0.1:{each.getsockname()[1]}" for each in (one, other))
        async with Database(Store(f"postgresql://me:secret@{servers}/db"), VAULT) as database:
            with pytest.raises(Unavailable, match="none of its servers"):
                await database.ping()


@pytest.mark.parametrize("servers", [1, 2])
async def test_a_server_of_another_kind_than_the_address_asks_for_is_an_outage(postgres, servers):
    parts = urlsplit(postgres.admin_url)
    netloc = parts.netloc + f",{parts.hostname}:{parts.port}" * (servers - 1)
    url = parts._replace(netloc=netloc, query="target_session_attrs=standby").geturl()
    async with Database(Store(url), VAULT) as database:
        with pytest.raises(Unavailable, match="not what target_session_attrs asks for"):
            await database.ping()
