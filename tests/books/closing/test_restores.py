"""The books are copied, go on to pay a merchant, and are then really put back as they were."""

import asyncio
import subprocess
from datetime import date, timedelta
from urllib.parse import urlsplit
from uuid import uuid4

import asyncpg
import pytest
from msgspec.structs import replace

from gateway.backoffice.books_actions import books_actions
from gateway.books.approvals.action import BooksAction
from gateway.books.bank.checks import check_bank_statements
from gateway.books.bank.importer import import_bank_file
from gateway.books.breaks.register import find_break
from gateway.books.closing.daily_close import run_daily_close
from gateway.books.corrections.actions import correction_actions
from gateway.books.corrections.checks import approvals_are_signed, corrections_are_approved
from gateway.books.corrections.proposals import break_resolution, cash_correction
from gateway.books.ledger.poster import loop
from gateway.books.ledger.rules import corrections
from gateway.books.ledger.rules.post import day_of
from gateway.books.payouts import lifecycle
from gateway.books.payouts.orders import SkippedBalance
from gateway.books.payouts.run import BooksNotProved, run_payouts
from gateway.books.payouts.screening.parties import SanctionedParty
from gateway.books.payouts.sending import recall
from gateway.books.payouts.sending.staging import StagingFolder
from gateway.books.recovery import reopening, restore_hold
from gateway.books.recovery.checks import nothing_is_lost
from gateway.books.recovery.receipt_store import find_missing_records
from gateway.books.recovery.receipts import FileReceipt, SentInstruction
from gateway.books.replay.full_replay import replay
from gateway.core.clock import DAY_MS
from gateway.core.errors import Refusal, Unavailable
from gateway.dev.programs import server_programs
from gateway.events.approvals import Correction, CorrectionLine
from gateway.storage.restores.detection import detect_restores
from gateway.storage.restores.losses import close_store, open_losses, reopen_store
from gateway.storage.stores import control_schema
from loadtests.harness.backups import Snapshot
from tests.support.approvals import ONE
from tests.support.bank import camt, detail, entry, statement
from tests.support.books import BOOKS
from tests.support.payouts import IBAN, OTHER_IBAN, open_office
from tests.support.story import movement

FRIDAY_MS = 1_925_164_800_000  # 2031-01-03


@pytest.fixture
async def office(postgres, tmp_path, monkeypatch):
    monkeypatch.setattr(loop, "HOUSEKEEPING_S", 0.1)
    async with open_office(postgres, tmp_path) as office:
        yield office


def postgres_program(name, *arguments):
    return asyncio.to_thread(subprocess.run, [server_programs() / name, *arguments], check=True)


async def back_up(office, file):
    await postgres_program("pg_dump", "--format=custom", "--file", file, office.settings.books.owner_url)


async def restore(office, postgres, file):
    await office.ledger.stop_posters()
    name = urlsplit(office.settings.books.url).path[1:]
    await postgres_program("dropdb", "--force", "--maintenance-db", postgres.admin_url, name)
    await postgres_program("pg_restore", "--create", "--exit-on-error", "--dbname", postgres.admin_url, file)
    await office.ledger.start_poster()


async def state(office, day, opening, closing, *entries):
    """The bank's statements of that day, imported on the next, and the close."""
    office.clock.offset_ms += ((day - day_of(office.clock.now_ms())).days + 1) * DAY_MS
    bank, now_ms = office.settings.bank, office.clock.now_ms()
    dollars = statement(opening, closing, day, *entries, account=bank.client_accounts["usd"])
    yen = statement("0", "0", day, account=bank.client_accounts["jpy"], currency="JPY")
    await import_bank_file(office.books, bank, "statement.xml", camt(dollars, yen), now_ms)
    await run_daily_close(office.books, office.ledger.logs, office.settings, now_ms)


def open_restore(office):
    return restore_hold.latest_unresolved_restore(office.books, office.settings)


async def recover(office):
    return await reopening.recover_from_receipts(
        office.executor, office.settings, books_actions(office.settings), office.clock.now_ms()
    )


async def resume(office):
    recovery = await reopening.build_recovery_claim(office.executor, office.settings, await recover(office))
    await office.approved(action := reopening.resume_action(office.settings), recovery)
    return action.describe(recovery)


