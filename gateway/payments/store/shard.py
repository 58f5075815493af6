"""One shard's batched commits and batched reads. Each statement is a transaction of its own."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import TypeVar
from uuid import NAMESPACE_OID, uuid5
from weakref import WeakValueDictionary

import asyncpg

from gateway.core.batcher import Batcher
from gateway.core.errors import Refusal, Unavailable, Uncertain
from gateway.core.ids import shard_of
from gateway.events.catalog import Cart, Price, Product
from gateway.events.compression import pack, unpack
from gateway.events.log import ShardLog
from gateway.events.objects import Customer, PaymentMethod
from gateway.events.records import Payment
from gateway.payments.store.current import CurrentObject, StoredRecords, decode_current, read_stored
from gateway.payments.store.restore_blocks import RestoreBlocks
from gateway.payments.store.tables import Commit, KeyRow, statement_for
from gateway.storage.database import ITEM_FAULTS, Database
from gateway.storage.restores.losses import StoreClosed, close_and_disconnect

T = TypeVar("T")
Owned = TypeVar("Owned", bound=Customer | Product | Price | Cart)

COMMIT_RETRY_WINDOW_S = 4.0  # long enough for PostgreSQL to restart
COMMIT_RETRY_S = 0.3
MAX_UNBATCHED_READS = 3
MAX_CONFLICTS = 50  # each one means that another worker got its change in

_HELD_ORDERS = """
SELECT order_key FROM intents
WHERE order_key = ANY($1::text[]) AND status IN ('processing', 'requires_action', 'requires_capture', 'succeeded')
"""
# Asking for an order keeps the planner on the primary key, however small the table once was.
_OPERATION_OWNER = "SELECT merchant, intent FROM operations WHERE id BETWEEN $1 AND $1 ORDER BY id LIMIT 1"
_DISPUTE_OWNER = "SELECT merchant, intent FROM disputes WHERE id BETWEEN $1 AND $1 ORDER BY id LIMIT 1"
_FIND_CONFLICTS = """
SELECT coalesce((SELECT 'log_pkey' FROM log WHERE object_id = wanted.id AND seq = wanted.seq),
                (SELECT 'idempotency_keys_pkey' FROM idempotency_keys WHERE digest = wanted.digest),
                (SELECT 'callback_events_pkey' FROM callback_events WHERE event_key = wanted.event))
