"""Lists the events that one of a merchant's endpoints has not accepted: those still queued, and those given up."""

from collections.abc import Collection

from msgspec.structs import replace

from gateway.storage.database import Database
from gateway.webhooks import queries
from gateway.webhooks.render import WebhookRenderer
from gateway.wire.pagination import PageWindow
from gateway.wire.webhook_shapes import Event

MAX_BATCH_EVENTS = 2_000  # read at once in search of a rare type, which bounds a request's memory

# Only the direction is filled in. A queue is in order of time due, so this reads all of the merchant's.
_NEAREST = """
WITH own AS (SELECT ARRAY(SELECT id FROM webhook_endpoints WHERE merchant = $1) AS endpoints)
SELECT event FROM deliveries WHERE endpoint = ANY((SELECT endpoints FROM own)::text[]) AND event > $2 AND event < $3
UNION
SELECT event FROM abandoned_deliveries
WHERE endpoint = ANY((SELECT endpoints FROM own)::text[]) AND event > $2 AND event < $3
ORDER BY event {direction} LIMIT $4
"""


async def event_page(
    database: Database, renderer: WebhookRenderer, merchant: str, types: Collection[str], window: PageWindow
) -> tuple[list[Event], bool]:
    found: list[str] = []
    sql, rest, count = _NEAREST.format(direction=window.direction), window, window.limit + 1
    while len(found) <= window.limit:
        ids = [event for (event,) in await database.fetch(sql, merchant, rest.above, rest.below, count)]
        found += [each.id for each in await queries.stored_events(database, ids) if each.type in types]
        if len(ids) < count:
            break
        rest = replace(rest, above=ids[-1]) if window.from_oldest else replace(rest, below=ids[-1])
        count = min(count * 4, MAX_BATCH_EVENTS)
    ids, has_more = window.select(found)
    return await queries.events(database, renderer, ids), has_more