async def claim_no_loss(office):
    claim = await reopening.build_no_loss_claim(office.executor, office.settings, office.clock.now_ms())
    await office.approved(reopening.nothing_lost_action(office.settings), claim)


class Snapshots:
    def __init__(self, office, postgres):
        self._office, self._copies = office, []

        class InOffice(Snapshot):
            def _admin_url(self):
                return postgres.admin_url

        self._kind = InOffice

    async def take(self, *stores):
        await self._office.ledger.balances()
        await detect_restores(self._office.settings)
        await self._while_stopped(lambda: self._copies.extend(self._kind(self._office, each) for each in stores))

    async def put_back(self):
        await self._while_stopped(lambda: [each.put_back() for each in self._copies])

    async def _while_stopped(self, work):
        await self._office.ledger.stop_posters()
        await asyncio.to_thread(work)
        await self._office.ledger.start_poster()


async def lost(office):
    return [(each.rule, each.subject) async for each in nothing_is_lost(office.settings, office.control, office.books)]


async def findings(office):
    books, keys = office.books, office.ledger.keys
    await office.ledger.balances()
    checks = (
        check_bank_statements(books),
        approvals_are_signed(books, keys),
        corrections_are_approved(books, keys),
    )
    assert (await replay(books, office.ledger.logs)).differences == 0
    # The office's first statements are made up with no entries, so their balances cannot be checked.
    rules = [each.rule for check in checks async for each in check if each.rule != "bank_lines_differ"]
    lines = await books.value("SELECT sum(amount) FROM bank_lines WHERE meaning <> 'withdrawn'")
    assert lines == await books.value("SELECT sum(amount) FROM bank_entries")
    return rules + await office.findings() + await lost(office)


async def merchant_with_money(office):
    await office.set_account(merchant := await office.merchant())
    await office.earn(merchant)
    await office.prove()
    return merchant


async def resolve(office, name, *lines, rest_to=None):
    found = await find_break(office.books, await office.books.value("SELECT id FROM breaks WHERE id ~ $1", name))
    action = correction_actions(office.settings)[corrections.RESOLUTION]
    await office.approved(action, break_resolution(found, lines, rest_to))


def pay(office):
    return run_payouts(office.settings, clock=office.clock)


@pytest.mark.parametrize("in_the_backup", ["nothing", "a held payout"])
async def test_a_payout_that_a_restore_lost_is_not_paid_again(office, postgres, tmp_path, in_the_backup):
    merchant = await office.merchant()
    await office.set_account(merchant)
    await office.earn(merchant)
    # Cash that belongs to nobody, so that no shortfall gives the loss away.
    await office.ledger.append_own(movement("deposit_seen", 10_000, at_ms=office.clock.now_ms(), provider="card_a"))
    await office.prove()
    if in_the_backup == "a held payout":
        assert (await pay(office)).files == []  # for want of a sanctions list
    await office.available(merchant)
    await back_up(office, tmp_path / "books.dump")
    await office.import_list()
    await pay(office)
    [(key, amount, _)] = office.collect()

    await restore(office, postgres, tmp_path / "books.dump")
    await office.import_list()
    with pytest.raises(
        BooksNotProved, match="restored or promoted"
    ) as refusal:  # though the old statement still agrees
        await pay(office)
    assert len(refusal.value.reasons) == 1
    paid_by = (await open_restore(office)).paid_by
    await state(office, paid_by, "200.00", "102.36", entry(f"-{amount}", paid_by, detail(key), code="PMNT/ICDT/DMCT"))
    with pytest.raises(BooksNotProved, match="nothing explains: 1"):
        await pay(office)

    await resolve(office, "bank", rest_to=("merchant_available", merchant))  # by hand, so it is not put back too
    with pytest.raises(BooksNotProved, match="books resume") as refusal:
        await pay(office)
    assert len(refusal.value.reasons) == 1
    await resume(office)
    assert ((await pay(office)).payouts, office.collect(), await office.available(merchant)) == ([], [], 0)

    await office.earn(merchant, 5_000)
    await office.run(days_later=1)
    assert [each[1:] for each in office.collect()] == [("48.82", IBAN)]
    assert await findings(office) == []


