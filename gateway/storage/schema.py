"""What a store's database must be: its forward-only migrations, and the stamp that names its store and mode.

A package that owns tables keeps `migrations/NNNN_name.sql` beside its code. A migration is known by its file's name
alone, so a package may move.
"""

import hashlib
from collections.abc import Mapping
from functools import cache
from importlib import resources

import asyncpg
from msgspec import Struct

from gateway.core.settings import Mode, SettingsError
from gateway.storage.connection import Connection

# A migration that earlier releases cannot run on adds this and its own name to the stamp, which they then refuse.
_NEEDING = " for releases with "


class Schema(Struct, frozen=True):
    """What one database must be."""

    store: str  # "control", "vault", "shard 0"
    mode: Mode
    packages: tuple[str, ...]  # whose migrations it has, in the order of applying them
    console_grants: str | None = None  # the package whose grants.sql says what the role of `console_url` may do

    def migrations(self) -> Mapping[str, str]:
        return _read_migrations(self.packages)


@cache  # each new connection is checked against them
def _read_migrations(packages: tuple[str, ...]) -> Mapping[str, str]:
    files = [
        file
        for package in packages
        for file in sorted((resources.files(package) / "migrations").iterdir(), key=lambda f: f.name)
        if file.name.endswith(".sql")
    ]
    by_name = {file.name: file.read_text("utf-8") for file in files}
    assert len(by_name) == len(files), f"two migrations of {packages} have one name"
    return by_name


async def check_schema(connection: Connection, schema: Schema) -> None:
    """Refuses a database that is another store's, another mode's, behind this code, or too far ahead of it."""
    try:
        behind = bool(await pending_migrations(connection, schema))
    except asyncpg.UndefinedTableError:
        behind = True
    if behind:
        raise SettingsError(f"The {schema.store} database is behind this version. Run `tillgate migrate`.")


async def applied_migrations(connection: Connection) -> dict[str, bytes]:
    """Each one's hash, by its name. Release 0.1.0 stored a package and a slash before the name."""
    rows = await connection.fetch("SELECT name, sha256 FROM migrations")
    return {name.rpartition("/")[2]: sha256 for name, sha256 in rows}


async def pending_migrations(connection: Connection, schema: Schema) -> dict[str, str]:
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
        if applied.get(name, migration_digest(sql)) != migration_digest(sql):
            raise SettingsError(f"Migration {name} differs from the one that was applied to {schema.store}.")
    return {name: sql for name, sql in known.items() if name not in applied}


def migration_digest(sql: str) -> bytes:
    return hashlib.sha256(sql.encode()).digest()
