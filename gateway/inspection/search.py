"""Finds payments, newest first, by the indexes that the shards already have.

A filter that no index serves is applied to a bounded run of candidates, and the result says where it stopped.
"""

import asyncio
from collections.abc import Sequence

from msgspec import DecodeError, Struct

from gateway.core.errors import Unavailable
from gateway.core.ids import first_id_at, shard_of
from gateway.events.objects import Intent, Operation, Status
from gateway.events.records import Payment
from gateway.inspection.stores import Stores
from gateway.payments.rules.sessions import intent_ids_of
from gateway.payments.store.current import CURRENT, decode_current
from gateway.payments.store.shard import Shard
from gateway.storage.database import Database

SCAN_PAYMENTS = 5_000  # on each shard, for one page of a filter that has no index
MAX_NAMED_MERCHANTS = 20  # that share one name

# Each statement reads the current records of up to $2 candidates with ids below $1, newest first.
_ALL_PAYMENTS = f"""
SELECT owner, record, earlier FROM (
    SELECT id AS owner FROM (
        SELECT object_id AS id FROM log WHERE object_id > 'pi_' AND object_id < $1 AND seq = 1
        ORDER BY object_id DESC LIMIT $2
    ) AS candidates ORDER BY id DESC LIMIT $2
) AS found, {CURRENT}
"""
# A payment has no inquiry timer while its call is in flight. Some of those calls are refunds, which the filter drops.
_PROCESSING_PAYMENTS = f"""
SELECT owner, record, earlier FROM (
    SELECT id AS owner FROM (
        WITH open AS MATERIALIZED (SELECT id, status FROM intents WHERE inquire_at_ms IS NOT NULL)
        SELECT id FROM (
            SELECT id FROM open WHERE status = 'processing' UNION SELECT intent FROM unanswered_calls
        ) AS waiting
        WHERE id > 'pi_' AND id < $1 ORDER BY id DESC LIMIT $2
    ) AS candidates ORDER BY id DESC LIMIT $2
) AS found, {CURRENT}
"""
_MERCHANTS_PAYMENTS = f"""
SELECT owner, record, earlier FROM (
    SELECT id AS owner FROM unnest($3::text[]) AS wanted, LATERAL (
        SELECT id FROM intents WHERE merchant = ANY(ARRAY[wanted]) AND id > 'pi_' AND id < $1
        ORDER BY merchant DESC, id DESC LIMIT $2
    ) AS candidates ORDER BY id DESC LIMIT $2
) AS found, {CURRENT}
"""
_CUSTOMERS_PAYMENTS = f"""
SELECT owner, record, earlier FROM (
    SELECT id AS owner FROM unnest($3::text[]) AS wanted, LATERAL (
        SELECT id FROM intents WHERE customer = ANY(ARRAY[wanted]) AND id > 'pi_' AND id < $1
        ORDER BY customer DESC, id DESC LIMIT $2
    ) AS candidates ORDER BY id DESC LIMIT $2
) AS found, {CURRENT}
"""
_PAYMENTS_BY_ORDER_OR_ID = f"""
SELECT owner, record, earlier FROM (
    SELECT id AS owner FROM (
        SELECT id FROM unnest($3::text[]) AS wanted, LATERAL (
            SELECT id FROM intents WHERE order_key = ANY(ARRAY[wanted]) AND id > 'pi_' AND id < $1
            ORDER BY order_key DESC, id DESC LIMIT $2
        ) AS of_order
        UNION SELECT id FROM unnest($4::text[]) AS id WHERE id < $1
    ) AS candidates ORDER BY id DESC LIMIT $2
) AS found, {CURRENT}
"""
_MERCHANTS_BY_ID_OR_NAME = f"""
SELECT id FROM merchants WHERE id = $1 OR lower(name) = lower($1) LIMIT {MAX_NAMED_MERCHANTS}
"""


class PaymentFilter(Struct, frozen=True):
    term: str = ""  # any id of a payment, a customer, a merchant or its name, an order's or a provider's reference
    status: str = ""
    amount: tuple[int, str] | None = None  # with its currency
    until_s: int | None = None

    def matches(self, intent: Intent) -> bool:
        return self.status in ("", intent.status) and self.amount in (None, (intent.amount, intent.currency))


class PaymentRow(Struct, frozen=True):
    intent: Intent
    attempt: Operation | None


