"""Adds events to a shard, with their deliveries and the reader's checkpoint, in one transaction."""

import contextlib
from collections.abc import AsyncIterator, Mapping, Sequence
from random import getrandbits
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import astuple

from gateway.core.ids import created_ms
from gateway.events.checkpoints import Checkpoint
from gateway.storage.bulk import copy_rows
from gateway.storage.connection import Connection
from gateway.storage.database import Database
from gateway.storage.locks import end_stalled_holders, end_transaction_if_frozen
from gateway.webhooks.endpoint_store import decode_endpoint
from gateway.webhooks.event_ids import ENTROPY_BITS, PREFIX
from gateway.webhooks.event_types import CODES, MAX_TYPES, types_sent_to
from gateway.webhooks.objects import EventExtra
from hotpath import pack_id

STALLED_AFTER_S = 5  # longer than a process that is running lets its own transaction last

_MERCHANTS = """
SELECT wanted.id, (SELECT number FROM event_merchants WHERE merchant = wanted.id),
       ARRAY(SELECT body FROM webhook_endpoints WHERE merchant = wanted.id)
FROM unnest($1::text[]) AS wanted (id)
"""
_HEAD = "SELECT version, last_us, positions FROM event_stream WHERE singleton"
_LOCK_HEAD = "SELECT version, last_us, positions FROM event_stream WHERE singleton FOR UPDATE"
_APPEND = """
WITH moved AS (
    UPDATE event_stream SET version = version + 1, last_us = $2, positions = $3 WHERE version = $1 RETURNING true
), queued AS (
    INSERT INTO deliveries (endpoint, event, due_ms)
    SELECT *, $4::bigint FROM unnest($5::text[], $6::text[]) WHERE EXISTS (SELECT FROM moved)
), numbered AS (
    INSERT INTO event_merchants (merchant, number)
    SELECT * FROM unnest($7::text[], $8::bigint[]) WHERE EXISTS (SELECT FROM moved)
), with_ids AS (
    INSERT INTO events (id, merchant, type, object_id, seq, endpoints, extra, owner, owner_seq)
    SELECT f ->> 0, f ->> 1, f ->> 2, f ->> 3, (f ->> 4)::integer, (f ->> 5)::smallint, (f ->> 6)::json,
           f ->> 7, (f ->> 8)::integer
    FROM json_array_elements($9) AS f WHERE EXISTS (SELECT FROM moved)
)
SELECT * FROM moved
"""
_LOG_EVENT_COLUMNS = ("micros", "entropy", "position", "list", "seq", "ordinal", "endpoints", "extra")


class StreamHead(Struct, frozen=True):
    """The end of a shard's event stream. Each append raises `version`, so that of two concurrent ones one fails."""

    version: int
    last_us: int
    positions: dict[str, Any]  # each field of each log's checkpoint

    def checkpoint(self, log: str) -> Checkpoint:
        position, object_id, at_ms = map(self.positions.get, _keys_of(log))
        return Checkpoint(position or 0, object_id, at_ms)


def _keys_of(log: str) -> tuple[str, str, str]:
    return log, f"{log}, object", f"{log}, time"


class NewEvent(Struct, frozen=True, gc=False):
    at_ms: int
    merchant: str
    type: str
    object_id: str
    seq: int
    extra: EventExtra | None
    position: int = 0  # of the record that it is rendered from. 0 if `late_for` names that, or `extra` has it all
    ordinal: int = 0  # among that record's events
    late_for: tuple[str, int] | None = None  # a parked record's object and `seq`. `log_events` keeps the log's order


async def read_head(store: Database | Connection, *, lock: bool = False) -> StreamHead:
    [(version, last_us, positions)] = await store.fetch(_LOCK_HEAD if lock else _HEAD)
    return StreamHead(version, last_us, msgspec.json.decode(positions, type=dict[str, Any]))


@contextlib.asynccontextmanager
async def appending(shard: Database) -> AsyncIterator[Connection]:
    """A transaction that the shard ends if this process stalls, since it would keep every other from appending."""
    async with shard.transaction() as connection:
        await end_transaction_if_frozen(connection, STALLED_AFTER_S)
        yield connection


async def end_stalled_appends(shard: Database) -> None:
    locking_rows = "relation = 'event_stream'::regclass AND mode IN ('RowShareLock', 'RowExclusiveLock')"
    await end_stalled_holders(shard, locking_rows, STALLED_AFTER_S)


async def append(
    store: Connection,
    shard: int,
    head: StreamHead,
    events: Sequence[NewEvent],
    checkpoints: Mapping[str, Checkpoint],
    now_ms: int,
) -> StreamHead | None:
    """Call it in a transaction. None, with nothing written, if the stream has moved on since `head`."""
    numbers, listening = await _merchants(store, {event.merchant for event in events})
    newcomers: dict[str, int] = {}
    cells: list[int | str] = []  # of `log_events`, row after row
    micros, with_ids, queue_endpoints, queue_events = head.last_us, [], [], []
    for event in events:
        merchant, at_us = event.merchant, event.at_ms * 1_000
        micros = at_us if at_us > micros else micros + 1
        entropy, takers = getrandbits(ENTROPY_BITS), 0  # an event's id is no secret
        if merchant in listening:
            event_id = pack_id(PREFIX, micros, shard, entropy)
            for endpoint_id, made_ms, types in listening[merchant]:
                if event.type in types and made_ms <= event.at_ms:
                    takers += 1
                    queue_endpoints.append(endpoint_id)
                    queue_events.append(event_id)
        extra = None if event.extra is None else msgspec.json.encode(event.extra).decode()
        if event.position:
            number = numbers.get(merchant) or newcomers.setdefault(merchant, micros)
            in_list = number * MAX_TYPES + CODES[event.type]
            cells += (micros, entropy, event.position, in_list, event.seq, event.ordinal, takers, extra or "")
        else:
            event_id = pack_id(PREFIX, micros, shard, entropy)
            owner = event.late_for or (event.object_id, 0)
            with_ids.append((event_id, merchant, event.type, event.object_id, event.seq, takers, extra, *owner))
    positions = {
        key: value for log, each in checkpoints.items() for key, value in zip(_keys_of(log), astuple(each), strict=True)
    }
    moved = StreamHead(head.version + 1, micros, head.positions | positions)
    written = await store.fetch(
        _APPEND,
        *(head.version, micros, moved.positions, now_ms, queue_endpoints, queue_events),
        *(list(newcomers), list(newcomers.values()), with_ids),
    )
    if written and cells:
        await copy_rows(store, "log_events", _LOG_EVENT_COLUMNS, cells, null="")
    return moved if written else None


async def _merchants(
    store: Database | Connection, merchants: set[str]
) -> tuple[dict[str, int | None], dict[str, list[tuple[str, int, frozenset[str]]]]]:
    """Each one's number, and for any that has enabled endpoints, their ids, times of creation and types."""
    rows = await store.fetch(_MERCHANTS, list(merchants)) if merchants else []
    listening = {
        merchant: [
            (each.id, created_ms(each.id), types_sent_to(each))
            for each in map(decode_endpoint, bodies)
            if not each.disabled
        ]
        for merchant, _, bodies in rows
        if bodies
    }
    return {merchant: number for merchant, number, _ in rows}, listening
