"""Reads a shard's log from Kafka, and falls back to the shard for any record that Kafka does not have."""

import time
from bisect import bisect_right
from collections.abc import Sequence
from operator import itemgetter

from prometheus_client import Counter, Gauge

from gateway.core.errors import Unavailable
from gateway.core.logs import log
from gateway.events.kafka import receipts
from gateway.events.kafka.clients import RecordsDropped, TopicReader
from gateway.events.kafka.receipts import RelayReceipt
from gateway.events.log import LogRow, ShardLog
from gateway.storage.database import Database

STALLED_S = 30  # a longer wait is logged as an error

_DROPPED = Counter("tillgate_kafka_dropped_pages", "Pages that Kafka dropped before this consumer read them", ["log"])
_WAITING = Gauge(
    "tillgate_kafka_wait_seconds",
    "For how long the shard has held records that this consumer cannot get from Kafka",
    ["log"],
    multiprocess_mode="livemax",
)


class KafkaLog(ShardLog):
    def __init__(self, database: Database, reader: TopicReader) -> None:
        super().__init__(database)
        self._reader = reader
        self._furthest = 0
        self._last: tuple[RelayReceipt, list[LogRow]] | None = None  # a read can end in the middle of a receipt
        self._waiting_since: float | None = None
        self._reported = False
        _DROPPED.labels(self.name)

    def delay_s(self) -> float:
        return 0 if self._waiting_since is None else time.monotonic() - self._waiting_since

    async def rows(self, after: int, limit: int) -> Sequence[LogRow]:
        if after < self._furthest:  # an earlier record, such as a parked one, may be past Kafka's retention
            return await super().rows(after, limit)
        self._furthest = after
        try:
            rows = await self._relayed(after, limit)
        except Unavailable:
            self._note_wait(True)
            raise
        self._note_wait(not rows and await self._database.value("SELECT max(position) > $1 FROM log", after))
        return rows

    async def _relayed(self, after: int, limit: int) -> Sequence[LogRow]:
        due = await receipts.list_after(self._database, after)
        if due and not due[0].records:  # from before the relay first ran
            return await super().rows(after, limit)
        rows: list[LogRow] = []
        if due and self._last and self._last[0] == due[0]:
            rows, due = _rows_after(self._last[1], after), due[1:]
        wanted, count = [], len(rows)
        for receipt in due:
            if count >= limit:
                break
            wanted.append(receipt)
            count += receipt.records
        if wanted:
            try:
                collected = await self._reader.collect(wanted)
            except RecordsDropped as cause:
                _DROPPED.labels(self.name).inc()
                event = "Kafka has dropped unread records, so they are being read from the shard"
                log.error(event, topic=self._reader.topic, after=after, cause=cause)
                return await super().rows(after, limit)
            self._last = wanted[-1], collected[-wanted[-1].records :]
            rows += _rows_after(collected, after)
        return rows[:limit]

    def _note_wait(self, waiting: bool) -> None:
        if not waiting:
            self._waiting_since, self._reported = None, False
        elif self._waiting_since is None:
            self._waiting_since = time.monotonic()
        elif self.delay_s() > STALLED_S and not self._reported:
            self._reported = True
            log.error("records are not coming through Kafka; check the relay and the brokers", log=self.name)
        _WAITING.labels(self.name).set(self.delay_s())


def _rows_after(rows: list[LogRow], position: int) -> list[LogRow]:
    return rows[bisect_right(rows, position, key=itemgetter(0)) :]