FROM unnest($1::text[], $2::int[], $3::bytea[], $4::text[]) WITH ORDINALITY AS wanted (id, seq, digest, event, place)
ORDER BY place
"""


class StaleVersion(Exception):
    """Another writer committed this version of the object first. Read it again and decide again."""


class KeyTaken(Exception):
    """Another request committed with this idempotency key."""


class EventSeen(Exception):
    """This provider event has already been applied."""


class OrderHeld(Refusal):
    def __init__(self) -> None:
        message = (
            "Another payment intent with this order_reference is paid or may yet be. Look it up; do not pay again."
        )
        super().__init__("order_already_has_payment", message, param="order_reference")


_CONFLICTS: dict[str | None, Callable[[], Exception]] = {
    "log_pkey": StaleVersion,
    "imported_ids_pkey": StaleVersion,
    "idempotency_keys_pkey": KeyTaken,
    "callback_events_pkey": EventSeen,
    "intents_one_per_order": OrderHeld,
    "prices_one_per_lookup_key": StaleVersion,  # another price has just taken it, as reading again will show
}


def method_of(merchant: str, stored: StoredRecords | None) -> PaymentMethod | None:
    found = stored and decode_current(*stored)
    return found if isinstance(found, PaymentMethod) and found.merchant == merchant else None


class Shard:
    def __init__(self, number: int, database: Database, first_inquiry_s: float) -> None:
        self.number = number
        self.database = database
        self.log = ShardLog(database)
        self.blocks = RestoreBlocks(database)
        self._first_inquiry_ms = int(first_inquiry_s * 1_000)
        self._commits = Batcher(self._write, item_faults=ITEM_FAULTS)
        self._objects = Batcher(self._read_objects, item_faults=ITEM_FAULTS)
        self._keys = Batcher(self._read_keys)
        self._orders = Batcher(self._read_held_orders, item_faults=ITEM_FAULTS)
        self._unbatched_reads = asyncio.Semaphore(MAX_UNBATCHED_READS)
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    async def commit(self, commit: Commit, *, wait_out_outage: bool = False) -> None:
        """Returns only once the commit is known to be durable.

        A commit whose acknowledgement was lost is sent again unchanged, and is recognised if it had landed.
        `wait_out_outage` also retries while the shard is down. It is for a provider's reply, which would otherwise be
        lost.
        """
        doubt: Uncertain | None = None
        give_up_at = time.monotonic() + COMMIT_RETRY_WINDOW_S
        while True:
            try:
                conflict = await self._commits.submit(commit)
                if conflict is None or (doubt is not None and await self._is_stored(commit)):
                    if commit.key:
                        commit.key.committed_ms = commit.records[-1].at_ms
                    return
                raise _CONFLICTS[conflict]()
            except Unavailable as fault:
                doubt = fault if isinstance(fault, Uncertain) else doubt
                if not (doubt or wait_out_outage) or time.monotonic() > give_up_at:
                    raise doubt or fault from None
            await asyncio.sleep(COMMIT_RETRY_S)

    async def exclusively(self, object_id: str, change: Callable[[], Awaitable[T]]) -> T:
        """Runs a read, decide and commit until it meets no conflict. This process's changes to one object queue."""
        async with self.lock(object_id):
            for _ in range(MAX_CONFLICTS):
                try:
                    return await change()
                except StaleVersion:
                    continue
        message = f"Too many other requests are changing {object_id}. Send this one again after a pause."
        raise Refusal("lock_timeout", message, status=429, retry=True)

    def fetch_stored(self, object_id: str) -> asyncio.Future[StoredRecords | None]:
        # The batch's ids are joined with spaces. One that held a space would be read as many, and slow the batch.
        return self._objects.submit("" if " " in object_id else object_id)

    async def current(self, object_id: str) -> CurrentObject | None:
        """Reads any merchant's object."""
        stored = await self.fetch_stored(object_id)
        return stored and decode_current(*stored)  # outside the batch, so a damaged record fails only this read

    async def payment(self, merchant: str, intent_id: str) -> Payment | None:
        """Returns None for another merchant's payment too."""
        found = await self.current(intent_id)
        return found if isinstance(found, Payment) and found.intent.merchant == merchant else None

    async def customer(self, merchant: str, customer_id: str) -> Customer | None:
        return await self.owned(Customer, merchant, customer_id)

    async def owned(self, kind: type[Owned], merchant: str, object_id: str) -> Owned | None:
        found = await self.current(object_id)
        return found if isinstance(found, kind) and found.merchant == merchant else None

    async def method(self, merchant: str, method_id: str) -> PaymentMethod | None:
        return method_of(merchant, await self.fetch_stored(method_id))

    def key(self, digest: bytes) -> Awaitable[KeyRow | None]:
        return self._keys.submit(digest)

    async def fetch_unbatched(self, sql: str, *arguments: object) -> list[asyncpg.Record]:
        """Only a few such reads run at once, so that they leave connections free for commits."""
        async with self._unbatched_reads:
            return await self.database.fetch(sql, *arguments)

    @contextlib.asynccontextmanager
    async def claiming_order(self, order_key: str) -> AsyncIterator[None]:
        """Refuses an order that already has a live payment. The unique index would too, but by failing the batch."""
        async with self.lock(order_key):
            if await self._orders.submit(order_key):
                raise OrderHeld
            yield

    def lock(self, name: str) -> asyncio.Lock:
        """A lock within this process only."""
        return self._locks.setdefault(name, asyncio.Lock())

    async def owner_of(self, part_id: str) -> tuple[str, str] | None:
        """The merchant and intent of an operation or a dispute."""
        if shard_of(part_id) != self.number:
            return None
        sql = _DISPUTE_OWNER if part_id.startswith("du_") else _OPERATION_OWNER
        rows = await self.fetch_unbatched(sql, part_id)
        return (rows[0][0], rows[0][1]) if rows else None

    async def _write(self, commits: list[Commit]) -> list[str | None]:
        """Returns the constraint that refused each commit, or None where it landed.

        A callback often races a reply. So the conflicting commits are found with one query, and not by the batcher's
        halving.
        """
        try:
            sql, rows = statement_for(commits, self._first_inquiry_ms)
            await self.database.fetch(sql, *rows)
        except asyncpg.NotNullViolationError as error:
            if (error.table_name, error.column_name) != ("log", "seq"):
                raise
            first = commits[0].records[0]
            loss = uuid5(NAMESPACE_OID, f"{first.subject.id}/{first.at_ms}")  # so that a retry does not add another
            await close_and_disconnect(self.database, loss, "it lacks a record that a request had just read")
            raise StoreClosed(self.database.name) from None
        except asyncpg.UniqueViolationError as error:
            if error.constraint_name not in _CONFLICTS:
                raise
            if len(commits) == 1:
                return [error.constraint_name]
            conflicts = await self._conflicts_of(commits)
            if not any(conflicts):  # two commits of this batch conflict with each other, or an order is held
                raise
            others = [commit for commit, conflict in zip(commits, conflicts, strict=True) if not conflict]
            of_others = iter(await self._write(others) if others else ())
            return [conflict or next(of_others) for conflict in conflicts]
        if guard := self.database.guard:
            guard.note_write(self.database.name)
        return [None] * len(commits)

    async def _conflicts_of(self, commits: list[Commit]) -> list[str | None]:
        wanted = [
            (
                each.records[-1].subject.id,
                each.records[-1].subject.seq,
                each.key and each.key.digest,
                each.callback_event,
            )
            for each in commits
        ]
        return [conflict for (conflict,) in await self.database.fetch(_FIND_CONFLICTS, *zip(*wanted, strict=True))]

    async def _is_stored(self, commit: Commit) -> bool:
        record = commit.records[-1]
        stored = await self.database.value(
            "SELECT packed FROM log WHERE object_id = $1 AND seq = $2", record.subject.id, record.subject.seq
        )
        return stored is not None and unpack(stored) == unpack(pack(record))

    async def _read_objects(self, ids: list[str]) -> list[StoredRecords | None]:
        found = await read_stored(self.database, ids)
        return [found.get(object_id) for object_id in ids]

    async def _read_held_orders(self, order_keys: list[str]) -> list[bool]:
        held = {row[0] for row in await self.database.fetch(_HELD_ORDERS, order_keys)}
        return [each in held for each in order_keys]

    async def _read_keys(self, digests: list[bytes]) -> list[KeyRow | None]:
        sql = "SELECT digest, fingerprint, object_id, request, seq FROM idempotency_keys WHERE digest = ANY($1)"
        found = {row[0]: KeyRow(*row) for row in await self.database.fetch(sql, digests)}
        return [found.get(digest) for digest in digests]
