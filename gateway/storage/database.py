"""A pool of connections to one PostgreSQL store, which fails fast.

An outage raises `Unavailable` if the work was certainly not done, and `Uncertain` if it may have been.
"""

import asyncio
import contextlib
import math
import time
from collections.abc import AsyncIterator
from typing import Any, Protocol

import asyncpg
import msgspec

from gateway.core.errors import Refusal, Unavailable, Uncertain
from gateway.core.settings import SettingsError, Store
from gateway.storage.connection import Connection, connect
from gateway.storage.disk_space import DiskSpace
from gateway.storage.schema import Schema, check_schema

CONNECT_TIMEOUT_S = 1.5
STATEMENT_TIMEOUT_S = 3.0  # above PostgreSQL's one-second deadlock check and a slow fsync
BACKOFF_AFTER_FAULT_S = 0.25  # those queued behind a failure fail at once, and do not each wait for their own
BACKOFF_AFTER_REFUSAL_S = 1.0  # a closed store stays so for long, and each try costs a new connection
GUARD_TIMEOUT_S = 10.0  # the guard may have to wait for a witness that is hung
MAX_CONNECTIONS = 10
MAX_IDLE_S = 300  # a firewall may have forgotten a connection that has been silent for longer

# Errors that one row's values or locks can cause, after which nothing of the statement remains.
ITEM_FAULTS = (asyncpg.IntegrityConstraintViolationError, asyncpg.DataError, asyncpg.DeadlockDetectedError)

_OUTAGES = (
    OSError,  # TimeoutError is one
    asyncpg.PostgresConnectionError,
    asyncpg.OperatorInterventionError,
    asyncpg.InsufficientResourcesError,
    asyncpg.PostgresSystemError,
    asyncpg.ReadOnlySQLTransactionError,
    asyncpg.InternalClientError,  # as when the server has ended an idle session, and has yet to hang up
)

# A plan made while a table was small would go on scanning it when it is large.
_INDEXED_PLANS = {"enable_seqscan": "off", "jit": "off", "plan_cache_mode": "force_generic_plan"}


class ConnectionGuard(Protocol):
    """Keeps a role from using a store that was restored, until operators reopen it."""

    async def admit(self, store: str, connection: Connection) -> None:
        """Raises Unavailable if this new connection must not be used."""

    def require_open(self, store: str) -> None: ...
    def note_write(self, store: str) -> None: ...


_application_name = "tillgate"
_guard: ConnectionGuard | None = None


def guard_connections(guard: ConnectionGuard) -> None:
    """For the rest of this process. A command has no guard, so it can read and repair a closed store."""
    global _guard
    _guard = guard


def name_connections(role: str) -> None:
    """So that pg_stat_activity tells whose work each of this process's connections does."""
    global _application_name
    _application_name = f"tillgate {role}"


