"""The `relay` role: publishes each shard's log to Kafka. After any fault it resumes from its last receipt.

Unlike other readers it needs no `ReaderPolicy`. It decodes nothing, and its receipts are restored with the shard.
"""

import contextlib
from collections.abc import AsyncIterator

from prometheus_client import Counter

from gateway.core.errors import Unavailable
from gateway.core.runner import Role
from gateway.core.settings import Settings, required
from gateway.core.throttle import lower_priority
from gateway.events.compression import unpack
from gateway.events.consumer import PageSizer
from gateway.events.kafka import receipts
from gateway.events.kafka.clients import TopicWriter
from gateway.events.log import ShardLog
from gateway.storage.database import Database
from gateway.storage.stores import shard_databases

PAGE_RECORDS = 2_000  # under 3 MB
POLL_S = 0.05  # after a short page, so that a trickle is still published in batches

_PUBLISHED = Counter("tillgate_relay_records", "Records that Kafka has acknowledged", ["log"])


class Relay:
    def __init__(self, shard: Database, writer: TopicWriter) -> None:
        self._shard = shard
        self._writer = writer
        self._log = ShardLog(shard)
        self._page_sizer = PageSizer(PAGE_RECORDS)
        self._fault: Unavailable | None = None

    async def check(self) -> None:
        await self._shard.ping()
        if self._fault:
            raise Unavailable(str(self._fault))

    async def step(self) -> bool:
        """Publishes one page, and says whether more may be waiting."""
        try:
            with self._page_sizer.page() as limit:
                after = await receipts.published_through(self._shard)
                if page := await self._log.rows(after, limit):
                    as_json = [(position, unpack(record), object_id) for position, record, object_id in page]
                    await receipts.add(self._shard, after, page, await self._writer.publish(as_json))
        except Unavailable as fault:
            self._fault = fault
            raise
        self._fault = None
        _PUBLISHED.labels(self._shard.name).inc(len(page))
        await self._page_sizer.throttle.after_page(len(page))
        return len(page) > limit // 4


@contextlib.asynccontextmanager
async def serve(settings: Settings, role: Role) -> AsyncIterator[None]:
    kafka = required(settings.kafka, "kafka")
    async with contextlib.AsyncExitStack() as stack:
        for shard in shard_databases(settings):
            await stack.enter_async_context(shard)
            await shard.verify()
            relay = Relay(shard, await stack.enter_async_context(TopicWriter(kafka, receipts.topic_of(kafka, shard))))
            role.add_health_check(shard.name, relay.check, need="a shard")
            await stack.enter_async_context(role.repeating(relay.step, POLL_S))
        lower_priority(settings.relay.nice)
        yield
