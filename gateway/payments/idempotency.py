"""Runs a request once per idempotency key, and gives every retry the first answer.

There are two guards. A lease in Redis is the fast one: it makes retries wait while the first request runs. The shard is
the reliable one: the key is unique there, and is written by the commit that precedes any provider call.

A replay is rendered from the log, so flushing Redis loses no answer. If Redis has a key as committed and the shard
lacks it, a restore has lost it, and the request is refused rather than run again.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable
from hashlib import blake2b
from typing import NoReturn
from uuid import UUID

import msgspec
from msgspec import Struct

from gateway.core.batcher import Batcher
from gateway.core.clock import Clock, real_ms
from gateway.core.errors import Refusal, Unavailable
from gateway.core.ids import created_ms
from gateway.core.logs import scrub
from gateway.events.key_digests import DIGEST_BYTES, idempotency_key_digest
from gateway.events.objects import State
from gateway.events.records import PaymentRecord, payment_versions
from gateway.payments.engine import Caller, NotLeased
from gateway.payments.idempotency_records import COMMITTED, decode_key_record, encode_key_record
from gateway.payments.queries import ApiObject
from gateway.payments.rules.outcomes import is_in_flight
from gateway.payments.store.shard import KeyTaken
from gateway.payments.store.tables import LOST_SEQ, KeyRow
from gateway.storage.cache import Cache, command_template
from gateway.storage.connection import Connection
from gateway.storage.database import Database
from gateway.storage.restores.losses import StoreClosed, close_and_disconnect, has_accepted_loss_since

MAX_KEY_CHARS = 255
KEY_LIFETIME_MS = 24 * 3_600_000
LEASE_MS = 10_000  # outlasts one provider call; if the first request runs longer, repeats wait on the shard
MAX_WAIT_S = 25.0  # outlasts a confirm that prepares and fails over
WAITS_S = (0.005, 0.01, 0.02, 0.05, 0.1)  # between polls of a request that is still running

_DELETE_IF_EQUAL = b"if redis.call('GET', KEYS[1]) == ARGV[1] then redis.call('DEL', KEYS[1]) end"
_TAKE_LEASE = command_template(b"SET", b"?", b"?", b"NX", b"GET", b"PX", LEASE_MS)
_SET_RECORD = command_template(b"SET", b"?", b"?", b"PX", KEY_LIFETIME_MS)
_RELEASE_LEASE = command_template(b"EVAL", _DELETE_IF_EQUAL, 1, b"?", b"?")
_RUNNING, _RELEASED = b"r", b"x"
_NO_REDIS = b"?"
_STORE_LOST_KEYS = f"""
INSERT INTO idempotency_keys (digest, fingerprint, object_id, request, created_ms, seq)
SELECT unnest($1::bytea[]), unnest($2::bytea[]), unnest($3::text[]), unnest($4::text[]), $5, {LOST_SEQ}
ON CONFLICT DO NOTHING
"""
_encode = msgspec.json.Encoder(order="deterministic").encode
# Fingerprints are stored, so a request's must never change. These were first stored as if the value had not been sent.
_STORED_WITHOUT_DEFAULT = (
    (b'"payment_method_options":{"card":null}', b'"payment_method_options":{}'),
    (b'"invoice_settings":{"default_payment_method":null}', b'"invoice_settings":{}'),
)


class IdempotentResult(Struct, frozen=True, gc=False):
    subject: ApiObject
    request: str  # the one that did the work


def attach_key(caller: Caller, key: str, namespace: str, target: str, params: Struct) -> None:
    if not key or key.isspace():
        raise Refusal("parameter_invalid", "The Idempotency-Key is empty. Send one that is unique, or no such header.")
    if len(key) > MAX_KEY_CHARS:
        raise Refusal("parameter_invalid", f"An Idempotency-Key has at most {MAX_KEY_CHARS} characters.")
    caller.digest = idempotency_key_digest(caller.merchant.id, namespace, key)
    caller.fingerprint = fingerprint_of(target, params)
    caller.idempotency_key = scrub(key)  # this copy is shown in events


def fingerprint_of(path: str, params: Struct) -> bytes:
    """Over parsed parameters, because the SDKs order and escape the same request differently."""
    encoded = _encode((path, params))
    for spelt_out, stored_as in _STORED_WITHOUT_DEFAULT:
        encoded = encoded.replace(spelt_out, stored_as)
    return blake2b(encoded, digest_size=DIGEST_BYTES).digest()


class Idempotency:
    def __init__(self, cache: Cache, clock: Clock) -> None:
        self._cache = cache
        self._clock = clock
        self._leases = Batcher(self._send_leases)

    async def run_once(self, caller: Caller, work: Callable[[], Awaitable[ApiObject]]) -> IdempotentResult:
        """Runs `work` or replays its first run. `work` starts at once, and waits for the lease in `claim_key`."""
        if caller.digest is None:
            return IdempotentResult(await work(), caller.request)
        mine = caller.fingerprint + caller.request.encode()
        lease = caller.digest, _RUNNING + mine
        asked = caller.lease = self._leases.submit(lease)
        answered = None
        try:
            try:
                answered = IdempotentResult(await work(), caller.request)
            except (NotLeased, KeyTaken, Refusal) as error:
                if await asked is None:
                    return await _replay_or_raise(caller, error, _Waiter(caller))
            except Unavailable:  # a replay needs only the log, so it may succeed where `work` could not
                if await asked is None:
                    raise
            if (held := await asked) is not None:
                answered = await self._without_lease(caller, lease, held, work)
            assert answered is not None
            return answered
        finally:
            if (key := caller.key) and key.committed_ms:
                ending = encode_key_record(key, caller.merchant.id, answered and answered.subject)
            else:
                ending = _RELEASED + mine
            self._leases.submit_unawaited((caller.digest, ending))  # if this is dropped, the lease expires

    async def _without_lease(
        self, caller: Caller, lease: tuple[bytes, bytes], held: bytes | None, work: Callable[[], Awaitable[ApiObject]]
    ) -> IdempotentResult:
        """For a retry, or while Redis is down. If `work` runs again, it starts from the beginning."""
        caller.lease, waiter = None, _Waiter(caller)
        while held not in (None, lease[1]):
            if held and held.startswith(_RUNNING):
                if not held.startswith(caller.fingerprint, 1):
                    raise _key_reused()
                await waiter.wait()
            elif stored := await caller.shard.key(lease[0]):
                return await _replay(caller, stored, waiter)
            elif (recorded := decode_key_record(lease[0], held)) and recorded[
                1
            ].at_ms > self._clock.now_ms() - KEY_LIFETIME_MS:
                await self._refuse_lost(caller.shard.database, recorded[0])
            else:  # Redis is down, or a sandbox's clock has passed the key's lifetime sooner than Redis's has
                break
            held = await self._leases.submit(lease)
        try:
            return IdempotentResult(
                await (_one_at_a_time(caller, work) if held == _NO_REDIS else work()), caller.request
            )
        except (KeyTaken, Refusal) as error:
            return await _replay_or_raise(caller, error, waiter)

    async def _refuse_lost(self, shard: Database, key: KeyRow) -> NoReturn:
        if await has_accepted_loss_since(shard, created_ms(key.request)):  # a request's id has the real time
            await store_lost_keys(shard, [key], self._clock.now_ms())
            raise _answer_lost(key)
        loss = UUID(bytes=idempotency_key_digest("", "", key.request))
        await close_and_disconnect(shard, loss, "it lacks an idempotency key that Redis has as committed")
        raise StoreClosed(shard.name)

    async def drain(self) -> None:
        await self._leases.drain()

    async def _send_leases(self, leases: list[tuple[bytes, bytes]]) -> list[bytes | None]:
        """Takes, commits or releases leases in one pipeline. Taking one returns the value already there, if any.

        A value is a state byte and a fingerprint, followed by a request id or, once committed, an idempotency record.
        """
        commands = []
        for key, value in leases:
            state = value[:1]
            if state == _RUNNING:
                commands.append(_TAKE_LEASE % (len(key), key, len(value), value))
            elif state == COMMITTED:
                commands.append(_SET_RECORD % (len(key), key, len(value), value))
            else:
                commands.append(_RELEASE_LEASE % (len(key), key, len(value), _RUNNING + value[1:]))
        try:
            return await self._cache.pipeline(commands)
        except Unavailable:
            return [_NO_REDIS] * len(leases)


async def insert_key(connection: Connection, caller: Caller, object_id: str, now_ms: int) -> KeyRow | None:
    """For a request that is one database transaction. Returns None, or for a retry the first request's row."""
    if caller.digest is None:
        return None
    while not await connection.fetchval(
        "INSERT INTO idempotency_keys (digest, fingerprint, object_id, request, created_ms) "
        "VALUES ($1, $2, $3, $4, $5) ON CONFLICT DO NOTHING RETURNING true",
        *(caller.digest, caller.fingerprint, object_id, caller.request, now_ms),
    ):
        sql = "SELECT digest, fingerprint, object_id, request FROM idempotency_keys WHERE digest = $1"
        if row := await connection.fetchrow(sql, caller.digest):  # or else it expired just now
            if row["fingerprint"] != caller.fingerprint:
                raise _key_reused()
            return KeyRow(*row)
    return None


