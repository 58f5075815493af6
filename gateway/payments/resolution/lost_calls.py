"""Finds the calls whose sender never committed an outcome, as after a crash, and records each as `unknown`.

That record sets the payment's inquiry timer. Until it is committed, the call stays in `calls_in_flight`.
"""

from gateway.core.clock import real_ms
from gateway.events.records import Payment, Source
from gateway.payments.engine import PaymentEngine
from gateway.payments.lifecycle import Cause
from gateway.payments.rules import outcomes
from gateway.payments.store.shard import Shard

CLAIM_MS = 5_000  # if the claimer dies or cannot commit, the call is claimed again after this long
ROWS_PER_CLAIM = 2_000  # at four claims a second, enough for the batches of sixty workers
CALLS_PER_CLAIM = 30_000  # about a tenth of a second's work, however long the resolver has been away

_CLAIM = f"""
WITH due AS (
    SELECT ctid, due_real_ms, cardinality(seqs) AS calls FROM calls_in_flight
    WHERE due_real_ms <= $1 ORDER BY due_real_ms LIMIT {ROWS_PER_CLAIM} FOR UPDATE SKIP LOCKED
), taken AS (
    DELETE FROM calls_in_flight WHERE ctid = ANY(ARRAY(
        SELECT ctid FROM (SELECT ctid, sum(calls) OVER (ORDER BY due_real_ms, ctid) FROM due) AS running
        WHERE sum <= {CALLS_PER_CLAIM}))
    RETURNING *
), lost AS (
    SELECT due_real_ms, intent, seq, row_number() OVER (ORDER BY due_real_ms) <= $2 AS claimed
    FROM taken, unnest(intents, seqs) AS call (intent, seq)
    WHERE (SELECT true FROM log WHERE object_id = call.intent AND log.seq = call.seq + 1) IS NULL
), kept AS (
    INSERT INTO calls_in_flight
    SELECT CASE WHEN claimed THEN $1 + {CLAIM_MS} ELSE due_real_ms END, ARRAY[intent], ARRAY[seq] FROM lost
)
SELECT intent FROM lost WHERE claimed
"""


class LostCalls:
    def __init__(self, engine: PaymentEngine, shard: Shard) -> None:
        self._engine = engine
        self._shard = shard

    async def claim_due(self, limit: int) -> list[str]:
        return [intent_id for (intent_id,) in await self._shard.database.fetch(_CLAIM, real_ms(), limit)]

    async def record(self, intent_id: str) -> None:
        engine = self._engine

        def decide(payment: Payment, cause: Cause) -> Payment:
            for operation in payment.operations:
                # If its provider has left the settings it still needs its timer, by which it is counted as pending.
                provider = engine.providers.get(operation.provider)
                capabilities = provider.capabilities if provider else None
                updated = outcomes.apply_lost_call(payment, operation.id, capabilities, cause, engine.limits)
                if updated.signals:  # the inquiry that follows deals with any other
                    return updated
            return payment

        if isinstance(found := await self._shard.current(intent_id), Payment):
            await engine.change(self._shard, found.intent.merchant, intent_id, engine.cause(Source.INQUIRY), decide)
