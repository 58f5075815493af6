"""Lists endpoints and their deliveries across merchants, for the console. Each page is one bounded index scan."""

from collections.abc import Sequence

from msgspec import Struct

from gateway.core.errors import no_such
from gateway.storage.database import Database
from gateway.webhooks.endpoint_store import decode_endpoint
from gateway.webhooks.objects import DeliveryAttempt, Endpoint
from gateway.webhooks.queries import decode_attempt, stored_events

MAX_COUNTED = 1_000  # deliveries waiting for one endpoint. With that many it is plainly down

# Joined to an endpoint `e`, this gives its latest attempt.
_LAST_ATTEMPT = """
LATERAL (
    SELECT id, body AS tried FROM delivery_attempts WHERE endpoint = ANY(ARRAY[e.id])
    ORDER BY endpoint DESC, id DESC LIMIT 1) AS last
"""
_ONE_ENDPOINT = f"""
SELECT body, (SELECT count(*) FROM (SELECT FROM deliveries WHERE endpoint = e.id LIMIT {MAX_COUNTED}) AS waiting),
       last.id, last.tried
FROM (SELECT id, body FROM webhook_endpoints WHERE id = $1) AS e
LEFT JOIN {_LAST_ATTEMPT} ON true
"""
_ALL_ENDPOINTS = f"""
SELECT body, (SELECT count(*) FROM (SELECT FROM deliveries WHERE endpoint = e.id LIMIT {MAX_COUNTED}) AS waiting),
       last.id, last.tried
FROM (SELECT id, body FROM webhook_endpoints WHERE id < $1 AND merchant IS NOT NULL ORDER BY id DESC LIMIT $2) AS e
LEFT JOIN {_LAST_ATTEMPT} ON true
"""
_MERCHANTS_ENDPOINTS = f"""
SELECT body, (SELECT count(*) FROM (SELECT FROM deliveries WHERE endpoint = e.id LIMIT {MAX_COUNTED}) AS waiting),
       last.id, last.tried
FROM (SELECT id, body FROM webhook_endpoints WHERE id < $1 AND merchant = ANY($3::text[])
      ORDER BY id DESC LIMIT $2) AS e
LEFT JOIN {_LAST_ATTEMPT} ON true
"""
_ATTEMPTS = """
SELECT id, event, body FROM delivery_attempts
WHERE endpoint = ANY(ARRAY[$1::text]) AND id < $2 ORDER BY endpoint DESC, id DESC LIMIT $3
"""


class EndpointStatus(Struct, frozen=True):
    endpoint: Endpoint
    waiting: int
    last_id: str | None
    last: DeliveryAttempt | None


class DeliveryRow(Struct, frozen=True):
    id: str
    event: str
    type: str
    owner: str  # the payment or other object whose record the event came from
    attempt: DeliveryAttempt


async def endpoints(shard: Database, merchants: Sequence[str] | None, before: str, limit: int) -> list[EndpointStatus]:
    """Newest first, without those that are deleted."""
    if merchants is None:
        return await _statuses(shard, _ALL_ENDPOINTS, before, limit)
    return await _statuses(shard, _MERCHANTS_ENDPOINTS, before, limit, merchants)


async def endpoint(shard: Database, endpoint_id: str) -> EndpointStatus:
    if not (found := await _statuses(shard, _ONE_ENDPOINT, endpoint_id)):
        raise no_such("webhook_endpoint", endpoint_id)
    return found[0]


async def deliveries(shard: Database, endpoint_id: str, before: str, limit: int) -> list[DeliveryRow]:
    rows = await shard.fetch(_ATTEMPTS, endpoint_id, before, limit)
    about = {
        each.id: (each.type, each.record.subject.id if each.record else each.object_id)
        for each in await stored_events(shard, [event for _, event, _ in rows])
    }
    return [DeliveryRow(name, event, *about[event], decode_attempt(body)) for name, event, body in rows]


async def _statuses(shard: Database, sql: str, *arguments: object) -> list[EndpointStatus]:
    return [
        EndpointStatus(decode_endpoint(body), waiting, last_id, last and decode_attempt(last))
        for body, waiting, last_id, last in await shard.fetch(sql, *arguments)
    ]
