"""A payout or a sweep that was sent after the backup is put back in the books, and is never paid twice."""

from datetime import date

import pytest
from msgspec.structs import replace

from gateway.books.corrections.actions import correction_actions
from gateway.books.corrections.proposals import cash_correction
from gateway.books.ledger.rules import corrections
from gateway.books.ledger.rules.post import day_of
from gateway.books.payouts import lifecycle
from gateway.books.payouts.run import BooksNotProved
from gateway.books.payouts.sending import recall
from gateway.books.payouts.sending.staging import StagingFolder
from gateway.books.recovery import restore_hold
from gateway.books.recovery.receipts import FileReceipt, SentInstruction
from gateway.core.errors import Refusal, Unavailable
from gateway.events.approvals import CorrectionLine
from gateway.storage.restores.losses import open_losses, reopen_store
from tests.support.approvals import ONE
from tests.support.bank import detail, entry
from tests.support.ledger_records import movement
from tests.support.payouts import IBAN, OTHER_IBAN
from tests.support.restored_books import (
    Snapshots,
    audit_findings,
    claim_no_loss,
    close_day,
    dump_books,
    merchant_with_money,
    missing_records,
    pay,
    recover,
    resolve_break,
    restore_books,
    resume,
    unresolved_restore,
)


@pytest.mark.parametrize("in_the_backup", ["nothing", "a held payout"])
async def test_a_payout_that_a_restore_lost_is_not_paid_again(office, postgres, tmp_path, in_the_backup):
    merchant = await office.merchant()
    await office.set_account(merchant)
    await office.earn(merchant)
    # Cash that belongs to nobody, so that no shortfall gives the loss away.
    await office.ledger.append_to_books_log(
        movement("deposit_seen", 10_000, at_ms=office.clock.now_ms(), provider="card_a")
    )
    await office.prove()
    if in_the_backup == "a held payout":
        assert (await pay(office)).files == []  # for want of a sanctions list
    await office.available(merchant)
    await dump_books(office, tmp_path / "books.dump")
    await office.import_list()
    await pay(office)
    [(key, amount, _)] = office.collect()

    await restore_books(office, postgres, tmp_path / "books.dump")
    await office.import_list()
    # The old statement still agrees with the restored books.
    with pytest.raises(BooksNotProved, match="restored or promoted") as refusal:
        await pay(office)
    assert len(refusal.value.reasons) == 1
    paid_by = (await unresolved_restore(office)).paid_by
    await close_day(
        office, paid_by, "200.00", "102.36", entry(f"-{amount}", paid_by, detail(key), code="PMNT/ICDT/DMCT")
    )
    with pytest.raises(BooksNotProved, match="nothing explains: 1"):
        await pay(office)

    await resolve_break(office, "bank", rest_to=("merchant_available", merchant))  # by hand, so it is not put back too
    with pytest.raises(BooksNotProved, match="books resume") as refusal:
        await pay(office)
    assert len(refusal.value.reasons) == 1
    await resume(office)
    assert ((await pay(office)).payouts, office.collect(), await office.available(merchant)) == ([], [], 0)

    await office.earn(merchant, 5_000)
    await office.run(days_later=1)
    assert [each[1:] for each in office.collect()] == [("48.82", IBAN)]
    assert await audit_findings(office) == []


@pytest.mark.parametrize("bank", ["is on holiday", "has paid it", "has paid its file"])
async def test_a_payout_that_a_snapshot_lost_is_reported_and_reinstated_however_late_the_bank_is(
    office, postgres, bank
):
    merchant = await merchant_with_money(office)
    await office.import_list()
    await (snapshots := Snapshots(office, postgres)).take("books")
    [payout] = (await pay(office)).payouts
    [(key, amount, _)] = office.collect()

    await snapshots.put_back()
    assert await missing_records(office) == [("instruction_lost", payout.id)]
    with pytest.raises(BooksNotProved, match="restored or promoted"):
        await pay(office)
    with pytest.raises(Refusal, match="did lose something"):
        await claim_no_loss(office)
    day = (await unresolved_restore(office)).paid_by
    named = f"<Btch><PmtInfId>{payout.file}</PmtInfId></Btch>" if bank == "has paid its file" else detail(key)
    if bank == "is on holiday":
        await close_day(office, day, "100.00", "100.00")
    else:
        await close_day(office, day, "100.00", "2.36", entry(f"-{amount}", day, named, code="PMNT/ICDT/DMCT"))
    assert f"{payout.file}, with 1 transfers of 97.64 USD" in await resume(office)
    assert (await open_losses(office.books), await office.available(merchant)) == ([], 0)
    assert ((await pay(office)).files, office.collect()) == ([], [])

    if bank == "is on holiday":
        day = day_of(office.clock.now_ms())
        await close_day(office, day, "100.00", "2.36", entry(f"-{amount}", day, named, code="PMNT/ICDT/DMCT"))
    assert await office.books.value("SELECT status FROM payouts WHERE id = $1", payout.id) == "paid"
    assert await office.books.value("SELECT count(*) FROM breaks WHERE state = 'open'") == 0
    assert await audit_findings(office) == []


