"""No migration destroys or alters what a store keeps for good.

Each is run on the schema that the ones before it left. The tables are empty, so what counts is what it attempts: a
statement that would change rows trips a trigger, and any other loss shows in the catalogue.
"""

import contextlib

import asyncpg
import pytest
from msgspec.structs import replace

from gateway.core.settings import Settings
from gateway.storage import stores
from gateway.storage.schema import Schema
from loadtests.harness.servers import fresh_store

SANDBOX = Settings("sandbox")
SCHEMAS = [
    *(stores.control_schema(SANDBOX), stores.shard_schema(SANDBOX, 0), stores.vault_schema(SANDBOX)),
    *(stores.books_schema(SANDBOX), stores.collections_schema(SANDBOX)),
]

# A table's rows are kept if a trigger refuses DELETE, or the processes may add rows and not remove them.
# They are also fixed if the same holds for UPDATE. In a trigger's type, 8 is DELETE and 16 is UPDATE.
_KEPT = """
SELECT oid::regclass::text, CASE
    WHEN guard & 16 > 0 OR (adds AND NOT has_any_column_privilege($1::name, oid, 'UPDATE')) THEN 'UPDATE OR' ELSE '' END
FROM pg_class, LATERAL (
    SELECT (SELECT bit_or(tgtype) FROM pg_trigger
            WHERE tgrelid = pg_class.oid AND tgfoid::regproc::text = 'refuse_change'),
           has_any_column_privilege($1::name, oid, 'INSERT')
) AS rights (guard, adds)
WHERE relkind IN ('r', 'p') AND (guard & 8 > 0 OR (adds AND NOT has_table_privilege($1::name, oid, 'DELETE, TRUNCATE')))
"""
# A table that is truncated or rewritten gets a new file, and a column that is dropped and added a new number.
_FACTS = """
WITH kept AS (SELECT tgrelid AS id, tgrelid::regclass AS name FROM pg_trigger WHERE tgname = 'tripwire')
SELECT format('the table %s, in file %s', name, relfilenode) FROM kept JOIN pg_class ON oid = id
UNION ALL SELECT format('the column %s.%s, number %s, of type %s', name, attname, attnum, atttypid::regtype)
FROM kept JOIN pg_attribute ON attrelid = id WHERE attnum > 0 AND NOT attisdropped
UNION ALL SELECT format('%s as a partition of %s', name, inhparent::regclass)
FROM kept JOIN pg_inherits ON inhrelid = id
UNION ALL SELECT format('%s, enabled as %s', pg_get_triggerdef(oid), tgenabled)
FROM kept JOIN pg_trigger ON tgrelid = id
WHERE tgname = 'tripwire' OR tgfoid::regproc::text = 'refuse_change'
"""
_TRIP = """
CREATE FUNCTION trip() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RAISE 'it runs % on %', TG_OP, TG_TABLE_NAME; END $$
"""


class Trial:
    def __init__(self, connection, runtime):
        self.connection, self._runtime = connection, runtime

    async def losses(self, sql):
        """Applies a migration, and says what it destroys."""
        before = await self._facts()
        try:
            await self.connection.execute(
                sql.replace(":runtime", self._runtime).replace(":reader", self._runtime + "_reader")
            )
        except asyncpg.RaiseError as tripped:
            return [tripped.message]
        return sorted(f"it removes or alters {each}" for each in before - await self._facts())

    async def watch(self):
        if await self.connection.fetchval("SELECT to_regproc('open_period')"):
            await self.connection.execute("SELECT open_period('2031-01-01')")
        for table, update in await self.connection.fetch(_KEPT, self._runtime):
            # DISABLE TRIGGER and then ENABLE does not bring back ALWAYS.
            await self.connection.execute(
                f"""CREATE OR REPLACE TRIGGER tripwire BEFORE {update} DELETE OR TRUNCATE ON {table}
                    EXECUTE FUNCTION trip();
                    ALTER TABLE {table} ENABLE ALWAYS TRIGGER tripwire"""
            )

    async def _facts(self):
        return {row[0] for row in await self.connection.fetch(_FACTS)}


@pytest.fixture(scope="module")
def made():
    return {}


@contextlib.asynccontextmanager
async def migrated(postgres, made, schema):
    """Fails at the first of the store's migrations that loses anything. Leaves the database empty again."""
    made["store"] = store = made.get("store") or await fresh_store(postgres, Schema("books", "sandbox", ()))
    connection = await asyncpg.connect(store.owner_url)
    try:
        await connection.execute(f"BEGIN; {_TRIP}")
        trial = Trial(connection, store.url.rpartition("/")[2])
        for name, sql in schema.migrations().items():
            assert await trial.losses(sql) == [], name
            await trial.watch()
        yield trial
    finally:
        await connection.close()


@pytest.mark.parametrize("schema", SCHEMAS, ids=lambda each: each.store)
async def test_no_migration_destroys_what_is_kept(postgres, made, schema):
    async with migrated(postgres, made, schema) as trial:
        assert await trial.connection.fetchval("SELECT count(*) FROM pg_trigger WHERE tgname = 'tripwire'")


def test_every_store_is_tried():
    named = {name for name in dir(stores) if name.endswith("_schema")}
    assert named == {f"{each.store.split()[0]}_schema" for each in SCHEMAS}


DESTRUCTIVE = [
    "DROP TABLE journal",
    "DELETE FROM log WHERE seq > 1000",
    "UPDATE log SET record = '{}'",
    "TRUNCATE log",
    "DO $$ BEGIN EXECUTE 'DEL' || 'ETE FROM log'; END $$",
    "ALTER TABLE transactions DROP COLUMN provider CASCADE, ADD COLUMN provider text",
    "ALTER TABLE journal ALTER posted_ms TYPE bigint USING 0",
    "ALTER TABLE journal RENAME TO old_journal; CREATE TABLE journal (LIKE old_journal)",
    "ALTER TABLE journal DISABLE TRIGGER append_only; UPDATE journal SET term = 1",
    "ALTER TABLE journal DISABLE TRIGGER USER; DELETE FROM journal; ALTER TABLE journal ENABLE TRIGGER USER",
    "DROP TRIGGER append_only ON entries",
    "DROP SCHEMA partitions CASCADE",
    "ALTER TABLE entries DETACH PARTITION partitions.entries_20310101",
    "ALTER TABLE log SET UNLOGGED",
]
HARMLESS = [
    "ALTER TABLE transactions ADD COLUMN note text NOT NULL DEFAULT ''; CREATE INDEX ON journal (posted_ms)",
    "INSERT INTO account_revisions (name, class, kept_for, title) VALUES ('grants', 'revenue', 'platform', 'Grants')",
    "UPDATE parked SET retry = true; DROP TABLE projections_1.progress",
]


async def test_a_destructive_migration_would_fail_that_and_a_harmless_one_would_not(postgres, made):
    schema = stores.books_schema(SANDBOX)
    packages = ("gateway.storage.restores", "gateway.events", "gateway.books.ledger", "gateway.books.projections")
    async with migrated(postgres, made, replace(schema, packages=packages)) as trial:
        await trial.connection.execute("SAVEPOINT sound")
        for sql in (*DESTRUCTIVE, *HARMLESS):
            assert bool(await trial.losses(sql)) == (sql in DESTRUCTIVE), sql
            await trial.connection.execute("ROLLBACK TO sound")
