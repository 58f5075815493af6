"""Providers' callbacks (their webhooks to us): verified, stored raw, and only then parsed and applied."""

import asyncio
import hashlib
from collections.abc import AsyncIterator, Mapping
from typing import Literal

import asyncpg
from msgspec import Struct
from prometheus_client import Counter

from adapters import link
from adapters.interface import FRESHNESS_S, Unreadable
from adapters.vocabulary import Notice
from gateway.core.batcher import Batcher
from gateway.core.errors import Refusal, Unavailable, no_such
from gateway.core.logs import log
from gateway.events.records import Payment, Source
from gateway.payments.engine import PaymentEngine
from gateway.payments.lifecycle import Cause
from gateway.payments.rules import outcomes
from gateway.payments.store.shard import EventSeen, Shard
from gateway.payments.store.tables import scoped
from gateway.storage.database import ITEM_FAULTS

Handling = Literal["received", "applied", "unmatched", "unreadable"]

FIRST_RETRY_MS = 3_000  # for a callback that was stored but not applied, as when its shard was down
MAX_RETRY_MS = 300_000
PAGE_CALLBACKS = 100

_STORE = """
WITH nonces AS (INSERT INTO callback_nonces SELECT nonce FROM unnest($1::text[]) AS nonce WHERE nonce IS NOT NULL)
INSERT INTO callbacks (hash, provider, event_id, body, received_ms, retry_at_ms)
SELECT unnest($2::text[]), unnest($3::text[]), unnest($4::text[]), unnest($5::bytea[]), $6::bigint, $7::bigint
ON CONFLICT DO NOTHING
"""
_MARK = """
UPDATE callbacks SET state = marked.state, retry_at_ms = NULL
FROM unnest($1::text[], $2::text[], $3::text[]) AS marked (hash, provider, state)
WHERE callbacks.hash = ANY($1) AND (callbacks.hash, callbacks.provider) = (marked.hash, marked.provider)
"""
_CLAIM = f"""
UPDATE callbacks
SET retry_at_ms = $1::bigint + least(greatest(($1 - received_ms) / 2, {FIRST_RETRY_MS}), {MAX_RETRY_MS})
WHERE ctid = ANY(ARRAY(
    SELECT ctid FROM callbacks WHERE retry_at_ms <= $1 ORDER BY retry_at_ms LIMIT $2 FOR UPDATE SKIP LOCKED))
RETURNING hash, provider, event_id, body, received_ms, state
"""
_STORED = """
SELECT hash, provider, event_id, body, received_ms, state FROM callbacks
WHERE (received_ms, hash, provider) > ($1, $2, $3) AND state = ANY($4::text[]) AND hash LIKE $5
ORDER BY received_ms, hash, provider LIMIT $6
"""
_CALLBACKS = Counter("tillgate_callbacks", "Callbacks by what became of them", ["provider", "handling"])


class StoredCallback(Struct, frozen=True):
    hash: str
    provider: str
    event_id: str | None
    body: bytes
    received_ms: int = 0
    state: Handling = "received"


