import asyncio
import contextlib

import asyncpg
import msgspec
import pytest
from msgspec.structs import replace

from gateway.books.breaks.register import NewBreak, open_breaks
from gateway.collections.convergence import checks, log_consumer
from gateway.collections.convergence.log_consumer import signals_of
from gateway.collections.convergence.store import ConvergenceStore
from gateway.core.clock import Clock, iso
from gateway.core.settings import Store
from gateway.dev.ports import HOST, free_block
from gateway.events import consumer, log
from gateway.events.log import PAGE_RECORDS
from gateway.events.objects import InstalmentRef, State, Status
from gateway.storage.database import Database
from loadtests.harness.account_updates import update
from loadtests.harness.servers import fresh_store
from tests.support.books import BOOKS, SHARD, payment, reopen, until
from tests.support.collections import SCHEMA, collections_service
from tests.support.convergence import POLICY

DEBT = InstalmentRef("AB12345678", "2031-12")


def instalment(debt=DEBT):
    return [replace(each, intent=replace(each.intent, collections=debt)) for each in payment()]


def version(record, operation=None, **intent):
    operations = () if operation is None else (replace(record.operations[0], **operation),)
    return replace(record, intent=replace(record.intent, **intent), operations=operations)


def test_only_captured_money_is_success_and_unknown_is_no_outcome():
    sent, paid = instalment()
    charge = sent.intent.attempt
    for record, said in (
        (sent, [None]),
        (paid, [None, "success"]),
        (version(sent, {"state": State.UNKNOWN}), [None]),
        (version(sent, {"state": State.WAITING}), [None]),
        (version(sent, {"state": State.FAILED}), [None, "failure"]),
        (version(paid, {"captured": 0}, status=Status.REQUIRES_CAPTURE), [None]),
        (version(paid, status=Status.CANCELED), ["failure"]),
        (version(sent, contradicted=charge), ["success"]),
        (version(sent, status=Status.CANCELED, attempt=None), []),
        (version(paid, {"kind": "refund", "state": State.FAILED}), []),
        (payment()[1], []),
    ):
        assert [(each.attempt_id, each.signal.result) for each in signals_of(record)] == [(charge, r) for r in said]


@pytest.fixture
async def shard(postgres):
    store = await fresh_store(postgres, SHARD)
    with contextlib.closing(_Shard(store, await asyncpg.connect(store.owner_url))) as opened:
        async with opened.database:
            yield opened


class _Shard:
    def __init__(self, store, owner):
        self.owner, self.database, self.settings = owner, Database(store, SHARD), {"shards": [store]}

    def close(self):
        self.owner.terminate()

    async def append(self, *records, connection=None):
        rows = [(each.subject.id, each.subject.seq, each) for each in records]
        async with contextlib.nullcontext(connection) if connection else self.database.connection() as writer:
            await writer.copy_records_to_table("log", records=rows, columns=("object_id", "seq", "record"))


