"""How a transaction ends, and whose time a command takes."""

import contextlib

import asyncpg
import pytest

from gateway.core.clock import DAY_MS, real_ms
from gateway.core.errors import Refusal
from gateway.storage.business_time import read_clock
from gateway.storage.database import Database
from gateway.storage.schema import Schema
from loadtests.harness.servers import fresh_store

LIVE = Schema(
    "control", "live", ("gateway.storage.changes", "gateway.storage.restores", "gateway.storage", "gateway.operators")
)
MOVE = "UPDATE business_clock SET offset_ms = 5"
OFFSET = "SELECT offset_ms FROM business_clock"


@pytest.fixture
async def database(postgres):
    async with Database(await fresh_store(postgres, LIVE), LIVE) as opened:
        yield opened


async def test_a_refusal_rolls_the_transaction_back_and_keeps_the_connection(database):
    async def refuse():
        async with database.transaction() as connection:
            await connection.execute(MOVE)
            raise Refusal(None, "No.")

    backend = await database.value("SELECT pg_backend_pid()")
    with pytest.raises(Refusal):
        await refuse()
    assert (await database.value(OFFSET), await database.value("SELECT pg_backend_pid()")) == (0, backend)


async def test_a_transaction_that_was_rolled_back_does_not_pass_for_committed(database):
    async def swallow():
        async with database.transaction() as connection:
            with contextlib.suppress(asyncpg.DivisionByZeroError):
                await connection.execute("SELECT 1 / 0")

    with pytest.raises(RuntimeError, match="rolled back"):
        await swallow()


async def test_no_row_moves_time_in_live_mode(database):
    await database.fetch(MOVE)
    assert (await database.value(OFFSET), (await read_clock(database)).offset_ms) == (5, 0)
    await database.fetch("UPDATE business_clock SET offset_ms = $1", DAY_MS)
    assert await database.value("SELECT business_now_ms()") < real_ms() + DAY_MS // 2
