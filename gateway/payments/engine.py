"""Runs the pure rules against a shard: read a payment, apply a rule, commit the next version, call the provider."""

from collections.abc import Awaitable, Callable
from functools import partial

from msgspec import Struct
from msgspec.structs import replace
from prometheus_client import Counter

from adapters.interface import Capabilities
from adapters.registry import connected_providers
from adapters.vocabulary import Result
from gateway.core.clock import Clock
from gateway.core.errors import Refusal, Unavailable, no_such
from gateway.core.ids import shard_of
from gateway.core.logs import log
from gateway.core.settings import Settings
from gateway.events.objects import OPEN_STATES, Operation
from gateway.events.records import MethodRecord, Payment, PaymentRecord, Record, Signal, Source
from gateway.merchants.merchant import Merchant
from gateway.payments.cde import CdeClient, call_for
from gateway.payments.lifecycle import Cause
from gateway.payments.rules import customers, outcomes, sessions
from gateway.payments.rules.operations import latest_attempt
from gateway.payments.store.current import earlier_parts
from gateway.payments.store.shard import Shard, StaleVersion
from gateway.payments.store.tables import Commit, KeyRow
from gateway.storage.database import Database

Decide = Callable[[Payment, Cause], Payment]

_REQUEST, _RESPONSE = Source.REQUEST, Source.RESPONSE
_IGNORED = Counter("tillgate_ignored_transitions", "Word that contradicted a payment's state", ["source"])


class NotLeased(Exception):
    """Redis did not give this request the lease on its idempotency key, so it must not commit yet."""


class Caller(Struct, gc=False):
    """The context of one API request: its merchant, its shard and its idempotency key."""

    merchant: Merchant
    shard: Shard
    request: str
    release_slot: Callable[[], None] = lambda: None  # frees its admission slot; call it before a long wait
    idempotency_key: str | None = None
    digest: bytes | None = None
    fingerprint: bytes = b""
    lease: Awaitable[object] | None = None  # resolves to None if Redis grants it. Reads go on meanwhile
    key: KeyRow | None = None  # set by `claim_key`

    async def claim_key(self, object_id: str) -> KeyRow | None:
        """Waits for the lease, and returns the key's row to commit. Until then a request must have no effects."""
        if self.lease is not None and await self.lease is not None:
            raise NotLeased
        if self.digest is not None and self.key is None:
            self.key = KeyRow(self.digest, self.fingerprint, object_id, self.request)
        elif self.key is not None:
            self.key.object_id = object_id  # a retried create has a new id
        return self.key