@pytest.mark.parametrize("bank", ["is on holiday", "has paid it", "has paid its file"])
async def test_a_payout_that_a_snapshot_lost_is_named_and_put_back_however_late_the_bank_is(office, postgres, bank):
    merchant = await merchant_with_money(office)
    await office.import_list()
    await (snapshots := Snapshots(office, postgres)).take("books")
    [payout] = (await pay(office)).payouts
    [(key, amount, _)] = office.collect()

    await snapshots.put_back()
    assert await lost(office) == [("instruction_lost", payout.id)]
    with pytest.raises(BooksNotProved, match="restored or promoted"):
        await pay(office)
    with pytest.raises(Refusal, match="did lose something"):
        await claim_no_loss(office)
    day = (await open_restore(office)).paid_by
    named = f"<Btch><PmtInfId>{payout.file}</PmtInfId></Btch>" if bank == "has paid its file" else detail(key)
    if bank == "is on holiday":
        await state(office, day, "100.00", "100.00")
    else:
        await state(office, day, "100.00", "2.36", entry(f"-{amount}", day, named, code="PMNT/ICDT/DMCT"))
    assert f"{payout.file}, with 1 transfers of 97.64 USD" in await resume(office)
    assert (await open_losses(office.books), await office.available(merchant)) == ([], 0)
    assert ((await pay(office)).files, office.collect()) == ([], [])

    if bank == "is on holiday":
        day = day_of(office.clock.now_ms())
        await state(office, day, "100.00", "2.36", entry(f"-{amount}", day, named, code="PMNT/ICDT/DMCT"))
    assert await office.books.value("SELECT status FROM payouts WHERE id = $1", payout.id) == "paid"
    assert await office.books.value("SELECT count(*) FROM breaks WHERE state = 'open'") == 0
    assert await findings(office) == []


@pytest.mark.parametrize("survivor", ["this host's folder", "the bank's end"])
async def test_a_snapshot_of_both_stores_is_found_by_what_is_outside_them(office, postgres, tmp_path, survivor):
    if has_folder := survivor == "this host's folder":
        bank = replace(office.settings.bank, staging="tmp")  # in the outbox, where no receipt is put
        office.use(replace(office.settings, bank=bank, watermarks_file=str(tmp_path / "watermarks.json")))
    merchant = await merchant_with_money(office)
    await office.import_list()
    await (snapshots := Snapshots(office, postgres)).take("books", "control", "shard 0")
    await office.earn(merchant, 1_000)  # which the books lose, so the payout is more than they think is owed
    await office.set_account(merchant, OTHER_IBAN)
    [payout] = (await office.run()).payouts
    assert len(office.collect()) == 1

    await snapshots.put_back()
    with pytest.raises(BooksNotProved, match="are closed: control, shard 0" if has_folder else "restored or promoted"):
        await pay(office)
    assert [rule for rule, _ in await lost(office)] == ["instruction_lost", "approval_lost"]
    for store in (office.control, office.ledger.shard):
        await reopen_store(store, [each.id for each in await open_losses(store)], ONE)
    await state(office, (await open_restore(office)).paid_by, "100.00", "100.00")
    assert ("The control store went back too" in await resume(office)) == has_folder
    assert await office.available(merchant) == 9_764 - payout.amount

    await office.earn(merchant)
    await office.run(days_later=1)
    [(_, amount, to)] = office.collect()
    assert (amount, to, await office.findings(), await lost(office)) == ("87.88", OTHER_IBAN, [], [])


async def test_each_lost_approval_is_carried_out_again_or_holds_the_payouts_that_it_bears_on(office, postgres):
    moved, moved_again, charged = [await merchant_with_money(office) for _ in range(3)]
    await office.import_list()
    await (snapshots := Snapshots(office, postgres)).take("books")
    for each in (moved, moved_again):
        await office.set_account(each, OTHER_IBAN)
    fine = Correction("usd", (CorrectionLine("merchant_available", moved, 64), CorrectionLine("equity", "", -64)))
    await office.approved(correction_actions(office.settings)[corrections.ADJUSTMENT], fine)
    await state(office, day := day_of(office.clock.now_ms()) + timedelta(1), "300.00", "299.00", entry("-1.00", day))
    await resolve(office, "bank", rest_to=("merchant_available", charged))
    await office.import_list(parties := [SanctionedParty(7, "NEWLY SANCTIONED", "entity")], adopted=False)
    await restore_hold.detect_books_restore(office.books, office.settings, 0)

    await snapshots.put_back()
    assert [rule for rule, _ in await lost(office)] == [*["approval_lost"] * 4, "list_lost"]
    await office.set_account(moved_again, IBAN, holder="The latest")
    assert len((await recover(office)).waivers) == 1
    await state(office, (await open_restore(office)).paid_by, "300.00", "300.00")
    with pytest.raises(Refusal, match="lost a sanctions list"):
        await resume(office)
    await office.import_list(parties, adopted=False)
    assert f"holds the payouts of: {charged}" in await resume(office)

    assert (await pay(office)).skipped == [SkippedBalance(charged, "usd", "restore")]
    assert sorted(each[1:] for each in office.collect()) == [("97.00", OTHER_IBAN), ("97.64", IBAN)]
    await resolve(office, "lost_")
    assert [each.merchant for each in (await pay(office)).payouts] == [charged]
    assert await findings(office) == []


