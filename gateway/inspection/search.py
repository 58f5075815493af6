"""Finds payments, newest first, by the indexes that the shards already have.

A filter that no index serves is applied to a bounded run of candidates, and the answer says where it stopped.
"""

import asyncio
from collections.abc import Sequence

from msgspec import DecodeError, Struct

from gateway.core.errors import Unavailable
from gateway.core.ids import first_id_at, shard_of
from gateway.events.objects import Intent, Operation, Status
from gateway.events.records import Payment
from gateway.inspection.stores import Stores
from gateway.payments.store.current import CURRENT, decode_current
from gateway.payments.store.shard import Shard
from gateway.storage.database import Database

SCAN_PAYMENTS = 5_000  # on each shard, for one page of a filter that has no index
MAX_NAMED_MERCHANTS = 20  # that share one name

_PAGE = "id > 'pi_' AND id < $1"
# Each gives the ids of up to $2 candidates below $1.
_EVERY = """SELECT object_id FROM log WHERE object_id > 'pi_' AND object_id < $1 AND seq = 1
            ORDER BY object_id DESC LIMIT $2"""
# A payment has no timer while its call is in flight. Some of those calls are refunds, which `PaymentFilter.fits` drops.
_PROCESSING = f"""WITH open AS MATERIALIZED (SELECT id, status FROM intents WHERE inquire_at_ms IS NOT NULL)
                  SELECT id FROM (SELECT id FROM open WHERE status = 'processing'
                                  UNION SELECT intent FROM unanswered_calls) AS waiting
                  WHERE {_PAGE} ORDER BY id DESC LIMIT $2"""
_OF_EACH = f"""SELECT id FROM unnest($3::text[]) AS wanted, LATERAL (
                   SELECT id FROM intents WHERE {{0}} = ANY(ARRAY[wanted]) AND {_PAGE}
                   ORDER BY {{0}} DESC, id DESC LIMIT $2
               ) AS its"""
_GIVEN = "SELECT id FROM unnest($3::text[]) AS id WHERE id < $1"
_NAMED = f"SELECT id FROM merchants WHERE id = $1 OR lower(name) = lower($1) LIMIT {MAX_NAMED_MERCHANTS}"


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
    next: str | None  # the id below which to go on
    unavailable: list[str]  # the stores that could not be searched
    damaged: list[str] = []  # payments that may belong on this page, and whose records cannot be read


async def find_payments(stores: Stores, wanted: PaymentFilter, before: str | None, limit: int) -> SearchResult:
    below = min(before or "pi_~", "pi_~" if wanted.until_s is None else first_id_at("pi_", wanted.until_s))
    sql, arguments, unavailable = await _candidates(stores, wanted)
    is_indexed = not wanted.amount and (not wanted.status or sql == _PROCESSING)
    scan = limit + 1 if is_indexed else max(SCAN_PAYMENTS, limit + 1)

    async def read(shard: Database) -> dict[str, PaymentRow | None]:
        found = f"SELECT id AS owner FROM ({sql}) AS each (id) ORDER BY id DESC LIMIT $2"
        try:
            rows = await shard.fetch(
                f"SELECT owner, record, earlier FROM ({found}) AS found, {CURRENT}", below, scan, *arguments
            )
        except Unavailable:
            unavailable.append(shard.name)
            return {}
        return {owner: _row(record, earlier) for owner, record, earlier in rows}

    runs = await asyncio.gather(*map(read, stores.shards))
    # Below the highest place where a shard's run was cut off, that shard may have payments that were not read.
    floor = max((min(run) for run in runs if len(run) == scan), default=None)
    seen = {intent_id: row for run in runs for intent_id, row in run.items() if intent_id >= (floor or "")}
    fitting = [each for each in seen.values() if each and wanted.matches(each.intent)]
    page = sorted(fitting, key=lambda each: each.intent.id, reverse=True)[:limit]
    end = page[-1].intent.id if len(fitting) > limit else floor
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
    return [merchant for (merchant,) in await control.fetch(_NAMED, id_or_name)]


async def merchant_names(control: Database, ids: Sequence[str]) -> dict[str, str]:
    return {
        row[0]: row[1] for row in await control.fetch("SELECT id, name FROM merchants WHERE id = ANY($1::text[])", ids)
    }


async def _candidates(stores: Stores, wanted: PaymentFilter) -> tuple[str, list[list[str]], list[str]]:
    term = wanted.term
    if not term:
        return _PROCESSING if wanted.status == Status.PROCESSING else _EVERY, [], []
    if merchants := await find_merchants(stores.control, term):
        return _OF_EACH.format("merchant"), [merchants], []
    if term.startswith("cus_") and shard_of(term) is not None:
        return _OF_EACH.format("customer"), [[term]], []
    intents, unavailable = await _intents_named(stores, term)
    orders = [f"{merchant} {term}" for (merchant,) in await stores.control.fetch("SELECT id FROM merchants")]
    return f"{_OF_EACH.format('order_key')} UNION {_GIVEN.replace('$3', '$4')}", [orders, intents], unavailable


async def _intents_named(stores: Stores, term: str) -> tuple[list[str], list[str]]:
    """By one of our ids, or else by the provider's, which only the matcher has an index of."""
    if (number := shard_of(term)) is not None and term.startswith("pi_"):
        return [term], []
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
