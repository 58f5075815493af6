"""Each reader's policies, between real stores: for a restored log, and for a record that cannot be decoded."""

import re

import pytest
from prometheus_client import REGISTRY

from gateway.books.ledger.poster import log_reader, parked_records
from gateway.books.settlement.lock import lock_settlement
from gateway.books.settlement.reconciliation import operation_index
from gateway.collections.convergence import checks, log_consumer
from gateway.collections.convergence.store import ConvergenceStore
from gateway.core.errors import Unavailable
from gateway.core.settings import Settings, Store
from gateway.events import consumer
from gateway.events.checkpoints import Checkpoint
from gateway.events.parked_objects import no_object_is_parked
from gateway.storage.database import Database
from gateway.storage.restores.detection import detect_restores
from gateway.storage.restores.losses import open_losses
from gateway.webhooks import payout_recorder, recorder
from loadtests.harness.servers import fresh_store
from loadtests.harness.stack import ROOT
from tests.collections.convergence.test_log_consumer import instalment
from tests.support.books import SHARD, Ledger, ledger_stores, payment, refund, until
from tests.support.collections import SCHEMA
from tests.support.convergence import POLICY
from tests.support.damage import damaged

OWED = "provider_receivable:card_a"


@pytest.fixture
async def ledger(postgres, monkeypatch):
    for name in ("CHECK_S", "BLOCKED_RETRY_S", "RETRY_PARKED_S"):
        monkeypatch.setattr(consumer, name, 0.05)
    async with Ledger(*await ledger_stores(postgres)) as opened:
        yield opened


@pytest.fixture
async def collections(postgres, ledger):
    async with Database(await fresh_store(postgres, SCHEMA), SCHEMA) as database:
        yield database


@pytest.fixture
def following(ledger, collections):
    return log_consumer.LogFollower(ledger.shard, ConvergenceStore(collections, ledger.clock, POLICY))


async def indexed(ledger):
    async with lock_settlement(ledger.books) as connection:
        await operation_index.catch_up(connection, ledger.logs[:1], ledger.clock.now_ms())
    return await ledger.books.value("SELECT sum(amount) FROM settlement_items WHERE (kind, state) = ('charge', 'done')")


def unreadable(policy):
    return REGISTRY.get_sample_value("tillgate_unreadable_records", {"reader": policy.reader, "log": "shard 0"})


@pytest.mark.parametrize("first", ["poster", "settlement index", "collections service"])
async def test_the_first_reader_to_miss_its_checkpoint_closes_the_shard_and_all_go_on_when_it_reopens(
    ledger, collections, following, first
):
    async def read_as(reader):
        if reader == "poster":
            await ledger.start_poster()
            await until(lambda: open_losses(ledger.shard))
        elif reader == "settlement index":
            with pytest.raises(Unavailable, match="has gone back"):
                await indexed(ledger)
        else:
            assert not await following.catch_up()

    # Each reader has got to another of the records that will be lost.
    await ledger.append(*payment(100), *payment(20))
    await indexed(ledger)
    await ledger.append(*payment(3))
    assert await following.catch_up()
    await ledger.append(*payment(4_000))
    await ledger.start_poster()
    await ledger.balances()
    await ledger.restore(2, reopened=False)
    await ledger.append(*instalment(), *payment(50_000), *payment(600_000))

    for reader in sorted(["poster", "settlement index", "collections service"], key=first.__ne__):
        await read_as(reader)
    [loss] = await open_losses(ledger.shard)
    assert first in loss.cause
    assert await ledger.books.value("SELECT count(*) FROM rewinds") == 0

    await ledger.reopen()
    assert await indexed(ledger) == 660_120
    assert await following.catch_up()
    assert await collections.value("SELECT count(*) FROM attempts") == 1
    await until(lambda: ledger.books.value("SELECT count(*) FROM rewinds"))
    assert (await ledger.balances())[OWED] == 664_123
    assert await ledger.shard.value("SELECT count(*) FROM lost_runs") == 1


async def test_a_survey_finds_the_posters_checkpoint_gone_with_no_poster_running(ledger):
    books = Store(ledger.store.reader_url)  # the api's way in
    settings = Settings("sandbox", shards=(ledger.shard_store,), books=books)
    await ledger.append(*payment())
    await ledger.start_poster()
    await ledger.balances()
    assert (await detect_restores(settings)).closed == set()
    await ledger.restore(1, reopened=False)  # which leaves the watermarks as they were
    assert (await detect_restores(settings)).closed == {"shard 0"}
    await ledger.reopen()
    assert (await detect_restores(settings)).closed == set()


