"""Reads what the books hold of a shard's recent payments, in the ledger and the settlement index, as traces."""

from collections.abc import AsyncIterator, Collection, Mapping

from msgspec.structs import replace

from gateway.books.ledger import event_ids
from gateway.books.ledger.rules.facts import Fact
from gateway.books.settlement.reconciliation.rules import SettlementItem
from gateway.core.ids import shard_of
from gateway.payments.recovery.traces import Ending, Trace, TraceKind
from gateway.storage.database import Database
from gateway.storage.scans import PAGE_ROWS

# Cut off by transaction number, since a clock that was set back can give a later posting an earlier time.
_POSTED = f"""
SELECT {", ".join(Fact.__struct_fields__)} FROM transactions
WHERE number >= (SELECT min(first + 0) FROM journal WHERE posted_ms >= $1) AND starts_with(subject, 'pi_')
"""
_INDEXED = f"""
SELECT intent, at_ms, hold_amount, key_digest, order_reference, {", ".join(SettlementItem.__struct_fields__)}
FROM settlement_items
WHERE provider = ANY($2::text[]) AND at_ms >= $1
"""

_FACTS: Mapping[str, tuple[TraceKind, Ending | None]] = {
    "payment_captured": ("authorize", "succeeded"),
    "capture_reversed": ("authorize", "reversed"),
    "refund_created": ("refund", None),
    "refund_failed": ("refund", "failed"),
    "dispute_opened": ("dispute", None),
    "dispute_won": ("dispute", "won"),
    "dispute_lost": ("dispute", "lost"),
}
_KINDS: Mapping[str, TraceKind] = {
    "charge": "authorize",
    "capture": "capture",
    "refund": "refund",
    "dispute": "dispute",
}
_ENDINGS: Mapping[str, Ending] = {
    "held": "succeeded",
    "done": "succeeded",
    "resubmitting": "succeeded",  # its rejection is in a callback
    "failed": "failed",
    "undone": "reversed",
}
_DISPUTE_ENDINGS: Mapping[str, Ending] = {"done": "lost", "undone": "won"}


async def booked_traces(books: Database, shard: int, providers: Collection[str], since_ms: int) -> AsyncIterator[Trace]:
    """The ledger's come first, since a recovered record must give exactly what was posted."""
    async with books.transaction() as connection:
        async for row in connection.cursor(_POSTED, since_ms, prefetch=PAGE_ROWS):
            if (fact := Fact(*row)).kind in _FACTS and shard_of(fact.subject) == shard:
                yield trace_of_fact(fact)
        async for row in connection.cursor(_INDEXED, since_ms, list(providers), prefetch=PAGE_ROWS):
            intent, at_ms, hold_amount, digest, order, *item = row
            if shard_of(intent) == shard:
                yield trace_of_item(SettlementItem(*item), intent, at_ms, hold_amount, digest, order)


def trace_of_fact(fact: Fact) -> Trace:
    kind, ending = _FACTS[fact.kind]
    trace = Trace(fact.source, kind, fact.subject, fact.merchant, fact.provider, fact.currency)
    trace = replace(trace, ending=ending, ended_ms=ending and fact.at_ms, fee=fact.fee, tax=fact.tax)
    if kind == "authorize":
        return replace(trace, captured=fact.amount, hold_days=fact.hold_days if ending == "succeeded" else None)
    if kind == "dispute":
        trace = replace(trace, ordinal=event_ids.dispute_ordinal(fact.event_id))
    return replace(trace, amount=fact.amount)


def trace_of_item(item: SettlementItem, intent: str, at_ms: int, hold_amount: int, digest: bytes, order: str) -> Trace:
    kind = _KINDS[item.kind]
    ending = (_DISPUTE_ENDINGS if kind == "dispute" else _ENDINGS).get(item.state)
    trace = Trace(item.id, kind, intent, item.merchant, item.provider, item.currency, item.amount, ending)
    trace = replace(trace, ended_ms=ending and at_ms, provider_ref=item.provider_ref or None)
    trace = replace(trace, digest=digest or None, order_reference=order or None)
    if kind == "dispute":
        return replace(trace, ordinal=item.ordinal)
    if kind == "refund":
        return replace(trace, fee=item.fee)
    if kind == "authorize":
        trace = replace(trace, amount=hold_amount or item.amount, is_manual=bool(hold_amount) or item.state == "held")
        if item.state == "done":
            return replace(trace, captured=item.amount, fee=item.fee)
    return trace