class Callbacks:
    def __init__(self, engine: PaymentEngine) -> None:
        self._engine = engine
        self._stores = Batcher(self._store, item_faults=ITEM_FAULTS, max_batch=PAGE_CALLBACKS)
        self._marks = Batcher(self._mark, item_faults=ITEM_FAULTS)

    async def receive(self, provider: str, headers: Mapping[str, str], body: bytes) -> None:
        """Returns once the callback is durable. If applying it fails, the resolver retries, and not the provider."""
        if provider not in self._engine.providers:
            raise no_such("provider", provider)
        verdict = await self._engine.cde.verify_callback(link.VerifyCallback(provider, dict(headers), body))
        if isinstance(verdict, link.RefusedCallback):
            _CALLBACKS.labels(provider, "forged").inc()
            raise Refusal("signature_invalid", verdict.cause)
        callback = StoredCallback(hashlib.sha256(verdict.body).hexdigest(), provider, verdict.event_id, verdict.body)
        try:
            await self._stores.submit((callback, scoped(provider, verdict.nonce)))
        except asyncpg.UniqueViolationError:
            _CALLBACKS.labels(provider, "replayed").inc()
            raise Refusal("nonce_replayed", "This signed delivery has been seen before.") from None
        try:
            await self.process(callback)
        except (Unavailable, Refusal) as fault:
            log.warning("callback stored, to be applied later", hash=callback.hash, cause=fault)

    async def process(self, callback: StoredCallback) -> Handling:
        """Idempotent: a provider's event is applied in the same commit as the row that deduplicates it."""
        provider = self._engine.providers.get(callback.provider)
        handling: Handling = "applied"
        try:
            if provider is None:
                raise Unreadable("its provider is no longer in the settings")
            for notice in provider.adapter.read_callback(callback.body, callback.event_id):
                if not await self.apply(callback, notice):
                    handling = "unmatched"
        except (Unreadable, asyncpg.DataError) as cause:
            log.error("callback unreadable", hash=callback.hash, cause=cause)
            handling = "unreadable"
        await self._marks.submit((callback, handling))
        _CALLBACKS.labels(callback.provider, handling).inc()
        return handling

    async def claim_due(self, limit: int) -> list[StoredCallback]:
        return [
            StoredCallback(*row) for row in await self._engine.control.fetch(_CLAIM, self._engine.clock.now_ms(), limit)
        ]

    async def stored(
        self, states: list[str], since_ms: int = 0, hash_prefix: str = ""
    ) -> AsyncIterator[StoredCallback]:
        """Oldest first."""
        after = (since_ms, "", "")
        while rows := await self._engine.control.fetch(_STORED, *after, states, f"{hash_prefix}%", PAGE_CALLBACKS):
            for row in rows:
                callback = StoredCallback(*row)
                after = (callback.received_ms, callback.hash, callback.provider)
                yield callback

    async def purge_nonces(self) -> None:
        """A replay's signed time is refused as stale long before its nonce is purged."""
        sql = "DELETE FROM callback_nonces WHERE seen_at < now() - $1::integer * interval '1 second'"
        await self._engine.control.fetch(sql, 3 * FRESHNESS_S)

    async def apply(self, callback: StoredCallback, notice: Notice) -> bool:
        found = await self.find(callback.provider, notice)
        if found is None:
            return False
        shard, merchant, intent_id, operation_id = found

        def decide(payment: Payment, cause: Cause) -> Payment:
            updated = outcomes.apply_notice(payment, operation_id, notice, cause, self._engine.limits)
            return outcomes.record_agreement(updated, cause)

        def decide_again(payment: Payment, cause: Cause) -> Payment:
            return outcomes.apply_duplicate_notice(payment, operation_id, notice, cause, self._engine.limits)

        cause = self._engine.cause(Source.CALLBACK, evidence=callback.hash)
        try:
            event = scoped(callback.provider, notice.event_id)
            await self._engine.change(shard, merchant, intent_id, cause, decide, callback_event=event)
        except EventSeen:
            _CALLBACKS.labels(callback.provider, "duplicate").inc()
            if notice.submission is not None:
                await self._engine.change(shard, merchant, intent_id, cause, decide_again)
        return True

    async def find(self, provider: str, notice: Notice) -> tuple[Shard, str, str, str] | None:
        """Returns the shard, merchant, intent and operation of a notice. A provider can name only its own."""
        if notice.reference and (found := await self._engine.locate(notice.reference)):
            payment = await self._engine.read(*found)
            if any(each.id == notice.reference and each.provider == provider for each in payment.operations):
                return *found, notice.reference
        if notice.prepared is None:
            return None
        sql = "SELECT merchant, intent, id FROM operations WHERE prepared = $1"
        shards = self._engine.shards
        asking = (shard.database.fetch(sql, scoped(provider, notice.prepared)) for shard in shards)
        answers = await asyncio.gather(*asking, return_exceptions=True)
        for shard, rows in zip(shards, answers, strict=True):
            if isinstance(rows, list) and rows:
                return shard, rows[0][0], rows[0][1], rows[0][2]
        for fault in answers:  # only now does a dead shard matter
            if isinstance(fault, BaseException):
                raise fault
        return None

    async def _store(self, items: list[tuple[StoredCallback, str | None]]) -> list[None]:
        rows = [(nonce, each.hash, each.provider, each.event_id, each.body) for each, nonce in items]
        now_ms = self._engine.clock.now_ms()
        await self._engine.control.fetch(_STORE, *zip(*rows, strict=True), now_ms, now_ms + FIRST_RETRY_MS)
        return [None] * len(items)

    async def _mark(self, items: list[tuple[StoredCallback, Handling]]) -> list[None]:
        rows = [(each.hash, each.provider, handling) for each, handling in items]
        await self._engine.control.fetch(_MARK, *zip(*rows, strict=True))
        return [None] * len(items)
