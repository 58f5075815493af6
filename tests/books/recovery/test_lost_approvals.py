"""An approval that a restore lost is executed again, or else holds the payouts that it affects."""

from datetime import timedelta

import asyncpg
import pytest

from gateway.books.corrections.actions import correction_actions
from gateway.books.ledger.rules import corrections
from gateway.books.ledger.rules.post import day_of
from gateway.books.payouts.orders import SkippedBalance
from gateway.books.payouts.screening.parties import SanctionedParty
from gateway.books.recovery import restore_hold
from gateway.books.recovery.receipt_store import find_missing_records
from gateway.core.errors import Refusal
from gateway.events.approvals import Correction, CorrectionLine
from gateway.storage.stores import control_schema
from tests.support.bank import entry
from tests.support.payouts import IBAN, OTHER_IBAN
from tests.support.restored_books import (
    Snapshots,
    audit_findings,
    claim_no_loss,
    close_day,
    merchant_with_money,
    missing_records,
    pay,
    recover,
    resolve_break,
    resume,
    unresolved_restore,
)


async def test_each_lost_approval_is_executed_again_or_holds_the_payouts_that_it_affects(office, postgres):
    moved, moved_again, charged = [await merchant_with_money(office) for _ in range(3)]
    await office.import_list()
    await (snapshots := Snapshots(office, postgres)).take("books")
    for each in (moved, moved_again):
        await office.set_account(each, OTHER_IBAN)
    fine = Correction("usd", (CorrectionLine("merchant_available", moved, 64), CorrectionLine("equity", "", -64)))
    await office.approved(correction_actions(office.settings)[corrections.ADJUSTMENT], fine)
    await close_day(
        office, day := day_of(office.clock.now_ms()) + timedelta(1), "300.00", "299.00", entry("-1.00", day)
    )
    await resolve_break(office, "bank", rest_to=("merchant_available", charged))
    await office.import_list(parties := [SanctionedParty(7, "NEWLY SANCTIONED", "entity")], adopted=False)
    await restore_hold.detect_books_restore(office.books, office.settings, 0)

    await snapshots.put_back()
    assert [rule for rule, _ in await missing_records(office)] == [*["approval_lost"] * 4, "list_lost"]
    await office.set_account(moved_again, IBAN, holder="The latest")
    assert len((await recover(office)).waivers) == 1
    await close_day(office, (await unresolved_restore(office)).paid_by, "300.00", "300.00")
    with pytest.raises(Refusal, match="lost a sanctions list"):
        await resume(office)
    await office.import_list(parties, adopted=False)
    assert f"holds the payouts of: {charged}" in await resume(office)

    assert (await pay(office)).skipped == [SkippedBalance(charged, "usd", "restore")]
    assert sorted(each[1:] for each in office.collect()) == [("97.00", OTHER_IBAN), ("97.64", IBAN)]
    await resolve_break(office, "lost_")
    assert [each.merchant for each in (await pay(office)).payouts] == [charged]
    assert await audit_findings(office) == []


async def test_the_upgrade_does_not_execute_again_what_operators_replaced_after_an_earlier_restore(office, postgres):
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
