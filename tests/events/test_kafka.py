"""What can go wrong between a shard and a consumer by way of Kafka. test_log.py holds what both back ends share."""

import asyncio
import json
import os

import pytest
from confluent_kafka import Consumer, Producer, TopicPartition
from prometheus_client import REGISTRY

from gateway.books.ledger.periods import wait_for_poster
from gateway.books.ledger.queries.journal import read_journal
from gateway.books.ledger.queries.trial_balance import trial_balance
from gateway.core.errors import Refusal, Unavailable
from gateway.core.settings import Kafka, SettingsError, Store
from gateway.events.compression import pack, unpack
from gateway.events.kafka import clients, receipts
from gateway.events.kafka.clients import TopicWriter
from gateway.events.log import ShardLog, TolerantLog
from gateway.storage.database import Database
from loadtests.harness.servers import fresh_store
from tests.support.books import SHARD, Ledger, ledger_stores, payment
from tests.support.kafka import REAL_BROKERS, KafkaRoute, MockCluster, fresh_topics


@pytest.fixture
async def store(postgres):
    return await fresh_store(postgres, SHARD)


@pytest.fixture
async def route(store, brokers):
    async with Database(store, SHARD) as shard, KafkaRoute(fresh_topics(brokers), shard) as relayed:
        await relayed.publish()
        yield relayed


async def append(shard, payments):
    rows = [(each.subject.id, each.subject.seq, pack(each)) for _ in range(payments) for each in payment()]
    async with shard.connection() as connection:
        await connection.copy_records_to_table("log", records=rows, columns=("object_id", "seq", "packed"))


async def read_all(log, after=0, limit=1_000):
    rows = []
    while page := await log.rows(rows[-1][0] if rows else after, limit):
        rows += [(position, unpack(record), object_id) for position, record, object_id in page]
    return rows


def drops():
    return REGISTRY.get_sample_value("tillgate_kafka_dropped_pages_total", {"log": "shard 0"}) or 0


@pytest.fixture(autouse=True)
def drops_are_expected_or_absent(request):
    """Reading from the shard instead would make any of these tests pass."""
    before = drops()
    yield
    assert (drops() > before) == ("alert" in request.node.name)


async def test_a_payments_records_are_in_one_partition_in_order_under_its_id(route):
    await append(route.shard, 20)
    await route.publish()
    [receipt] = await receipts.list_after(route.shard, 0)
    stranger = Consumer({"bootstrap.servers": ",".join(route.kafka.brokers), "group.id": "stranger"})
    stranger.assign([TopicPartition(route.topic, span.partition, span.first) for span in receipt.spans])
    messages = await asyncio.to_thread(stranger.consume, 40, 60)
    stranger.close()

    published, stored = {}, {}
    for message in messages:
        published.setdefault((message.key().decode(), message.partition()), []).append(message.value())
    for _, record, object_id in await read_all(ShardLog(route.shard)):
        stored.setdefault(object_id, []).append(record)
    assert len(published) == 20
    assert {json.loads(message.value())["type"] for message in messages} == {"payment"}
    assert {key: records for (key, _), records in published.items()} == stored


async def test_a_page_that_was_published_twice_is_read_once(route):
    log = await route.new_log()
    await append(route.shard, 10)
    await route.writer.publish(await ShardLog(route.shard).rows(0, 15))  # and the relay died before its receipt
    assert await read_all(log) == []
    await route.restart_relay()
    await append(route.shard, 5)
    await route.publish()
    assert await read_all(log, limit=7) == await read_all(ShardLog(route.shard))


async def test_two_relays_at_once_neither_lose_nor_double_a_record(route):
    first = route.relay
    await route.restart_relay()
    for _ in range(5):
        await append(route.shard, 8)
        await asyncio.gather(first.step(), route.relay.step())
    assert await read_all(await route.new_log()) == await read_all(ShardLog(route.shard))


async def test_a_partition_that_runs_far_ahead_is_paused_and_then_resumed(route, monkeypatch):
    monkeypatch.setattr(clients, "MAX_AHEAD_MESSAGES", 3)
    for _ in range(8):
        await append(route.shard, 6)
        await route.publish()
    assert await read_all(await route.new_log(), limit=5) == await read_all(ShardLog(route.shard))


