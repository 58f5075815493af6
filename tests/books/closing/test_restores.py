"""The books are dumped, go on to pay a merchant, and are then really put back as they were."""

import asyncio
import subprocess
from datetime import date
from urllib.parse import urlsplit

import pytest

from gateway.books.bank.importing import import_file
from gateway.books.breaks.register import find_break
from gateway.books.closing import restores
from gateway.books.closing.closes import close
from gateway.books.closing.position import Position
from gateway.books.corrections.actions import correction_actions
from gateway.books.corrections.proposing import cash_correction, resolution
from gateway.books.ledger import correcting, poster
from gateway.books.ledger.posting import day_of
from gateway.books.payouts.run import Unproved, run_payouts
from gateway.core.clock import DAY_MS
from gateway.sandbox.stack.programs import server_programs
from tests.support.bank import camt, detail, entry, statement
from tests.support.payouts import IBAN, open_office
from tests.support.story import movement

FRIDAY_MS = 1_925_164_800_000  # 2031-01-03


@pytest.fixture
async def office(postgres, tmp_path, monkeypatch):
    monkeypatch.setattr(poster, "ROUNDS_S", 0.1)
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
    await import_file(office.books, bank, "statement.xml", camt(dollars, yen), now_ms)
    await close(office.books, office.ledger.logs, bank, now_ms)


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
    last_position = await office.books.value("SELECT max(position) FROM log")

    await restore(office, postgres, tmp_path / "books.dump")
    await office.import_list()
    with pytest.raises(Unproved, match="restored or promoted") as refusal:  # though the old statement still agrees
        await pay(office)
    assert len(refusal.value.reasons) == 1
    paid_by = (await restores.open_restore(office.books)).paid_by
    await state(office, paid_by, "200.00", "102.36", entry(f"-{amount}", paid_by, detail(key), code="PMNT/ICDT/DMCT"))
    with pytest.raises(Unproved, match="nothing explains: 1") as refusal:
        await pay(office)
    assert len(refusal.value.reasons) == 1

    found = await find_break(office.books, await office.books.value("SELECT id FROM breaks"))
    action = correction_actions(office.settings)[correcting.RESOLUTION]
    await office.approved(action, resolution(found, rest_to=("merchant_available", merchant)))
    assert ((await pay(office)).payouts, office.collect(), await office.available(merchant)) == ([], [], 0)
    assert await restores.open_restore(office.books) is None

    await office.earn(merchant, 5_000)
    await office.run(days_later=1)
    assert [each[1:] for each in office.collect()] == [("48.82", IBAN)]
    newest = await office.books.value("SELECT max(position) FROM payout_log")
    assert newest > last_position + 1_000  # so the dispatcher, which had read that far, misses no event
    assert await office.breaches() == []


async def test_a_sweep_that_left_after_the_backup_is_not_sent_again(office, postgres, tmp_path):
    await office.ledger.append_own(movement("bank_charged", -700, at_ms=office.clock.now_ms()))  # interest
    await office.prove()
    sweep = correction_actions(office.settings)[correcting.SWEEP]
    await office.approved(sweep, cash_correction(correcting.SWEEP, "usd", 700))
    await back_up(office, tmp_path / "books.dump")
    await pay(office)
    [(key, amount, _)] = office.collect()

    await restore(office, postgres, tmp_path / "books.dump")
    with pytest.raises(Unproved, match="restored or promoted"):
        await pay(office)
    paid_by = (await restores.open_restore(office.books)).paid_by
    await state(office, paid_by, "7.00", "0.00", entry(f"-{amount}", paid_by, detail(key), code="PMNT/ICDT/DMCT"))
    assert await office.books.value("SELECT count(*) FROM breaks") == 0
    assert ((await pay(office)).sweeps, office.collect()) == ([], [])


async def test_two_operators_can_say_that_nothing_was_lost(office):
    await office.set_account(merchant := await office.merchant())
    await office.earn(merchant)
    await office.import_list()
    declared = await restores.notice(office.books, office.clock.now_ms(), declared=True)
    with pytest.raises(Unproved, match="restored or promoted"):
        await office.run()
    await office.approved(restores.NOTHING_LOST, declared)
    assert [each.amount for each in (await pay(office)).payouts] == [9_764]


@pytest.mark.parametrize(
    ("through", "today", "blocked"), [(None, 7, True), (3, 7, True), (5, 7, True), (6, 5, True), (6, 7, False)]
)
def test_after_a_restore_on_friday_every_account_must_be_stated_through_monday(through, today, blocked):
    accounts = [Position(currency="usd", through=date(2031, 1, 6))]
    accounts.append(Position(currency="eur", through=through and date(2031, 1, through)))
    assert bool(restores.doubts(restores.Restore(2, FRIDAY_MS), accounts, 0, date(2031, 1, today))) == blocked
