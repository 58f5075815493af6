"""The relay's receipts for what it has published. They are in the shard, so a restore rolls them back with its log."""

from collections.abc import Sequence

import msgspec
from msgspec import Struct

from gateway.core.settings import Kafka
from gateway.events.log import LogRow
from gateway.storage.database import Database

MAX_RECEIPTS = 500  # for one read. A trickle of payments makes a receipt for each record

_BEGIN = """
INSERT INTO relay_receipts SELECT -1, coalesce(max(position), 0), 0, '[]' FROM log ON CONFLICT DO NOTHING
"""
# The conditions fail if the shard has been restored since the page was read.
_ADD = """
INSERT INTO relay_receipts SELECT $1, $2, $3, $4
WHERE EXISTS (SELECT FROM relay_receipts WHERE through = $1)
  AND (SELECT record FROM records WHERE position = $2) = $5
ON CONFLICT DO NOTHING
"""
_AFTER = "SELECT after, through, records, spans FROM relay_receipts WHERE through > $1 ORDER BY through LIMIT $2"


class OffsetSpan(Struct, frozen=True, array_like=True, gc=False):
    partition: int
    first: int  # offset
    last: int


class RelayReceipt(Struct, frozen=True):
    """Says that the log's positions above `after`, up to `through`, are in Kafka at these offsets."""

    after: int
    through: int
    records: int
    spans: tuple[OffsetSpan, ...]


_decode_spans = msgspec.json.Decoder(tuple[OffsetSpan, ...]).decode


def topic_of(kafka: Kafka, shard: Database) -> str:
    return f"{kafka.topic_prefix}.{shard.name.replace(' ', '-')}"


async def published_through(shard: Database) -> int:
    """The last position relayed. A new relay starts at the log's end, and older records are read from the shard."""
    while (through := await shard.value("SELECT max(through) FROM relay_receipts")) is None:
        await shard.fetch(_BEGIN)
    return int(through)


async def add(shard: Database, after: int, page: Sequence[LogRow], spans: Sequence[OffsetSpan]) -> None:
    through, record, _ = page[-1]
    await shard.fetch(_ADD, after, through, len(page), spans, record)


async def list_after(shard: Database, position: int) -> list[RelayReceipt]:
    rows = await shard.fetch(_AFTER, position, MAX_RECEIPTS)
    return [RelayReceipt(after, through, records, _decode_spans(spans)) for after, through, records, spans in rows]
