"""The delivery history of a payment's events, for `explain`: every attempt, and what is still queued."""

from msgspec import Struct

from gateway.core.clock import iso
from gateway.core.ids import created_ms
from gateway.storage.database import Database
from gateway.webhooks.history import histories
from gateway.webhooks.queries import decode_attempt
from gateway.wire.webhook_shapes import Fault

_ATTEMPTS = "SELECT id, event, endpoint, body FROM delivery_attempts WHERE event = ANY($1::text[]) ORDER BY id || ''"
_WAITING = """
SELECT event, endpoint, due_ms, body ->> 'disabled' IS NOT NULL
FROM webhook_endpoints JOIN deliveries ON endpoint = webhook_endpoints.id
WHERE merchant = $1 AND event = ANY($2::text[])
"""


class TracedAttempt(Struct, frozen=True):
    id: str
    at: str
    endpoint: str
    url: str
    resent: bool
    response_status: int | None
    failure_reason: Fault | None


class PendingDelivery(Struct, frozen=True):
    endpoint: str
    due_at: str
    endpoint_disabled: bool


class TracedEvent(Struct, frozen=True):
    id: str
    type: str
    object_id: str
    seq: int
    attempts: list[TracedAttempt] = []
    waiting: list[PendingDelivery] = []


async def trace(shard: Database, merchant: str, intent_id: str) -> list[TracedEvent]:
    past = [each for history in (await histories(shard, [intent_id])).values() for each in history.events]
    past.sort(key=lambda each: each.id)
    events = {each.id: TracedEvent(each.id, each.type, each.object_id, each.seq) for each in past}
    for event_id, endpoint, due_ms, disabled in await shard.fetch(_WAITING, merchant, list(events)):
        events[event_id].waiting.append(PendingDelivery(endpoint, iso(due_ms), disabled))
    for attempt_id, event_id, endpoint, body in await shard.fetch(_ATTEMPTS, list(events)):
        attempt, at = decode_attempt(body), iso(created_ms(attempt_id))
        status, fault = attempt.reply.status, attempt.reply.fault
        events[event_id].attempts.append(
            TracedAttempt(attempt_id, at, endpoint, attempt.url, attempt.resent, status, fault)
        )
    return list(events.values())