@pytest.mark.parametrize("backup", ["lacks the file", "has it unfinished"])
async def test_a_file_that_recovery_counts_as_sent_and_that_never_left_gets_a_break(
    office, postgres, monkeypatch, backup
):
    async def cut_off(*_):
        raise Unavailable("no answer")

    await merchant_with_money(office)
    await office.import_list()
    snapshots = Snapshots(office, postgres)
    if backup == "lacks the file":
        await snapshots.take("books")
    with monkeypatch.context() as patch, pytest.raises(Unavailable):
        patch.setattr(StagingFolder, "deliver", cut_off)
        await pay(office)
    await snapshots.put_back()
    await restore_hold.detect_books_restore(office.books, office.settings, office.clock.now_ms())
    await restore_hold.record_restores(office.books, office.clock.now_ms(), declared=True)
    await state(office, (await open_restore(office)).paid_by, "100.00", "100.00")
    await recover(office)
    await resume(office)
    [(name, cause)] = await office.books.fetch("SELECT line, cause FROM breaks WHERE state = 'open'")
    assert "It never left" in cause
    await office.approved(recall.RECALL, await recall.build_recall(office.books, office.settings.bank, name))
    await office.run(days_later=1)
    assert [each[1:] for each in office.collect()] == [("97.64", IBAN)]


async def test_no_file_is_recalled_that_the_bank_may_yet_collect_or_that_a_break_names(office):
    await merchant_with_money(office)
    await office.import_list()
    [payout] = (await pay(office)).payouts
    with pytest.raises(Refusal, match="still in the outbox"):
        await recall.build_recall(office.books, office.settings.bank, payout.file)
    office.collect()
    day = day_of(office.clock.now_ms()) + timedelta(1)
    await state(office, day, "100.00", "2.00", entry("-98.00", day, detail(payout.key), code="PMNT/ICDT/DMCT"))
    with pytest.raises(Refusal, match="the bank has acted"):
        await recall.build_recall(office.books, office.settings.bank, payout.file)


async def test_the_upgrade_does_not_redo_what_operators_made_good_after_an_earlier_restore(office, postgres):
    merchant = await merchant_with_money(office)
    await (snapshots := Snapshots(office, postgres)).take("books")
    fine = Correction("usd", (CorrectionLine("merchant_available", merchant, 64), CorrectionLine("equity", "", -64)))
    await office.approved(correction_actions(office.settings)[corrections.ADJUSTMENT], fine)
    await office.set_account(merchant, OTHER_IBAN)
    await snapshots.put_back()
    owner = await asyncpg.connect(office.settings.control.owner_url)
    migration = control_schema(office.settings).migrations()["0001_books_receipts.sql"]
    upgrade = "TRUNCATE books_receipts;" + migration.partition(":runtime;")[2]

    async def lost_kinds():
        await owner.execute(upgrade)
        return [
            each.approval.kind
            for each in (await find_missing_records(office.settings, office.control, office.books)).approvals
        ]

    assert await lost_kinds() == [corrections.ADJUSTMENT, "settlement_account.set"]
    await owner.execute("TRUNCATE books_receipts")
    await restore_hold.record_restores(office.books, office.clock.now_ms(), declared=True)
    await claim_no_loss(office)
    assert await lost_kinds() == ["settlement_account.set"]
    await owner.close()


