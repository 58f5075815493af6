"""Opens a shard's log for a role that consumes it: through Kafka if that is configured, and otherwise directly."""

import contextlib
from collections.abc import AsyncIterator

from gateway.core.settings import Settings
from gateway.events.log import ShardLog
from gateway.storage.database import Database


@contextlib.asynccontextmanager
async def open_shard_log(settings: Settings, shard: Database) -> AsyncIterator[ShardLog]:
    if settings.kafka is None:
        yield ShardLog(shard)
        return
    from gateway.events.kafka.clients import TopicReader
    from gateway.events.kafka.log import KafkaLog
    from gateway.events.kafka.receipts import topic_of

    async with TopicReader(settings.kafka, topic_of(settings.kafka, shard)) as reader:
        yield KafkaLog(shard, reader)
