"""A reader of the log, in the shard or in Kafka, misses and repeats nothing, however its writers' commits fall."""

import asyncio
import contextlib
import random

import asyncpg
import pytest

from gateway.core.settings import Settings
from gateway.events.compression import pack
from gateway.events.log import LogEntry, ShardLog
from gateway.events.objects import Customer
from gateway.events.records import CustomerRecord, Source, decode_record
from gateway.storage.database import Database
from gateway.storage.stores import shard_schema
from loadtests.harness.servers import fresh_store
from tests.support.kafka import KafkaRoute, fresh_topics

SCHEMA = shard_schema(Settings("sandbox"), 0)


class NaiveLog:
    """The obvious reader, which these tests must be able to tell from a right one."""

    def __init__(self, database):
        self._database = database

    async def read(self, after, limit):
        sql = "SELECT position, record FROM records WHERE position > $1 ORDER BY position LIMIT $2"
        return [LogEntry(row[0], decode_record(row[1])) for row in await self._database.fetch(sql, after, limit)]


class Direct:
    """The back end that has no relay."""

    def __init__(self, database):
        self.shard = database

    async def publish(self):
        pass

    async def new_log(self):
        return ShardLog(self.shard)


class Consumer:
    def __init__(self, log, back_end=None, limit=1_000):
        self.log, self.back_end, self.limit, self.position, self.seen = log, back_end, limit, 0, []

    async def catch_up(self):
        if self.back_end:
            await self.back_end.publish()
        while entries := await self.log.read(self.position, self.limit):
            self.position = entries[-1].position
            self.seen += [(entry.record.subject.id, entry.record.subject.seq) for entry in entries]
        return self.seen


@pytest.fixture
async def store(postgres):
    return await fresh_store(postgres, SCHEMA)


@pytest.fixture
async def database(store):
    async with Database(store, SCHEMA) as opened:
        yield opened


@pytest.fixture
async def connect(store):
    async with contextlib.AsyncExitStack() as stack:

        async def connected(url=store.url):
            connection = await asyncpg.connect(url)
            stack.callback(connection.terminate)
            return connection

        yield connected


@pytest.fixture(params=["postgres", "kafka"])
async def back_end(request, database):
    if request.param == "postgres":
        yield Direct(database)
    else:
        async with KafkaRoute(fresh_topics(request.getfixturevalue("brokers")), database) as relayed:
            await relayed.publish()
            yield relayed


@pytest.fixture
async def consumer(back_end):
    return Consumer(await back_end.new_log(), back_end)


async def append(writer, object_id, seq=1):
    record = CustomerRecord("updated", Customer(object_id, "acct_1", seq), source=Source.REQUEST, at_ms=0)
    sql = "INSERT INTO log (object_id, seq, packed, collections) VALUES ($1, $2, $3, $4)"
    await writer.execute(sql, object_id, seq, pack(record), object_id.startswith("wanted") or None)


async def held_open(connect, object_id):
    writer = await connect()
    await writer.execute("BEGIN")
    await append(writer, object_id)
    return writer


async def test_a_commit_that_is_overtaken_is_not_skipped(database, connect, consumer):
    naive, quick = Consumer(NaiveLog(database)), await connect()
    await append(quick, "a")
    slow = await held_open(connect, "b")
    await append(quick, "c")
    await consumer.catch_up()
    await naive.catch_up()
    await slow.execute("COMMIT")
    assert await consumer.catch_up() == [("a", 1), ("b", 1), ("c", 1)]
    assert await naive.catch_up() == [("a", 1), ("c", 1)]


async def test_a_writer_held_open_holds_back_only_what_follows_it_and_blocks_no_writer(connect, consumer):
    quick = await connect()
    await append(quick, "a")
    slow = await held_open(connect, "b")
    await append(quick, "c")
    assert await consumer.catch_up() == [("a", 1)]
    await append(quick, "c", 2)
    await slow.execute("ROLLBACK")
    assert await consumer.catch_up() == [("a", 1), ("c", 1), ("c", 2)]