async def test_a_receipt_that_contradicts_itself_puts_nothing_back(office):
    merchant = await office.merchant()
    true = lifecycle.create(merchant, "usd", date(2020, 1, 1), 5, "ba_1", 1).subject
    changes = [{"key": "OTHER"}, {"amount": 500_000}, {"currency": "jpy"}, {"period": "never"}]
    for number, change in enumerate([*changes, {}]):
        assert await lost(office) == []
        file = FileReceipt(f"TG{number}", 0, "usd", [SentInstruction(true.key, true.id, 5, replace(true, **change))])
        await office.control.fetch("INSERT INTO books_receipts VALUES ($1, $2)", file.id, file)
    assert await lost(office) == [("instruction_lost", true.id)]


async def test_nothing_lost_is_refused_on_a_witnesss_word_alone(office, postgres):
    await (snapshots := Snapshots(office, postgres)).take("books")
    await detect_restores(office.settings)
    await snapshots.put_back()
    assert await lost(office) == []
    with pytest.raises(Refusal, match="did lose something"):
        await claim_no_loss(office)


@pytest.mark.parametrize("store", ["control", "shard"])
async def test_nothing_is_closed_or_paid_while_a_store_that_the_books_rest_on_is_closed(office, store):
    await merchant_with_money(office)
    await office.import_list()
    await close_store(office.control if store == "control" else office.ledger.shard, uuid4(), "a test")
    with pytest.raises(BooksNotProved, match=f"are closed: {store}"):
        await pay(office)
    with pytest.raises(Refusal, match=f"are closed: {store}"):
        await run_daily_close(office.books, office.ledger.logs, office.settings, office.clock.now_ms() + DAY_MS)
    assert await office.books.value("SELECT count(*) FROM payouts") == 0


@pytest.mark.parametrize("booked", ["by its key", "as its file", "as its file, and resolved by hand"])
async def test_a_sweep_that_left_after_the_backup_is_not_sent_again(office, postgres, tmp_path, booked):
    await office.ledger.append_own(movement("bank_charged", -700, at_ms=office.clock.now_ms()))  # interest
    await office.prove()
    sweep = correction_actions(office.settings)[corrections.SWEEP]
    await office.approved(sweep, cash_correction(corrections.SWEEP, "usd", 700))
    await back_up(office, tmp_path / "books.dump")
    first, second = await pay(office), await pay(office)
    [(key, amount, to)] = office.collect()
    assert (len(first.sweeps), second.sweeps, amount, to) == (1, [], "7.00", office.settings.bank.operating_account)

    await restore(office, postgres, tmp_path / "books.dump")
    with pytest.raises(BooksNotProved, match="restored or promoted"):
        await pay(office)
    paid_by = (await open_restore(office)).paid_by
    named = detail(key) if booked == "by its key" else f"<Btch><PmtInfId>{first.files[0][:-4]}</PmtInfId></Btch>"
    await state(office, paid_by, "7.00", "0.00", entry("-7.00", paid_by, named, code="PMNT/ICDT/DMCT"))
    if "by hand" in booked:
        await resolve(office, "bank", rest_to=("operating_bank", ""))
    await resume(office)
    if "by hand" in booked:
        with pytest.raises(BooksNotProved, match=r"differ by 7\.00 USD"):
            await pay(office)
        await resolve(office, "canceled", CorrectionLine("client_bank", "", 700), rest_to=("operating_bank", ""))
    assert ((await pay(office)).sweeps, office.collect()) == ([], [])
    assert await office.books.value("SELECT count(*) FROM breaks WHERE state = 'open'") == 0
    assert (await office.ledger.balances())["operating_bank"] == 700


async def test_only_two_operators_signature_on_this_very_restore_ends_it(office):
    await office.set_account(merchant := await office.merchant())
    await office.earn(merchant)
    await office.import_list()
    action = reopening.nothing_lost_action(office.settings)
    await restore_hold.record_restores(office.books, office.clock.now_ms(), declared=True)
    first = await open_restore(office)
    await claim_no_loss(office)
    await restore_hold.record_restores(office.books, 0, declared=True)
    second = await open_restore(office)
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
def test_after_a_restore_on_friday_every_account_must_be_stated_through_monday(through, blocked):
    stated = [date(2031, 1, 6), through and date(2031, 1, through)]
    assert bool(reopening.reason_to_wait(restore_hold.BooksRestore(2, "", FRIDAY_MS), stated, 0)) == blocked
