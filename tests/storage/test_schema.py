"""A database is stamped with its store and mode, and is used only by settings that agree."""

import asyncio

import asyncpg
import pytest
from msgspec.structs import replace

from gateway.core.errors import Refusal
from gateway.core.settings import SettingsError
from gateway.storage.database import Database
from gateway.storage.migrate import migrate
from gateway.storage.schema import Schema
from loadtests.harness.servers import fresh_store

SCHEMA = Schema("shard 0", "sandbox", ("gateway.events",))
NEWER = replace(SCHEMA, packages=("gateway.events", "gateway.payments"))


async def verify(store, wanted):
    async with Database(store, wanted) as database:
        await database.verify()
        return await database.value("SELECT count(*) FROM log")


@pytest.mark.parametrize("other", [{"mode": "live"}, {"store": "shard 1"}])
async def test_another_store_or_mode_is_refused(postgres, other):
    store = await fresh_store(postgres, SCHEMA)
    for use in (verify, migrate):
        with pytest.raises(SettingsError, match="stamped as shard 0 in sandbox mode"):
            await use(store, replace(SCHEMA, **other))


async def test_a_migration_gives_up_on_a_table_that_is_locked_for_long(postgres, monkeypatch):
    monkeypatch.setattr("gateway.storage.migrate.LOCK_WAIT_MS", 1)
    store = await fresh_store(postgres, SCHEMA)
    user = await asyncpg.connect(store.owner_url)
    await user.execute("BEGIN; LOCK migrations IN SHARE MODE")
    with pytest.raises(Refusal, match="Run this again"):
        await migrate(store, NEWER)
    await user.close()


async def test_newer_code_needs_a_migration_after_which_older_code_still_runs(postgres):
    store = await fresh_store(postgres, SCHEMA)
    with pytest.raises(SettingsError, match="tillgate migrate"):
        await verify(store, NEWER)
    applied = await asyncio.gather(migrate(store, NEWER), migrate(store, NEWER))
    assert sorted(map(bool, applied)) == [False, True]
    assert await verify(store, NEWER) == await verify(store, SCHEMA) == 0


async def test_a_migration_is_known_by_its_name_whichever_package_it_was_applied_from(postgres):
    store = await fresh_store(postgres, SCHEMA)
    owner = await asyncpg.connect(store.owner_url)
    await owner.execute("UPDATE migrations SET name = 'another.package/' || name")
    await owner.close()
    assert await migrate(store, SCHEMA) == []


async def test_a_database_whose_stamp_names_a_migration_that_this_code_lacks_is_refused(postgres):
    store = await fresh_store(postgres, SCHEMA)
    owner = await asyncpg.connect(store.owner_url)
    await owner.execute("UPDATE installation SET store = 'shard 0 for releases with 9999_later.sql'")
    await owner.close()
    for use in (verify, migrate):
        with pytest.raises(SettingsError, match="later release's format"):
            await use(store, SCHEMA)
