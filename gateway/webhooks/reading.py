"""Finds and lists events and delivery attempts. Each page is a bounded walk of an index, however deep it lies.

`= ANY(ARRAY[...])` keeps a column in the sort order, so that only the index that is meant can give that order.
"""

from collections.abc import Iterable
from typing import Protocol

import msgspec

from gateway.events.records import decode_record
from gateway.storage.database import Database
from gateway.webhooks.objects import Attempt, Extra
from gateway.webhooks.showing import Showing
from gateway.wire.webhook_shapes import Event, WebhookAttempt

_EVENTS = """
SELECT merchant, id, type, object_id, seq, endpoints, extra,
       (SELECT record FROM records WHERE records.object_id = events.owner AND records.seq = events.owner_seq)
FROM events WHERE id = ANY($1::text[])
"""
_NO_EXTRA = Extra()
_decode_extra = msgspec.json.Decoder(Extra).decode
decode_attempt = msgspec.json.Decoder(Attempt).decode


class Window(Protocol):
    """The ids that a page may hold, both ends excluded, and the end from which it is filled."""

    @property
    def above(self) -> str: ...
    @property
    def below(self) -> str: ...
    @property
    def limit(self) -> int: ...
    @property
    def from_oldest(self) -> bool: ...
    def cut(self, nearest_first: list[str]) -> tuple[list[str], bool]: ...


async def events(database: Database, show: Showing, ids: Iterable[str], merchant: str | None) -> dict[str, Event]:
    """Given a merchant, another's events are as good as absent."""
    return {
        event_id: show.event(
            event_id,
            type,
            object_id,
            seq,
            endpoints,
            _decode_extra(extra) if extra else _NO_EXTRA,
            record and decode_record(record),
        )
        for whose, event_id, type, object_id, seq, endpoints, extra, record in await database.fetch(_EVENTS, list(ids))
        if merchant in (None, whose)
    }


async def event_page(
    database: Database, show: Showing, merchant: str, types: Iterable[str], window: Window
) -> tuple[list[Event], bool]:
    """Merges each type's nearest events, so that a rare type is found as quickly as a common one."""
    way = "ASC" if window.from_oldest else "DESC"
    rows = await database.fetch(
        f"""SELECT id FROM unnest($2::text[]) AS wanted (type), LATERAL (
                SELECT id FROM events
                WHERE merchant = $1 AND type = ANY(ARRAY[wanted.type]) AND id > $3 AND id < $4 AND seq > 0
                ORDER BY type {way}, id {way} LIMIT $5) AS nearest
            ORDER BY id {way} LIMIT $5""",
        *(merchant, list(types), window.above, window.below, window.limit + 1),
    )
    ids, has_more = window.cut([row[0] for row in rows])
    found = await events(database, show, ids, merchant)
    return [found[each] for each in ids], has_more


async def attempt_page(
    database: Database, show: Showing, merchant: str, event: str | None, endpoint: str | None, window: Window
) -> tuple[list[WebhookAttempt], bool]:
    """`event` and `endpoint` must be known to be the merchant's."""
    index, value = ("event", event) if event else ("endpoint", endpoint) if endpoint else ("merchant", merchant)
    way = "ASC" if window.from_oldest else "DESC"
    rows = await database.fetch(
        f"""SELECT id, endpoint, event, body FROM delivery_attempts
            WHERE {index} = ANY(ARRAY[$1::text]) AND id > $2 AND id < $3 AND coalesce(endpoint = $5, true)
            ORDER BY {index} {way}, id {way} LIMIT $4""",
        *(value, window.above, window.below, window.limit + 1, endpoint),
    )
    found = {row[0]: show.attempt(row[0], row[1], row[2], decode_attempt(row[3])) for row in rows}
    ids, has_more = window.cut(list(found))
    return [found[each] for each in ids], has_more


async def endpoint_was_of(database: Database, merchant: str, endpoint_id: str) -> bool:
    """Also true of a deleted one, whose attempts are kept."""
    sql = "SELECT body ->> 'merchant' FROM webhook_endpoints WHERE id = $1"
    return bool(await database.value(sql, endpoint_id) == merchant)
