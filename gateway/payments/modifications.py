"""A merchant's requests after an attempt: capture, cancel or void, refund, and answer a dispute (a chargeback)."""

from msgspec import UNSET
from msgspec.structs import asdict

from gateway.core.errors import Refusal, no_such
from gateway.core.params import invalid, missing
from gateway.events.records import Payment
from gateway.payments.engine import Caller, Decide, PaymentEngine
from gateway.payments.lifecycle import Cause
from gateway.payments.queries import intent_of
from gateway.payments.rules import captures, disputes, refunds, voids
from gateway.wire import params as wire


class Modifications:
    def __init__(self, engine: PaymentEngine) -> None:
        self._engine = engine

    async def capture(self, caller: Caller, intent_id: str, params: wire.Capture) -> Payment:
        def start(payment: Payment, cause: Cause) -> Payment:
            captures.check_capturable(payment)
            return captures.capture(payment, params, self._engine.capabilities(payment), cause)

        return await self._run(caller, intent_id, start)

    async def cancel(self, caller: Caller, intent_id: str, params: wire.Cancel) -> Payment:
        def start(payment: Payment, cause: Cause) -> Payment:
            if voids.needs_void(payment):
                return voids.void(payment, params.cancellation_reason, self._engine.capabilities(payment), cause)
            return voids.cancel(payment, params.cancellation_reason, cause)

        return await self._run(caller, intent_id, start)

    async def refund(self, caller: Caller, params: wire.RefundCreate) -> Payment:
        if params.charge is not UNSET:
            intent_id = await intent_of(caller, "charge", params.charge, "charge")
            if params.payment_intent not in (UNSET, intent_id):
                raise invalid("payment_intent", "the charge's own, or left out")
        elif params.payment_intent is UNSET:
            raise missing("payment_intent")
        else:
            intent_id = params.payment_intent
            if not intent_id.startswith("pi_"):
                raise no_such("payment_intent", intent_id, "payment_intent")

        def start(payment: Payment, cause: Cause) -> Payment:
            refunds.check_refundable(payment)
            return refunds.start(payment, params, self._engine.capabilities(payment), cause)

        try:
            return await self._run(caller, intent_id, start)
        except Refusal as refusal:
            if refusal.status == 404:  # the intent is named in a parameter, not in the path
                raise no_such("payment_intent", intent_id, "payment_intent") from None
            raise

    async def refund_charge(self, caller: Caller, charge_id: str, params: wire.ChargeRefund) -> Payment:
        await intent_of(caller, "charge", charge_id)  # a 404, since the path names it
        return await self.refund(caller, wire.RefundCreate(charge=charge_id, **asdict(params)))

    async def describe_refund(self, caller: Caller, refund_id: str, params: wire.Annotating) -> Payment:
        def start(payment: Payment, cause: Cause) -> Payment:
            return refunds.describe(payment, refund_id, params, cause)

        return await self._run(caller, await intent_of(caller, "refund", refund_id), start)

    async def update_dispute(self, caller: Caller, dispute_id: str, params: wire.DisputeUpdate) -> Payment:
        def start(payment: Payment, cause: Cause) -> Payment:
            return disputes.update_evidence(payment, dispute_id, params, self._engine.capabilities(payment), cause)

        return await self._run(caller, await intent_of(caller, "dispute", dispute_id), start)

    async def concede_dispute(self, caller: Caller, dispute_id: str) -> Payment:
        def start(payment: Payment, cause: Cause) -> Payment:
            return disputes.concede(payment, dispute_id, self._engine.capabilities(payment), cause)

        return await self._run(caller, await intent_of(caller, "dispute", dispute_id), start)

    async def _run(self, caller: Caller, intent_id: str, start: Decide) -> Payment:
        return await self._engine.start_and_send(caller.shard, caller.merchant.id, intent_id, start, caller)
