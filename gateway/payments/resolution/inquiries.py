"""Asks providers about what is pending: on a timer with backoff, and when a buyer comes back from a challenge."""

import asyncio

from msgspec.structs import replace

from adapters.vocabulary import DEADLINE_MS, Call, Outcome, Step
from gateway.core.clock import real_ms
from gateway.events.objects import Operation, State
from gateway.events.records import Payment, Source
from gateway.payments.cde import call_for
from gateway.payments.lifecycle import Cause
from gateway.payments.plane import Decide, Plane
from gateway.payments.rules import holds, outcomes
from gateway.payments.rules.operations import open_operations
from gateway.payments.store.shard import Shard

MAX_BACKOFF_MS = 3_600_000

# The wait grows with the age of the question, so no count of tries has to be kept.
_CLAIM = f"""
UPDATE intents SET inquire_at_ms = $1::bigint + least(greatest(($1 - pending_since_ms) / 2, $2), {MAX_BACKOFF_MS})
WHERE ctid = ANY(ARRAY(
    SELECT ctid FROM intents WHERE inquire_at_ms <= $1 ORDER BY inquire_at_ms LIMIT $3 FOR UPDATE SKIP LOCKED))
RETURNING merchant, id
"""


class Inquiries:
    def __init__(self, plane: Plane, shard: Shard) -> None:
        self._plane = plane
        self._shard = shard
        self._first_inquiry_ms = int(plane.limits.first_inquiry_s * 1_000)

    async def claim_due(self, limit: int) -> list[tuple[str, str]]:
        rows = await self._shard.database.fetch(_CLAIM, self._plane.clock.now_ms(), self._first_inquiry_ms, limit)
        return [(merchant, intent_id) for merchant, intent_id in rows]

    async def follow_up(self, due: tuple[str, str]) -> None:
        payment = await self._plane.read(self._shard, *due)
        pending = [each for each in open_operations(payment) if not outcomes.is_in_flight(each, real_ms())]
        await asyncio.gather(*(self._ask(payment, operation) for operation in pending))

    async def buyer_returned(self, payment: Payment, attempt: Operation, fields: dict[str, str]) -> Payment:
        """Nothing that the browser brings is believed: it is handed to the provider, whose answer is."""
        if attempt.state is not State.WAITING:
            return payment
        if Step.RESUME not in self._plane.capabilities(payment).steps:
            return await self._ask(payment, attempt)
        call = replace(self._call(payment, attempt), step=Step.RESUME, fields=fields)
        result = await self._plane.cde.operate(call)
        limits = self._plane.limits
        return await self._change(payment, lambda now, cause: outcomes.hear(now, attempt.id, result, cause, limits))

    async def _ask(self, payment: Payment, operation: Operation) -> Payment:
        capabilities, limits = self._plane.capabilities(payment), self._plane.limits
        if operation.state is State.SENDING:
            payment = await self._change(
                payment, lambda now, cause: outcomes.sender_died(now, operation.id, capabilities, cause, limits)
            )
            operation = payment.operation(operation.id)
            if operation.state not in (State.UNKNOWN, State.WAITING):
                return payment
        asked_ms = self._plane.clock.now_ms()
        if not capabilities.inquiry:
            return await self._change(
                payment, lambda now, cause: holds.abandon_if_final(now, self._plane.capabilities(now), asked_ms, cause)
            )
        result = await self._plane.cde.inquire(self._call(payment, operation))
        if result.outcome is Outcome.UNKNOWN:
            return payment

        def decide(now: Payment, cause: Cause) -> Payment:
            return outcomes.hear_inquiry(now, operation.id, result, capabilities, asked_ms, cause, limits)

        return await self._change(payment, decide)

    def _call(self, payment: Payment, operation: Operation) -> Call:
        call = call_for(payment, operation, self._plane.capabilities(payment))
        return replace(call, deadline_ms=real_ms() + DEADLINE_MS)

    async def _change(self, payment: Payment, decide: Decide) -> Payment:
        intent = payment.intent
        cause = self._plane.cause(Source.INQUIRY)
        return await self._plane.change(self._shard, intent.merchant, intent.id, cause, decide)