async def store_lost_keys(shard: Database, keys: list[KeyRow], now_ms: int) -> None:
    """Stores keys that a restore lost, so that the shard refuses their retries. Existing keys are left alone."""
    rows = [(each.digest, each.fingerprint, each.object_id, each.request) for each in keys]
    if rows:
        await shard.fetch(_STORE_LOST_KEYS, *zip(*rows, strict=True), now_ms)


async def _one_at_a_time(caller: Caller, work: Callable[[], Awaitable[ApiObject]]) -> ApiObject:
    """A local lock in place of the lease, since each duplicate that the shard refuses fails a whole batch."""
    assert caller.digest is not None
    lock = caller.shard.lock(caller.digest.hex())
    if not lock.locked():
        async with lock:
            return await work()
    caller.release_slot()
    async with lock:
        if await caller.shard.key(caller.digest):
            raise KeyTaken
        return await work()


class _Waiter:
    """Polls with backoff while the first request with a key is still running, and then gives up with a 409."""

    __slots__ = ("_caller", "_give_up_at", "_polls")

    def __init__(self, caller: Caller) -> None:
        self._caller = caller
        self._give_up_at = time.monotonic() + MAX_WAIT_S
        self._polls = 0

    async def wait(self) -> None:
        if time.monotonic() > self._give_up_at:
            message = "The first request with this Idempotency-Key is still running. Send this one again later."
            raise Refusal("idempotency_key_in_use", message, status=409, retry=True)
        self._caller.release_slot()
        await asyncio.sleep(WAITS_S[min(self._polls, len(WAITS_S) - 1)])
        self._polls += 1


