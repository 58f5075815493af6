"""The Kafka producer and consumer for one topic. Their calls block, so each runs them in order on its own thread."""

import asyncio
import logging
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Self, TypeVar

from gateway.core.errors import Unavailable
from gateway.core.settings import Kafka, SettingsError
from gateway.events.kafka.receipts import OffsetSpan, RelayReceipt
from gateway.events.log import LogRow

try:
    from confluent_kafka import Consumer, KafkaError, KafkaException, Message, Producer, TopicPartition
except ModuleNotFoundError:
    raise SettingsError("[kafka] needs confluent-kafka. Install it with: pip install confluent-kafka") from None

T = TypeVar("T")

DELIVERY_TIMEOUT_S = 20  # outlasts a broker's election, and ends within a drain
SILENCE_S = 5  # how long a reader waits for an acknowledged record before it checks retention
POLL_S = 0.05  # how soon a waiting thread notices that it is to stop
MAX_MESSAGE_BYTES = 4 << 20  # a record with a dispute's longest evidence is under 1 MB
MAX_AHEAD_MESSAGES = 5_000  # taken from a quick partition while a slow one is awaited: about 7 MB
MAX_FETCHED_KB = 16_384  # held for each shard by librdkafka, whose own limit is 64 MB: a few pages
POSITION_HEADER = "position"

_PRODUCER = {
    "enable.idempotence": True,
    "acks": "all",
    "partitioner": "murmur2_random",  # as Java's clients place a key
    "message.timeout.ms": DELIVERY_TIMEOUT_S * 1_000,
    "topic.metadata.propagation.max.ms": 10_000,  # less than that, or a missing topic would only time out
    "delivery.report.only.error": False,  # a receipt needs each record's offset
}
_CONSUMER = {"enable.auto.commit": False, "auto.offset.reset": "error", "check.crcs": True}
_DEFAULTS = {"client.id": "tillgate", "message.max.bytes": MAX_MESSAGE_BYTES, "log_level": 3}


class RecordsDropped(Exception):
    """Kafka no longer has records that it acknowledged."""


class _Client:
    def __init__(self, kafka: Kafka, topic: str) -> None:
        self.topic = topic
        self._kafka = kafka
        self._thread = ThreadPoolExecutor(1, f"kafka {topic}")
        self._closing = threading.Event()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        self._closing.set()
        await self._run_in_thread(self._close)
        self._thread.shutdown()

    def _close(self) -> None:
        raise NotImplementedError

    def _run_in_thread(self, work: Callable[..., T], *arguments: object) -> asyncio.Future[T]:
        return asyncio.get_running_loop().run_in_executor(self._thread, work, *arguments)

    def _connect(self, kind: Callable[[dict[str, Any]], T], defaults: dict[str, Any], fixed: dict[str, Any]) -> T:
        ours = {"bootstrap.servers": ",".join(self._kafka.brokers), "logger": logging.getLogger("kafka")}
        try:
            return kind(_DEFAULTS | defaults | self._kafka.options | fixed | ours)
        except KafkaException as error:
            raise SettingsError(f"[kafka] options: {error.args[0].str()}") from None

    def _unavailable(self, cause: str) -> Unavailable:
        return Unavailable(f"Kafka's topic {self.topic}: {cause}")