async def test_a_second_loss_after_a_reopening_closes_the_shard_again(ledger, following):
    await ledger.append(*payment())
    assert await following.catch_up()
    await ledger.restore(0)
    assert await following.catch_up()
    await ledger.append(*payment(at_ms=ledger.clock.now_ms() + 1))
    assert await following.catch_up()
    assert await open_losses(ledger.shard) == []

    await ledger.restore(0, reopened=False)
    assert not await following.catch_up()
    assert len(await open_losses(ledger.shard)) == 1


async def test_the_poster_and_the_index_park_a_damaged_record_and_apply_it_once_it_is_repaired(ledger):
    hurt, sound = payment(100), payment(20)
    await ledger.append(*hurt, *sound)
    async with damaged(ledger.shard_store, SHARD, hurt[1]):
        await ledger.start_poster()
        assert ((await ledger.balances(unposted=1))[OWED], await indexed(ledger)) == (20, 20)
        [finding] = [each async for each in no_object_is_parked(ledger.books)]
        assert (finding.rule, finding.subject, unreadable(operation_index.POLICY)) == (
            "record_parked",
            hurt[0].intent.id,
            1,
        )
        await ledger.append(refund(hurt[1], 7))
        await ledger.balances(unposted=2)
    assert ((await ledger.balances())[OWED], await indexed(ledger)) == (113, 120)
    assert (
        [each async for each in no_object_is_parked(ledger.books)]
        == await parked_records.list_waiting(ledger.books)
        == []
    )
    assert unreadable(operation_index.POLICY) == 0


async def test_records_that_stay_unreadable_do_not_starve_the_retries_of_others(ledger, monkeypatch):
    monkeypatch.setattr(consumer, "RETRIES_AT_ONCE", 1)
    monkeypatch.setattr(consumer, "RETRY_PARKED_S", 0)
    stays, repaired = sorted([payment(100), payment(100)], key=lambda records: records[0].intent.id)
    await ledger.append(*stays, *repaired)
    consumers = operation_index.log_consumers(ledger.logs[:1])
    async with damaged(ledger.shard_store, SHARD, stays[1]), lock_settlement(ledger.books) as connection:
        async with damaged(ledger.shard_store, SHARD, repaired[1]):
            await operation_index.index_next_page(connection, consumers, 0)
        await operation_index.index_next_page(connection, consumers, 0)
        assert [each.subject async for each in no_object_is_parked(ledger.books)] == [stays[0].intent.id]


async def test_collections_stalls_on_a_damaged_instalment_and_on_no_other_record(ledger, collections, following):
    async def findings():
        return [(each.rule, each.subject) async for each in checks.signals_follow_the_log(collections, ledger.shard)]

    other, debtors = payment(), instalment()
    await ledger.append(*other)
    async with damaged(ledger.shard_store, SHARD, other[1]):
        assert await following.catch_up()
    await ledger.append(*debtors)
    async with damaged(ledger.shard_store, SHARD, debtors[1]):
        assert not await following.catch_up()
        assert (await findings(), unreadable(log_consumer.POLICY)) == ([("log_stalled", debtors[0].intent.id)], 1)
        assert await collections.value("SELECT state FROM attempts") == "Attempted"
    assert await following.catch_up()
    assert (await findings(), unreadable(log_consumer.POLICY)) == ([], 0)
    assert await collections.value("SELECT state FROM attempts") == "Resolving"
    assert await open_losses(ledger.shard) == []


def test_a_field_that_either_checkpoint_lacks_is_not_compared():
    read = Checkpoint(5, "pi_a", 10)
    assert all(map(read.is_same_record, [read, Checkpoint(5, "pi_a"), Checkpoint(5, None, 10), Checkpoint(5)]))
    assert not any(map(read.is_same_record, [Checkpoint(6, "pi_a", 10), Checkpoint(5, "pi_b"), Checkpoint(5, None, 0)]))


def test_the_manuals_table_has_each_readers_policy():
    words = {"RELOAD": "Reloads", "CLOSE_AND_WAIT": "Closes, and waits", "CLOSE_AND_REWIND": "Closes, and rewinds"}
    words |= {"PARK": "Parks", "STALL": "Stalls"}
    page = (ROOT / "docs/contributors/log.md").read_text()
    listed = re.findall(r"^\| .+ \| \*\*(.+?)\.\*\*.+ \| \*\*(.+?)\.\*\*.+ \|$", page, re.MULTILINE)
    policies = [each.POLICY for each in (log_reader, operation_index, log_consumer, recorder, payout_recorder)]
    assert listed == [(words[each.on_loss.name], words[each.on_unreadable.name]) for each in policies]
