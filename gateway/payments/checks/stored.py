"""Reads the shards for the payment checks of `audit`, a page at a time, while payments go on.

What is compared within a store is read in one snapshot. Whatever a shard refers to in another store (a merchant, a
card, a callback) was committed before the reference and is looked up after it, so no race can make it seem missing.
"""

from collections.abc import AsyncIterator, Iterable

from gateway.core.findings import Finding
from gateway.core.ids import created_ms
from gateway.events.compression import unpack
from gateway.events.records import CartRecord, MethodRecord, PaymentRecord, Record, Source
from gateway.payments.checks.rows import ObjectHistory, check_history, readable
from gateway.payments.store.current import CURRENT
from gateway.payments.store.tables import LOST_SEQ
from gateway.storage.business_time import read_clock
from gateway.storage.database import Database
from gateway.storage.restores.losses import accepted_gaps
from gateway.storage.scans import PAGE_ROWS, read_snapshot, scan_pages

# `+ 0` keeps the planner off the index of positions, which would sort the whole log for each page.
_OBJECTS = "SELECT object_id FROM log WHERE object_id > $1 AND position + 0 <= $2 ORDER BY object_id LIMIT $3"
_RECORDS = "SELECT object_id, seq, record FROM records WHERE object_id = ANY($1::text[]) ORDER BY object_id, seq"
_HISTORIES = """
SELECT object_id, seq, coalesce(packed, textsend(record::text)),
       CASE WHEN packed IS NOT NULL THEN coalesce(parts_in, '{}') END
FROM log WHERE object_id = ANY($1::text[]) ORDER BY object_id, seq
"""
_INTENTS = """
SELECT found.* FROM unnest($1::text[], $2::text[]) AS wanted (merchant, id), LATERAL (
    SELECT id, status, customer, order_key, pending_since_ms, inquire_at_ms, expire_at_ms
    FROM intents WHERE merchant = wanted.merchant AND id = wanted.id LIMIT 1) AS found
"""
_IN_FLIGHT = "SELECT intent FROM unanswered_calls WHERE intent = ANY($1::text[])"
# By table. The first column is the id under which the log holds the row's object.
_ROWS_OF_OBJECTS = {
    "operations": """
        SELECT intent, id, merchant, kind, state = 'failed' AS failed, amount, captured, live_attempt, attempt,
               customer, prepared
        FROM operations WHERE intent = ANY($1::text[])
    """,
    "disputes": "SELECT intent, id, merchant FROM disputes WHERE intent = ANY($1::text[])",
    "customers": "SELECT id, merchant, email_key FROM customers WHERE id = ANY($1::text[])",
    "payment_methods": "SELECT id, merchant, customer FROM payment_methods WHERE id = ANY($1::text[])",
    "checkout_sessions": """
        SELECT intent, id, merchant, status_key, customer, email_key FROM checkout_sessions
        WHERE id = ANY(ARRAY(SELECT 'cs_' || split_part(unnest($1::text[]), '_', 2))) AND intent = ANY($1::text[])
    """,
    "products": "SELECT id, merchant, active, shippable, type, url FROM products WHERE id = ANY($1::text[])",
    "prices": "SELECT id, merchant, product, active, currency, lookup_key FROM prices WHERE id = ANY($1::text[])",
}
_IMPORTED_IDS = "SELECT old_key, id FROM imported_ids WHERE old_key = ANY($1::text[])"
_ROWS_WITHOUT_RECORDS = {
    "intents": "SELECT id FROM intents t WHERE NOT EXISTS (SELECT FROM log WHERE object_id = t.id)",
    "callback_events": """
        SELECT intent FROM callback_events t WHERE NOT EXISTS (SELECT FROM log WHERE object_id = t.intent)
    """,
    "operations": "SELECT intent FROM operations t WHERE NOT EXISTS (SELECT FROM log WHERE object_id = t.intent)",
    "disputes": "SELECT intent FROM disputes t WHERE NOT EXISTS (SELECT FROM log WHERE object_id = t.intent)",
    "imported_ids": "SELECT id FROM imported_ids t WHERE NOT EXISTS (SELECT FROM log WHERE object_id = t.id)",
    "customers": "SELECT id FROM customers t WHERE NOT EXISTS (SELECT FROM log WHERE object_id = t.id)",
    "payment_methods": "SELECT id FROM payment_methods t WHERE NOT EXISTS (SELECT FROM log WHERE object_id = t.id)",
    "checkout_sessions": """
        SELECT intent FROM checkout_sessions t WHERE NOT EXISTS (SELECT FROM log WHERE object_id = t.intent)
    """,
    "products": "SELECT id FROM products t WHERE NOT EXISTS (SELECT FROM log WHERE object_id = t.id)",
    "prices": "SELECT id FROM prices t WHERE NOT EXISTS (SELECT FROM log WHERE object_id = t.id)",
}
_SESSIONS = """
SELECT intent, (SELECT record FROM records WHERE object_id = t.intent AND seq = 1),
       (SELECT record FROM records WHERE object_id = t.id AND seq = 1)
FROM checkout_sessions t
"""
# Requests about webhook endpoints and events use the same table of keys, but keep their answers outside the log.
_KEYS = f"""
SELECT object_id, request FROM idempotency_keys WHERE object_id !~ '^(we|evt)_' AND seq <> {LOST_SEQ} ORDER BY object_id
"""
_METHODS = f"SELECT owner, record FROM (SELECT id AS owner FROM payment_methods) AS method, {CURRENT}"
_VAULTED_CARDS = "SELECT token FROM cards WHERE token = ANY($1::text[])"
_RETIRED_METHODS = "SELECT id FROM retired_methods WHERE id = ANY($1::text[])"
_STORED_CALLBACKS = "SELECT hash FROM callbacks WHERE hash = ANY($1::text[])"
_ORDERS_PAID_TWICE = """
SELECT array_agg(id ORDER BY id) FROM intents
WHERE order_key IS NOT NULL AND status IN ('processing', 'requires_action', 'requires_capture', 'succeeded')
GROUP BY order_key HAVING count(*) > 1
"""
_MERCHANTS = """
SELECT merchant FROM intents UNION SELECT merchant FROM payment_methods
UNION SELECT merchant FROM customers WHERE merchant IS NOT NULL
"""
_MISHASHED = "SELECT hash, provider FROM callbacks WHERE hash <> encode(sha256(body), 'hex')"


