"""Finds and lists events and delivery attempts. Each page is a bounded index scan, however deep it lies.

An event is in `log_events` if it is rendered from the log in order, and otherwise in `events`. `= ANY(ARRAY[...])`
keeps a column in the sort order, so that only the intended index can give that order.
"""

from collections.abc import Iterable, Sequence

import asyncpg
import msgspec

from gateway.core.errors import record_unreadable
from gateway.core.logs import log
from gateway.events.log import DECODING_FAULTS
from gateway.events.records import Record, decode_record
from gateway.storage.database import Database
from gateway.webhooks.event_ids import PREFIX, micros_near, micros_of, shard_number
from gateway.webhooks.event_types import CODES, MAX_TYPES, type_in
from gateway.webhooks.objects import DeliveryAttempt, decode_extra
from gateway.webhooks.render import StoredEvent, WebhookRenderer, object_of
from gateway.wire.pagination import PageWindow
from gateway.wire.webhook_shapes import Event, WebhookAttempt
from hotpath import pack_id

# Either table's rows in one shape, in which the last column has what only that table holds.
_OF_LOG_EVENTS = """
NULL::text, seq, endpoints, extra, (SELECT record FROM records WHERE position = found.position), (micros, entropy, list)
"""
_OF_EVENTS = """
id, seq, endpoints, extra, (SELECT record FROM records WHERE object_id = found.owner AND seq = found.owner_seq),
(merchant, type, object_id)
"""
_EVENT = f"""
SELECT {_OF_LOG_EVENTS} FROM log_events AS found WHERE micros = $1
UNION ALL
SELECT {_OF_EVENTS} FROM events AS found WHERE id = $2
"""
_EVENTS = f"""
SELECT {_OF_LOG_EVENTS} FROM log_events AS found WHERE micros = ANY($1::bigint[])
UNION ALL
SELECT {_OF_EVENTS} FROM events AS found WHERE id = ANY($2::text[])
"""
# These two differ only in their sort order.
_NEWEST = f"""
SELECT {_OF_LOG_EVENTS} FROM (
    SELECT nearest.* FROM unnest($3::integer[]) AS wanted (code), LATERAL (
        SELECT * FROM log_events
        WHERE list = ANY(ARRAY[(SELECT number * {MAX_TYPES} FROM event_merchants WHERE merchant = $1) + wanted.code])
          AND micros >= $4 AND micros <= $5 AND seq > 0
        ORDER BY list DESC, micros DESC LIMIT $2) AS nearest
    ORDER BY micros DESC LIMIT $2) AS found
UNION ALL
SELECT {_OF_EVENTS} FROM (
    SELECT nearest.* FROM unnest($6::text[]) AS wanted (type), LATERAL (
        SELECT * FROM events
        WHERE merchant = $1 AND type = ANY(ARRAY[wanted.type]) AND id > $7 AND id < $8 AND seq > 0
        ORDER BY type DESC, id DESC LIMIT $2) AS nearest
    WHERE (SELECT true FROM events WHERE merchant = $1 AND seq > 0 ORDER BY type, id LIMIT 1)
    ORDER BY id DESC LIMIT $2) AS found
"""
_OLDEST = f"""
SELECT {_OF_LOG_EVENTS} FROM (
    SELECT nearest.* FROM unnest($3::integer[]) AS wanted (code), LATERAL (
        SELECT * FROM log_events
        WHERE list = ANY(ARRAY[(SELECT number * {MAX_TYPES} FROM event_merchants WHERE merchant = $1) + wanted.code])
          AND micros >= $4 AND micros <= $5 AND seq > 0
        ORDER BY list, micros LIMIT $2) AS nearest
    ORDER BY micros LIMIT $2) AS found
UNION ALL
SELECT {_OF_EVENTS} FROM (
    SELECT nearest.* FROM unnest($6::text[]) AS wanted (type), LATERAL (
        SELECT * FROM events
        WHERE merchant = $1 AND type = ANY(ARRAY[wanted.type]) AND id > $7 AND id < $8 AND seq > 0
        ORDER BY type, id LIMIT $2) AS nearest
    WHERE (SELECT true FROM events WHERE merchant = $1 AND seq > 0 ORDER BY type, id LIMIT 1)
    ORDER BY id LIMIT $2) AS found
"""
# Only names are filled in: the indexed column to filter by, and the direction.
_ATTEMPT_PAGE = """
SELECT id, endpoint, event, body FROM delivery_attempts
WHERE {index} = ANY(ARRAY[$1::text]) AND id > $2 AND id < $3 AND coalesce(endpoint = $5, true)
ORDER BY {index} {direction}, id {direction} LIMIT $4
"""
decode_attempt = msgspec.json.Decoder(DeliveryAttempt).decode


