"""Forward-only migrations, and the stamp that says which store and mode a database belongs to.

A package that owns tables keeps `migrations/NNNN_name.sql` beside its code. A migration is known by its file's name
alone, so a package may move. `:runtime` in a file stands for the role that processes connect as, which gets only what
the files grant it. `:reader` is the role of `reader_url`.
"""

import hashlib
from importlib import resources
from typing import TYPE_CHECKING, Any
from urllib.parse import unquote, urlsplit

import asyncpg
from msgspec import Struct

from gateway.core.errors import Refusal
from gateway.core.settings import Mode, SettingsError, Store
from gateway.storage.connection import connect

if TYPE_CHECKING:
    Connection = asyncpg.Connection[Any]
else:
    Connection = asyncpg.Connection

LOCK_WAIT_MS = 1_000  # payments queue behind a migration that waits for a table, and their own limit is three seconds

_MIGRATION_LOCK = 7_411_001
# A migration that earlier releases cannot run on adds this and its own name to the stamp, which they then refuse.
_NEEDING = " for releases with "

_BOOKKEEPING = """
CREATE TABLE IF NOT EXISTS installation (
    singleton boolean PRIMARY KEY DEFAULT true CHECK (singleton),
    store text NOT NULL,
    mode text NOT NULL
);
CREATE TABLE IF NOT EXISTS migrations (
    name text PRIMARY KEY,
    sha256 bytea NOT NULL,
    applied_at timestamptz NOT NULL DEFAULT now()
);
GRANT SELECT ON installation, migrations TO :runtime;
"""


class Schema(Struct, frozen=True):
    """What one database must be."""

    store: str  # "control", "vault", "shard 0"
    mode: Mode
    packages: tuple[str, ...]  # whose migrations it has, in the order of applying them
    console_grants: str | None = None  # the package whose grants.sql says what the role of `console_url` may do

    def migrations(self) -> dict[str, str]:
        files = [
            file
            for package in self.packages
            for file in sorted((resources.files(package) / "migrations").iterdir(), key=lambda f: f.name)
            if file.name.endswith(".sql")
        ]
        by_name = {file.name: file.read_text("utf-8") for file in files}
        assert len(by_name) == len(files), f"two migrations of {self.store} have one name"
        return by_name


def quote_identifier(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


async def migrate(store: Store, schema: Schema) -> list[str]:
    """Applies what is missing, all or nothing, and returns the names. Safe to run twice at once."""
    if store.owner_url is None:
        raise SettingsError(f"The {schema.store} store has no owner_url, which migrating needs.")
    runtime = quote_identifier(unquote(urlsplit(store.url).username or ""))
    if store.reader_url is None and any(":reader" in sql for sql in schema.migrations().values()):
        raise SettingsError(f"The {schema.store} store has no reader_url, which names the api's read-only role.")
    reader = quote_identifier(unquote(urlsplit(store.reader_url or "").username or ""))
    connection = await connect(store.owner_url)
    try:
        async with connection.transaction():
            await connection.execute("SELECT pg_advisory_xact_lock($1)", _MIGRATION_LOCK)
            await connection.execute(f"SET LOCAL lock_timeout = {LOCK_WAIT_MS}")
            await connection.execute(_BOOKKEEPING.replace(":runtime", runtime))
            await connection.execute(
                "INSERT INTO installation (store, mode) VALUES ($1, $2) ON CONFLICT DO NOTHING",
                schema.store,
                schema.mode,
            )
            pending = await _pending(connection, schema)
            for name, sql in pending.items():
                await connection.execute(sql.replace(":runtime", runtime).replace(":reader", reader))
                await connection.execute("INSERT INTO migrations VALUES ($1, $2)", name, _digest(sql))
            if store.console_url and schema.console_grants:  # each time, since the role may be newer than the tables
                grants = (resources.files(schema.console_grants) / "grants.sql").read_text("utf-8")
                console = quote_identifier(unquote(urlsplit(store.console_url).username or ""))
                await connection.execute(grants.replace(":console", console))
            return list(pending)
    except asyncpg.LockNotAvailableError:
        message = f"A table of {schema.store} is in long use, as by a backup or an audit. Nothing in it was changed."
        raise Refusal(None, f"{message} Run this again when that has ended.") from None
    finally:
        await connection.close()


async def check_schema(connection: Connection, schema: Schema) -> None:
    """Refuses a database that is another store's, another mode's, behind this code, or too far ahead of it."""
    try:
        behind = bool(await _pending(connection, schema))
    except asyncpg.UndefinedTableError:
        behind = True
    if behind:
        raise SettingsError(f"The {schema.store} database is behind this version. Run `tillgate migrate`.")


async def applied_migrations(connection: Connection) -> dict[str, bytes]:
    """Each one's hash, by its name. Release 0.1.0 stored a package and a slash before the name."""
    rows = await connection.fetch("SELECT name, sha256 FROM migrations")
    return {name.rpartition("/")[2]: sha256 for name, sha256 in rows}


async def _pending(connection: Connection, schema: Schema) -> dict[str, str]:
    [(stamp, mode)] = await connection.fetch("SELECT store, mode FROM installation")
    store, _, needed = stamp.partition(_NEEDING)
    if (store, mode) != (schema.store, schema.mode):
        raise SettingsError(
            f"The settings name a database as {schema.store} in {schema.mode} mode, "
            f"but it is stamped as {store} in {mode} mode. Correct the address or the mode."
        )
    applied = await applied_migrations(connection)
    known = schema.migrations()
    if needed and needed not in known:
        raise SettingsError(f"The {schema.store} database is in a later release's format ({needed}). Run that release.")
    for name, sql in known.items():
        if applied.get(name, _digest(sql)) != _digest(sql):
            raise SettingsError(f"Migration {name} differs from the one that was applied to {schema.store}.")
    return {name: sql for name, sql in known.items() if name not in applied}


def _digest(sql: str) -> bytes:
    return hashlib.sha256(sql.encode()).digest()