async def log_end(shard: Database) -> int:
    async with read_snapshot(shard) as fetch:
        return int((await fetch("SELECT coalesce(max(position), 0) FROM log"))[0][0])


async def histories(shard: Database, end: int) -> AsyncIterator[list[ObjectHistory]]:
    """Yields every object that existed at position `end`. Without that bound, traffic could outrun the scan."""
    after = ""
    while True:
        async with read_snapshot(shard) as fetch:
            ids = [row[0] for row in await fetch(_OBJECTS, after, end, PAGE_ROWS)]
        if not ids:
            return
        yield await read_histories(shard, ids)
        after = ids[-1]


async def read_histories(shard: Database, ids: Iterable[str]) -> list[ObjectHistory]:
    found: dict[str, ObjectHistory] = {}
    async with read_snapshot(shard) as fetch:
        for object_id, seq, record, parts_in in await fetch(_HISTORIES, list(set(ids))):
            history = found.get(object_id) or found.setdefault(object_id, ObjectHistory(object_id, [], [], {}))
            history.seqs.append(seq)
            history.records.append(readable(record))
            history.parts_in = parts_in
        merchants = {each.id: last.subject.merchant for each in found.values() if (last := each.records[-1])}
        for row in await fetch(_INTENTS, list(merchants.values()), list(merchants)):
            found[row["id"]].rows["intents", row["id"]] = dict(row)
        for table, sql in _ROWS_OF_OBJECTS.items():
            for row in await fetch(sql, list(found)):
                found[row[0]].rows[table, row["id"]] = dict(row)
        if imported := {key: each for each in found.values() if (key := each.old_key())}:
            for old_key, new_id in await fetch(_IMPORTED_IDS, list(imported)):
                imported[old_key].rows["imported_ids", new_id] = {}
        if pending := [each.id for each in found.values() if _is_pending(each.records[-1])]:
            for (intent_id,) in await fetch(_IN_FLIGHT, pending):
                found[intent_id].is_in_flight = True
    return list(found.values())


def _is_pending(record: Record | None) -> bool:
    return isinstance(record, PaymentRecord) and record.intent.pending_since_ms is not None


async def objects_follow_their_records(shard: Database, number: int) -> AsyncIterator[Finding]:
    async for page in histories(shard, await log_end(shard)):
        for history in page:
            for finding in check_history(history, number):
                yield finding


async def rows_have_records(shard: Database) -> AsyncIterator[Finding]:
    for table, sql in _ROWS_WITHOUT_RECORDS.items():
        async for rows in scan_pages(shard, sql):
            for (object_id,) in rows:
                yield Finding("row_without_records", object_id, f"{table} has a row for it, and the log has nothing")
    async for rows in scan_pages(shard, "SELECT id FROM intents GROUP BY id HAVING count(*) > 1"):
        for (object_id,) in rows:
            yield Finding("row_without_records", object_id, "intents holds it for more than one merchant")