class Database:
    """Connects on first use, so a role starts even while one of its stores is down.

    A `json` parameter is any value that msgspec can encode, and a `json` column comes back as bytes.
    `bulk` is for commands that read whole tables: it lifts the time limit and allows sequential scans.
    """

    def __init__(self, store: Store, schema: Schema, *, bulk: bool = False, guarded: bool = True) -> None:
        self.name = schema.store
        self.mode = schema.mode
        self.guard = _guard if guarded else None
        self._schema = schema
        self._timeout_s = None if bulk else STATEMENT_TIMEOUT_S
        self._backoff_until = 0.0
        self._failing = False  # no statement has succeeded since the last fault
        self._disk = DiskSpace()
        self._url = store.url
        self._server_settings = {"application_name": _application_name} | ({} if bulk else _INDEXED_PLANS)
        # asyncpg's own pool starts two tasks for each statement, which cost more than the statement.
        self._slots = asyncio.Semaphore(MAX_CONNECTIONS)
        self._idle: list[tuple[Connection, float]] = []  # with when each became idle, oldest first
        self._in_use: set[Connection] = set()

    async def __aenter__(self) -> "Database":
        return self

    async def __aexit__(self, *_: object) -> None:
        self._backoff_until = math.inf
        for connection in (*self._in_use, *(each for each, _ in self._idle)):
            connection.terminate()

    async def fetch(self, sql: str, *arguments: object) -> list[asyncpg.Record]:
        """Runs one statement, which commits by itself."""
        connection = await self._acquire()
        try:
            async with asyncio.timeout(self._timeout_s):
                return await connection.fetch(sql, *arguments)
        except BaseException as error:
            self._discard_if_in_doubt(connection, error)
            raise
        finally:
            self._release(connection)

    async def value(self, sql: str, *arguments: object) -> Any:
        rows = await self.fetch(sql, *arguments)
        return rows[0][0] if rows else None

    async def ping(self) -> None:
        """Raises Unavailable unless the store answers and has room to write. Reads go on while it is full."""
        try:
            async with self.connection() as connection, asyncio.timeout(self._timeout_s):
                await (self._disk.probe(connection) if self._disk.is_probe_due() else connection.fetchval("SELECT 1"))
        except asyncio.CancelledError:  # whoever asked has given up waiting
            self._failing = True
            raise
        if self._disk.fault:
            raise Unavailable(f"{self.name}: its disk is full, or cannot be written: {self._disk.fault}")

    def raise_if_failing(self) -> None:
        if self._failing:
            raise Unavailable(f"{self.name} is not answering")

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
                try:
                    yield connection
                except Refusal:
                    await connection.execute("ROLLBACK")  # which saves making a new connection
                    raise
                if await connection.execute("COMMIT") != "COMMIT":  # the tag is ROLLBACK after an error
                    raise RuntimeError(f"{self.name}: a transaction went on after an error, and was rolled back")

    @contextlib.asynccontextmanager
    async def connection(self) -> AsyncIterator[Connection]:
        """A connection with no time limit. A transaction left open on it is rolled back."""
        connection = await self._acquire()
        try:
            yield connection
        except BaseException as error:
            self._discard_if_in_doubt(connection, error)
            raise
        finally:
            self._release(connection)

    async def _acquire(self) -> Connection:
        if time.monotonic() < self._backoff_until:
            raise Unavailable(f"{self.name} failed a moment ago")
        if not self._slots.locked() and (connection := self._take_idle()):
            await self._slots.acquire()
        else:
            try:
                async with asyncio.timeout(CONNECT_TIMEOUT_S) as deadline:
                    connection = await self._wait_for_connection(deadline)
            except Unavailable as refusal:
                self._back_off(refusal, BACKOFF_AFTER_REFUSAL_S)
                raise
            except (*_OUTAGES, asyncpg.PostgresError, asyncpg.InterfaceError, SettingsError) as error:
                raise Unavailable(self._back_off(error)) from error
        self._in_use.add(connection)
        return connection

    def _take_idle(self) -> Connection | None:
        idle = self._idle
        while idle and idle[0][1] + MAX_IDLE_S < time.monotonic():
            idle.pop(0)[0].terminate()
        while idle:
            connection, _ = idle.pop()
            if not connection.is_closed():
                return connection
        return None

    async def _wait_for_connection(self, deadline: asyncio.Timeout) -> Connection:
        await self._slots.acquire()
        with contextlib.ExitStack() as on_failure:
            on_failure.callback(self._slots.release)
            connection = self._take_idle()
            if connection is None:
                connection = await connect(self._url, server_settings=self._server_settings)
                on_failure.callback(connection.terminate)
                await check_schema(connection, self._schema)
                await connection.set_type_codec(
                    "json", schema="pg_catalog", encoder=msgspec.json.encode, decoder=bytes, format="binary"
                )
                if self.guard:
                    deadline.reschedule(asyncio.get_running_loop().time() + GUARD_TIMEOUT_S)
                    await self.guard.admit(self.name, connection)
            on_failure.pop_all()
        return connection

    def _discard_if_in_doubt(self, connection: Connection, error: BaseException) -> None:
        """Drops a connection that the error has left in doubt. Closing politely would wait for a hung server."""
        lost = isinstance(error, asyncpg.InterfaceError) and connection.is_closed()
        if isinstance(error, asyncio.CancelledError):
            connection.terminate()
        elif lost or isinstance(error, _OUTAGES):
            connection.terminate()
            raise Uncertain(self._back_off(error)) from error

    def _release(self, connection: Connection) -> None:
        self._in_use.remove(connection)
        self._slots.release()
        if connection.is_closed() or connection.is_in_transaction():
            connection.terminate()
        else:
            self._failing = False
            self._idle.append((connection, time.monotonic()))

    def _back_off(self, error: BaseException, backoff_s: float = BACKOFF_AFTER_FAULT_S) -> str:
        self._failing = True
        self._backoff_until = max(self._backoff_until, time.monotonic() + backoff_s)
        return f"{self.name}: {str(error) or 'no answer in time'}"
