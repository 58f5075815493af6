"""Status inquiries about open operations: on a timer with backoff, and when a buyer returns from a challenge."""

import asyncio

from msgspec.structs import replace

from adapters.vocabulary import DEADLINE_MS, Call, Outcome, Step, Usage
from gateway.core.clock import real_ms
from gateway.events.objects import Operation, State
from gateway.events.records import Payment, Source
from gateway.payments.cde import call_for
from gateway.payments.engine import Decide, PaymentEngine
from gateway.payments.lifecycle import Cause
from gateway.payments.rules import expiry, outcomes
from gateway.payments.rules.operations import may_roll_forward, open_operations
from gateway.payments.store.shard import Shard

MAX_BACKOFF_MS = 3_600_000

# The backoff grows with the age of the open operation, so no count of tries has to be stored.
_CLAIM = f"""
UPDATE intents SET inquire_at_ms = $1::bigint + least(greatest(($1 - pending_since_ms) / 2, $2), {MAX_BACKOFF_MS})
WHERE ctid = ANY(ARRAY(
    SELECT ctid FROM intents WHERE inquire_at_ms <= $1 ORDER BY inquire_at_ms LIMIT $3 FOR UPDATE SKIP LOCKED))
RETURNING merchant, id
"""


class Inquiries:
    def __init__(self, engine: PaymentEngine, shard: Shard) -> None:
        self._engine = engine
        self._shard = shard
        self._first_inquiry_ms = int(engine.limits.first_inquiry_s * 1_000)

    async def claim_due(self, limit: int) -> list[tuple[str, str]]:
        rows = await self._shard.database.fetch(_CLAIM, self._engine.clock.now_ms(), self._first_inquiry_ms, limit)
        return [(merchant, intent_id) for merchant, intent_id in rows]

    async def follow_up(self, due: tuple[str, str]) -> None:
        payment = await self._engine.read(self._shard, *due)
        pending = [each for each in open_operations(payment) if not outcomes.is_in_flight(each, real_ms())]
        await asyncio.gather(*(self._inquire(payment, operation) for operation in pending))

    async def buyer_returned(self, payment: Payment, attempt: Operation, fields: dict[str, str]) -> Payment:
        """The browser's `fields` are not trusted. They go to the provider, and only its answer counts."""
        asking = self._shard.lock(attempt.id)
        if asking.locked():  # reloading the page must not flood the provider
            return payment
        async with asking:
            if attempt.state is State.SUCCEEDED and attempt.usage is Usage.SAVING and attempt.network_ref is None:
                return await self._inquire(payment, attempt)  # a callback came first, without the card scheme's id
            # Resuming can complete the payment, so it must not be done while the attempt is being voided.
            if attempt.state in (State.WAITING, State.UNKNOWN) and not open_operations(payment, Step.VOID):
                return await self._resume(payment, attempt, fields)
        return payment

    async def _resume(self, payment: Payment, attempt: Operation, fields: dict[str, str]) -> Payment:
        if Step.RESUME not in self._engine.capabilities(payment).steps:
            return await self._inquire(payment, attempt)
        call = replace(self._call(payment, attempt), step=Step.RESUME, fields=fields)
        result, limits = await self._engine.cde.operate(call), self._engine.limits
        return await self._change(
            payment, lambda now, cause: outcomes.apply_resume_result(now, attempt.id, result, cause, limits)
        )

    async def _inquire(self, payment: Payment, operation: Operation) -> Payment:
        capabilities, limits = self._engine.capabilities(payment), self._engine.limits
        if operation.state is State.SENDING:
            payment = await self._change(
                payment, lambda now, cause: outcomes.apply_lost_call(now, operation.id, capabilities, cause, limits)
            )
            operation = payment.operation(operation.id)
            if operation.state not in (State.UNKNOWN, State.WAITING):
                return payment
        asked_ms = self._engine.clock.now_ms()
        result = await self._engine.cde.inquire(self._call(payment, operation)) if capabilities.inquiry else None
        if result is None or result.outcome is Outcome.UNKNOWN:
            if operation.resubmitting:
                return await self._change(
                    payment,
                    lambda now, cause: outcomes.expire_resubmission(now, operation.id, capabilities, cause, limits),
                )
            return await self._apply_expiry(
                payment, lambda now, cause: expiry.on_no_answer(now, operation.id, capabilities, cause, limits)
            )
        if result.outcome is Outcome.NOT_FOUND and may_roll_forward(operation, capabilities):
            return await self._apply_expiry(
                payment, lambda now, cause: expiry.on_not_found(now, operation.id, capabilities, cause)
            )

        def decide(now: Payment, cause: Cause) -> Payment:
            return outcomes.apply_inquiry_result(now, operation.id, result, capabilities, asked_ms, cause, limits)

        return await self._change(payment, decide)

    def _call(self, payment: Payment, operation: Operation) -> Call:
        call = call_for(payment, operation, self._engine.capabilities(payment))
        return replace(call, deadline_ms=real_ms() + DEADLINE_MS)

    async def _apply_expiry(self, payment: Payment, start: Decide) -> Payment:
        return await self._engine.start_and_send(self._shard, payment.intent.merchant, payment.intent.id, start)

    async def _change(self, payment: Payment, decide: Decide) -> Payment:
        intent = payment.intent
        cause = self._engine.cause(Source.INQUIRY)
        return await self._engine.change(self._shard, intent.merchant, intent.id, cause, decide)