async def orders_are_paid_once(shard: Database) -> AsyncIterator[Finding]:
    async for rows in scan_pages(shard, _ORDERS_PAID_TWICE):
        for ((first, *others),) in rows:
            yield Finding("order_paid_twice", first, f"its order is also paid, or may yet be, by {', '.join(others)}")


async def sessions_cost_their_items(shard: Database) -> AsyncIterator[Finding]:
    async for rows in scan_pages(shard, _SESSIONS):
        for intent_id, first, stored_cart in rows:
            if not isinstance(created := first and readable(first), PaymentRecord):
                continue  # the check of its records reports that
            intent, record = created.intent, stored_cart and readable(stored_cart)
            if not isinstance(record, CartRecord) or record.subject.intent != intent_id:
                yield Finding("checkout_session", intent_id, "its session's line items are missing")
            elif intent.amount != sum(
                each.amount for each in record.subject.items if each.price.currency == intent.currency
            ):
                yield Finding("checkout_session", intent_id, "its amount is not the total of its line items")


async def keys_have_answers(shard: Database) -> AsyncIterator[Finding]:
    async for keys in scan_pages(shard, _KEYS):
        async with read_snapshot(shard) as fetch:
            rows = await fetch(_RECORDS, list({object_id for object_id, _ in keys}))
        answered = {(object_id, record.request) for object_id, _, stored in rows if (record := readable(stored))}
        for object_id, request in keys:
            if (object_id, request) not in answered:
                yield Finding("idempotency_key", object_id, f"a key names {request}, which wrote none of its records")


async def merchants_are_on_their_shard(shard: Database, number: int, control: Database) -> AsyncIterator[Finding]:
    async for rows in scan_pages(shard, _MERCHANTS):
        merchants = [row[0] for row in rows]
        async with read_snapshot(control) as fetch:
            mapped = await fetch("SELECT id, shard FROM merchants WHERE id = ANY($1::text[])", merchants)
        homes = {merchant: home for merchant, home in mapped}  # noqa: C416 - a row is not typed as a pair
        for merchant in merchants:
            if (home := homes.get(merchant)) != number:
                where = "is not in the shard map" if home is None else f"belongs on shard {home}"
                yield Finding("wrong_shard", merchant, f"it has objects on shard {number}, and {where}")


async def cards_are_in_the_vault(shard: Database, vault: Database, control: Database) -> AsyncIterator[Finding]:
    gaps = await accepted_gaps(vault, (await read_clock(control)).offset_ms)
    async for rows in scan_pages(shard, _METHODS):
        tokens = {method_id: token for method_id, stored in rows if (token := _token(readable(stored)))}
        absent = await _lacking(vault, _VAULTED_CARDS, tokens)
        # A method is retired before its card is erased, so this is looked up second.
        for method_id in await _lacking(shard, _RETIRED_METHODS, {each: each for each in absent}):
            if not any(created_ms(method_id) in gap for gap in gaps):
                yield Finding("card_not_in_vault", method_id, "the vault has no card for its token")


def _token(record: Record | None) -> str | None:
    card = record.subject.card if isinstance(record, MethodRecord) else None
    return card.token if card else None


async def evidence_is_stored(shard: Database, control: Database) -> AsyncIterator[Finding]:
    gaps = await accepted_gaps(control, (await read_clock(control)).offset_ms)
    async for rows in scan_pages(shard, "SELECT record FROM records"):
        records = [readable(text) for (stored,) in rows if b'"callback"' in (text := unpack(stored))]
        cited = {
            f"{record.intent.id} {record.intent.seq}": record.evidence or ""
            for record in records
            if isinstance(record, PaymentRecord)
            and record.source is Source.CALLBACK
            and not any(record.at_ms in gap for gap in gaps)
        }
        for place in await _lacking(control, _STORED_CALLBACKS, cited):
            intent_id, _, seq = place.rpartition(" ")
            yield Finding("evidence_missing", intent_id, f"record {seq} came from a callback that is not stored")


async def callbacks_match_their_hashes(control: Database) -> AsyncIterator[Finding]:
    async for rows in scan_pages(control, _MISHASHED):
        for body_hash, provider in rows:
            yield Finding("callback_altered", body_hash, f"the body stored for {provider} does not have this hash")


async def _lacking(store: Database, sql: str, needs: dict[str, str]) -> list[str]:
    """Returns the keys of `needs` whose values `sql` does not find."""
    async with read_snapshot(store) as fetch:
        rows = await fetch(sql, list(set(needs.values())))
    present = {row[0] for row in rows}
    return [needer for needer, needed in needs.items() if needed not in present]