async def test_records_that_the_shard_lost_in_a_restore_are_not_read_from_kafka(route, store):
    await append(route.shard, 2)
    await route.publish()
    await append(route.shard, 3)
    await route.publish()
    async with Database(Store(store.owner_url), SHARD) as owner:
        await owner.fetch("DELETE FROM relay_receipts WHERE through > 4")
        await owner.fetch("DELETE FROM log WHERE position > 4")
        await owner.fetch("ALTER TABLE log ALTER position RESTART 5")
    await append(route.shard, 4)
    await route.publish()
    assert await read_all(await route.new_log()) == await read_all(ShardLog(route.shard))


@pytest.mark.skipif(bool(REAL_BROKERS), reason="only the mock cluster keeps so little")
async def test_records_dropped_by_retention_raise_an_alert_and_are_read_from_the_shard(route):
    await append(route.shard, 5)
    await route.publish()
    [receipt] = await receipts.list_after(route.shard, 0)
    crowd = Producer({"bootstrap.servers": ",".join(route.kafka.brokers)})
    for _ in range(8):  # the mock cluster keeps 5 MB of each partition
        crowd.produce(route.topic, os.urandom(900_000), partition=receipt.spans[0].partition)
    assert await asyncio.to_thread(crowd.flush, 60) == 0
    log = await route.new_log()
    assert await read_all(log) == await read_all(ShardLog(route.shard))

    drops_before = drops()
    await append(route.shard, 5)
    await route.publish()
    assert await read_all(log, 10) == await read_all(ShardLog(route.shard), 10)
    assert drops() == drops_before


async def test_a_topic_that_was_recreated_raises_an_alert(route):
    await append(route.shard, 5)
    await route.publish()
    async with KafkaRoute(fresh_topics(route.kafka.brokers), route.shard) as afresh:
        await append(route.shard, 20)
        await afresh.publish()
        assert await read_all(await afresh.new_log()) == await read_all(ShardLog(route.shard))


async def test_a_receipt_for_a_partition_that_the_topic_no_longer_has_raises_an_alert(route):
    await append(route.shard, 1)
    page = await ShardLog(route.shard).rows(0, 2)
    await route.writer.publish(page)
    await receipts.add(route.shard, 0, page, [receipts.OffsetSpan(999, 0, 1)])
    assert await read_all(await route.new_log()) == await read_all(ShardLog(route.shard))


async def test_with_the_brokers_gone_no_record_is_skipped(store, monkeypatch):
    monkeypatch.setattr(clients, "SILENCE_S", 0.3)
    cluster = MockCluster()
    async with Database(store, SHARD) as shard, KafkaRoute(fresh_topics(cluster.brokers), shard) as route:
        await route.publish()
        await append(shard, 1)
        await route.publish()
        monkeypatch.setitem(clients._PRODUCER, "message.timeout.ms", 300)
        await route.restart_relay()
        cluster.stop()
        await append(shard, 1)
        log = await route.new_log()
        for outcome in await asyncio.gather(route.relay.step(), log.rows(0, 10), return_exceptions=True):
            assert isinstance(outcome, Unavailable)
        with pytest.raises(Unavailable, match=route.topic):
            await route.relay.check()
        assert await receipts.published_through(shard) == 2
        assert log.delay_s() > 0


async def test_an_option_that_librdkafka_does_not_know_is_named(brokers):
    with pytest.raises(SettingsError, match="usernme"):
        TopicWriter(Kafka(brokers, options={"sasl.usernme": "us"}), "topic")


async def test_the_books_move_to_kafka_and_back_with_each_payment_posted_once(postgres, brokers):
    async with (
        Ledger(*await ledger_stores(postgres)) as ledger,
        KafkaRoute(fresh_topics(brokers), ledger.shard) as route,
    ):
        await ledger.start_poster()
        await append(ledger.shard, 3)
        await ledger.balances()
        await ledger.stop_posters()
        await append(ledger.shard, 2)  # before the relay first runs
        await route.publish()
        await append(ledger.shard, 4)
        await route.publish()
        logs = [TolerantLog(ledger.shard, await route.new_log()), ledger.logs[1]]
        await ledger.start_poster(logs=logs)

        assert (await ledger.balances())["provider_receivable:card_a"] == 9 * 10_000
        await append(ledger.shard, 1)
        assert (await trial_balance(ledger.books, logs)).unposted == 2
        with pytest.raises(Refusal, match="behind in shard 0"):
            await wait_for_poster(ledger.books, logs, wait_s=0.3)
        await route.publish()
        await wait_for_poster(ledger.books, logs)

        await ledger.stop_posters()
        await append(ledger.shard, 1)
        await ledger.start_poster()
        assert (await ledger.balances())["provider_receivable:card_a"] == 11 * 10_000
        assert [position async for run in read_journal(ledger.books) for position in run.positions] == list(
            range(1, 23)
        )
