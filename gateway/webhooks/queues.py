"""One shard's delivery queues in PostgreSQL: reads what waits for each endpoint, and stores each attempt's result."""

import msgspec
from msgspec import Struct
from msgspec.structs import replace
from prometheus_client import Counter

from gateway.core.clock import Clock
from gateway.core.ids import created_ms
from gateway.core.logs import log
from gateway.storage.database import Database
from gateway.storage.locks import end_transaction_if_frozen
from gateway.webhooks import event_store, queries
from gateway.webhooks.endpoint_store import decode_endpoint
from gateway.webhooks.event_types import ENDPOINT_DISABLED
from gateway.webhooks.objects import DeliveryAttempt, Endpoint, EventExtra
from gateway.webhooks.render import WebhookRenderer

PAGE_ROWS = 5_000

BodyKey = tuple[str, str | None]  # an event's id, and the `api_version` of an endpoint that it goes to

# One probe of the index for each endpoint that has a delivery waiting, and none for any other.
_WAITING = """
WITH RECURSIVE heads AS (
    (SELECT endpoint, due_ms FROM deliveries WHERE endpoint > $1 ORDER BY endpoint, due_ms LIMIT 1)
    UNION ALL
    SELECT next.* FROM heads, LATERAL (
        SELECT endpoint, due_ms FROM deliveries WHERE endpoint > heads.endpoint ORDER BY endpoint, due_ms LIMIT 1) next
)
SELECT * FROM heads LIMIT $2
"""
_PEEK = """
SELECT (SELECT body FROM webhook_endpoints WHERE id = wanted.endpoint),
       ARRAY(SELECT json_build_array(id, due_ms, event, tries, first_tried_ms, resent) FROM deliveries
             WHERE endpoint = wanted.endpoint ORDER BY due_ms, id LIMIT wanted.count)
FROM unnest($1::text[], $2::integer[]) AS wanted (endpoint, count)
"""
# Safe to run twice: the first run moves or removes the row, whose key includes when it was due. Rows are reached by
# ctid, because a join that was planned while the queues were empty would walk all of them.
_STORE_ATTEMPTS = """
WITH tried AS (
    SELECT * FROM unnest($1::text[], $2::text[], $3::text[], $4::text[], $5::json[], $6::bigint[], $7::bigint[],
                         $8::bigint[], $9::bigint[], $10::bigint[])
        AS tried (id, merchant, endpoint, event, body, delivery, due_ms, first_tried_ms, next_ms, succeeded_ms)
), found AS MATERIALIZED (
    SELECT next_ms, first_tried_ms, (
        SELECT ctid FROM deliveries WHERE (endpoint, due_ms, id) = (tried.endpoint, tried.due_ms, tried.delivery)
    ) AS place FROM tried
), kept AS (
    INSERT INTO delivery_attempts SELECT id, merchant, endpoint, event, body FROM tried ON CONFLICT DO NOTHING
), ended AS (
    DELETE FROM deliveries WHERE ctid = ANY(ARRAY(SELECT place FROM found WHERE next_ms IS NULL))
), put_off AS (
    UPDATE deliveries SET due_ms = next_ms, first_tried_ms = found.first_tried_ms, tries = tries + 1
    FROM found WHERE ctid = ANY(ARRAY(SELECT place FROM found WHERE next_ms IS NOT NULL)) AND ctid = place
)
UPDATE webhook_endpoints SET well_ms = greatest(well_ms, (SELECT max(succeeded_ms) FROM tried))
WHERE id = ANY(ARRAY(SELECT DISTINCT endpoint FROM tried WHERE succeeded_ms IS NOT NULL))
"""
_ABANDON = "INSERT INTO abandoned_deliveries SELECT * FROM unnest($1::text[], $2::text[]) ON CONFLICT DO NOTHING"
_MADE_GOOD = """
DELETE FROM abandoned_deliveries WHERE (endpoint, event) IN (SELECT * FROM unnest($1::text[], $2::text[]))
"""
_DISCARD = """
DELETE FROM deliveries WHERE ctid = ANY(ARRAY(SELECT ctid FROM deliveries WHERE endpoint = $1 LIMIT $2))
"""
_HOLD = "UPDATE deliveries SET due_ms = $4 WHERE (endpoint, due_ms, id) = ($1, $2, $3)"
_HELD = Counter("tillgate_webhook_deliveries_held", "Times that a delivery waited because its record cannot be read")
_DISABLED = Counter("tillgate_webhook_endpoints_disabled", "Endpoints disabled for failing too long")


class Delivery(Struct, frozen=True, array_like=True, gc=False):
    id: int
    due_ms: int
    event: str
    tries: int
    first_tried_ms: int | None
    resent: bool


class AttemptResult(Struct, frozen=True, gc=False):
    id: str
    endpoint: Endpoint
    delivery: Delivery
    first_tried_ms: int
    attempt: DeliveryAttempt


