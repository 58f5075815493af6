"""A hung witness blocks no healthy store, and a restore is neither hidden nor acted on late."""

import asyncio
import contextlib
import fcntl
from pathlib import Path
from uuid import uuid4

import pytest
from msgspec.structs import replace

from gateway.core.clock import Clock
from gateway.core.errors import Unavailable
from gateway.core.settings import Settings
from gateway.merchants.directory import Directory
from gateway.merchants.onboarding import create_merchant
from gateway.storage.connection import connect
from gateway.storage.restores import witnesses
from gateway.storage.restores.detection import detect_restores
from gateway.storage.restores.guard import RestoreGuard
from gateway.storage.restores.losses import StoreClosed, close_and_disconnect, read_store_run
from gateway.storage.stores import control_database, control_schema, shard_databases, shard_schema
from loadtests.harness.servers import fresh_store
from tests.support.books import until

SANDBOX = Settings("sandbox")


@pytest.fixture
async def settings(postgres, tmp_path):
    return Settings(
        "sandbox",
        control=await fresh_store(postgres, control_schema(SANDBOX)),
        shards=(await fresh_store(postgres, shard_schema(SANDBOX, 0)),),
        watermarks_file=str(tmp_path / "watermarks"),
    )


@pytest.fixture
def frozen_file(settings, monkeypatch):
    monkeypatch.setattr(witnesses, "FILE_TIMEOUT_S", 0.6)
    with Path(settings.watermarks_file).open("wb") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield


async def test_a_frozen_process_that_holds_the_file_stops_no_command(settings, frozen_file):
    found = await asyncio.wait_for(detect_restores(settings), 30)
    assert (found.closed, found.unreachable) == (set(), set())


async def test_a_shard_is_admitted_though_every_caller_times_out_before_a_hung_witness(settings, frozen_file):
    async def is_ready():
        with contextlib.suppress(Unavailable, TimeoutError):
            return await asyncio.wait_for(shard.value("SELECT true"), witnesses.FILE_TIMEOUT_S / 2)

    async with shard_databases(settings)[0] as shard:
        shard.guard = RestoreGuard(settings, "api")
        await until(is_ready, timeout_s=30)


async def test_a_key_stops_working_as_soon_as_its_process_knows_that_control_is_closed(settings):
    async with control_database(settings) as control:
        control.guard = RestoreGuard(replace(settings, shards=()), "api")
        merchant, directory = await create_merchant(control, settings, "A shop"), Directory(control, "sandbox", Clock())
        await directory.authenticate(merchant.secret_key)
        await close_and_disconnect(control, uuid4(), "a test says so")
        with pytest.raises(StoreClosed):
            await directory.authenticate(merchant.secret_key)


async def test_a_process_that_slept_through_a_restore_cannot_raise_the_old_watermark(settings):
    await detect_restores(settings)
    async with shard_databases(settings)[0] as shard:
        run, owner = await read_store_run(shard), await connect(settings.shards[0].owner_url)
        # As a snapshot has it, once its server has started.
        await owner.execute("UPDATE store_runs SET reached_ms = reached_ms - 1, started = started - interval '1 day'")
        await owner.close()
        await shard.fetch("SELECT raise_watermark($1::text::uuid)", run.id)
    assert (await detect_restores(settings)).closed == {"shard 0"}
