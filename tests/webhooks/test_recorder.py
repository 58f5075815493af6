"""The recorder on a real shard: restarted, doubled, or given records again, it records the same events."""

import asyncio
import json
import random
import re
from collections import Counter

import asyncpg
import msgspec
import pytest
from msgspec.structs import replace

from gateway.core.clock import Clock
from gateway.core.errors import Refusal
from gateway.core.settings import Settings
from gateway.events import consumer
from gateway.events.log import TolerantLog
from gateway.events.parked_objects import no_object_is_parked
from gateway.storage.database import Database
from gateway.storage.stores import shard_schema
from gateway.webhooks import event_store, history, queries, queues, recorder
from gateway.webhooks.checks import deliveries_are_accounted_for, events_follow_the_log
from gateway.webhooks.event_rules import EventTimeline
from gateway.webhooks.event_types import TYPES
from gateway.webhooks.recorder import Recorder
from gateway.webhooks.render import WebhookRenderer
from gateway.wire.pagination import PageWindow, window_for
from gateway.wire.params import Paging
from hotpath import pack_id, unpack_id
from loadtests.harness.servers import fresh_store
from tests.support.books import until
from tests.support.damage import damaged
from tests.support.stalling import stalled_copy, stalled_prepare
from tests.webhooks.histories import MERCHANT, random_history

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
    mixed = sorted((record for seed in range(40) for record, _ in random_history(seed)), key=lambda each: each.at_ms)
    await write(shard, mixed)
    return mixed


async def write(shard, records):
    await shard.fetch(
        "INSERT INTO log (object_id, seq, record) SELECT * FROM unnest($1::text[], $2::int[], $3::json[])",
        *zip(*((each.intent.id, each.intent.seq, each) for each in records), strict=True),
    )


async def drain(reader):
    while await reader.step():
        pass


async def as_owner(store, sql, *arguments):
    owner = await asyncpg.connect(store.owner_url)
    try:
        return await owner.fetch(sql, *arguments)
    finally:
        await owner.close()


async def stored(shard):
    """Every event, oldest first."""
    ids = [pack_id("evt_", row[0], 0, row[1]) for row in await shard.fetch("SELECT micros, entropy FROM log_events")]
    ids += [row[0] for row in await shard.fetch("SELECT id FROM events")]
    return sorted(await queries.stored_events(shard, ids), key=lambda each: each.id)


async def findings(shard):
    checks = (events_follow_the_log, deliveries_are_accounted_for)
    return {(each.rule, each.subject) for check in checks async for each in check(shard)}


async def move_to_the_older_table(store, shard):
    """Leaves the events as the first release stored them."""
    rows = [
        {"id": each.id, "merchant": each.merchant, "type": each.type, "object_id": each.object_id, "seq": each.seq}
        | {"owner": each.record.subject.id, "owner_seq": each.record.subject.seq, "endpoints": each.endpoints}
        | {"extra": msgspec.to_builtins(replace(each.extra, object_id=None)) or None}
        for each in await stored(shard)
    ]
    await as_owner(
        store, "INSERT INTO events SELECT * FROM json_populate_recordset(NULL::events, $1)", json.dumps(rows)
    )
    await as_owner(store, "TRUNCATE log_events, event_merchants")