async def stored_event(database: Database, event_id: str) -> StoredEvent | None:
    rows = _by_id(database, await database.fetch(_EVENT, micros_of(event_id), event_id))
    return _decoded(rows, [event_id])[0] if event_id in rows else None


async def stored_events(database: Database, ids: Iterable[str]) -> list[StoredEvent]:
    """Those that exist, in no order. One whose record cannot be read comes without it."""
    wanted = set(ids)
    rows = _by_id(database, await database.fetch(_EVENTS, [micros_of(each) for each in wanted], list(wanted)))
    return _decoded(rows, [each for each in rows if each in wanted], with_damaged=True)


async def event(database: Database, renderer: WebhookRenderer, merchant: str, event_id: str) -> Event | None:
    """Returns None for another merchant's event too."""
    found = await stored_event(database, event_id)
    return renderer.event(found) if found and found.merchant == merchant else None


async def events(database: Database, renderer: WebhookRenderer, ids: list[str]) -> list[Event]:
    """In the order of `ids`, which must all exist."""
    rows = _by_id(database, await database.fetch(_EVENTS, [micros_of(each) for each in ids], ids))
    return [renderer.event(each) for each in _decoded(rows, ids)]


async def event_page(
    database: Database, renderer: WebhookRenderer, merchant: str, types: Iterable[str], window: PageWindow
) -> tuple[list[Event], bool]:
    """Merges each type's nearest events, so that a rare type is found as quickly as a common one."""
    names, above, below = list(types), window.above, window.below
    rows = await database.fetch(
        _OLDEST if window.from_oldest else _NEWEST,
        *(merchant, window.limit + 2),  # the cursor's own event may be among them
        *([CODES[name] for name in names], micros_near(above), micros_near(below)),
        *(names, above, below),
    )
    found = _by_id(database, rows)
    ids, has_more = window.select(found)
    return [renderer.event(each) for each in _decoded(found, ids)], has_more


def _by_id(database: Database, rows: Sequence[asyncpg.Record]) -> dict[str, asyncpg.Record]:
    shard = shard_number(database)
    return {row[0] or pack_id(PREFIX, row[5][0], shard, row[5][1]): row for row in rows}


def _decode_if_sound(stored: bytes) -> Record | None:
    try:
        return decode_record(stored)
    except DECODING_FAULTS:
        return None


def _decoded(rows: dict[str, asyncpg.Record], ids: list[str], *, with_damaged: bool = False) -> list[StoredEvent]:
    """Fails and names the id of a damaged event. Leaving it out would lose it for a shop that polls."""
    records: dict[bytes, Record | None] = {}  # several events may show one
    found = []
    for event_id in ids:
        has_id, seq, endpoints, stored_extra, stored, own = rows[event_id]
        extra, record = decode_extra(stored_extra), records.get(stored)
        if record is None and stored:
            record = records[stored] = _decode_if_sound(stored)
            if record is None and not with_damaged:
                log.error("an event's record cannot be read", id=event_id)
                raise record_unreadable(event_id)
        if has_id:
            merchant, event_type, object_id = own
        elif record:
            event_type = type_in(own[2])
            merchant, object_id = record.subject.merchant, object_of(record, event_type, extra)
        else:  # a damaged shard, which `audit` reports
            merchant, event_type, object_id = "", type_in(own[2]), ""
        found.append(StoredEvent(event_id, merchant, event_type, object_id, seq, endpoints, extra, record))
    return found


async def attempt_page(
    database: Database,
    renderer: WebhookRenderer,
    merchant: str,
    event: str | None,
    endpoint: str | None,
    window: PageWindow,
) -> tuple[list[WebhookAttempt], bool]:
    """`event` and `endpoint` must be known to be the merchant's."""
    index, value = ("event", event) if event else ("endpoint", endpoint) if endpoint else ("merchant", merchant)
    sql = _ATTEMPT_PAGE.format(index=index, direction=window.direction)
    rows = await database.fetch(sql, value, window.above, window.below, window.limit + 1, endpoint)
    found = {row[0]: renderer.attempt(row[0], row[1], row[2], decode_attempt(row[3])) for row in rows}
    ids, has_more = window.cut(list(found))
    return [found[each] for each in ids], has_more


async def endpoint_was_of(database: Database, merchant: str, endpoint_id: str) -> bool:
    """Also true of a deleted one, whose attempts are kept."""
    sql = "SELECT body ->> 'merchant' FROM webhook_endpoints WHERE id = $1"
    return bool(await database.value(sql, endpoint_id) == merchant)
