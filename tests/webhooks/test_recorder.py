"""The recorder on a real shard: restarted, doubled, or given records again, it records the same events."""

import asyncio
import json
import random
import re
from collections import Counter

import asyncpg
import pytest

from gateway.core.clock import Clock
from gateway.core.settings import Settings
from gateway.events.log import Entry, ShardLog
from gateway.payments.store.pages import Window
from gateway.storage.database import Database
from gateway.storage.stores import shard_schema
from gateway.webhooks import queues, reading, recorder
from gateway.webhooks.announcing import Story
from gateway.webhooks.checks import events_follow_the_log
from gateway.webhooks.recorder import Recorder
from gateway.webhooks.showing import Showing
from tests.support.servers import fresh_store
from tests.webhooks.histories import history

SCHEMA = shard_schema(Settings("sandbox"), 0)


@pytest.fixture
async def store(postgres):
    return await fresh_store(postgres, SCHEMA)


@pytest.fixture
async def shard(store):
    async with Database(store, SCHEMA) as database:
        yield database


@pytest.fixture
async def records(shard, monkeypatch):
    """Forty payments, interleaved, in the shard's log."""
    monkeypatch.setattr(recorder, "BATCH_RECORDS", 23)
    mixed = sorted((record for seed in range(40) for record, _ in history(seed)), key=lambda each: each.at_ms)
    await shard.fetch(
        "INSERT INTO log (object_id, seq, record) SELECT * FROM unnest($1::text[], $2::int[], $3::json[])",
        *zip(*((each.intent.id, each.intent.seq, each) for each in mixed), strict=True),
    )
    return mixed


async def drain(reader):
    while await reader.step():
        pass


async def assert_recorded_once(shard, records):
    stories, seqs, expected = {}, Counter(), []
    for record in records:
        for each in stories.setdefault(record.intent.id, Story()).hear(record):
            seqs[each.object_id] += 1
            expected.append((each.type, each.object_id, seqs[each.object_id]))
    assert [tuple(row) for row in await shard.fetch("SELECT type, object_id, seq FROM events ORDER BY id")] == expected


async def test_a_recorder_that_restarts_after_each_batch_goes_on_where_it_was(shard, records):
    while await Recorder(0, shard, ShardLog(shard), Clock()).step():
        pass
    await assert_recorded_once(shard, records)


async def test_recorders_that_run_at_once_and_forget_record_each_event_once(shard, records, monkeypatch):
    monkeypatch.setattr(recorder, "KEPT_STORIES", 10)
    await asyncio.gather(*(drain(Recorder(0, shard, ShardLog(shard), Clock())) for _ in range(3)))
    await assert_recorded_once(shard, records)


async def test_a_log_that_repeats_records_gives_no_event_twice(shard, records):
    rng, repeated = random.Random(1), []
    for start in range(0, len(records), 30):
        repeated += records[rng.randint(max(start - 60, 0), start) : start + 30]

    class Repeating:
        name = "repeating"

        async def read(self, after, limit):
            return [Entry(place, record) for place, record in enumerate(repeated[after : after + limit], after + 1)]

    reader = Recorder(0, shard, Repeating(), Clock())
    while await reader.step():
        reader = rng.choice([reader, Recorder(0, shard, Repeating(), Clock())])
    await assert_recorded_once(shard, records)


async def test_audit_finds_an_event_that_is_gone_and_is_silent_while_the_recorder_lags(store, shard, records):
    async def breaches():
        return {(each.rule, each.subject) async for each in events_follow_the_log(shard)}

    reader = Recorder(0, shard, ShardLog(shard), Clock())
    await reader.step()
    assert await breaches() == set()
    await drain(reader)
    assert await breaches() == set()
    first, last = [row[0] for row in await shard.fetch("SELECT object_id FROM events WHERE seq = 2 LIMIT 2")]
    owner = await asyncpg.connect(store.owner_url)
    await owner.execute(
        "DELETE FROM events WHERE (object_id, seq) = ($1, 1) OR (object_id = $2 AND seq > 1)", first, last
    )
    await owner.close()
    assert await breaches() == {("event_seq_gap", first), ("event_missing", last)}


@pytest.mark.parametrize("table", ["events", "delivery_attempts"])
async def test_a_process_cannot_change_or_remove_what_is_kept(shard, table):
    for sql in (f"UPDATE {table} SET merchant = ''", f"DELETE FROM {table}", f"TRUNCATE {table}"):
        with pytest.raises(asyncpg.InsufficientPrivilegeError):
            await shard.fetch(sql)


@pytest.mark.parametrize("analyzed", [False, True])
async def test_a_plan_made_on_empty_tables_walks_none_of_them(store, shard, analyzed):
    class Collecting:
        async def fetch(self, sql, *_):
            statements.append(sql)
            return []

    queued, endpoint = "deliveries_pkey", "webhook_endpoints_pkey"
    statements = [queues._WAITING, queues._FRONTS, queues._SETTLE, queues._DISCARD]
    indexes = [{queued}, {queued, endpoint}, {queued, endpoint}, {queued}]
    statements += [recorder._HISTORIES, recorder._LATEST]
    indexes += [{"log_pkey"}, {"events_once"}]
    window, show = Window("", "", 1, False), Showing(False)
    await reading.event_page(Collecting(), show, "m", [], window)
    indexes += [{"events_listed"}, {"events_pkey", "log_pkey"}]
    for name, filters in {"pkey": (None, None), "event": ("e", "w"), "endpoint": (None, "w")}.items():
        await reading.attempt_page(Collecting(), show, "m", *filters, window)
        indexes.append({f"delivery_attempts_{name}"})
    if analyzed:
        owner = await asyncpg.connect(store.owner_url)
        await owner.execute("VACUUM ANALYZE")
        await owner.close()

    def scans(node):
        if node["Node Type"].endswith("Scan") and node.keys() & {"Relation Name", "Index Name"}:
            yield node
        for child in node.get("Plans", ()):
            yield from scans(child)

    async with shard.connection() as connection:
        for number, (sql, expected) in enumerate(zip(statements, indexes, strict=True)):
            await connection.execute(f"PREPARE plan{number} AS {sql}")
            nulls = ", ".join(["NULL"] * len(set(re.findall(r"\$\d+", sql))))
            [plan] = json.loads(await connection.fetchval(f"EXPLAIN (FORMAT JSON) EXECUTE plan{number}({nulls})"))
            found = list(scans(plan["Plan"]))
            assert found and all(each.keys() & {"Index Cond", "TID Cond", "Recheck Cond"} for each in found), sql
            assert {each["Index Name"] for each in found if "Index Name" in each} == expected, sql
