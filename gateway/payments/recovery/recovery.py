"""One run of a shard's recovery: gathers traces, commits the payments that they rebuild, and lists the lost items."""

import asyncio
import contextlib
from collections import defaultdict
from collections.abc import AsyncIterator, Mapping

from msgspec.structs import replace

from adapters.interface import Unreadable
from adapters.vocabulary import Outcome
from gateway.core.ids import created_ms, shard_of
from gateway.events.log import DECODING_FAULTS
from gateway.events.records import Payment, Source
from gateway.merchants.merchant import Terms
from gateway.payments.engine import PaymentEngine
from gateway.payments.idempotency import KEY_LIFETIME_MS, store_lost_keys
from gateway.payments.idempotency_records import IdempotencyRecord, scan_key_records
from gateway.payments.recovery import lost_items, rules
from gateway.payments.recovery.lost_items import LostItem
from gateway.payments.recovery.scratch import RecoveryScratch, StoredNotice
from gateway.payments.recovery.traces import Trace, kind_of, merge, traces_of_key_record, with_notices
from gateway.payments.resolution.callbacks import Callbacks, StoredCallback
from gateway.payments.store.shard import OrderHeld, Shard
from gateway.storage.cache import Cache
from gateway.storage.scans import scan_pages
from gateway.wire.shapes import PREFIXES

_DECLINES = (Outcome.SOFT_DECLINE, Outcome.HARD_DECLINE)
# An `op_` may be a void as well. Of the two, it is a capture that must not be repeated.
_KINDS = {"ch": "authorize", "re": "refund", "op": "capture", "setatt": "setup_attempt"}
_UNFINISHED = """
SELECT intent FROM unanswered_calls UNION ALL SELECT intent FROM checkout_sessions WHERE status_key LIKE '% open'
"""
_OBJECTS = {prefix.rstrip("_"): kind for kind, prefix in PREFIXES.items()}


