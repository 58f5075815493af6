"""Applies a store's pending migrations, as its owner.

`:runtime` in a migration stands for the role that processes connect as, which gets only what the files grant it.
`:reader` is the role of `reader_url`.
"""

from importlib import resources
from urllib.parse import unquote, urlsplit

import asyncpg

from gateway.core.errors import Refusal
from gateway.core.settings import SettingsError, Store
from gateway.storage.connection import connect
from gateway.storage.locks import Lock, lock_until_commit
from gateway.storage.schema import Schema, migration_digest, pending_migrations

LOCK_WAIT_MS = 1_000  # payments queue behind a migration that waits for a table, and their own limit is three seconds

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
            await lock_until_commit(connection, Lock.MIGRATION)
            await connection.execute(f"SET LOCAL lock_timeout = {LOCK_WAIT_MS}")
            await connection.execute(_BOOKKEEPING.replace(":runtime", runtime))
            await connection.execute(
                "INSERT INTO installation (store, mode) VALUES ($1, $2) ON CONFLICT DO NOTHING",
                schema.store,
                schema.mode,
            )
            pending = await pending_migrations(connection, schema)
            for name, sql in pending.items():
                await connection.execute(sql.replace(":runtime", runtime).replace(":reader", reader))
                await connection.execute("INSERT INTO migrations VALUES ($1, $2)", name, migration_digest(sql))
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
