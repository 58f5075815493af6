"""What a merchant sees of a payout: its events, the api's answers and its balance transactions all agree."""

import asyncio
from types import SimpleNamespace

import asyncpg
import msgspec
import pytest
import stripe
from msgspec.structs import replace

from gateway.api.balance_handlers import BalanceHandlers
from gateway.api.payout_handlers import PayoutHandlers
from gateway.api.presenter import Presenter
from gateway.books.payouts.lifecycle import BankDebit, BankRejection, BankReturn
from gateway.books.payouts.screening import review_queue
from gateway.core.errors import Refusal
from gateway.events import consumer
from gateway.events.books_records import decode_any_record
from gateway.events.parked_objects import no_object_is_parked
from gateway.storage.database import Database
from gateway.storage.restores.losses import open_losses
from gateway.storage.stores import projections_database
from gateway.webhooks import checks, queries
from gateway.webhooks.balance_recorder import BalanceRecorder
from gateway.webhooks.payout_recorder import PayoutRecorder
from gateway.webhooks.render import WebhookRenderer
from gateway.wire.balance_shapes import BalanceTransactionList
from gateway.wire.payouts import PayoutList
from gateway.wire.render import Renderer
from tests.support.books import BOOKS, SHARD, refund
from tests.support.damage import damaged
from tests.support.ledger_records import dispute

PAID = [(1, "payout.created"), (2, "payout.reconciliation_completed"), (3, "payout.paid")]


def caller(merchant):
    return SimpleNamespace(merchant=SimpleNamespace(id=merchant), release_slot=lambda: None)


async def event_types(office, payout):
    rows = await office.ledger.shard.fetch("SELECT seq, type FROM events WHERE object_id = $1", payout.id)
    return sorted(map(tuple, rows))


async def test_a_damaged_record_holds_back_only_its_own_payouts_events_until_it_is_repaired(office, monkeypatch):
    monkeypatch.setattr(consumer, "RETRY_PARKED_S", 0)
    for _ in range(2):
        await office.earn(await office.merchant())
    one, two = (await office.run()).payouts
    await office.apply_bank_updates(BankDebit(one.key, one.amount, "usd"), BankDebit(two.key, two.amount, "usd"))
    recorder = PayoutRecorder(0, office.ledger.shard, office.books, office.clock, False, lambda: True)
    first = await office.books.value("SELECT record FROM log WHERE object_id = $1 AND seq = 1", one.id)
    both = PAID

    async with damaged(office.ledger.store, BOOKS, decode_any_record(first)):
        await recorder.step()
        assert (await event_types(office, one), await event_types(office, two)) == ([], both)
        assert [each.subject async for each in no_object_is_parked(office.ledger.shard)] == [one.id]
    await recorder.step()
    assert (await event_types(office, one), await event_types(office, two)) == (both, both)
    assert [each async for each in no_object_is_parked(office.ledger.shard)] == []


@pytest.mark.parametrize("later_ms", [60_000, -60_000], ids=["later", "dated back"])
async def test_restored_books_announce_what_is_new_and_nothing_twice(office, monkeypatch, later_ms):
    monkeypatch.setattr(consumer, "CHECK_S", 0)
    for _ in range(2):
        await office.earn(await office.merchant())
    one, two = (await office.run()).payouts
    await office.apply_bank_updates(BankDebit(one.key, one.amount, "usd"), BankDebit(two.key, two.amount, "usd"))
    recorder = PayoutRecorder(0, office.ledger.shard, office.books, office.clock, False, lambda: True)
    await recorder.step()
    await office.ledger.stop_posters()

    # Both payments are lost. One is reported again, and the other payout is canceled instead.
    async with Database(replace(office.ledger.store, url=office.ledger.store.owner_url), BOOKS) as owner:
        lost = await owner.fetch("SELECT position, record FROM payout_log ORDER BY position DESC LIMIT 2")
        await owner.fetch("ALTER TABLE log DISABLE TRIGGER USER")
        for position, body in lost:
            record = decode_any_record(body)
            if record.subject.id == two.id:
                record = replace(record, change="canceled", subject=replace(record.subject, status="canceled"))
            again = replace(record, at_ms=record.at_ms + later_ms)
            await owner.fetch("UPDATE log SET record = $2 WHERE position = $1", position, again)
    for _ in range(2):
        await recorder.step()

    assert len(await open_losses(office.books)) == 1
    assert await event_types(office, one) == PAID
    assert await event_types(office, two) == [*PAID, (4, "payout.canceled")]


async def test_a_payout_that_an_earlier_release_announced_counts_on_and_is_not_reconciled_late(office):
    await office.earn(await office.merchant())
    [payout] = (await office.run()).payouts
    recorder = PayoutRecorder(0, office.ledger.shard, office.books, office.clock, False, lambda: True)
    await recorder.step()
    async with Database(replace(office.ledger.shard_store, url=office.ledger.shard_store.owner_url), SHARD) as owner:
        await owner.fetch("DELETE FROM events WHERE type = 'payout.reconciliation_completed'")
    await office.apply_bank_updates(BankDebit(payout.key, payout.amount, "usd"))
    await recorder.rewind()
    await PayoutRecorder(0, office.ledger.shard, office.books, office.clock, False, lambda: True).step()
    assert await event_types(office, payout) == [(1, "payout.created"), (2, "payout.paid")]


