"""Adds events to a shard, with their deliveries and the reader's position, in one statement."""

from collections.abc import Sequence

import msgspec
from msgspec import Struct

from gateway.core.ids import created_ms, id_at
from gateway.storage.database import Database
from gateway.storage.schema import Connection
from gateway.webhooks.catalogue import subscribed
from gateway.webhooks.endpoint_store import endpoints_of
from gateway.webhooks.objects import Extra
from gateway.wire.shapes import PREFIXES

_APPEND = """
WITH moved AS (
    UPDATE event_stream SET version = version + 1, last_us = $2, positions = $3 WHERE version = $1 RETURNING true
), added AS (
    INSERT INTO events (id, endpoints, merchant, type, object_id, seq, owner, owner_seq, extra)
    SELECT * FROM unnest($7::text[], $8::smallint[], $9::text[], $10::text[], $11::text[], $12::integer[],
                         $13::text[], $14::integer[], $15::json[])
    WHERE EXISTS (SELECT FROM moved)
), queued AS (
    INSERT INTO deliveries (endpoint, event, due_ms)
    SELECT *, $4::bigint FROM unnest($5::text[], $6::text[]) WHERE EXISTS (SELECT FROM moved)
)
SELECT * FROM moved
"""


class Head(Struct, frozen=True):
    """Where a shard's events end."""

    version: int
    last_us: int
    positions: dict[str, int]


class NewEvent(Struct, frozen=True, gc=False):
    at_ms: int
    merchant: str
    type: str
    object_id: str
    seq: int
    owner: str  # with `owner_seq`, the log record that it is rendered from
    owner_seq: int
    extra: Extra | None


async def read_head(store: Database | Connection, *, lock: bool = False) -> Head:
    sql = "SELECT version, last_us, positions FROM event_stream WHERE singleton" + (" FOR UPDATE" if lock else "")
    [(version, last_us, positions)] = await store.fetch(sql)
    return Head(version, last_us, msgspec.json.decode(positions, type=dict[str, int]))


async def append(
    store: Database | Connection,
    shard: int,
    head: Head,
    events: Sequence[NewEvent],
    positions: dict[str, int],
    now_ms: int,
) -> Head | None:
    """None, with nothing written, if the stream has moved on since `head`."""
    endpoints = await endpoints_of(store, {event.merchant for event in events}) if events else {}
    listening = {
        merchant: [(each.id, created_ms(each.id), subscribed(each.enabled_events)) for each in own if not each.disabled]
        for merchant, own in endpoints.items()
    }
    last_us, rows, queue_endpoints, queue_events = head.last_us, [], [], []
    for event in events:
        last_us = max(last_us + 1, event.at_ms * 1_000)
        event_id = id_at(PREFIXES["event"], last_us, shard)
        takers = [
            endpoint_id
            for endpoint_id, made_ms, types in listening.get(event.merchant, ())
            if event.type in types and made_ms <= event.at_ms
        ]
        queue_endpoints += takers
        queue_events += [event_id] * len(takers)
        rows.append((event_id, len(takers), *msgspec.structs.astuple(event)[1:]))
    moved = Head(head.version + 1, last_us, head.positions | positions)
    columns = list(zip(*rows, strict=True)) or [()] * 9
    arguments = (head.version, last_us, moved.positions, now_ms, queue_endpoints, queue_events, *columns)
    return moved if await store.fetch(_APPEND, *arguments) else None