def _key_reused() -> Refusal:
    message = "This Idempotency-Key was first used with other parameters or another URL. Use a new key."
    return Refusal(None, message, type="idempotency_error")


def _answer_lost(key: KeyRow) -> Refusal:
    message = (
        f"The first request with this Idempotency-Key was carried out, on {key.object_id}, and its answer was lost "
        "in a restore. It has not been run again. See what became of it before you use a new key."
    )
    return Refusal("idempotency_answer_lost", message, type="idempotency_error", retry=False)


async def _replay_or_raise(caller: Caller, error: Exception, waiter: _Waiter) -> IdempotentResult:
    """A retry that Redis missed is usually refused by the state that its first run left. It is then replayed."""
    assert caller.digest is not None
    if (stored := await caller.shard.key(caller.digest)) is None:
        raise error
    return await _replay(caller, stored, waiter)


async def _replay(caller: Caller, stored: KeyRow, waiter: _Waiter) -> IdempotentResult:
    """Rebuilds the first answer from the records that the first request wrote, waiting while its call is in flight."""
    if stored.seq == LOST_SEQ:  # its fingerprint may be lost too
        raise _answer_lost(stored)
    if stored.fingerprint != caller.fingerprint:
        raise _key_reused()
    while True:
        # Read before the records, so that an answer committed in between is seen as one.
        is_payment = stored.object_id.startswith(("pi_", "seti_"))
        now = await caller.shard.payment(caller.merchant.id, stored.object_id) if is_payment else None
        records = await caller.shard.log.records_by_request(stored.request, stored.object_id, stored.seq)
        if not isinstance(records[-1], PaymentRecord):
            return IdempotentResult(records[-1].subject, stored.request)
        assert now is not None  # it was committed with the key
        *_, then = payment_versions((each for each in records if isinstance(each, PaymentRecord)), upon=now)
        sending = {o.id for o in then.operations if o.request == stored.request and o.state is State.SENDING}
        if not sending:
            return IdempotentResult(then, stored.request)
        # The first request is running while its call is in flight. A failover since `now` was read shows as an id that
        # `now` lacks.
        over = {each.id for each in now.operations if not is_in_flight(each, real_ms())}
        if sending <= over:
            return IdempotentResult(now, stored.request)  # it died unanswered: show the present state
        await waiter.wait()
