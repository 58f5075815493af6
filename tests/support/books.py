"""Log records such as the payments plane writes, and a real poster between a real shard and real books."""

import asyncio
import contextlib
import json
import time
from uuid import uuid4

import asyncpg
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.asymmetric.utils import decode_dss_signature
from cryptography.hazmat.primitives.hashes import SHA256
from msgspec.structs import replace

from adapters.link import CardFacts
from adapters.vocabulary import Outcome, Step
from gateway.books.ledger.input import books_log
from gateway.books.ledger.poster.loop import Poster
from gateway.books.ledger.queries.trial_balance import trial_balance
from gateway.books.ledger.rules import versions
from gateway.books.service import HOOKS, TASKS
from gateway.core.clock import Clock
from gateway.core.ids import id_at
from gateway.core.settings import Settings
from gateway.events.approvals import Approval
from gateway.events.log import TolerantLog
from gateway.events.objects import Candidate, FeeTerms, Intent, Operation, Routing, RoutingBasis, State, Status
from gateway.events.records import PaymentRecord, Signal, Source
from gateway.operators.signatures import approval_statement, encode_signature, fingerprint
from gateway.storage.database import Database
from gateway.storage.restores.losses import close_store, open_losses, reopen_store
from gateway.storage.stores import books_schema, shard_schema
from loadtests.harness.servers import fresh_store

BOOKS, SHARD = books_schema(Settings("sandbox")), shard_schema(Settings("sandbox"), 0)
TERMS = FeeTerms(200, 0, 1_800, False, 2)
_CARD = CardFacts("tok_8EcbtzTKj0038AbdsxsjT0", "visa", "424242", "4242", 12, 2044, "0123456789abcdef")
_ROUTING = Routing(1, "0123456789abcdef", 0, RoutingBasis.WEIGHT, "card", 7, (Candidate("card_a"), Candidate("card_b")))


def payment(amount=10_000, merchant="acct_a", at_ms=None, terms=TERMS, currency="usd"):
    """The two records of a payment that is confirmed and then paid."""
    at_ms = at_ms or Clock().now_ms()
    intent_id, attempt_id, method, request = (id_at(each, at_ms * 1_000, 0) for each in ("pi_", "ch_", "pm_", "req_"))
    intent = Intent(
        intent_id, merchant, 1, Status.PROCESSING, amount, currency, payment_method=method, attempt=attempt_id
    )
    fields = {"request": request, "method": method, "card": _CARD, "terms": terms, "routing": _ROUTING}
    attempt = Operation(attempt_id, Step.AUTHORIZE, State.SENDING, amount, currency, "card_a", at_ms, at_ms, **fields)
    paid = replace(attempt, state=State.SUCCEEDED, outcome=Outcome.APPROVED, provider_ref=attempt_id, captured=amount)
    succeeded = replace(intent, seq=2, status=Status.SUCCEEDED, amount_received=amount)
    cause = {"at_ms": at_ms, "request": request}
    return [
        PaymentRecord((Signal.CREATED, Signal.CONFIRMED), intent, (attempt,), source=Source.REQUEST, **cause),
        PaymentRecord((Signal.PAID,), succeeded, (paid,), source=Source.RESPONSE, **cause),
    ]


def refund(before, amount):
    """The record that starts a refund, after the payment's record `before`."""
    attempt = before.operations[0]
    started = replace(attempt, id=id_at("re_", before.at_ms * 1_000, 0), kind=Step.REFUND, amount=amount)
    intent = replace(before.intent, seq=before.intent.seq + 1)
    return replace(before, signals=(Signal.REFUND_STARTED,), intent=intent, operations=(attempt, started))


async def until(condition, timeout_s=60):
    deadline = time.monotonic() + timeout_s
    while not (value := await condition()):
        assert time.monotonic() < deadline, f"still not so after {timeout_s} s"
        await asyncio.sleep(0.02)
    return value