class PaymentEngine:
    """What every change to a payment needs: the shards, the clock, the providers and the link to the CDE."""

    def __init__(
        self, settings: Settings, clock: Clock, control: Database, shards: list[Shard], cde: CdeClient
    ) -> None:
        self.settings = settings
        self.limits = settings.payments
        self.clock = clock
        self.control = control
        self.shards = shards
        self.cde = cde
        self.providers = connected_providers(settings)

    def cause(self, source: Source, caller: Caller | None = None, evidence: str | None = None) -> Cause:
        at_us = self.clock.now_us()
        at_ms = at_us // 1_000
        real_ms = at_ms - self.clock.offset_ms
        if caller is None:
            return Cause(source, at_us, at_ms, real_ms, evidence=evidence)
        return Cause(source, at_us, at_ms, real_ms, caller.request, caller.idempotency_key)

    def shard(self, number: int) -> Shard:
        if number >= len(self.shards):
            raise Unavailable(f"shard {number} is not in this process's settings")
        return self.shards[number]

    def capabilities(self, payment: Payment) -> Capabilities:
        """The capabilities of the provider that has the payment's latest attempt."""
        return self.capabilities_of(latest_attempt(payment).provider)

    def capabilities_of(self, provider: str) -> Capabilities:
        if provider not in self.providers:
            raise Unavailable(f"provider {provider} is no longer in the settings")
        return self.providers[provider].capabilities

    async def locate(self, part_id: str) -> tuple[Shard, str, str] | None:
        """Finds the shard, merchant and intent of an operation from its id, which is all that a provider echoes."""
        number = shard_of(part_id)
        if number is None or number >= len(self.shards):
            return None
        owner = await self.shards[number].owner_of(part_id)
        return owner and (self.shards[number], *owner)

    async def read(self, shard: Shard, merchant: str, intent_id: str) -> Payment:
        payment = await shard.payment(merchant, intent_id)
        if payment is None:
            raise no_such("setup_intent" if intent_id.startswith("seti_") else "payment_intent", intent_id)
        return payment

    async def commit(
        self,
        shard: Shard,
        before: Payment,
        after: Payment,
        cause: Cause,
        *,
        key: KeyRow | None = None,
        callback_event: str | None = None,
        also: tuple[Record, ...] = (),
    ) -> Payment:
        """Commits `after` as the next version. Raises StaleVersion if `before` is no longer the latest."""
        if after.intent.session is not None:
            after, also = await self._follow_session(shard, before, after, cause, also)
        if before.intent.seq and cause.source is _REQUEST and len(after.operations) > len(before.operations):
            await shard.blocks.require_none(before.intent, after.operations[-1])
        operations, pending_since_ms = [], None
        for each in after.operations:
            if each not in before.operations:
                operations.append(each)
            if each.state in OPEN_STATES and (pending_since_ms is None or each.since_ms < pending_since_ms):
                pending_since_ms = each.since_ms
        if not operations and cause.request:
            # A callback overtook the reply. An idempotent replay is rendered from this request's own records, so this
            # one must hold the operation even though it has not changed.
            operations = [each for each in after.operations if each.request == cause.request]
        intent = replace(after.intent, seq=before.intent.seq + 1, pending_since_ms=pending_since_ms)
        record = PaymentRecord(
            after.signals,
            intent,
            tuple(operations),
            after.disputes and tuple([each for each in after.disputes if each not in before.disputes]),
            after.note,
            source=cause.source,
            at_ms=cause.at_ms,
            request=cause.request,
            idempotency_key=cause.idempotency_key,
            evidence=cause.evidence,
        )
        if intent.setup_future_usage and customers.has_new_card_approval(before, after):
            also = (*also, *await self._save_card(shard, after, cause))
        is_whole = len(operations) == len(after.operations) and not after.disputes
        elsewhere = () if is_whole else earlier_parts(before, record)
        committed = Payment(intent, after.operations, after.disputes, earlier_parts=elsewhere)
        commit = Commit((*also, record) if also else (record,), key, callback_event, (before, committed))
        await shard.commit(commit, wait_out_outage=cause.source is _RESPONSE)
        if after.note is not None:
            _IGNORED.labels(cause.source).inc()
            log.warning("ignored_transition", intent=intent.id, source=cause.source, note=after.note)
        return committed

    async def _follow_session(
        self, shard: Shard, before: Payment, after: Payment, cause: Cause, also: tuple[Record, ...]
    ) -> tuple[Payment, tuple[Record, ...]]:
        after = sessions.follow(before, after, cause, self.limits)
        if Signal.SESSION_COMPLETED not in after.signals:
            return after, also
        intent = after.intent
        customer = await shard.customer(intent.merchant, intent.customer) if intent.customer else None
        after, record = sessions.record_buyer(after, customer, cause)
        return after, (*also, record) if record else also

    async def _save_card(self, shard: Shard, payment: Payment, cause: Cause) -> tuple[MethodRecord, ...]:
        attempt = latest_attempt(payment)
        method = await shard.method(payment.intent.merchant, attempt.method or "")
        return () if method is None else customers.save_card(method, attempt, cause)

    async def change(
        self,
        shard: Shard,
        merchant: str,
        intent_id: str,
        cause: Cause,
        decide: Decide,
        *,
        caller: Caller | None = None,
        callback_event: str | None = None,
    ) -> Payment:
        """Applies a rule to the latest version, and retries on a conflict. With no signal, nothing is committed."""

        async def once() -> Payment:
            before = await self.read(shard, merchant, intent_id)
            after = decide(before, cause)
            if not after.signals:
                return before
            key = await caller.claim_key(intent_id) if caller else None
            return await self.commit(shard, before, after, cause, key=key, callback_event=callback_event)

        return await shard.exclusively(intent_id, once)

    async def commit_reply(self, shard: Shard, payment: Payment, cause: Cause, decide: Decide) -> Payment | None:
        """Commits a provider's reply. Returns None if it cannot, which leaves the operation open for the resolver."""
        intent = payment.intent
        try:
            try:
                return await self.commit(shard, payment, decide(payment, cause), cause)
            except StaleVersion:
                return await self.change(shard, intent.merchant, intent.id, cause, decide)
        except (Unavailable, Refusal) as fault:
            log.error("reply not stored, so it is left to resolution", intent=intent.id, cause=fault)
            return None

    def apply_reply(self, operation_id: str, result: Result, payment: Payment, cause: Cause) -> Payment:
        updated = outcomes.apply_result(payment, operation_id, result, cause, self.limits)
        return outcomes.record_agreement(updated, cause)

    async def start_and_send(
        self, shard: Shard, merchant: str, intent_id: str, start: Decide, caller: Caller | None = None
    ) -> Payment:
        """Commits what `start` decides and, if that began an operation, sends it and commits the reply.

        This is the path of captures, voids, refunds and answers to disputes. With no caller, the source is expiry.
        """
        begun: list[Operation] = []

        def decide(payment: Payment, cause: Cause) -> Payment:
            after = start(payment, cause)
            begun[:] = after.operations[len(payment.operations) :]
            return after

        cause = self.cause(Source.REQUEST if caller else Source.EXPIRY, caller)
        payment = await self.change(shard, merchant, intent_id, cause, decide, caller=caller)
        for operation in begun:
            if caller is not None:
                caller.release_slot()
            result = await self.cde.operate(call_for(payment, operation, self.capabilities_of(operation.provider)))
            replied = self.cause(Source.RESPONSE, caller)
            payment = (
                await self.commit_reply(shard, payment, replied, partial(self.apply_reply, operation.id, result))
                or payment
            )
        return payment
