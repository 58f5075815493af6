"""This plane's invariants, for `audit`. Records that the dispatcher has yet to read break none of them."""

from collections.abc import AsyncIterator
from itertools import groupby

import msgspec
from msgspec import Struct

from gateway.events.records import decode_record
from gateway.storage.database import Database
from gateway.webhooks.announcing import Story
from gateway.webhooks.stream import read_head

PAGE_OBJECTS = 500

_GAPS = "SELECT object_id, count(*), max(seq) FROM events GROUP BY object_id HAVING count(*) <> max(seq)"
_WITHOUT_RECORD = """
SELECT id FROM events
WHERE owner_seq > 0 AND NOT EXISTS (SELECT FROM log WHERE log.object_id = owner AND log.seq = owner_seq)
"""
_RECORDS = """
SELECT object_id, record FROM (
    SELECT DISTINCT object_id FROM log WHERE object_id > $1 AND position + 0 <= $2 ORDER BY object_id LIMIT $3
) AS page JOIN records USING (object_id) WHERE position + 0 <= $2 ORDER BY object_id, seq
"""
_LATEST = "SELECT object_id, max(owner_seq) FROM events WHERE object_id = ANY($1::text[]) GROUP BY object_id"
# What was waiting for an endpoint goes when the endpoint is deleted, so each deleted one excuses one delivery.
_UNACCOUNTED = """
WITH accounted AS (
    SELECT event, count(*) FROM (
        SELECT event, endpoint FROM deliveries WHERE NOT resent
        UNION
        SELECT event, endpoint FROM delivery_attempts WHERE body -> 'next_ms' IS NULL AND body -> 'resent' IS NULL
    ) AS either GROUP BY event
), deleted AS (
    SELECT body ->> 'merchant' AS merchant, count(*) FROM webhook_endpoints WHERE merchant IS NULL GROUP BY 1
)
SELECT id, endpoints, coalesce(accounted.count, 0)
FROM events LEFT JOIN accounted ON event = id LEFT JOIN deleted ON deleted.merchant = events.merchant
WHERE endpoints > coalesce(accounted.count, 0) + coalesce(deleted.count, 0)
"""


class Breach(Struct, frozen=True):
    rule: str
    subject: str
    detail: str


async def events_follow_the_log(shard: Database) -> AsyncIterator[Breach]:
    for object_id, count, highest in await shard.fetch(_GAPS):
        yield Breach("event_seq_gap", object_id, f"its highest seq is {highest}, but it has {count} events")
    for (event_id,) in await shard.fetch(_WITHOUT_RECORD):
        yield Breach("event_without_record", event_id, "the log record that it shows is missing")
    read_through, after = (await read_head(shard)).positions.get(shard.name, 0), ""
    while rows := await shard.fetch(_RECORDS, after, read_through, PAGE_OBJECTS):
        after = rows[-1][0]
        expected: dict[str, int] = {}
        for _, history in groupby(rows, lambda row: row[0]):
            expected |= _last_announced([record for _, record in history])
        latest = {row[0]: row[1] for row in await shard.fetch(_LATEST, list(expected))}
        for object_id, record_seq in expected.items():
            if latest.get(object_id, 0) < record_seq:
                yield Breach("event_missing", object_id, f"no event shows its change in record {record_seq}")


async def deliveries_are_accounted_for(shard: Database) -> AsyncIterator[Breach]:
    for event_id, queued, accounted in await shard.fetch(_UNACCOUNTED):
        detail = f"it was queued for {queued} endpoints, and is waiting, delivered or given up for only {accounted}"
        yield Breach("delivery_lost", event_id, detail)


def _last_announced(history: list[bytes]) -> dict[str, int]:
    """Nothing for a damaged history, which the checks of the log itself report."""
    story = Story()
    try:
        return {each.object_id: story.seq for record in history for each in story.hear(decode_record(record))}
    except (msgspec.DecodeError, KeyError):
        return {}
