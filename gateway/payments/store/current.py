"""Reads an object's current version: its last record and, for a payment, the earlier ones with its other parts."""

from collections.abc import Iterable, Sequence
from typing import cast

import msgspec

from gateway.core.logs import log
from gateway.events.catalog import Cart, Price, Product
from gateway.events.objects import Customer, Dispute, Operation, PaymentMethod
from gateway.events.records import Payment, PaymentRecord, decode_record
from gateway.storage.database import Database

CurrentObject = Payment | Customer | PaymentMethod | Product | Price | Cart
StoredRecords = tuple[bytes, Sequence[bytes] | None]

# A lateral join for rows that have the object's id in a column `owner`. An older record, stored unpacked, does not say
# which records hold the other parts, so its whole history is read.
CURRENT = """
LATERAL (
    SELECT coalesce(packed, textsend(record::text)) AS record, CASE
        WHEN parts_in IS NOT NULL THEN ARRAY(
            SELECT record FROM records WHERE object_id = owner AND seq = ANY(last.parts_in) ORDER BY seq)
        WHEN packed IS NULL AND owner ~ '^(pi|seti)_' THEN ARRAY(
            SELECT record FROM records WHERE object_id = owner AND seq < last.seq ORDER BY seq)
    END AS earlier
    FROM log AS last WHERE object_id = owner ORDER BY seq DESC LIMIT 1
) AS current
"""
# One text costs asyncpg far less than an array.
_BY_ID = f"SELECT owner, record, earlier FROM string_to_table($1, ' ') AS owner, {CURRENT}"


async def read_stored(shard: Database, ids: Iterable[str]) -> dict[str, StoredRecords]:
    """No id may hold a space."""
    return {owner: (record, earlier) for owner, record, earlier in await shard.fetch(_BY_ID, " ".join(ids))}


async def read_current(shard: Database, ids: Iterable[str]) -> dict[str, CurrentObject]:
    """For background work, which one damaged record must not stop. That object is left out; `audit` reports it."""
    found = {}
    for owner, stored in (await read_stored(shard, ids)).items():
        try:
            found[owner] = decode_current(*stored)
        except msgspec.DecodeError:
            log.error("an object's record cannot be read", id=owner)
    return found


async def read_payments(shard: Database, ids: Iterable[str]) -> list[Payment]:
    return [each for each in (await read_current(shard, ids)).values() if isinstance(each, Payment)]


def decode_current(stored: bytes, earlier: Sequence[bytes] | None) -> CurrentObject:
    last = decode_record(stored)
    if not isinstance(last, PaymentRecord):
        return last.subject
    if not earlier and len(last.operations) < 2 and not last.disputes:
        return Payment(last.intent, last.operations)
    parts: dict[str, Operation | Dispute] = {}
    seqs: dict[str, int] = {}
    for record in cast(list[PaymentRecord], [*map(decode_record, earlier or ()), last]):
        for part in record.operations + record.disputes:
            parts[part.id], seqs[part.id] = part, record.intent.seq
    in_order = [parts[part_id] for part_id in sorted(parts)]
    return Payment(
        last.intent,
        tuple([each for each in in_order if isinstance(each, Operation)]),
        tuple([each for each in in_order if isinstance(each, Dispute)]),
        earlier_parts=tuple([(part_id, seq) for part_id, seq in seqs.items() if seq < last.intent.seq]),
    )


def earlier_parts(before: Payment, record: PaymentRecord) -> tuple[tuple[str, int], ...]:
    """Where to find the parts that `record` leaves unchanged. `before` must be as it was read or committed."""
    rewritten = [part.id for part in record.operations + record.disputes]
    unchanged = [part.id for part in before.operations + before.disputes if part.id not in rewritten]
    seqs = dict(before.earlier_parts)
    return tuple([(part_id, seqs.get(part_id, before.intent.seq)) for part_id in unchanged])
