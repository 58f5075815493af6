"""The webhook checks of `audit`. A dispatcher that is merely behind the log causes no finding."""

from collections.abc import AsyncIterator, Iterator
from itertools import pairwise

from gateway.core.findings import Finding
from gateway.events.parked_objects import ParkedObjectStore
from gateway.events.records import Record
from gateway.storage.database import Database
from gateway.webhooks.event_ids import PREFIX, micros_in_sql, shard_number
from gateway.webhooks.event_rules import EventTimeline
from gateway.webhooks.event_store import read_head
from gateway.webhooks.event_types import MAX_TYPES
from gateway.webhooks.history import EventHistory, histories
from gateway.webhooks.recorder import POLICY
from gateway.webhooks.seq_floors import seq_floors
from hotpath import pack_id

PAGE_OBJECTS = 500

_SELF_CONTAINED_GAPS = """
SELECT object_id, count(*), max(seq) FROM (
    SELECT object_id, seq, lag(seq, 1, 0) OVER (PARTITION BY object_id ORDER BY seq) AS last
    FROM events WHERE owner_seq = 0
) AS steps GROUP BY object_id
HAVING bool_or(seq <> last + 1 AND NOT (seq > last AND seq - 1 IN (SELECT seq FROM seq_floors)))
"""
_WITHOUT_RECORD = """
SELECT NULL, micros, entropy FROM log_events WHERE NOT EXISTS (SELECT FROM log WHERE position = log_events.position)
UNION ALL
SELECT id, NULL, NULL FROM events
WHERE owner_seq > 0 AND NOT EXISTS (SELECT FROM log WHERE log.object_id = owner AND log.seq = owner_seq)
"""
_OWNERS = "SELECT DISTINCT object_id FROM log WHERE object_id > $1 ORDER BY object_id LIMIT $2"
# What was waiting for an endpoint goes when the endpoint is deleted, so each deleted one excuses one delivery.
_UNACCOUNTED = f"""
WITH accounted AS (
    SELECT event, count(*) FROM (
        SELECT event, endpoint FROM deliveries WHERE NOT resent
        UNION
        SELECT event, endpoint FROM delivery_attempts WHERE body -> 'next_ms' IS NULL AND body -> 'resent' IS NULL
    ) AS either GROUP BY event
), deleted AS (
    SELECT body ->> 'merchant' AS merchant, count(*) AS excused
    FROM webhook_endpoints WHERE merchant IS NULL GROUP BY 1
)
SELECT id, micros, entropy, endpoints, coalesce(count, 0) FROM (
    SELECT NULL AS id, micros, entropy, endpoints, merchant, count FROM log_events
    LEFT JOIN event_merchants ON number = list / {MAX_TYPES}
    LEFT JOIN (SELECT {micros_in_sql("event")} AS micros, count FROM accounted) AS by_micros USING (micros)
    WHERE endpoints > 0
    UNION ALL
    SELECT id, NULL, NULL, endpoints, merchant, count FROM events LEFT JOIN accounted ON event = id WHERE endpoints > 0
) AS queued LEFT JOIN deleted USING (merchant)
WHERE endpoints > coalesce(count, 0) + coalesce(excused, 0)
"""


async def events_follow_the_log(shard: Database) -> AsyncIterator[Finding]:
    for object_id, count, highest in await shard.fetch(_SELF_CONTAINED_GAPS):
        yield _gap(object_id, count, highest)
    for event_id, micros, entropy in await shard.fetch(_WITHOUT_RECORD):
        event_id = event_id or pack_id(PREFIX, micros, shard_number(shard), entropy)
        yield Finding("event_without_record", event_id, "the log record that it shows is missing")
    read_through, after = (await read_head(shard)).checkpoint(shard.name).position, ""
    floors = {each.seq for each in await seq_floors(shard)}
    parked = {each.object_id for each in await ParkedObjectStore(POLICY.reader, shard.name).list_parked(shard)}
    while owners := [row[0] for row in await shard.fetch(_OWNERS, after, PAGE_OBJECTS)]:
        after = owners[-1]
        for owner, history in (await histories(shard, owners, read_through)).items():
            if not history.unreadable and owner not in parked:  # other checks report both
                for finding in _findings_in(history, floors):
                    yield finding


async def deliveries_are_accounted_for(shard: Database) -> AsyncIterator[Finding]:
    for event_id, micros, entropy, queued, accounted in await shard.fetch(_UNACCOUNTED):
        detail = f"it was queued for {queued} endpoints, and is waiting, delivered or given up for only {accounted}"
        yield Finding("delivery_lost", event_id or pack_id(PREFIX, micros, shard_number(shard), entropy), detail)


def _findings_in(history: EventHistory, floors: set[int]) -> Iterator[Finding]:
    seqs: dict[str, list[int]] = {}
    latest: dict[str, int] = {}
    for event in history.events:
        seqs.setdefault(event.object_id, []).append(event.seq)
        if event.record_seq > latest.get(event.object_id, 0):
            latest[event.object_id] = event.record_seq
    for object_id, own in seqs.items():
        steps = pairwise([0, *sorted(own)])
        if not all(seq == last + 1 or (seq > last and seq - 1 in floors) for last, seq in steps):
            yield _gap(object_id, len(own), max(own))
    for object_id, record_seq in _last_records_with_events(history.records).items():
        if latest.get(object_id, 0) < record_seq:
            yield Finding("event_missing", object_id, f"no event shows its change in record {record_seq}")


def _gap(object_id: str, count: int, highest: int) -> Finding:
    return Finding("event_seq_gap", object_id, f"its highest seq is {highest}, but it has {count} events")


def _last_records_with_events(records: list[Record]) -> dict[str, int]:
    """Nothing for a history that has lost a record, which the checks of the log also report."""
    timeline = EventTimeline()
    try:
        return {each.object_id: record.subject.seq for record in records for each in timeline.apply(record)}
    except KeyError:
        return {}
