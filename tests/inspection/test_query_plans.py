"""Each hot statement of the payments plane is planned on the index meant for it, however small the tables are.

A connection keeps a plan for as long as it can, so the plan for an empty table is the plan for a full one.
"""

import contextlib
import json
import re
from types import SimpleNamespace

import asyncpg
import pytest

from adapters.vocabulary import Notice
from gateway.core.ids import id_at
from gateway.core.settings import Settings
from gateway.payments.resolution import callbacks, expiry, inquiries, lost_calls
from gateway.payments.store import tables
from gateway.payments.store.pagination import read_page
from gateway.payments.store.shard import Shard
from gateway.storage.database import Database
from gateway.storage.stores import control_schema, shard_schema
from gateway.wire.pagination import PageWindow
from loadtests.harness.servers import fresh_store

PAGES = {
    ("intents", "merchant"): "intents_pkey",
    ("intents", "customer"): "intents_customer",
    ("intents", "order_key"): "intents_order",
    ("operations", "merchant"): "operations_merchant",
    ("operations", "customer"): "operations_customer",
    ("disputes", "merchant"): "disputes_merchant",
    ("customers", "merchant"): "customers_merchant",
    ("customers", "email_key"): "customers_email",
    ("payment_methods", "customer"): "payment_methods_customer",
    ("checkout_sessions", "merchant"): "checkout_sessions_merchant",
    ("checkout_sessions", "status_key"): "checkout_sessions_status",
    ("checkout_sessions", "customer"): "checkout_sessions_customer",
    ("checkout_sessions", "email_key"): "checkout_sessions_email",
    ("products", "merchant"): "products_merchant",
    ("prices", "merchant"): "prices_merchant",
    ("prices", "product"): "prices_product",
}
# One merchant and one customer, so that an index which starts with either looks as good as any.
FEW_SHARD_ROWS = """
CREATE TEMPORARY VIEW few AS SELECT n, n::text AS id, '{}'::json AS body FROM generate_series(1, 60) AS n;
INSERT INTO log (seq, object_id, record) SELECT 1, id, body FROM few;
INSERT INTO intents SELECT 1, 0, n, n, n, 'm', id, 'canceled', 'c', 'o', body FROM few;
INSERT INTO operations SELECT 1, 0, true, id, 'm', id, 'authorize', 'sending', NULL, 'c', id, body FROM few;
INSERT INTO disputes SELECT id, 'm', id, body FROM few;
INSERT INTO customers SELECT id, 'm', 'e', body FROM few;
INSERT INTO payment_methods SELECT id, 'm', 'c', body FROM few;
INSERT INTO checkout_sessions SELECT id, 'm', id, 's', 'c', 'e' FROM few;
INSERT INTO products SELECT id, 'm', true, NULL, 'good' FROM few;
INSERT INTO prices SELECT id, 'm', 'p', true, 'usd' FROM few;
INSERT INTO idempotency_keys SELECT n, id::bytea, '', id, id FROM few;
"""
FEW_CONTROL_ROWS = """
INSERT INTO callbacks SELECT n::text, 'card_a', NULL, '', n, 'received', n FROM generate_series(1, 60) AS n;
INSERT INTO callback_nonces SELECT n::text FROM generate_series(1, 60) AS n;
"""
AGES = ("new", "analyzed empty", "analyzed with a few rows")
ages = pytest.mark.parametrize("age", AGES)


class Planning(Database):
    """Plans each statement, on a connection set up as any process's is, in place of running it."""

    async def fetch(self, sql, *arguments):
        async with self.connection() as connection:
            await connection.execute(f"PREPARE planned AS {sql}")
            count = await (await connection.prepare(_PARAMETERS)).fetchval()
            explain = f"EXPLAIN (FORMAT JSON) EXECUTE planned ({', '.join(['NULL'] * count)})"
            self.nodes = list(nodes_of(json.loads(await (await connection.prepare(explain)).fetchval())[0]["Plan"]))
            await connection.execute("DEALLOCATE planned")
        raise Planned

    async def scans(self, work):
        """The indexes that the first statement of `work` searches."""
        with pytest.raises(Planned):
            await work
        assert "Seq Scan" not in [node["Node Type"] for node in self.nodes]
        indexed = [node for node in self.nodes if "Index Name" in node]
        return {node["Index Name"] + ("" if "Index Cond" in node else ", all of it") for node in indexed}