_decode_delivery = msgspec.json.Decoder(Delivery).decode


class Queues:
    def __init__(self, shard: int, database: Database, renderer: WebhookRenderer, clock: Clock) -> None:
        self.shard = shard
        self._database = database
        self._renderer = renderer
        self._clock = clock

    async def waiting(self) -> dict[str, int]:
        """Each endpoint with a delivery waiting, and when its first is due."""
        found: dict[str, int] = {}
        while rows := await self._database.fetch(_WAITING, next(reversed(found), ""), PAGE_ROWS):
            found.update((endpoint, due_ms) for endpoint, due_ms in rows)
        return found

    async def peek(self, counts: dict[str, int]) -> list[tuple[Endpoint, list[Delivery]]]:
        """Reads so many deliveries from the front of each endpoint's queue, whether or not they are due."""
        rows = await self._database.fetch(_PEEK, list(counts), list(counts.values()))
        return [(decode_endpoint(body), [_decode_delivery(each) for each in front]) for body, front in rows if body]

    async def bodies(self, wanted: set[BodyKey]) -> dict[BodyKey, bytes]:
        """An event is left out while the record that it shows cannot be read."""
        events = await queries.stored_events(self._database, {event_id for event_id, _ in wanted}) if wanted else []
        readable = {each.id: each for each in events if each.record or each.extra.shown}
        return {
            (event_id, api_version): msgspec.json.encode(self._renderer.event(readable[event_id], api_version))
            for event_id, api_version in wanted
            if event_id in readable
        }

    async def hold(self, endpoint_id: str, delivery: Delivery, until_ms: int) -> None:
        """Postpones a delivery. That counts as no attempt, so it never causes the delivery to be given up."""
        await self._database.fetch(_HOLD, endpoint_id, delivery.due_ms, delivery.id, until_ms)
        _HELD.inc()
        log.error("delivery held: its event's record cannot be read", endpoint=endpoint_id, id=delivery.event)

    async def discard_some(self, endpoint_id: str) -> None:
        await self._database.fetch(_DISCARD, endpoint_id, PAGE_ROWS)

    async def store_attempts(self, batch: list[AttemptResult]) -> None:
        # These come first, so that no crash can come between a delivery's leaving the queue and what follows from it.
        abandoned = [each for each in batch if each.attempt.reply.fault and each.attempt.next_ms is None]
        for each in {e.endpoint.id: e for e in abandoned}.values():
            await self._disable_if_failing(each.endpoint.id, each.first_tried_ms)
        made_good = [each for each in batch if each.delivery.resent and not each.attempt.reply.fault]
        for sql, ended in ((_ABANDON, abandoned), (_MADE_GOOD, made_good)):
            if ended:
                await self._database.fetch(sql, [e.endpoint.id for e in ended], [e.delivery.event for e in ended])
        rows = [
            (
                *(each.id, each.endpoint.merchant, each.endpoint.id, each.delivery.event, each.attempt),
                *(each.delivery.id, each.delivery.due_ms, each.first_tried_ms, each.attempt.next_ms),
                None if each.attempt.reply.fault else created_ms(each.id),
            )
            for each in batch
        ]
        await self._database.fetch(_STORE_ATTEMPTS, *zip(*rows, strict=True))

    async def _disable_if_failing(self, endpoint_id: str, since_ms: int) -> None:
        """Disables an endpoint that has accepted nothing in all the time for which one delivery was retried."""
        now_ms = self._clock.now_ms()
        async with self._database.transaction() as connection:
            # Should this process freeze, the one that takes over must not wait for these locks.
            await end_transaction_if_frozen(connection, event_store.STALLED_AFTER_S)
            sql = "SELECT body FROM webhook_endpoints WHERE id = $1 AND well_ms <= $2 FOR UPDATE"
            body = await connection.fetchval(sql, endpoint_id, since_ms)
            if body is None or (endpoint := decode_endpoint(body)).disabled or endpoint.deleted:
                return
            endpoint = replace(endpoint, disabled="deliveries_failing", notices=endpoint.notices + 1)
            await connection.execute("UPDATE webhook_endpoints SET body = $2 WHERE id = $1", endpoint_id, endpoint)
            shown = EventExtra(shown=msgspec.to_builtins(self._renderer.endpoint(endpoint)))
            notice = event_store.NewEvent(
                now_ms, endpoint.merchant, ENDPOINT_DISABLED, endpoint_id, endpoint.notices, shown
            )
            head = await event_store.read_head(connection, lock=True)
            await event_store.append(connection, self.shard, head, [notice], {}, now_ms)
        _DISABLED.inc()
        log.warning("webhook endpoint disabled", endpoint=endpoint_id, merchant=endpoint.merchant)