async def test_a_payment_committed_just_before_a_request_is_seen(postgres, shard, lender_at, monkeypatch):
    monkeypatch.setattr(log_consumer, "CATCH_UP_S", 60)
    monkeypatch.setattr(log, "INSTALMENT_SCAN_RECORDS", 400)
    decoded, applied, entry_of = set(), [], log_consumer.decode_entry
    monkeypatch.setattr(log_consumer, "decode_entry", lambda *row: decoded.add(row[0]) or entry_of(*row))
    monkeypatch.setattr(log_consumer, "signals_of", lambda record: applied.append(record) or signals_of(record))
    sent, paid = instalment()
    async with collections_service(postgres, settings=shard.settings) as service:
        lender = lender_at(service)
        await service.ok("PUT", lender.path(), {"dueAt": "2020-01-01T00:00:00Z", "grace": "P3D"})
        assert await lender.ask("ArrearsMessaging") is None
        await shard.append(*(each for _ in range(PAGE_RECORDS // 2 + 1) for each in payment()), sent)
        assert await lender.ask("ArrearsMessaging") == "AttemptUnconverged"
    await shard.append(paid)
    async with collections_service(postgres, store=service.store, settings=shard.settings) as service:
        assert (await service.get(lender.path()))["state"] == "Resolving"
        assert [each for each in applied if each.intent.collections] == [sent, paid], "ours were applied twice"
        assert decoded == {400, 800, PAGE_RECORDS + 3, PAGE_RECORDS + 4}, "only ours, and each page's last"
        confirmed = await lender_at(service).signal("EntityUpdateConfirmed", sent.intent.attempt)
        assert (confirmed["state"], confirmed["flags"]) == ("Settled", [])

        assert [each async for each in checks.signals_follow_the_log(service.database, shard.database)] == []
        await shard.owner.execute(
            "UPDATE log SET record = replace(record::text, 'sending', 'failed')::json WHERE seq = 1"
        )
        assert {each.rule async for each in checks.signals_follow_the_log(service.database, shard.database)} == {
            "signal_missing"
        }


async def test_a_polling_follower_reads_new_records_and_pauses_after_many_that_are_not_instalments(
    postgres, shard, monkeypatch
):
    monkeypatch.setattr(log_consumer, "BUSY_PAUSE_S", 3_600)
    monkeypatch.setattr(consumer, "CHECK_S", 0)
    monkeypatch.setattr(consumer, "BLOCKED_RETRY_S", 0)
    async with Database(await fresh_store(postgres, SCHEMA), SCHEMA) as database:
        following = log_consumer.LogFollower(shard.database, ConvergenceStore(database, Clock(), POLICY))

        async def attempts_after(*records):
            await shard.append(*records)
            await following.step()
            return await database.value("SELECT count(*) FROM attempts")

        assert [await attempts_after(), await attempts_after(instalment()[0]), await attempts_after()] == [0, 1, 1]
        await shard.owner.execute("TRUNCATE log RESTART IDENTITY")  # a restored log that ends where it did
        assert await attempts_after(instalment()[0]) == 1
        await reopen(shard.database, Clock().now_ms())
        assert [await attempts_after(), await attempts_after()] == [1, 2]  # it rewinds, and then reads
        await attempts_after(*(each for _ in range(log_consumer.BUSY_RECORDS) for each in payment()))
        assert await attempts_after(instalment()[0]) == 2
        assert await following.catch_up()
        assert await attempts_after() == 3


async def test_nothing_is_permitted_while_a_shard_is_down_and_a_payment_made_meanwhile_is_seen(
    postgres, shard, lender_at
):
    name, admin = shard.settings["shards"][0].url.rpartition("/")[2], await asyncpg.connect(postgres.admin_url)
    cut = "SELECT pg_terminate_backend(pid, 60000) FROM pg_stat_activity WHERE usename = $1"
    async with collections_service(postgres, settings=shard.settings) as service, contextlib.AsyncExitStack() as stack:
        stack.callback(admin.terminate)
        lender, other = lender_at(service), lender_at(service, "ZZ00000000")
        await service.send(update(other.account))
        for each in (lender, other):
            await service.ok("PUT", each.path(), {"dueAt": "2020-01-01T00:00:00Z", "grace": "P3D"})
        assert await lender.ask("ArrearsMessaging") is None

        await admin.execute(f"ALTER ROLE {name} NOLOGIN")
        await admin.execute(cut, name)
        sent, _ = instalment()
        insert = "INSERT INTO log (object_id, seq, record) VALUES ($1, 1, $2)"
        await shard.owner.execute(insert, sent.subject.id, msgspec.json.encode(sent).decode())
        [entry] = await service.queue("EarlyQueue")
        assert (
            entry["chase"]["reason"] == await lender.ask("ArrearsMessaging") == await other.ask(None) == "NotCaughtUp"
        )
        assert log_consumer._STALLED.labels(SHARD.store)._value.get() == 1

        async def recovered():
            return await other.ask("ArrearsMessaging") is None

        await admin.execute(f"ALTER ROLE {name} LOGIN")
        await until(recovered)
        assert await lender.ask("ArrearsMessaging") == "AttemptUnconverged"


async def test_while_the_books_are_down_only_an_account_with_an_unpaid_charge_is_refused(postgres, lender_at):
    with free_block() as port:
        books = Store(f"postgresql://books@{HOST}:{port}/books")
        async with collections_service(postgres, settings={"books": books}) as service:
            for account, attempt, reason in (("AB12345678", "ch_1", "NotCaughtUp"), ("CD12345678", "debit_1", None)):
                lender = lender_at(service, account)
                await lender.signal("OutcomeReceived", attempt, result="failure", accountId=account, period="2031-12")
                await lender.signal("EntityUpdateConfirmed", attempt)
                assert await lender.ask("ArrearsMessaging") == reason
                assert (await lender.clear(attempt))[1]["error"]["code"] == (reason or "NothingToClear")


async def test_the_books_reader_shows_each_break_and_no_clearance_covers_one_that_it_did_not_name(postgres, lender_at):
    store = await fresh_store(postgres, BOOKS)
    async with (
        Database(store, BOOKS) as books,
        collections_service(postgres, settings={"books": Store(store.reader_url)}) as service,
    ):
        lender, named = lender_at(service), []
        await lender.signal("OutcomeReceived", "ch_1", result="failure", accountId=lender.account, period="2031-12")
        await lender.signal("EntityUpdateConfirmed", "ch_1")
        for name in ("first", "second"):
            async with books.transaction() as connection:
                await open_breaks(connection, [NewBreak(name, "settlement", "card_a", "usd", 5, "", "", "ch_1")], 0)
            status, refusal = await lender.clear("ch_1", *named)  # the second time, as a repeat of the first clearance
            assert (status, refusal["doubts"]) == (409, [f"break {name}, opened {iso(0)}"])
            assert await lender.ask("ArrearsMessaging") == "FailureContradicted"
            named = refusal["doubts"]
            assert (await lender.clear("ch_1", *named))[0] == 201
            assert await lender.ask("ArrearsMessaging") is None


async def test_nothing_is_permitted_while_a_payment_could_be_unseen(postgres, shard, lender_at, monkeypatch):
    async with collections_service(postgres, settings=shard.settings) as service:
        lender = lender_at(service)
        await service.ok("PUT", lender.path(), {"dueAt": "2020-01-01T00:00:00Z", "grace": "P3D"})

        # A record that is still being committed lies below one that has been.
        with monkeypatch.context() as hurried:
            hurried.setattr(log_consumer, "CATCH_UP_S", 0)
            async with shard.database.connection() as slow, slow.transaction():
                await shard.append(instalment(InstalmentRef("ZZ00000000", "1"))[0], connection=slow)
                await shard.append(*payment())
                assert await lender.ask("ArrearsMessaging") == "NotCaughtUp"
        assert (await service.get("/v1/accounts/ZZ00000000/periods/1"))["state"] == "Attempted"
        assert await lender.ask("ArrearsMessaging") is None

        await shard.owner.execute("""INSERT INTO log (object_id, seq, record) VALUES ('x', 1, '{"collections": 1}')""")
        assert set(await asyncio.gather(*(lender.ask("NoContact") for _ in range(3)))) == {"NotCaughtUp"}
        position = await shard.owner.fetchval("SELECT max(position) FROM log")
        await service.database.fetch("UPDATE followed_logs SET position = $1, object_id = 'x'", position)
        assert await lender.ask("NoContact") is None

        # The shard is restored from a backup, and a new payment takes a position that had been read.
        await shard.owner.execute("TRUNCATE log RESTART IDENTITY")
        sent, paid = instalment()
        await shard.append(sent, *payment(), *payment(), version(sent, seq=paid.intent.seq))
        assert await lender.ask("ArrearsMessaging") == "NotCaughtUp"
        await reopen(shard.database, Clock().now_ms())
        assert await lender.ask("ArrearsMessaging") == "AttemptUnconverged"

        # And again, where the same payment takes the last position that had been read.
        await shard.owner.execute("DELETE FROM log WHERE position = 6; ALTER TABLE log ALTER position RESTART 6")
        await shard.append(replace(paid, at_ms=paid.at_ms + 1))
        await lender.ask("ArrearsMessaging")
        assert (await service.get(lender.path()))["state"] == "Resolving"  # the outcome has been applied