class ShardRecovery:
    def __init__(
        self,
        engine: PaymentEngine,
        shard: Shard,
        number: int,
        terms: Mapping[str, Terms],
        scratch: RecoveryScratch,
        closed_ms: int,
    ) -> None:
        """`number` is the run's. `terms` are by merchant, and `closed_ms` is a business time."""
        self._closed_ms = closed_ms
        self._engine = engine
        self._shard = shard
        self._number = number
        self._terms = terms
        self._scratch = scratch
        self._callbacks = Callbacks(engine)
        self._about_damaged: set[str] = set()  # callbacks, by hash

    async def gather(self, booked: AsyncIterator[Trace], cache: Cache, since_ms: int) -> None:
        """Copies the books' traces, Redis's key records, unanswered calls and callbacks into the scratch file.

        `since_ms` is a real time. Business time is never behind real time, so it is a safe lower bound for both.
        """
        scratch = self._scratch
        async for trace in booked:
            scratch.add_trace(trace)
            if trace.digest and created_ms(trace.id) >= since_ms:
                scratch.add_digest(trace.digest, trace.intent)
        async for page in scan_key_records(cache):
            for key, key_record in page:
                if shard_of(key_record.object_id) == self._shard.number and created_ms(key_record.request) >= since_ms:
                    scratch.add_key_record(key, key_record)
                    for trace in traces_of_key_record(key, key_record):
                        scratch.add_trace(trace)
        async for rows in scan_pages(self._shard.database, _UNFINISHED):
            for (intent_id,) in rows:
                scratch.add_payment(intent_id)
        async for callback in self._callbacks.stored(["received", "applied", "unmatched"], since_ms):
            self._add_notices(callback)

    async def apply(self) -> None:
        """Makes two passes, because a callback may resolve a trace's conflict, as when it frees a refund's amount."""
        for ids in self._scratch.payments():
            await asyncio.gather(*map(self._first_pass, ids))
        await self._apply_notices()
        await lost_items.delete_recovered(self._shard.database, self._number)
        for ids in self._scratch.payments():
            for intent_id in ids:  # one at a time, since two of them may claim one order
                await self._store_lost(await self._last_pass(intent_id))
        await self._apply_notices()
        await self._store_lost_requests()
        for page in self._scratch.notices():
            # A leftover notice about an operation that the shard has, and can read, came from the wrong provider.
            owners = await asyncio.gather(*[self._engine.locate(each.notice.reference or "") for each in page.values()])
            pairs = zip(page.values(), owners, strict=True)
            unmatched = [each for each, owner in pairs if owner is None or each.hash in self._about_damaged]
            await self._store_lost([item for each in unmatched if (item := _unmatched_item(each))])

    def _add_notices(self, callback: StoredCallback) -> None:
        if provider := self._engine.providers.get(callback.provider):
            with contextlib.suppress(Unreadable):  # `callbacks list` has it, once it has been tried
                for notice in provider.adapter.read_callback(callback.body, callback.event_id):
                    if shard_of(notice.reference or "") in (None, self._shard.number):
                        origin = callback.provider, callback.hash, callback.received_ms, callback.state == "applied"
                        self._scratch.add_notice(StoredNotice(notice, *origin))

    async def _first_pass(self, intent_id: str) -> None:
        with contextlib.suppress(OrderHeld):
            if not await self._rebuild(intent_id):
                self._scratch.payment_done(intent_id)

    async def _last_pass(self, intent_id: str) -> list[LostItem]:
        try:
            conflicts = await self._rebuild(intent_id)
        except OrderHeld:
            conflicts = await self._rebuild(intent_id, with_order=False)
            cause = "it is back without its order_reference, which another intent holds"
            merchant = self._scratch.traces(intent_id)[0].merchant
            await self._store_lost(
                [LostItem(intent_id, "payment_intent", cause, created_ms(intent_id), False, merchant)]
            )
        return [
            LostItem(
                *(trace.id, trace.kind, cause, created_ms(trace.id), _may_have_moved(trace)),
                *(trace.merchant, trace.intent, trace.provider, trace.amount or trace.captured, trace.currency),
            )
            for trace, cause in conflicts
        ]

    async def _rebuild(self, intent_id: str, *, with_order: bool = True) -> list[tuple[Trace, str]]:
        """Commits records until the payment agrees with its traces. Returns each conflicting trace, with why."""
        engine, shard, scratch = self._engine, self._shard, self._scratch
        traces = [with_notices(each, scratch.notices_about(each)) for each in merge(scratch.traces(intent_id))]

        async def once() -> list[tuple[Trace, str]]:
            try:
                found = await shard.current(intent_id)
            except DECODING_FAULTS:
                return [(each, "its payment's stored record is damaged") for each in traces if each.id != intent_id]
            payment = found if isinstance(found, Payment) else rules.blank_payment(traces[0])
            if (terms := self._terms.get(payment.intent.merchant)) is None and not payment.intent.seq:
                return [(each, "the control store lacks its merchant") for each in traces if each.id != intent_id]
            for_payment = (terms or Terms()).for_payment
            while True:
                cause = engine.cause(Source.RECOVERY)
                change = rules.next_change(payment, traces, for_payment, cause, engine.limits)
                if isinstance(change, rules.RemainingConflicts):
                    return change.found
                after, begun, key = change.after, change.begins, None
                if not with_order:
                    after = replace(after, intent=replace(after.intent, order_reference=None))
                if begun and begun.key and not await shard.key(begun.key.digest):
                    key = replace(begun.key, committed_ms=created_ms(begun.id))
                cause = replace(cause, request=begun and begun.request)
                payment = await engine.commit(shard, payment, after, cause, key=key)

        return await shard.exclusively(intent_id, once)

    async def _apply_notices(self) -> None:
        for page in self._scratch.notices():
            locations = await asyncio.gather(*map(self._locate, page.values()))
            by_intent: dict[tuple[str, str], list[tuple[StoredNotice, str]]] = defaultdict(list)
            for stored, location in zip(page.values(), locations, strict=True):
                if location and location[0] is self._shard:
                    by_intent[location[1:3]].append((stored, location[3]))
            await asyncio.gather(*[self._apply_to_payment(*owner, notices) for owner, notices in by_intent.items()])
            self._scratch.notices_done(number for number, location in zip(page, locations, strict=True) if location)

    async def _locate(self, stored: StoredNotice) -> tuple[Shard, str, str, str] | None:
        """Returns None for a damaged payment too, so that its notice becomes a lost item."""
        try:
            location = await self._callbacks.find(stored.provider, stored.notice)
            if location and location[0] is self._shard:
                await self._shard.current(location[2])
        except DECODING_FAULTS:
            self._about_damaged.add(stored.hash)
            return None
        return location

    async def _apply_to_payment(self, merchant: str, intent_id: str, notices: list[tuple[StoredNotice, str]]) -> None:
        for stored, operation_id in notices:
            payment = await self._engine.read(self._shard, merchant, intent_id)
            if notice := rules.applicable_notice(
                payment, operation_id, stored.notice, stored.received_ms, self._closed_ms
            ):
                await self._callbacks.apply(StoredCallback(stored.hash, stored.provider, None, b""), notice)

    async def _store_lost_requests(self) -> None:
        """Stores the idempotency keys that were not recovered, so that their retries are refused and not run."""
        now_ms = self._engine.clock.now_ms()
        for page in self._scratch.key_records():
            stored = await asyncio.gather(*[self._shard.key(key.digest) for key, _ in page])
            lost = [
                (key, key_record)
                for (key, key_record), found in zip(page, stored, strict=True)
                if found is None and key_record.at_ms > now_ms - KEY_LIFETIME_MS
            ]
            await self._store_lost([item for _, key_record in lost for item in _lost_requests(key_record)])
            await store_lost_keys(self._shard.database, [key for key, _ in lost], now_ms)
        for keys in self._scratch.digests():
            await store_lost_keys(self._shard.database, keys, now_ms)

    async def _store_lost(self, items: list[LostItem]) -> None:
        await lost_items.store(self._shard.database, self._number, items)


