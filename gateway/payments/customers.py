"""The API's requests about customers and payment methods: read, apply a rule from `rules/customers.py`, commit."""

import contextlib

from msgspec import UNSET

from adapters.link import CardFacts
from gateway.core.errors import Refusal, Unavailable, no_such
from gateway.core.ids import new_id
from gateway.events.objects import Customer, PaymentMethod
from gateway.events.records import CustomerRecord, MethodRecord, Payment, Signal, Source
from gateway.payments.engine import Caller, PaymentEngine
from gateway.payments.lifecycle import Cause
from gateway.payments.rules import customers, sessions
from gateway.payments.store.tables import Commit, scoped
from gateway.storage.changes.copies import copy_changes
from gateway.wire import params as wire

CARDS_GO_TO_THE_CDE = "Card details cannot be sent here. Send them to the CDE's /v1/payment_methods, and use its id."

_TEST_CARD_PREFIX = "pm_card_"
_OPEN_SESSIONS = "SELECT intent FROM checkout_sessions WHERE customer = $1 AND status_key || '' = $2"


class Customers:
    def __init__(self, engine: PaymentEngine) -> None:
        self._engine = engine

    async def customer(self, caller: Caller, customer_id: str, param: str | None = None) -> Customer:
        customer = await caller.shard.customer(caller.merchant.id, customer_id)
        if customer is None or customer.deleted:
            raise no_such("customer", customer_id, param)
        return customer

    async def method(
        self, caller: Caller, method_id: str, param: str | None = None
    ) -> tuple[PaymentMethod, tuple[MethodRecord, ...]]:
        """Returns the method, and any record to commit along with its use: a test card's id creates a new method."""
        if method_id.startswith(_TEST_CARD_PREFIX) and self._engine.settings.mode == "sandbox":
            if card := (await self._engine.cde.test_cards()).get(method_id):
                record = self._new_method(caller, card, wire.MethodUpdate())
                return record.subject, (record,)
        elif method := await caller.shard.method(caller.merchant.id, method_id):
            return method, ()
        raise no_such("payment_method", method_id, param)

    def cardless_method(self, caller: Caller, params: wire.MethodCreate) -> MethodRecord:
        if params.type == "card":
            raise Refusal("parameter_invalid", CARDS_GO_TO_THE_CDE, param="type")
        return self._new_method(caller, None, params)

    async def create_method(self, caller: Caller, params: wire.MethodCreate) -> PaymentMethod:
        return await self._commit_method(caller, self.cardless_method(caller, params))

    async def register_card(
        self, caller: Caller, card: CardFacts, params: wire.MethodUpdate, method_id: str
    ) -> PaymentMethod:
        return await self._commit_method(caller, self._new_method(caller, card, params, method_id))

    async def update_method(self, caller: Caller, method_id: str, params: wire.MethodUpdate) -> PaymentMethod:
        async def once() -> PaymentMethod:
            method, made = await self.method(caller, method_id)
            cause = self._engine.cause(Source.REQUEST, caller)
            return await self._commit_method(caller, customers.edit_method(method, params, cause), *made)

        return await caller.shard.exclusively(method_id, once)

    async def attach(self, caller: Caller, method_id: str, customer_id: str) -> PaymentMethod:
        async def once() -> PaymentMethod:
            method, made = await self.method(caller, method_id)
            await self.customer(caller, customer_id, "customer")
            cause = self._engine.cause(Source.REQUEST, caller)
            return await self._commit_method(caller, customers.attach(method, customer_id, cause), *made)

        return await caller.shard.exclusively(method_id, once)

    async def detach(self, caller: Caller, method_id: str) -> PaymentMethod:
        async def once() -> PaymentMethod:
            method, _ = await self.method(caller, method_id)
            customer = await caller.shard.customer(caller.merchant.id, method.customer or "")
            *others, detached = customers.detach(method, customer, self._engine.cause(Source.REQUEST, caller))
            await self._commit_method(caller, detached, *others)
            await self._copy_retirement(caller)
            return detached.subject

        return await caller.shard.exclusively(method_id, once)

    async def create_customer(self, caller: Caller, params: wire.CustomerCreate) -> Customer:
        if params.test_clock:
            raise no_such("test_clock", params.test_clock, "test_clock")
        customer = Customer(new_id("cus_", self._engine.clock, caller.shard.number), caller.merchant.id, 0)

        async def once() -> Customer:
            if params.payment_method is None:
                return await self._edit_customer(caller, customer, params)
            method, made = await self.method(caller, params.payment_method, "payment_method")
            attached = customers.attach(method, customer.id, self._engine.cause(Source.REQUEST, caller))
            return await self._edit_customer(caller, customer, params, (*made, attached))

        return await caller.shard.exclusively(customer.id, once)

    async def update_customer(self, caller: Caller, customer_id: str, params: wire.CustomerUpdate) -> Customer:
        async def once() -> Customer:
            return await self._edit_customer(caller, await self.customer(caller, customer_id), params)

        return await caller.shard.exclusively(customer_id, once)

    async def delete(self, caller: Caller, customer_id: str) -> Customer:
        async def once() -> Customer:
            customer = await self.customer(caller, customer_id)
            record = customers.delete_customer(customer, self._engine.cause(Source.REQUEST, caller))
            await caller.shard.commit(Commit((record,), await caller.claim_key(customer_id)))
            await self._copy_retirement(caller)
            await self._close_sessions(caller, customer_id)
            return record.subject

        return await caller.shard.exclusively(customer_id, once)

    async def _close_sessions(self, caller: Caller, customer_id: str) -> None:
        """A deleted customer's Checkout Sessions cannot be paid. If this fails, they still expire in their own time."""
        shard, merchant = caller.shard, caller.merchant.id

        def close(payment: Payment, cause: Cause) -> Payment:
            return sessions.cut_short(payment, Signal.DESCRIBED, cause)

        with contextlib.suppress(Unavailable):
            for (intent_id,) in await shard.fetch_unbatched(_OPEN_SESSIONS, customer_id, scoped(merchant, "open")):
                await self._engine.change(shard, merchant, intent_id, self._engine.cause(Source.REQUEST, caller), close)

    async def _copy_retirement(self, caller: Caller) -> None:
        """Copies the removal to the control store before answering, so that no restore of the shard can undo it.

        If that store is down, the scheduler copies it later.
        """
        with contextlib.suppress(Unavailable):
            await copy_changes(self._engine.settings, caller.shard.database, [self._engine.control])

    async def _edit_customer(
        self, caller: Caller, customer: Customer, params: wire.CustomerUpdate, attaching: tuple[MethodRecord, ...] = ()
    ) -> Customer:
        default = None
        if params.invoice_settings is not UNSET and (named := params.invoice_settings.default_payment_method):
            if named == getattr(params, "payment_method", None):
                default = attaching[-1].subject
            else:
                default, _ = await self.method(caller, named, "invoice_settings[default_payment_method]")
        record = customers.edit_customer(customer, params, default, self._engine.cause(Source.REQUEST, caller))
        await caller.shard.commit(Commit((*attaching, record), await caller.claim_key(customer.id)))
        return record.subject

    def _new_method(
        self, caller: Caller, card: CardFacts | None, params: wire.MethodUpdate, method_id: str = ""
    ) -> MethodRecord:
        method_id = method_id or new_id("pm_", self._engine.clock, caller.shard.number)
        cause = self._engine.cause(Source.REQUEST, caller)
        return customers.create_method(method_id, caller.merchant.id, "card" if card else "upi", card, params, cause)

    async def _commit_method(
        self, caller: Caller, record: MethodRecord, *earlier: MethodRecord | CustomerRecord
    ) -> PaymentMethod:
        await caller.shard.commit(Commit((*earlier, record), await caller.claim_key(record.subject.id)))
        return record.subject
