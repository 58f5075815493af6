"""A pool of connections to one store, which fails quickly and says whether the work may have been done."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator
from typing import Any, cast

import asyncpg
import msgspec

from gateway.core.errors import Unavailable, Uncertain
from gateway.core.settings import SettingsError, Store
from gateway.storage.schema import Connection, Schema, check_schema

CONNECT_TIMEOUT_S = 1.5
STATEMENT_TIMEOUT_S = 3.0  # above PostgreSQL's one-second deadlock check and a slow fsync
REST_AFTER_FAULT_S = 0.25  # those queued behind a failure fail at once, and do not each wait for their own
MAX_CONNECTIONS = 8

# Errors that one row's values or locks can cause, after which nothing of the statement remains.
ITEM_FAULTS = (asyncpg.IntegrityConstraintViolationError, asyncpg.DataError, asyncpg.DeadlockDetectedError)

_OUTAGES = (
    OSError,  # TimeoutError is one
    asyncpg.PostgresConnectionError,
    asyncpg.OperatorInterventionError,
    asyncpg.InsufficientResourcesError,
    asyncpg.PostgresSystemError,
    asyncpg.ReadOnlySQLTransactionError,
)

# A plan made while a table was small would go on scanning it when it is large.
_INDEXED_PLANS = {"enable_seqscan": "off", "jit": "off", "plan_cache_mode": "force_generic_plan"}


class Database:
    """Connects on first use, so a role starts even while one of its stores is down.

    A `json` parameter is any value that msgspec can encode, and a `json` column comes back as bytes.
    `bulk` is for commands that read whole tables: it lifts the time limit and frees the planner.
    """

    def __init__(self, store: Store, schema: Schema, *, bulk: bool = False) -> None:
        self.name = schema.store
        self._schema = schema
        self._timeout_s = None if bulk else STATEMENT_TIMEOUT_S
        self._resting_until = 0.0
        self._pool = asyncpg.create_pool(
            store.url,
            min_size=0,
            max_size=MAX_CONNECTIONS,
            init=self._prepare,
            reset=_keep_session,
            server_settings={"application_name": "tillgate"} | ({} if bulk else _INDEXED_PLANS),
        )

    async def __aenter__(self) -> "Database":
        await self._pool
        return self

    async def __aexit__(self, *_: object) -> None:
        self._pool.terminate()

    async def _prepare(self, connection: Any) -> None:
        await check_schema(connection, self._schema)
        await connection.set_type_codec(
            "json", schema="pg_catalog", encoder=msgspec.json.encode, decoder=bytes, format="binary"
        )

    async def fetch(self, sql: str, *arguments: object) -> list[asyncpg.Record]:
        """Runs one statement, which commits by itself."""
        async with self.connection() as connection, asyncio.timeout(self._timeout_s):
            return await connection.fetch(sql, *arguments)

    async def value(self, sql: str, *arguments: object) -> Any:
        rows = await self.fetch(sql, *arguments)
        return rows[0][0] if rows else None

    async def ping(self) -> None:
        await self.fetch("SELECT 1")

    async def verify(self) -> None:
        """For start-up: wrong settings are raised, while an outage is left for readiness to report."""
        try:
            await self.ping()
        except Unavailable as fault:
            if isinstance(fault.__cause__, SettingsError):
                raise fault.__cause__ from None

    @contextlib.asynccontextmanager
    async def transaction(self) -> AsyncIterator[Connection]:
        async with self.connection() as connection:
            async with asyncio.timeout(self._timeout_s):
                await connection.execute("BEGIN")
                yield connection
                await connection.execute("COMMIT")

    @contextlib.asynccontextmanager
    async def connection(self) -> AsyncIterator[Connection]:
        """A connection with no time limit. A transaction left open on it is rolled back."""
        if time.monotonic() < self._resting_until:
            raise Unavailable(f"{self.name} failed a moment ago")
        try:
            pooled = await self._pool.acquire(timeout=CONNECT_TIMEOUT_S)
        except (OSError, asyncpg.PostgresError, asyncpg.InterfaceError, SettingsError) as error:
            raise Unavailable(self._rest(error)) from error
        try:
            yield cast(Connection, pooled)
        except (*_OUTAGES, asyncpg.InterfaceError, asyncpg.InternalClientError) as error:
            if not isinstance(error, _OUTAGES) and not _is_closed(pooled):
                raise
            _abandon(pooled)
            raise Uncertain(self._rest(error)) from error
        except asyncio.CancelledError:
            _abandon(pooled)
            raise
        finally:
            if not _is_closed(pooled) and pooled.is_in_transaction():
                _abandon(pooled)
            await self._pool.release(pooled)

    def _rest(self, error: Exception) -> str:
        self._resting_until = time.monotonic() + REST_AFTER_FAULT_S
        return f"{self.name}: {str(error) or 'no answer in time'}"


async def _keep_session(_connection: Any) -> None:
    """In place of asyncpg's reset, which is a round trip after every statement."""


def _is_closed(pooled: Any) -> bool:
    try:
        return bool(pooled.is_closed())
    except asyncpg.InterfaceError:  # the pool has already taken it back
        return True


def _abandon(pooled: Any) -> None:
    # Closing politely would wait for a server that may be hung.
    if not _is_closed(pooled):
        pooled.terminate()