def _may_have_moved(trace: Trace) -> bool:
    """A refund is posted when it begins, so even one that failed is in the ledger."""
    return trace.kind == "refund" or (trace.kind != "void" and trace.ending != "failed")


def _lost_requests(key_record: IdempotencyRecord) -> list[LostItem]:
    cause, prefix = "what a request did to it is not known", key_record.object_id.partition("_")[0]
    others = [each for each in key_record.operations if each.is_own and (prefix != "pi" or not kind_of(each.kind))]
    common = key_record.at_ms, False, key_record.merchant, key_record.object_id
    return [
        LostItem(
            key_record.object_id, _OBJECTS.get(prefix, "object"), cause, key_record.at_ms, False, key_record.merchant
        ),
        *[
            LostItem(each.id, each.kind if prefix == "pi" else _KINDS["setatt"], "it moved no money", *common)
            for each in others
        ],
    ]


def _unmatched_item(stored: StoredNotice) -> LostItem | None:
    """The lost item for a notice that no store can tie to an intent. None if it was never about one of ours."""
    notice = stored.notice
    if notice.reference and shard_of(notice.reference) is not None:
        name, at_ms = notice.reference, created_ms(notice.reference)
        kind = _KINDS.get(name.partition("_")[0], "operation")
    elif notice.prepared and stored.was_applied:
        name, at_ms, kind = notice.prepared, stored.received_ms, "authorize"
    else:
        return None
    amount, currency = notice.amount, notice.currency
    if notice.dispute is not None:
        name, kind = notice.dispute.provider_ref, "dispute"
        amount, currency = notice.dispute.amount, notice.dispute.currency
    moves_money = bool(amount) and not (notice.result and notice.result.outcome in _DECLINES)
    cause = f"only {stored.provider}'s callback {stored.hash[:16]} tells of it, which does not name its intent"
    return LostItem(name, kind, cause, at_ms, moves_money, None, None, stored.provider, amount, currency)