class TopicWriter(_Client):
    def __init__(self, kafka: Kafka, topic: str) -> None:
        super().__init__(kafka, topic)
        self._producer: Producer | None = self._new_producer()

    def _new_producer(self) -> Producer:
        return self._connect(Producer, {"compression.type": "lz4"}, _PRODUCER)

    async def publish(self, page: Sequence[LogRow]) -> list[OffsetSpan]:
        """Returns once every in-sync replica has the whole page."""
        return await self._run_in_thread(self._publish, page)

    def _publish(self, page: Sequence[LogRow]) -> list[OffsetSpan]:
        if self._producer is None:
            self._producer = self._new_producer()
        offsets: dict[int, list[int]] = {}
        faults: list[str] = []

        def acknowledged(error: KafkaError | None, message: Message) -> None:
            partition, offset = message.partition(), message.offset()
            if error or partition is None or offset is None or offset < 0:
                faults.append(error.str() if error else "the broker did not say where it put a record")
            else:
                offsets.setdefault(partition, []).append(offset)

        try:
            for position, record, object_id in page:
                self._producer.produce(
                    self.topic, record, object_id, headers={POSITION_HEADER: str(position)}, on_delivery=acknowledged
                )
            while self._producer.flush(POLL_S) and not faults:
                if self._closing.is_set():
                    faults.append("the relay is stopping")
        except (KafkaException, BufferError) as error:
            faults.append(str(error))
        if faults:
            self._close()  # some errors are fatal to an idempotent producer
            raise self._unavailable(faults[0])
        return [OffsetSpan(partition, min(each), max(each)) for partition, each in offsets.items()]

    def _close(self) -> None:
        if self._producer is not None:
            self._producer.purge()
            self._producer.poll(0)
            self._producer = None


class _PartitionBuffer:
    """One partition's messages from `start`, as far as they have been fetched."""

    def __init__(self, start: int) -> None:
        self.start = self.end = start
        self.paused = False
        self.messages: deque[tuple[int, Message]] = deque()