async def test_each_rise_in_an_available_balance_is_announced_once_as_it_then_was(office):
    shop, shard = await office.merchant(), office.ledger.shard
    await office.earn(shop)
    [payout] = (await office.run()).payouts
    await office.apply_bank_updates(BankRejection(payout.key, "AC04"))
    await office.ledger.append_to_books_log(refund(await office.earn(await office.merchant()), 100))
    await office.available(shop)
    async with projections_database(office.settings) as books:
        recorders = [BalanceRecorder(0, shard, books, office.clock, False, lambda: True) for _ in range(2)]
        for _ in range(2):
            await asyncio.gather(*(each.step() for each in recorders))
    ids = [row[0] for row in await shard.fetch("SELECT id FROM events ORDER BY id")]
    *events, others = msgspec.to_builtins(
        [await queries.event(shard, WebhookRenderer(False), shop, each) for each in ids]
    )
    available, pending = ([{"amount": amount, "currency": "usd"}] for amount in (payout.amount, 0))
    balance = {"object": "balance", "available": available, "pending": pending, "livemode": False}
    assert [(each["type"], each["object_id"], each["seq"], each["data"]["object"]) for each in events] == [
        ("balance.available", shop, seq, balance) for seq in (1, 2)
    ]
    assert others is None
    assert [each async for each in checks.events_follow_the_log(shard)] == []


async def test_events_objects_and_lines_agree_to_the_minor_unit(unlisted_office):
    office = unlisted_office
    shop, other = await office.merchant(), await office.merchant()
    await office.ledger.append_to_books_log(refund(await office.earn(shop), 10_000))  # leaves a debt
    await office.run()
    sale = await office.earn(shop, 20_001)
    await office.ledger.append_to_books_log(dispute(sale, 1_000, "lost")[0])
    await office.earn(other)
    canceled, _ = (await office.run(days_later=1)).payouts
    await review_queue.cancel(office.books, canceled.id, office.clock.now_ms())
    [late] = (await office.run(days_later=1)).payouts
    await office.import_list()
    await office.run(days_later=4)
    await office.apply_bank_updates(
        BankDebit(late.key, late.amount, "usd"), BankReturn(late.key, late.amount, "usd", "AC04", "Closed")
    )
    [rejected] = (await office.run(days_later=1)).payouts
    await office.apply_bank_updates(BankRejection(rejected.key, "ZZ99"))
    [paid] = (await office.run(days_later=1)).payouts
    await office.apply_bank_updates(BankDebit(paid.key, paid.amount, "usd"))
    await office.available(shop)

    async with projections_database(office.settings) as books, Database(office.ledger.shard_store, SHARD) as shard:
        with pytest.raises(asyncpg.InsufficientPrivilegeError):
            await books.fetch("SELECT FROM payout_holds")
        recorders = [PayoutRecorder(0, shard, books, office.clock, False, lambda: True) for _ in range(2)]
        for _ in range(2):
            await asyncio.gather(*(each.step() for each in recorders))
        ids = [row[0] for row in await shard.fetch("SELECT id FROM events ORDER BY id")]
        found = [await queries.event(shard, WebhookRenderer(False), shop, each) for each in ids]
        events = msgspec.to_builtins([each for each in found if each])
        assert [each async for each in checks.events_follow_the_log(shard)] == []
        made = ("created", 1), ("reconciliation_completed", 2)
        assert [(each["type"].removeprefix("payout."), each["seq"]) for each in events] == [
            *(*made, ("canceled", 3)),
            *(*made, ("updated", 3), ("paid", 4), ("failed", 5)),
            *(*made, ("failed", 3)),
            *(*made, ("paid", 3)),
        ]
        assert list(events[5]["data"]["previous_attributes"]) == ["arrival_date"]
        last_event_objects = {each["object_id"]: each["data"]["object"] for each in events}

        balances = BalanceHandlers(books, office.clock, False)
        calls = PayoutHandlers(balances.books_for)
        presenter = Presenter(Renderer(False), None, office.clock, balances, calls)

        async def listed(**filters):
            page = await calls.payouts(caller(shop), "", PayoutList(**filters))
            return msgspec.to_builtins(await presenter.listed(caller(shop), "payout", page, "", {}))["data"]

        payouts = await listed()
        assert payouts == list(last_event_objects.values())[::-1]
        assert payouts[0].keys() == stripe.Payout.__annotations__.keys() - {"OBJECT_NAME"}
        assert [(each["status"], each["failure_code"]) for each in payouts] == [
            *(("paid", None), ("failed", "could_not_process"), ("failed", "account_closed"), ("canceled", None))
        ]
        assert payouts[2]["failure_message"] == "The bank account has been closed. The bank said: AC04 Closed"
        assert await listed(status="failed", limit=1, starting_after=rejected.id) == payouts[2:3]
        assert await listed(ending_before=canceled.id, limit=2) == payouts[1:3]
        assert await listed(arrival_date=payouts[3]["arrival_date"], status="canceled") == payouts[3:]
        assert await listed(arrival_date=1) == await listed(destination=late.id) == []
        with pytest.raises(Refusal, match="No such payout"):
            await calls.payout(caller(other), paid.id)

        for shown in payouts:
            lines = await balances.lines(caller(shop), "", BalanceTransactionList(payout=shown["id"]))
            assert sum(line.net for _, line in lines.items) == shown["amount"] == 19_529 - 236 - 1_000
            plan = {"balance_transaction": {"source": {}}, "failure_balance_transaction": {}}
            it = await calls.payout(caller(shop), shown["id"])
            whole = msgspec.to_builtins(await presenter.expanded(caller(shop), "payout", it, it.id, plan))
            assert (whole["balance_transaction"]["net"], whole["balance_transaction"]["source"]) == (-it.amount, shown)
            assert it.status == "paid" or whole["failure_balance_transaction"]["net"] == it.amount
        assert sorted(line.source[:2] for _, line in lines.items) == ["ch", "ch", "du", "re"]
