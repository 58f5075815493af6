"""The record that Redis keeps of each request whose idempotency key was committed.

It is never used as an answer. It shows that a shard which lacks the key has been restored from a backup, and it tells
that shard's recovery which operations were lost.
"""

from collections.abc import AsyncIterator

import msgspec
from msgspec import Struct

from adapters.vocabulary import Reason, Step
from gateway.events.key_digests import DIGEST_BYTES
from gateway.events.objects import InstalmentRef, State, Status
from gateway.events.records import Payment
from gateway.payments.store.tables import KeyRow
from gateway.storage.cache import Cache

COMMITTED = b"c"
SCAN_KEYS = 5_000  # in one call, which then holds Redis up for a few milliseconds

# An enum's member is slow to look up.
_FAILED, _SUCCEEDED, _CANCELED = State.FAILED, State.SUCCEEDED, Status.CANCELED


class RecordedOperation(Struct, frozen=True, array_like=True, gc=False):
    id: str
    kind: Step
    provider: str
    amount: int
    prepared: str | None
    failure: Reason | None
    is_own: bool  # this request began it. Otherwise it is the attempt that the request acted on
    approved_ref: str | None = None  # the provider's reference, if it had approved by the time of the answer


class IdempotencyRecord(Struct, frozen=True, array_like=True, gc=False):
    request: str
    at_ms: int
    merchant: str
    object_id: str
    is_canceled: bool = False
    currency: str = ""
    is_manual: bool = False
    order_reference: str | None = None
    collections: InstalmentRef | None = None
    operations: list[RecordedOperation] = []


_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(IdempotencyRecord).decode


def encode_key_record(key: KeyRow, merchant: str, subject: object) -> bytes:
    request = key.request
    if isinstance(subject, Payment):
        intent = subject.intent
        operations = [
            RecordedOperation(
                each.id,
                each.kind,
                each.provider,
                each.amount,
                each.prepared,
                (each.reason or Reason.GENERIC_DECLINE) if each.state is _FAILED else None,
                each.request == request,
                each.provider_ref if each.state is _SUCCEEDED else None,
            )
            for each in subject.operations
            if each.request == request or each.id == intent.attempt
        ]
        key_record = IdempotencyRecord(
            request,
            key.committed_ms,
            merchant,
            key.object_id,
            intent.status is _CANCELED,
            intent.currency,
            intent.capture_method == "manual",
            intent.order_reference,
            intent.collections,
            operations,
        )
    else:
        key_record = IdempotencyRecord(request, key.committed_ms, merchant, key.object_id)
    return COMMITTED + key.fingerprint + _encode(key_record)


def decode_key_record(digest: bytes, value: bytes | None) -> tuple[KeyRow, IdempotencyRecord] | None:
    """Returns None for any other kind of value, such as a lease."""
    if not value or not value.startswith(COMMITTED):
        return None
    try:
        key_record = _decode(value[1 + DIGEST_BYTES :])
    except msgspec.DecodeError:
        return None
    return KeyRow(digest, value[1 : 1 + DIGEST_BYTES], key_record.object_id, key_record.request), key_record


async def scan_key_records(cache: Cache) -> AsyncIterator[list[tuple[KeyRow, IdempotencyRecord]]]:
    """Yields pages of every shard's records, in no order. A record may come twice."""
    cursor = b"0"
    while True:
        cursor, digests = await cache.call("SCAN", cursor, "MATCH", "?" * DIGEST_BYTES, "COUNT", SCAN_KEYS)
        if digests:
            yield [found for found in map(decode_key_record, digests, await cache.call("MGET", *digests)) if found]
        if cursor == b"0":
            return
