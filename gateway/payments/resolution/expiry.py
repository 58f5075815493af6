"""A shard's timers: expires stale authorizations, abandoned challenges and Checkout Sessions, and purges old keys."""

from gateway.events.records import Payment
from gateway.payments.engine import PaymentEngine
from gateway.payments.idempotency import KEY_LIFETIME_MS
from gateway.payments.lifecycle import Cause
from gateway.payments.rules import expiry, sessions
from gateway.payments.rules.attempts import is_startable
from gateway.payments.store.shard import Shard

CLAIM_MS = 600_000  # if the claimer dies, another takes the intent after this long
KEYS_PER_STATEMENT = 5_000

_CLAIM = f"""
UPDATE intents SET expire_at_ms = $1::bigint + {CLAIM_MS}
WHERE ctid = ANY(ARRAY(
    SELECT ctid FROM intents WHERE expire_at_ms <= $1 ORDER BY expire_at_ms LIMIT $2 FOR UPDATE SKIP LOCKED))
RETURNING merchant, id
"""
# A payment with an open operation keeps its keys. The commit that ends that operation renews its key.
_PURGE_KEYS = """
DELETE FROM idempotency_keys
WHERE ctid = ANY(ARRAY(
    SELECT ctid FROM idempotency_keys WHERE created_ms < $1 AND object_id NOT IN (
        SELECT id FROM intents WHERE inquire_at_ms IS NOT NULL UNION ALL SELECT unnest(intents) FROM calls_in_flight)
    ORDER BY created_ms LIMIT $2))
RETURNING 1
"""


class Expiry:
    def __init__(self, engine: PaymentEngine, shard: Shard) -> None:
        self._engine = engine
        self._shard = shard

    async def claim_due(self, limit: int) -> list[tuple[str, str]]:
        rows = await self._shard.database.fetch(_CLAIM, self._engine.clock.now_ms(), limit)
        return [(merchant, intent_id) for merchant, intent_id in rows]

    async def expire(self, due: tuple[str, str]) -> None:
        def start(payment: Payment, cause: Cause) -> Payment:
            if payment.intent.session and (is_startable(payment.intent) or not payment.operations):
                return sessions.expire_if_due(payment, cause)
            return expiry.expire(payment, self._engine.capabilities(payment), cause)

        await self._engine.start_and_send(self._shard, *due, start)

    async def purge_keys(self) -> bool:
        """Keys are kept twice as long as promised, as a margin for late retries. Returns True if more are due."""
        before_ms = self._engine.clock.now_ms() - 2 * KEY_LIFETIME_MS
        return len(await self._shard.database.fetch(_PURGE_KEYS, before_ms, KEYS_PER_STATEMENT)) == KEYS_PER_STATEMENT
