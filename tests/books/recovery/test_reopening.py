"""Restored books pay nobody until two operators reopen them, on evidence that fits this restore."""

from datetime import date
from uuid import uuid4

import asyncpg
import pytest

from gateway.books.approvals.action import BooksAction
from gateway.books.closing.daily_close import run_daily_close
from gateway.books.payouts.run import BooksNotProved
from gateway.books.recovery import reopening, restore_hold
from gateway.core.clock import DAY_MS
from gateway.core.errors import Refusal
from gateway.storage.restores.detection import detect_restores
from gateway.storage.restores.losses import close_store, open_losses
from tests.support.books import BOOKS
from tests.support.restored_books import (
    Snapshots,
    claim_no_loss,
    merchant_with_money,
    missing_records,
    pay,
    resume,
    unresolved_restore,
)

FRIDAY_MS = 1_925_164_800_000  # 2031-01-03


async def test_nothing_lost_is_refused_if_a_witness_has_seen_a_later_watermark(office, postgres):
    await (snapshots := Snapshots(office, postgres)).take("books")
    await detect_restores(office.settings)
    await snapshots.put_back()
    assert await missing_records(office) == []
    with pytest.raises(Refusal, match="did lose something"):
        await claim_no_loss(office)


@pytest.mark.parametrize("store", ["control", "shard"])
async def test_no_close_or_payout_runs_while_the_control_store_or_a_shard_is_closed(office, store):
    await merchant_with_money(office)
    await office.import_list()
    await close_store(office.control if store == "control" else office.ledger.shard, uuid4(), "a test")
    with pytest.raises(BooksNotProved, match=f"are closed: {store}"):
        await pay(office)
    with pytest.raises(Refusal, match=f"are closed: {store}"):
        await run_daily_close(office.books, office.ledger.logs, office.settings, office.clock.now_ms() + DAY_MS)
    assert await office.books.value("SELECT count(*) FROM payouts") == 0


async def test_only_a_signed_approval_for_this_restore_reopens_the_books(office):
    await office.set_account(merchant := await office.merchant())
    await office.earn(merchant)
    await office.import_list()
    action = reopening.nothing_lost_action(office.settings)
    await restore_hold.record_restores(office.books, office.clock.now_ms(), declared=True)
    first = await unresolved_restore(office)
    await claim_no_loss(office)
    await restore_hold.record_restores(office.books, 0, declared=True)
    second = await unresolved_restore(office)
    assert second.noticed_ms >= first.noticed_ms

    true = await office.books.value("SELECT evidence::text FROM approvals WHERE kind = $1", action.name)
    edited = true.replace(first.id, second.id).replace(str(first.noticed_ms), str(second.noticed_ms))
    for name, evidence in {"copied": true, "edited": edited.replace(r"number\":2", r"number\":3")}.items():
        sql = "INSERT INTO approvals VALUES ($1, $2, $3::text::json, true, '', 0)"
        await office.books.fetch(sql, name, action.name, evidence)
    with pytest.raises(asyncpg.InsufficientPrivilegeError):
        await office.books.fetch("DELETE FROM restores")
    with pytest.raises(BooksNotProved, match="restored or promoted"):
        await office.run()
    with pytest.raises(Refusal, match="needs a statement that covers"):
        await resume(office)
    await office.books.fetch("UPDATE lost_runs SET approval = $1::text::json", true)
    with pytest.raises(BooksNotProved, match="restored or promoted"):
        await pay(office)
    await claim_no_loss(office)
    assert [each.amount for each in (await pay(office)).payouts] == [9_764]


async def test_a_restore_that_the_first_release_left_open_still_holds_payouts_and_one_it_ended_does_not(office):
    owner = await asyncpg.connect(office.settings.books.owner_url)
    note = "INSERT INTO restores (copy, noticed_ms) VALUES (this_copy(), 5) RETURNING number, id, noticed_ms"
    ended, left = [restore_hold.BooksRestore(n, its.hex, ms) for _ in "ab" for n, its, ms in await owner.fetch(note)]

    async def nothing(*_):
        return ""

    await office.approved(
        BooksAction(restore_hold.NOTHING_LOST, restore_hold.BooksRestore, str, nothing, nothing), ended
    )
    migration = BOOKS.migrations()["0002_losses.sql"]
    await owner.execute(migration.partition("CREATE OR REPLACE")[0])
    await owner.close()
    assert (await detect_restores(office.settings)).closed == {"books"}
    assert [each.id.replace("-", "") for each in await open_losses(office.books)] == [left.id]
    with pytest.raises(BooksNotProved, match="restored or promoted"):
        await office.run()
    await claim_no_loss(office)
    assert ((await detect_restores(office.settings)).closed, (await pay(office)).payouts) == (set(), [])


@pytest.mark.parametrize(("through", "blocked"), [(None, True), (3, True), (5, True), (6, False)])
def test_after_a_restore_on_friday_every_account_needs_a_statement_through_monday(through, blocked):
    stated = [date(2031, 1, 6), through and date(2031, 1, through)]
    assert bool(reopening.reason_to_wait(restore_hold.BooksRestore(2, "", FRIDAY_MS), stated, 0)) == blocked