@pytest.fixture
async def upgraded(store, shard, records):
    """The first half of the events are in the older table. Gives those, as they were shown before they moved."""
    for _ in range(len(records) // recorder.BATCH_RECORDS // 2):
        await Recorder(0, TolerantLog(shard), Clock()).step()
    shown = [WebhookRenderer(False).event(each) for each in await stored(shard)]
    await move_to_the_older_table(store, shard)
    await drain(Recorder(0, TolerantLog(shard), Clock()))
    return shown


def events_due(records):
    timelines, seqs, expected = {}, Counter(), []
    for record in records:
        for each in timelines.setdefault(record.intent.id, EventTimeline()).apply(record):
            seqs[each.object_id] += 1
            expected.append((each.type, each.object_id, seqs[each.object_id]))
    return expected


async def recorded(shard):
    return [(each.type, each.object_id, each.seq) for each in await stored(shard)]


async def assert_recorded_once(shard, records):
    assert await recorded(shard) == events_due(records)


async def test_a_recorder_that_restarts_after_each_batch_goes_on_where_it_was(shard, records):
    while await Recorder(0, TolerantLog(shard), Clock()).step():
        pass
    await assert_recorded_once(shard, records)


async def test_concurrent_recorders_with_small_caches_record_each_event_once(shard, records, monkeypatch):
    monkeypatch.setattr(recorder, "CACHED_TIMELINES", 10)
    monkeypatch.setattr(recorder, "CACHED_IN_FLIGHT", 3)
    await asyncio.gather(*(drain(Recorder(0, TolerantLog(shard), Clock())) for _ in range(3)))
    await assert_recorded_once(shard, records)


async def test_a_log_that_repeats_records_gives_no_event_twice(shard, records):
    rng = random.Random(1)

    class Repeating(TolerantLog):
        async def read(self, after, limit):
            return await super().read(max(after - rng.randint(0, limit - 1), 0), limit)

    reader = Recorder(0, Repeating(shard), Clock())
    while await reader.step():
        reader = rng.choice([reader, Recorder(0, Repeating(shard), Clock())])
    await assert_recorded_once(shard, records)


@pytest.mark.parametrize("refilled_at_once", [False, True])
async def test_a_page_that_a_restore_took_away_shows_nobody_another_merchants_records(store, shard, refilled_at_once):
    lost = [record for record, _ in random_history(1, steps=2)]
    others = [replace(record, intent=replace(record.intent, merchant="acct_other")) for record, _ in random_history(2)]
    await write(shard, lost)

    class RestoredAfterReading(TolerantLog):
        async def read(self, after, limit):
            entries = await super().read(after, limit)
            if entries and entries[0].record.subject.merchant == MERCHANT:
                await as_owner(store, "TRUNCATE log RESTART IDENTITY")
                if refilled_at_once:
                    await write(shard, others)
            return entries

    reader = Recorder(0, RestoredAfterReading(shard), Clock())
    await reader.step()
    if not refilled_at_once:
        await write(shard, others)
    await drain(reader)
    assert await queries.event_page(shard, WebhookRenderer(False), MERCHANT, TYPES, window_for("evt_", Paging())) == (
        [],
        False,
    )
    await assert_recorded_once(shard, others)


async def test_a_recorder_that_lives_through_a_restore_rewinds_with_the_shard(store, shard, records, monkeypatch):
    monkeypatch.setattr(consumer, "CHECK_S", 0)
    await drain(reader := Recorder(0, TolerantLog(shard), Clock()))
    await as_owner(store, "TRUNCATE log, log_events, event_merchants RESTART IDENTITY")
    await as_owner(store, "UPDATE event_stream SET version = 0, positions = '{}'")
    await write(shard, since := [record for record, _ in random_history(50)])
    await drain(reader)
    await assert_recorded_once(shard, since)


@pytest.mark.parametrize("seed", range(3))
async def test_a_damaged_record_holds_back_only_its_own_objects_events_until_it_is_repaired(
    store, shard, records, monkeypatch, seed
):
    """It is damaged before or after its events were recorded, and the recorder goes on, restarts, or has a rival."""
    rng = random.Random(seed)
    monkeypatch.setattr(consumer, "RETRY_PARKED_S", 0)
    readers = [Recorder(0, TolerantLog(shard), Clock()) for _ in range(2)]
    for _ in range(seed % 3 * 4):
        await Recorder(0, TolerantLog(shard), Clock()).step()
    last = {each.intent.id: each for each in records}
    hurt = rng.choice([each for each in records[:200] if last[each.intent.id] in records[200:-20]])
    owner = hurt.intent.id
    others = events_due([each for each in records if each.intent.id != owner])

    async with damaged(store, SCHEMA, hurt):
        await asyncio.gather(*map(drain, readers[: 1 + seed % 2]))
        await drain(Recorder(0, TolerantLog(shard), Clock()))
        assert set(others) <= set(await recorded(shard)) != set(events_due(records))
        assert [(each.rule, each.subject) async for each in no_object_is_parked(shard)] == [("record_parked", owner)]
        assert await findings(shard) == set()
    for _ in range(2):
        await asyncio.gather(*map(drain, readers))

    def by_object(events):
        return sorted(events, key=lambda each: each[1])

    assert by_object(await recorded(shard)) == by_object(events_due(records))
    assert all(WebhookRenderer(False).event(each).data.object.id == each.object_id for each in await stored(shard))
    assert [each async for each in no_object_is_parked(shard)] == []
    assert await findings(shard) == set()


async def test_an_object_whose_first_record_is_missing_is_parked(shard):
    orphan, sound = ([record for record, _ in random_history(seed)] for seed in (1, 2))
    await write(shard, orphan[1:] + sound)
    await drain(Recorder(0, TolerantLog(shard), Clock()))
    assert set(events_due(sound)) <= set(await recorded(shard))
    assert [each.subject async for each in no_object_is_parked(shard)] == [orphan[0].intent.id]


@pytest.mark.parametrize(
    ("locking", "stalled"),
    [
        ("UPDATE event_stream SET version = version + 1", stalled_copy),
        ("TABLE event_stream FOR UPDATE", stalled_prepare),
    ],
)
async def test_a_recorder_that_froze_does_not_stop_another(store, shard, records, monkeypatch, locking, stalled):
    monkeypatch.setattr(event_store, "STALLED_AFTER_S", 0)
    frozen = await asyncpg.connect(store.url)
    await frozen.execute(f"BEGIN; {locking}")
    async with stalled(frozen, "log_events"):
        sql = "SELECT true FROM pg_stat_activity WHERE pid = $1 AND state = 'active' AND wait_event = 'ClientRead'"
        await until(lambda: shard.value(sql, frozen.get_server_pid()))
        await drain(Recorder(0, TolerantLog(shard), Clock()))
    await assert_recorded_once(shard, records)


async def test_the_database_refuses_a_records_events_a_second_time(shard, records):
    await drain(Recorder(0, TolerantLog(shard), Clock()))
    await shard.fetch("UPDATE event_stream SET positions = '{}'")
    with pytest.raises(asyncpg.UniqueViolationError):
        await Recorder(0, TolerantLog(shard), Clock()).step()
    await assert_recorded_once(shard, records)


async def test_objects_count_on_from_their_events_in_the_older_table(shard, records, upgraded):
    await assert_recorded_once(shard, records)
    events = await stored(shard)
    assert [WebhookRenderer(False).event(each) for each in events[: len(upgraded)]] == upgraded
    assert {each.object_id for each in upgraded} & {each.object_id for each in events[len(upgraded) :]}
    assert await findings(shard) == set()


async def test_any_page_is_that_part_of_both_tables_events(shard, upgraded):
    rng, renderer = random.Random(2), WebhookRenderer(False)
    events = {each.id: renderer.event(each) for each in await stored(shard)}
    ids = list(events)
    for _ in range(300):
        near = rng.choice(ids if rng.random() < 0.5 else ids[len(upgraded) - 5 : len(upgraded) + 5])
        cursor = rng.choice(
            [near, near[:15] + "0" * 11, near[:15] + "A" * 11, f"{near[: rng.randint(4, 14)]}_{near[4:]}"]
        )
        paging = Paging(limit=rng.choice([1, 3, 100]), **{rng.choice(["starting_after", "ending_before"]): cursor})
        types, window = rng.sample(TYPES, rng.choice([2, 10, len(TYPES)])), window_for("evt_", paging)
        expected, has_more = window.select(each for each in ids if events[each].type in types)
        page = await queries.event_page(shard, renderer, MERCHANT, types, window)
        assert page == ([events[each] for each in expected], has_more)
        assert await queries.event_page(shard, renderer, "acct_other", types, window) == ([], False)


async def test_an_event_is_found_only_by_its_whole_id_and_its_own_merchant(shard, upgraded):
    for event in (await stored(shard))[0], (await stored(shard))[-1]:
        others = [event.id[:-1] + ("1" if event.id[-1] == "0" else "0"), f"{event.id[:14]}1{event.id[15:]}"]
        others += ["evt_", "", "é", event.id.replace("evt_", "pi_", 1)]
        for other in others:
            assert await queries.event(shard, WebhookRenderer(False), MERCHANT, other) is None
        assert await queries.event(shard, WebhookRenderer(False), "acct_other", event.id) is None
        assert await queries.event(shard, WebhookRenderer(False), MERCHANT, event.id) == WebhookRenderer(False).event(
            event
        )
        assert await queries.stored_events(shard, others) == []


async def test_a_list_names_each_damaged_event_and_can_be_read_past_it(store, shard, records):
    await drain(Recorder(0, TolerantLog(shard), Clock()))
    events = (await stored(shard))[::-1]
    hurt, named, listed, cursor = events[5].record, [], [], {}
    async with damaged(store, SCHEMA, hurt):
        for _ in range(20):
            window = window_for("evt_", Paging(limit=1, **cursor))
            try:
                [event], _ = await queries.event_page(shard, WebhookRenderer(False), MERCHANT, TYPES, window)
                listed.append(last := event.id)
            except Refusal as refusal:
                named.append(last := refusal.details["object_id"])
            cursor = {"starting_after": last}
    assert named == [each.id for each in events[:20] if each.record == hurt]
    assert listed == [each.id for each in events[:20] if each.record != hurt]


async def test_audit_is_silent_while_the_recorder_lags(shard, records):
    assert await findings(shard) == set()
    await Recorder(0, TolerantLog(shard), Clock()).step()
    assert await findings(shard) == set()


@pytest.mark.parametrize("table", ["log_events", "events"])
async def test_audit_finds_a_lost_event_record_or_delivery(store, shard, records, table):
    async def damage(statement, event):
        named = ("id", event.id) if table == "events" else ("micros", unpack_id(event.id)[0])
        await as_owner(store, f"{statement} WHERE {named[0]} = $1", named[1])

    await drain(Recorder(0, TolerantLog(shard), Clock()))
    if table == "events":
        await move_to_the_older_table(store, shard)
    assert await findings(shard) == set()
    events = await stored(shard)
    first, last = [each.object_id for each in events if each.seq == 2][:2]
    for each in events:
        if (each.object_id, each.seq) == (first, 1) or (each.object_id == last and each.seq > 1):
            await damage(f"DELETE FROM {table}", each)
    expected = {("event_seq_gap", first), ("event_missing", last)}
    assert await findings(shard) == expected
    await damage(f"UPDATE {table} SET endpoints = 1", events[-1])
    assert await findings(shard) == expected | {("delivery_lost", events[-1].id)}
    await shard.fetch("INSERT INTO deliveries (endpoint, event, due_ms) VALUES ('we_1', $1, 0)", events[-1].id)
    subject = events[-1].record.subject
    await as_owner(store, "DELETE FROM log WHERE object_id = $1 AND seq = $2", subject.id, subject.seq)
    orphans = {("event_without_record", each.id) for each in events if each.record.subject == subject}
    assert await findings(shard) == expected | orphans


@pytest.mark.parametrize(
    ("table", "column"),
    [("log_events", "seq"), ("event_merchants", "number"), ("events", "merchant"), ("delivery_attempts", "merchant")],
)
async def test_a_process_cannot_change_or_remove_what_is_kept(shard, table, column):
    for sql in (f"UPDATE {table} SET {column} = '1'", f"DELETE FROM {table}", f"TRUNCATE {table}"):
        with pytest.raises(asyncpg.InsufficientPrivilegeError):
            await shard.fetch(sql)


@pytest.mark.parametrize("analyzed", [False, True])
async def test_a_plan_made_on_empty_tables_walks_none_of_them(store, shard, analyzed):
    class Collecting:
        async def fetch(self, sql, *_):
            statements.append(sql)
            return []

    queued, endpoint = "deliveries_pkey", "webhook_endpoints_pkey"
    statements = [queues._WAITING, queues._PEEK, queues._STORE_ATTEMPTS, queues._DISCARD]
    indexes = [{queued}, {queued, endpoint}, {queued, endpoint}, {queued}]
    statements += [history._RECORDS, history._OLDER_EVENTS, event_store._MERCHANTS]
    indexes += [
        {"log_pkey", "log_events_once", "log_events_pkey"},
        {"events_once"},
        {"event_merchants_pkey", "webhook_endpoints_merchant"},
    ]
    statements += [queries._EVENT, queries._EVENTS, queries._NEWEST, queries._OLDEST]
    indexes += [{"log_events_pkey", "log_position", "events_pkey", "log_pkey"}] * 2
    indexes += [{"event_merchants_pkey", "log_events_listed", "log_position", "events_listed", "log_pkey"}] * 2
    window, renderer = PageWindow("", "", 1, False), WebhookRenderer(False)
    for name, filters in {"pkey": (None, None), "event": ("e", "w"), "endpoint": (None, "w")}.items():
        await queries.attempt_page(Collecting(), renderer, "m", *filters, window)
        indexes.append({f"delivery_attempts_{name}"})
    if analyzed:
        await as_owner(store, "VACUUM ANALYZE")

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