_PARAMETERS = "SELECT cardinality(parameter_types) FROM pg_prepared_statements WHERE name = 'planned'"


class Planned(Exception):
    pass


def is_search(node):
    return "Index Name" in node or node["Node Type"] == "Seq Scan"


def nodes_of(plan):
    yield plan
    for child in plan.get("Plans", ()):
        yield from nodes_of(child)


@contextlib.asynccontextmanager
async def planning(postgres, schema, age, few_rows):
    store = await fresh_store(postgres, schema)
    if age != "new":
        owner = await asyncpg.connect(store.owner_url)
        await owner.execute((few_rows if "few" in age else "") + "ANALYZE")
        await owner.close()
    async with Planning(store, schema) as database:
        yield database


@ages
async def test_a_shards_statements_use_their_indexes(postgres, age):
    async with planning(postgres, shard_schema(Settings("sandbox"), 0), age, FEW_SHARD_ROWS) as database:
        shard = Shard(0, database, 60)
        commit = SimpleNamespace(records=[SimpleNamespace(subject=SimpleNamespace(id="pi_1", seq=1))])
        finder = callbacks.Callbacks(SimpleNamespace(shards=[shard]))
        meant = {
            "object": (shard.current(""), "log_pkey"),
            "key": (shard._read_keys([b""]), "idempotency_keys_pkey"),
            "lost calls": (database.fetch(lost_calls._CLAIM), "calls_in_flight_due log_pkey"),
            "uncertain commit": (shard._is_stored(commit), "log_pkey"),
            "replay": (shard.log.records_by_request("", "", 1), "log_pkey"),
            "log": (shard.log.read(0), "log_position"),
            "prepared": (finder.find("upi_a", Notice("evt_1", prepared="1")), "operations_prepared"),
            "inquiries": (database.fetch(inquiries._CLAIM), "intents_inquiry"),
            "expiries": (database.fetch(expiry._CLAIM), "intents_expiry"),
            "late outcomes": (database.fetch(tables._RENEW_KEYS.replace("$n", "$1")), "idempotency_keys_age"),
        }
        used = {name: await database.scans(work) for name, (work, _) in meant.items()}
        assert used == {name: set(indexes.split()) for name, (_, indexes) in meant.items()}
        with pytest.raises(Planned):  # it reads the whole of the small table of calls
            await database.fetch(expiry._PURGE_KEYS)
        scans = {node.get("Index Name") or node["Relation Name"] for node in database.nodes if is_search(node)}
        assert scans == {"idempotency_keys_age", "intents_inquiry", "calls_in_flight"}
        for (table, column), index in PAGES.items():
            for from_oldest in (False, True):
                page = read_page(shard, table, column, "", PageWindow("", "~", 10, from_oldest))
                assert await database.scans(page) == {index, "log_pkey"}
                assert "Sort" not in [node["Node Type"] for node in database.nodes], index


async def test_an_operation_or_dispute_is_found_by_its_own_key(postgres):
    for age in AGES:
        async with planning(postgres, shard_schema(Settings("sandbox"), 0), age, FEW_SHARD_ROWS) as database:
            for prefix, index in (("ch_", "operations_pkey"), ("du_", "disputes_pkey")):
                assert await database.scans(Shard(0, database, 60).owner_of(id_at(prefix, 1, 0))) == {index}
            [(source,)] = await Database.fetch(
                database, "SELECT prosrc FROM pg_proc WHERE proname = 'check_refund_sum'"
            )
            source = source.replace("NEW.intent", "$1").replace("NEW.attempt", "$2").replace("INTO available", "")
            lock, total = re.findall(r"SELECT .*?(?=;|\) THEN)", source, re.DOTALL)
            for statement in (lock, total):
                assert await database.scans(database.fetch(statement)) == {"operations_one_live_attempt"}


@ages
async def test_the_callback_statements_use_their_indexes(postgres, age):
    async with planning(postgres, control_schema(Settings("sandbox")), age, FEW_CONTROL_ROWS) as database:
        nonces = callbacks.Callbacks(SimpleNamespace(control=database)).purge_nonces()
        works = (database.fetch(callbacks._MARK), database.fetch(callbacks._CLAIM), nonces)
        used = [await database.scans(work) for work in works]
        assert used == [{"callbacks_pkey"}, {"callbacks_retry"}, {"callback_nonces_age"}]