async def test_an_instalment_scan_stops_before_an_open_writer_and_ends_with_a_checkpoint_row(database, connect):
    async def scanned(after):
        return [(position, object_id) for position, _, object_id in await ShardLog(database).instalment_rows(after)]

    quick = await connect()
    for object_id in ("a", "wanted first", "b"):
        await append(quick, object_id)
    slow, rolled_back = await held_open(connect, "wanted late"), await held_open(connect, "wanted never")
    for object_id in ("c", "d"):
        await append(quick, object_id)
    assert (await scanned(0), await scanned(3)) == ([(2, "wanted first"), (3, "b")], [])
    await slow.execute("COMMIT")
    await rolled_back.execute("ROLLBACK")
    assert await scanned(3) == [(4, "wanted late"), (7, "d")]


async def test_a_position_that_was_final_is_not_assumed_final_after_a_restore(store, database, connect):
    log, quick, owner = ShardLog(database), await connect(), await connect(store.owner_url)
    await owner.execute("ALTER TABLE log ALTER position RESTART 5")
    await append(quick, "lost")
    assert [each.position for each in await log.read(0)] == [5]
    await owner.execute("DELETE FROM log; ALTER TABLE log ALTER position RESTART 1")
    await held_open(connect, "a")
    await append(quick, "b")
    assert await log.read(0) == []


async def test_a_long_transaction_that_does_not_write_this_log_holds_nothing_back(postgres, connect, consumer):
    unrelated = await connect()
    await unrelated.execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT count(*) FROM log")
    await unrelated.execute("INSERT INTO callback_events VALUES ('card_a 1', 'pi_1')")
    elsewhere = await connect((await fresh_store(postgres, SCHEMA)).url)
    await elsewhere.execute("BEGIN")
    await append(elsewhere, "x")
    writer = await held_open(connect, "a")
    await writer.execute("ROLLBACK")
    await append(writer, "b")
    assert await consumer.catch_up() == [("b", 1)]


async def test_a_writer_that_draws_a_position_while_the_reader_waits_is_not_passed(database, connect):
    log, quick = ShardLog(database), await connect()
    first = await held_open(connect, "a")
    await append(quick, "b")
    writers, late = log._writers, []

    async def meanwhile():
        found = await writers()
        if not late:
            late.append(await held_open(connect, "c"))
            await append(quick, "d")
            await first.execute("COMMIT")
        return found

    log._writers = meanwhile
    consumer = Consumer(log)
    assert await consumer.catch_up() == [("a", 1), ("b", 1)]
    await late[0].execute("COMMIT")
    assert await consumer.catch_up() == [("a", 1), ("b", 1), ("c", 1), ("d", 1)]


async def test_under_racing_writers_every_record_is_read_once_and_in_order(database, connect, back_end):
    committed = []

    async def write(seed, writer):
        chance = random.Random(seed)
        for _ in range(60):
            object_id = f"cus_{chance.randrange(12)}"
            seq = await writer.fetchval("SELECT coalesce(max(seq), 0) + 1 FROM log WHERE object_id = $1", object_id)
            await writer.execute("BEGIN")
            with contextlib.suppress(asyncpg.UniqueViolationError):  # another writer had this version first
                await append(writer, object_id, seq)
                await asyncio.sleep(chance.choice((0, 0, 0.002, 0.02)))
                if chance.random() < 0.8:
                    await writer.execute("COMMIT")
                    committed.append((object_id, seq))
                    continue
            await writer.execute("ROLLBACK")

    async def follow(consumer, restarts=False):
        while not writing.done():
            await consumer.catch_up()
            consumer.log = await back_end.new_log() if restarts else consumer.log
        return await consumer.catch_up()

    writing = asyncio.gather(*[write(seed, await connect()) for seed in range(6)])
    naive, *right = await asyncio.gather(
        follow(Consumer(NaiveLog(database))),
        follow(Consumer(await back_end.new_log(), back_end)),
        follow(Consumer(await back_end.new_log(), back_end, limit=3), restarts=True),
    )
    await writing
    for seen in right:
        # The sort is stable, so it leaves each object's records in the order in which they were read.
        assert sorted(seen, key=lambda record: record[0]) == sorted(committed)
    assert set(naive) < set(committed)


@pytest.mark.parametrize("statement", ["UPDATE log SET seq = 2", "DELETE FROM log", "TRUNCATE log", "DROP TABLE log"])
async def test_the_runtime_role_can_only_add_to_the_log(connect, statement):
    await append(runtime := await connect(), "a")
    with pytest.raises(asyncpg.InsufficientPrivilegeError):
        await runtime.execute(statement)
