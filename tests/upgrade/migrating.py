"""Kills `tillgate migrate` at a chosen place, and finds what migrating did to the tables that were there."""

import asyncio
import contextlib
import subprocess

import asyncpg

from gateway.storage.locks import Lock
from gateway.storage.schema import applied_migrations
from loadtests.harness.stack import ROOT, TILLGATE, WAIT_TIMEOUT_S
from tests.upgrade.history import BULK_PAYMENTS

MAX_TRIES = 5
LOOK_EVERY_S = 0.01
# A few rows each, however many payments there have been.
SMALL_TABLES = {"installation", "migrations", "event_stream", "log_positions", "settlement_positions", "followed_logs"}
MAX_ROWS_SCANNED = 4  # as when a migration, run twice, asks whether a table is empty

_BLOCKED = "SELECT EXISTS (SELECT FROM pg_locks WHERE NOT granted AND pg_backend_pid() = ANY(pg_blocking_pids(pid)))"
_OTHERS = """
SELECT count(*) FROM pg_stat_activity
WHERE datname = current_database() AND pid <> pg_backend_pid() AND usename IS NOT NULL
"""
_TABLES = """
SELECT relid, relname, pg_relation_filenode(relid) AS file, seq_tup_read AS scanned,
       n_tup_ins + n_tup_upd + n_tup_del AS written,
       (SELECT coalesce(sum(idx_tup_read), 0) FROM pg_stat_user_indexes i WHERE i.relid = t.relid) AS looked_up
FROM pg_stat_user_tables t
"""


@contextlib.asynccontextmanager
async def _owning(store):
    connection = await asyncpg.connect(store.owner_url)
    try:
        yield connection
    finally:
        await connection.close()


async def applied(store):
    async with _owning(store) as owner:
        return set(await applied_migrations(owner))


async def kill_before(config, store):
    """Once the stores before this one are done, and before it is touched."""
    await _kill_when_blocked(config, store, "SELECT pg_advisory_xact_lock($1)", Lock.MIGRATION.number)


async def kill_inside(config, store, schema):
    """Once all of this store's SQL has run, and before it commits: the last migration's name is not free to record."""
    done = await applied(store)
    *_, last = (name for name in schema.migrations() if name not in done)
    await _kill_when_blocked(config, store, "INSERT INTO migrations VALUES ($1, '')", last)


async def _kill_when_blocked(config, store, sql, argument):
    async with _owning(store) as owner:
        await owner.execute("BEGIN")
        await owner.execute(sql, argument)
        for _ in range(MAX_TRIES):  # it gives up on a lock after a second, which on a busy machine can pass unseen
            command = (*TILLGATE, "--config", config, "migrate")
            process = await asyncio.create_subprocess_exec(*command, cwd=ROOT, stdout=subprocess.DEVNULL)
            while process.returncode is None and not await owner.fetchval(_BLOCKED):  # noqa: ASYNC110
                await asyncio.sleep(LOOK_EVERY_S)
            with contextlib.suppress(ProcessLookupError):
                process.kill()
            if await process.wait() < 0:
                return
    raise AssertionError("`migrate` never waited for the lock.")


async def table_use(stores):
    """PostgreSQL's counters, once every other session has ended, and so has reported to them."""
    found = {}
    for store, schema in stores:
        async with _owning(store) as owner, asyncio.timeout(WAIT_TIMEOUT_S):
            while await owner.fetchval(_OTHERS):  # noqa: ASYNC110
                await asyncio.sleep(LOOK_EVERY_S)
            found |= {(schema.store, row["relid"]): row for row in await owner.fetch(_TABLES)}
    return found


def growing_work(before, after):
    """What was done between two `table_use`s that would take longer with a longer log. Building an index is a scan.

    The open payments may be found by an index and changed. They are far fewer than the closed ones.
    """
    found = set()
    for (store, relid), was in before.items():
        if was["relname"] in SMALL_TABLES or (now := after.get((store, relid))) is None:
            continue
        signs = {
            "rewritten": now["file"] != was["file"],
            "scanned": now["scanned"] - was["scanned"] > MAX_ROWS_SCANNED,
            "read by index": now["looked_up"] - was["looked_up"] >= BULK_PAYMENTS,
            "written": now["written"] - was["written"] >= BULK_PAYMENTS,
        }
        found |= {(store, was["relname"], sign) for sign, seen in signs.items() if seen}
    return found