async def reopen(store, at_ms):
    """As two operators would."""
    approval = Approval("prop_1", "store.reopening", "{}", "", "one", "another", at_ms, at_ms)
    await reopen_store(store, [each.id for each in await open_losses(store)], approval)


class Ledger:
    """`async with Ledger(*await ledger_stores(postgres)) as ledger`."""

    def __init__(self, books_store, shard_store):
        self.store, self.shard_store, self.clock = books_store, shard_store, Clock()
        self.books, self.shard = Database(books_store, BOOKS, bulk=True), Database(shard_store, SHARD)
        self.logs = [TolerantLog(self.shard), TolerantLog(self.books)]
        self.keys = {}  # the approvals' public keys
        self._posters = []

    async def __aenter__(self):
        self._stack = contextlib.AsyncExitStack()
        for database in (self.books, self.shard):
            await self._stack.enter_async_context(database)
        return self

    async def __aexit__(self, *_):
        try:
            await self.stop_posters()
        finally:
            await self._stack.aclose()

    def poster_database(self):
        return Database(self.store, BOOKS)

    async def start_poster(self, hooks=HOOKS, logs=None, tasks=TASKS):
        books = await self._stack.enter_async_context(self.poster_database())
        logs = logs or [self.logs[0], TolerantLog(books)]  # so that its faults do not pause the test's own pool
        poster = Poster(books, logs, self.clock, hooks, tasks, self.keys)
        self._posters.append(asyncio.create_task(poster.run()))
        return poster

    async def stop_posters(self, keep=0):
        while len(self._posters) > keep:
            (task := self._posters.pop()).cancel()
            with contextlib.suppress(asyncio.CancelledError):
                await task

    async def append(self, *records):
        rows = [(each.subject.id, each.subject.seq, each) for each in records]
        async with self.shard.connection() as connection:
            await connection.copy_records_to_table("log", records=rows, columns=("object_id", "seq", "record"))

    async def restore(self, position, reopened=True):
        """Leaves the shard's log as an older copy has it, and no poster running."""
        await self.stop_posters()
        owner = await asyncpg.connect(self.shard_store.owner_url)
        await owner.execute(f"ALTER TABLE log DISABLE TRIGGER USER; DELETE FROM log WHERE position > {position}")
        await owner.execute(f"ALTER TABLE log ALTER position RESTART {position + 1}")
        await owner.close()
        if reopened:
            await close_store(self.shard, uuid4(), "a test restored it")
            await self.reopen()

    async def reopen(self):
        await reopen(self.shard, self.clock.now_ms())

    async def promote(self, rulebook):
        """Puts rules in force under a valid signature, with no replay first. The poster trusts the key from now on."""
        key, content = ec.generate_private_key(ec.SECP256R1()), json.dumps({"version": rulebook.version})
        self.keys[fingerprint(key.public_key())] = key.public_key()
        approval = Approval(f"prop_{len(self.keys)}", versions.PROMOTION, content, "", "one", "two", 0, 1)
        r, s = decode_dss_signature(key.sign(approval_statement(approval), ec.ECDSA(SHA256())))
        approval = replace(approval, signature=encode_signature(key.public_key(), r.to_bytes(32) + s.to_bytes(32)))
        await versions.register(self.books, rulebook)
        sql = "INSERT INTO approvals VALUES ($1, $2, $3, true, '', 0)"
        await self.books.fetch(sql, approval.proposal, approval.kind, approval)
        await versions.activate(self.books, rulebook.version, approval.proposal)

    async def append_to_books_log(self, *records):
        async with self.books.connection() as connection:
            await books_log.append(connection, records)

    async def balances(self, unposted=0):
        """Waits until only this many records are unposted."""

        async def settled():
            for task in self._posters:
                if task.done():
                    task.result()
            found = await trial_balance(self.books, self.logs)
            return found.unposted == unposted and found

        return {each.name: each.balance for each in (await until(settled)).accounts}


async def ledger_stores(postgres):
    return await fresh_store(postgres, BOOKS), await fresh_store(postgres, SHARD)
