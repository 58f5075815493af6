"""Adds events to a shard, with their deliveries and the reader's position, in one statement."""

from collections.abc import Sequence
from random import getrandbits

import msgspec
from msgspec import Struct

from gateway.core.ids import created_ms
from gateway.storage.database import Database
from gateway.storage.schema import Connection
from gateway.webhooks.catalogue import subscribed
from gateway.webhooks.endpoint_store import endpoints_of
from gateway.webhooks.objects import Extra
from gateway.wire.shapes import PREFIXES
from hotpath import pack_id

# The events come as one text, a line each with tabs between its fields. Neither character can be in an id, a type or
# encoded JSON. As arrays they would cost several times as much, since asyncpg asks of each element if it is a sequence.
_APPEND = r"""
WITH moved AS (
    UPDATE event_stream SET version = version + 1, last_us = $2, positions = $3 WHERE version = $1 RETURNING true
), added AS (
    INSERT INTO events (id, endpoints, merchant, type, object_id, seq, owner, owner_seq, extra)
    SELECT f[1], f[2]::smallint, f[3], f[4], f[5], f[6]::integer, f[7], f[8]::integer, f[9]::json
    FROM (SELECT string_to_array(line, E'\t', '') AS f FROM string_to_table($7, E'\n') AS line OFFSET 0) AS lines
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
    prefix, last_us, lines, queue_endpoints, queue_events = PREFIXES["event"], head.last_us, [], [], []
    for event in events:
        last_us = max(last_us + 1, event.at_ms * 1_000)
        event_id = pack_id(prefix, last_us, shard, getrandbits(64))  # knowing it opens nothing, so it may be guessed
        takers = 0
        for endpoint_id, made_ms, types in listening.get(event.merchant, ()):
            if event.type in types and made_ms <= event.at_ms:
                takers += 1
                queue_endpoints.append(endpoint_id)
                queue_events.append(event_id)
        extra = "" if event.extra is None else msgspec.json.encode(event.extra).decode()
        lines.append(
            f"{event_id}\t{takers}\t{event.merchant}\t{event.type}\t{event.object_id}\t{event.seq}"
            f"\t{event.owner}\t{event.owner_seq}\t{extra}"
        )
    moved = Head(head.version + 1, last_us, head.positions | positions)
    arguments = (head.version, last_us, moved.positions, now_ms, queue_endpoints, queue_events, "\n".join(lines))
    return moved if await store.fetch(_APPEND, *arguments) else None