class TopicReader(_Client):
    def __init__(self, kafka: Kafka, topic: str) -> None:
        super().__init__(kafka, topic)
        defaults = {
            "group.id": kafka.topic_prefix,  # librdkafka needs one, though none is joined and no offset committed
            "fetch.wait.max.ms": 100,
            "fetch.queue.backoff.ms": 20,
            "queued.max.messages.kbytes": MAX_FETCHED_KB,
        }
        self._consumer = self._connect(Consumer, defaults, _CONSUMER)
        self._buffers: dict[int, _PartitionBuffer] = {}
        self._last_error = ""  # librdkafka retries it, so it is reported only after a silence

    async def collect(self, receipts: Sequence[RelayReceipt]) -> list[LogRow]:
        """All the records of some consecutive receipts, in the shard's order."""
        return await self._run_in_thread(self._collect, receipts)

    def _collect(self, receipts: Sequence[RelayReceipt]) -> list[LogRow]:
        try:
            return [row for receipt in receipts for row in self._rows(receipt)]
        except KafkaException as error:
            self._unassign(*self._buffers)
            raise self._unavailable(error.args[0].str()) from error

    def _rows(self, receipt: RelayReceipt) -> list[LogRow]:
        self._fetch(receipt.spans)
        found: dict[int, LogRow] = {}
        for span in receipt.spans:
            buffer = self._buffers[span.partition]
            buffer.start = span.last + 1
            while buffer.messages and buffer.messages[0][0] <= span.last:
                offset, message = buffer.messages.popleft()
                # Another relay's copies of other pages can lie in between.
                if offset >= span.first and (row := _row_of(message)) and receipt.after < row[0] <= receipt.through:
                    found[row[0]] = row
        if len(found) != receipt.records:
            self._unassign(*self._buffers)
            raise RecordsDropped(
                f"it has {len(found)} of the {receipt.records} records; it may be compacted, or made afresh"
            )
        return [found[position] for position in sorted(found)]

    def _fetch(self, spans: Sequence[OffsetSpan]) -> None:
        if any(span.partition not in self._buffers for span in spans):
            self._require_partitions(spans)
        for span in spans:
            buffer = self._buffers.get(span.partition)
            if buffer is None or not buffer.start <= span.first <= buffer.end + MAX_AHEAD_MESSAGES:
                self._seek(span)
        progressed_at, self._last_error = time.monotonic(), ""
        while awaited := [span for span in spans if self._buffers[span.partition].end <= span.last]:
            if self._closing.is_set():
                raise self._unavailable("the consumer is stopping")
            self._pause_partitions_ahead(awaited)
            ends = [self._buffers[span.partition].end for span in awaited]
            wanted = sum(span.last + 1 - end for span, end in zip(awaited, ends, strict=True))
            out_of_range = self._buffer(self._consumer.consume(min(wanted, MAX_AHEAD_MESSAGES), POLL_S))
            if ends != [self._buffers[span.partition].end for span in awaited]:
                progressed_at = time.monotonic()
            for span in spans:
                if span.partition in out_of_range:
                    self._require_retained(span)
                    self._seek(span)  # what was dropped lay before it
            self._unassign(*out_of_range - {span.partition for span in spans})
            if time.monotonic() > progressed_at + SILENCE_S:
                for span in awaited:
                    self._require_retained(span)
                self._unassign(*self._buffers)
                raise self._unavailable(f"no record came for {SILENCE_S} s. {self._last_error}".strip())

    def _buffer(self, messages: list[Message]) -> set[int]:
        """Buffers the messages. Returns the partitions whose next offset is out of range; other errors are retried."""
        out_of_range = set()
        for message in messages:
            partition, offset, error = message.partition(), message.offset(), message.error()
            if error is not None:
                self._last_error = error.str()
            if partition is None or (buffer := self._buffers.get(partition)) is None:
                continue
            if error is None and offset is not None and offset >= buffer.end:
                buffer.messages.append((offset, message))
                buffer.end = offset + 1
            elif error is not None and error.code() == KafkaError._AUTO_OFFSET_RESET:
                out_of_range.add(partition)
        return out_of_range

    def _pause_partitions_ahead(self, awaited: Sequence[OffsetSpan]) -> None:
        """Pauses each partition that is far ahead of the others, until a receipt needs more of it."""
        needed = {span.partition for span in awaited}
        for partition, buffer in self._buffers.items():
            pause = partition not in needed and (buffer.paused or len(buffer.messages) > MAX_AHEAD_MESSAGES)
            if pause != buffer.paused:
                buffer.paused = pause
                (self._consumer.pause if pause else self._consumer.resume)([TopicPartition(self.topic, partition)])

    def _require_partitions(self, spans: Sequence[OffsetSpan]) -> None:
        """librdkafka would wait for ever for a partition that has gone, and can be slow to see a new one."""
        topic = self._consumer.list_topics(self.topic, SILENCE_S).topics[self.topic]
        if topic.error is not None and topic.error.code() != KafkaError.UNKNOWN_TOPIC_OR_PART:
            raise KafkaException(topic.error)
        if gone := {span.partition for span in spans} - topic.partitions.keys():
            raise RecordsDropped(
                f"it has no partition {min(gone)}; it may have been deleted, or made afresh with fewer"
            )

    def _require_retained(self, span: OffsetSpan) -> None:
        """Raises RecordsDropped if the broker no longer retains the span's offsets."""
        retained = self._consumer.get_watermark_offsets(TopicPartition(self.topic, span.partition), SILENCE_S)
        if retained is not None and not retained[0] <= span.first <= span.last < retained[1]:
            self._unassign(*self._buffers)
            raise RecordsDropped(
                f"partition {span.partition} has offsets {retained[0]} to {retained[1] - 1}, and not {span.first}"
            )

    def _seek(self, span: OffsetSpan) -> None:
        self._unassign(span.partition)
        self._consumer.incremental_assign([TopicPartition(self.topic, span.partition, span.first)])
        self._buffers[span.partition] = _PartitionBuffer(span.first)

    def _unassign(self, *partitions: int) -> None:
        for partition in partitions:
            if buffer := self._buffers.pop(partition, None):
                if buffer.paused:  # a pause would outlast the assignment
                    self._consumer.resume([TopicPartition(self.topic, partition)])
                self._consumer.incremental_unassign([TopicPartition(self.topic, partition)])

    def _close(self) -> None:
        self._consumer.close()


def _row_of(message: Message) -> LogRow | None:
    position, record, key = dict(message.headers() or ()).get(POSITION_HEADER), message.value(), message.key()
    if isinstance(position, bytes) and position.isdigit() and record and key:
        return int(position), record, key.decode(errors="replace")
    return None