@pytest.mark.parametrize("survivor", ["this host's folder", "the bank's end"])
async def test_a_snapshot_of_both_stores_is_detected_by_the_receipts_outside_them(office, postgres, tmp_path, survivor):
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
    assert [rule for rule, _ in await missing_records(office)] == ["instruction_lost", "approval_lost"]
    for store in (office.control, office.ledger.shard):
        await reopen_store(store, [each.id for each in await open_losses(store)], ONE)
    await close_day(office, (await unresolved_restore(office)).paid_by, "100.00", "100.00")
    assert ("The control store went back too" in await resume(office)) == has_folder
    assert await office.available(merchant) == 9_764 - payout.amount

    await office.earn(merchant)
    await office.run(days_later=1)
    [(_, amount, to)] = office.collect()
    assert (amount, to, await office.findings(), await missing_records(office)) == ("87.88", OTHER_IBAN, [], [])


@pytest.mark.parametrize("booked", ["by its key", "as its file", "as its file, and resolved by hand"])
async def test_a_sweep_that_left_after_the_backup_is_not_sent_again(office, postgres, tmp_path, booked):
    await office.ledger.append_to_books_log(movement("bank_charged", -700, at_ms=office.clock.now_ms()))  # interest
    await office.prove()
    sweep = correction_actions(office.settings)[corrections.SWEEP]
    await office.approved(sweep, cash_correction(corrections.SWEEP, "usd", 700))
    await dump_books(office, tmp_path / "books.dump")
    first, second = await pay(office), await pay(office)
    [(key, amount, to)] = office.collect()
    assert (len(first.sweeps), second.sweeps, amount, to) == (1, [], "7.00", office.settings.bank.operating_account)

    await restore_books(office, postgres, tmp_path / "books.dump")
    with pytest.raises(BooksNotProved, match="restored or promoted"):
        await pay(office)
    paid_by = (await unresolved_restore(office)).paid_by
    named = detail(key) if booked == "by its key" else f"<Btch><PmtInfId>{first.files[0][:-4]}</PmtInfId></Btch>"
    await close_day(office, paid_by, "7.00", "0.00", entry("-7.00", paid_by, named, code="PMNT/ICDT/DMCT"))
    if "by hand" in booked:
        await resolve_break(office, "bank", rest_to=("operating_bank", ""))
    await resume(office)
    if "by hand" in booked:
        with pytest.raises(BooksNotProved, match=r"differ by 7\.00 USD"):
            await pay(office)
        await resolve_break(office, "canceled", CorrectionLine("client_bank", "", 700), rest_to=("operating_bank", ""))
    assert ((await pay(office)).sweeps, office.collect()) == ([], [])
    assert await office.books.value("SELECT count(*) FROM breaks WHERE state = 'open'") == 0
    assert (await office.ledger.balances())["operating_bank"] == 700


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
    await close_day(office, (await unresolved_restore(office)).paid_by, "100.00", "100.00")
    await recover(office)
    await resume(office)
    [(name, cause)] = await office.books.fetch("SELECT line, cause FROM breaks WHERE state = 'open'")
    assert "It never left" in cause
    await office.approved(recall.RECALL, await recall.build_recall(office.books, office.settings.bank, name))
    await office.run(days_later=1)
    assert [each[1:] for each in office.collect()] == [("97.64", IBAN)]


async def test_an_inconsistent_receipt_is_ignored(office):
    merchant = await office.merchant()
    true = lifecycle.create(merchant, "usd", date(2020, 1, 1), 5, "ba_1", 1).subject
    changes = [{"key": "OTHER"}, {"amount": 500_000}, {"currency": "jpy"}, {"period": "never"}]
    for number, change in enumerate([*changes, {}]):
        assert await missing_records(office) == []
        file = FileReceipt(f"TG{number}", 0, "usd", [SentInstruction(true.key, true.id, 5, replace(true, **change))])
        await office.control.fetch("INSERT INTO books_receipts VALUES ($1, $2)", file.id, file)
    assert await missing_records(office) == [("instruction_lost", true.id)]
