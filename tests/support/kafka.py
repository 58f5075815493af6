"""Kafka for tests: librdkafka's mock cluster, or the brokers that TILLGATE_TEST_KAFKA names, which must make topics."""

import asyncio
import contextlib
import os
import secrets

from confluent_kafka import Producer

from gateway.core.settings import Kafka, Settings
from gateway.events.kafka.clients import TopicWriter
from gateway.events.kafka.receipts import topic_of
from gateway.events.kafka.relay import Relay
from gateway.events.log_source import open_shard_log

REAL_BROKERS = os.environ.get("TILLGATE_TEST_KAFKA")


class MockCluster:
    """It lives as long as the client that made it."""

    def __init__(self):
        self._host = Producer({"test.mock.num.brokers": 3, "log_level": 3})
        self.brokers = tuple(f"{each.host}:{each.port}" for each in self._host.list_topics(timeout=30).brokers.values())

    def stop(self):
        self._host = None


@contextlib.contextmanager
def running_brokers():
    if REAL_BROKERS:
        yield tuple(REAL_BROKERS.split(","))
    else:
        cluster = MockCluster()
        yield cluster.brokers
        cluster.stop()


def fresh_topics(brokers):
    return Kafka(brokers, f"test-{secrets.token_hex(4)}", {"fetch.wait.max.ms": "10"})


class KafkaRoute:
    """A shard's route through Kafka. The relay publishes only when the test calls `publish`."""

    def __init__(self, kafka, shard):
        self.kafka, self.shard, self.topic = kafka, shard, topic_of(kafka, shard)
        self._publishing = asyncio.Lock()

    async def __aenter__(self):
        self._stack = contextlib.AsyncExitStack()
        await self.restart_relay()
        return self

    async def __aexit__(self, *_):
        await self._stack.aclose()

    async def restart_relay(self):
        self.writer = await self._stack.enter_async_context(TopicWriter(self.kafka, self.topic))
        self.relay = Relay(self.shard, self.writer)

    async def publish(self):
        """Until the relay can get no further."""
        async with self._publishing:
            while True:
                before = await self.shard.value("SELECT count(*) FROM relay_receipts")
                await self.relay.step()
                if before == await self.shard.value("SELECT count(*) FROM relay_receipts"):
                    return

    async def new_log(self):
        return await self._stack.enter_async_context(open_shard_log(Settings("sandbox", kafka=self.kafka), self.shard))
