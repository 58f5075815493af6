"""PostgreSQL advisory locks: the table of their keys, how to take them, and how to get one back from a frozen holder.

A process that dies loses its connection, and its locks with it. One that is frozen (stopped, swapped out or cut off)
keeps both. So a holder that others must not wait long for sets an idle time-out, after which PostgreSQL ends its
session.
"""

import contextlib
import enum
from collections.abc import AsyncIterator
from typing import Any

from gateway.storage.connection import Connection
from gateway.storage.database import Database


@enum.unique
class Lock(enum.Enum):
    """Each lock's store and key. Never change a key: migrations and processes of the last release use the same ones.

    A key is one number, or a number and a part. "Per" marks a lock whose part is supplied when it is taken.
    """

    MIGRATION = "any", 7_411_001
    PROVISIONING = "any", 7_411_003

    CLOCK_FOLLOWERS = "control", 7_411_002  # per generation of the sandbox's clock
    CLOCK_LEADERS = "control", 7_411_102  # per generation, held by the simulators
    OPERATOR_CHANGES = "control", 7_411_010

    WEBHOOK_ENDPOINTS = "shard", 7_411_010  # per merchant
    DISPATCHER_LEADER = "shard", 7_411_011

    POSTER_FENCE = "books", 7_411_020, 1  # taken in migrations
    POSTING = "books", 7_411_020, 2  # taken in migrations too
    POSTER_PRESENCE = "books", 7_411_021  # per fencing token
    PROJECTION_REBUILD = "books", 7_411_030, 1  # taken in migrations
    BANK_STATEMENTS = "books", 7_411_060, 1
    DAILY_SCHEDULE = "books", 7_411_060, 2
    RESTORE_HOLD = "books", 7_411_060, 3  # taken in migrations
    APPROVALS = "books", 7_411_070
    SETTLEMENT = "books", 7_411_071
    DEPOSITS = "books", 7_411_072
    SETTLEMENT_SOURCE = "books", 7_411_073  # per provider and source
    PAYOUT_CHANGES = "books", 7_411_090, 1
    PAYOUT_RUN = "books", 7_411_090, 2

    COLLECTIONS_ATTEMPTS = "collections", 7_411_080
    SEARCH_INDEX = "collections", 7_411_081

    def __init__(self, store: str, number: int, part: int | None = None) -> None:
        self.store = store
        self.number = number  # `classid` in pg_locks, if the key has a part
        self.part = part
        self.key = str(number) if part is None else f"{number}, {part}"  # as the arguments of pg_advisory_lock


class LockBusy(Exception):
    """Another process holds the lock, and the caller chose not to wait."""


async def lock_until_commit(connection: Connection, lock: Lock, *, per: str | None = None) -> None:
    await _call(connection, "pg_advisory_xact_lock", lock, per)


async def try_lock_until_commit(connection: Connection, lock: Lock) -> bool:
    return bool(await _call(connection, "pg_try_advisory_xact_lock", lock))


async def lock_session(connection: Connection, lock: Lock, *, per: str | None = None) -> None:
    await _call(connection, "pg_advisory_lock", lock, per)


async def try_lock_session(connection: Connection, lock: Lock, *, per: str | None = None) -> bool:
    return bool(await _call(connection, "pg_try_advisory_lock", lock, per))


async def _call(connection: Connection, function: str, lock: Lock, per: str | None = None) -> Any:
    if per is None:
        return await connection.fetchval(f"SELECT {function}({lock.key})")
    return await connection.fetchval(f"SELECT {function}({lock.key}, hashtext($1))", per)


@contextlib.asynccontextmanager
async def locked_connection(
    store: Database, lock: Lock, *, per: str | None = None, wait: bool = True, frozen_after_s: int | None = None
) -> AsyncIterator[Connection]:
    """A connection that holds the lock across its transactions. Whatever the block SETs on it is reset afterwards."""
    async with store.connection() as connection:
        if wait:
            await lock_session(connection, lock, per=per)
        elif not await try_lock_session(connection, lock, per=per):
            raise LockBusy
        try:
            if frozen_after_s:
                await end_session_if_frozen(connection, frozen_after_s)
            yield connection
            await connection.execute("RESET ALL; SELECT pg_advisory_unlock_all()")
        except BaseException:
            connection.terminate()  # which frees the lock, whatever state the connection is in
            raise


async def end_session_if_frozen(connection: Connection, after_s: int) -> None:
    """Has PostgreSQL end the session if it is ever idle for so long, inside a transaction or outside one."""
    await connection.execute(
        f"SET idle_session_timeout = '{after_s}s'; SET idle_in_transaction_session_timeout = '{after_s}s'"
    )


async def end_transaction_if_frozen(connection: Connection, after_s: int) -> None:
    """Has PostgreSQL end the session if it is idle for so long before the current transaction ends."""
    await connection.execute(f"SELECT {frozen_transaction_timeout(after_s)}")


def frozen_transaction_timeout(after_s: int) -> str:
    """`end_transaction_if_frozen` as an SQL expression, which saves a round trip in the statement that takes a lock."""
    return f"set_config('idle_in_transaction_session_timeout', '{after_s}s', true)"


async def end_stalled_holders(store: Database, lock: str, after_s: float) -> None:
    """Ends this user's sessions that hold a `lock` (a condition on pg_locks) and froze in the middle of an exchange.

    That is inside a COPY, or just after preparing a statement. PostgreSQL does not count such a session as idle, so
    the idle time-outs do not end it.
    """
    await store.fetch(
        f"""SELECT pg_terminate_backend(pid) FROM pg_stat_activity
            WHERE datname = current_database() AND usename = session_user AND state = 'active'
              AND wait_event = 'ClientRead' AND query_start <= now() - make_interval(secs => $1)
              AND pid = ANY (ARRAY(SELECT pid FROM pg_locks WHERE {lock}))""",
        after_s,
    )