class SearchResult(Struct, frozen=True):
    rows: list[PaymentRow]
    next: str | None  # the next page has the ids below this one
    unavailable: list[str]  # the stores that could not be searched
    damaged: list[str] = []  # payments that may belong on this page, and whose records cannot be read


async def find_payments(stores: Stores, wanted: PaymentFilter, before: str | None, limit: int) -> SearchResult:
    below = min(before or "pi_~", "pi_~" if wanted.until_s is None else first_id_at("pi_", wanted.until_s))
    sql, arguments, unavailable = await _choose_statement(stores, wanted)
    is_indexed = not wanted.amount and (not wanted.status or sql == _PROCESSING_PAYMENTS)
    scan = limit + 1 if is_indexed else max(SCAN_PAYMENTS, limit + 1)

    async def read(shard: Database) -> dict[str, PaymentRow | None]:
        try:
            rows = await shard.fetch(sql, below, scan, *arguments)
        except Unavailable:
            unavailable.append(shard.name)
            return {}
        return {owner: _row(record, earlier) for owner, record, earlier in rows}

    runs = await asyncio.gather(*map(read, stores.shards))
    # A shard that returned a full run may have more. Results are complete only down to the highest such cut-off.
    floor = max((min(run) for run in runs if len(run) == scan), default=None)
    seen = {intent_id: row for run in runs for intent_id, row in run.items() if intent_id >= (floor or "")}
    matching = [each for each in seen.values() if each and wanted.matches(each.intent)]
    page = sorted(matching, key=lambda each: each.intent.id, reverse=True)[:limit]
    end = page[-1].intent.id if len(matching) > limit else floor
    return SearchResult(
        page, end, unavailable, [each for each, row in seen.items() if row is None and each >= (end or "")]
    )


def _row(record: bytes, earlier: Sequence[bytes] | None) -> PaymentRow | None:
    try:
        payment = decode_current(record, earlier)
    except DecodeError:
        return None
    if not isinstance(payment, Payment):
        return None
    return PaymentRow(payment.intent, payment.operation(payment.intent.attempt) if payment.intent.attempt else None)


async def find_merchants(control: Database, id_or_name: str) -> list[str]:
    return [merchant for (merchant,) in await control.fetch(_MERCHANTS_BY_ID_OR_NAME, id_or_name)]


async def merchant_names(control: Database, ids: Sequence[str]) -> dict[str, str]:
    return {
        row[0]: row[1] for row in await control.fetch("SELECT id, name FROM merchants WHERE id = ANY($1::text[])", ids)
    }


async def _choose_statement(stores: Stores, wanted: PaymentFilter) -> tuple[str, list[list[str]], list[str]]:
    """The statement for the filter's term, its further arguments, and the stores that could not be consulted."""
    term = wanted.term
    if not term:
        return _PROCESSING_PAYMENTS if wanted.status == Status.PROCESSING else _ALL_PAYMENTS, [], []
    if merchants := await find_merchants(stores.control, term):
        return _MERCHANTS_PAYMENTS, [merchants], []
    if term.startswith("cus_") and shard_of(term) is not None:
        return _CUSTOMERS_PAYMENTS, [[term]], []
    intents, unavailable = await _intents_by_id(stores, term)
    orders = [f"{merchant} {term}" for (merchant,) in await stores.control.fetch("SELECT id FROM merchants")]
    return _PAYMENTS_BY_ORDER_OR_ID, [orders, intents], unavailable


async def _intents_by_id(stores: Stores, term: str) -> tuple[list[str], list[str]]:
    """By one of our ids, or else by the provider's, which only the matcher has an index of."""
    if (number := shard_of(term)) is not None and term.startswith("pi_"):
        return [term], []
    if number is not None and term.startswith("cs_"):
        return [intent_ids_of(term)[0]], []
    intents: list[str] = []
    store = stores.shards[number] if number is not None and number < len(stores.shards) else None
    try:
        if store and (owner := await Shard(number or 0, store, 0).owner_of(term)):
            return [owner[1]], []
        if store := stores.books:
            sql = "SELECT DISTINCT intent FROM settlement_items WHERE provider_ref = $1"
            intents = [intent for (intent,) in await store.fetch(sql, term)]
    except Unavailable:
        return [], [store.name] if store else []
    return intents, []
