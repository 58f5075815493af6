"""The books are dumped, go on to pay a merchant, and are then really put back as they were."""

import asyncio
import subprocess
from datetime import date
from urllib.parse import urlsplit

import asyncpg
import pytest

from gateway.books.bank.importing import import_file
from gateway.books.breaks.register import find_break
from gateway.books.closing import restores
from gateway.books.closing.closes import close
from gateway.books.corrections.actions import correction_actions
from gateway.books.corrections.proposing import cash_correction, resolution
from gateway.books.ledger import correcting, poster
from gateway.books.ledger.posting import day_of
from gateway.books.payouts.run import Unproved, run_payouts
from gateway.core.clock import DAY_MS
from gateway.core.errors import Refusal
from gateway.events.approvals import CorrectionLine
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
    await close(office.books, office.ledger.logs, office.settings, now_ms)


def open_restore(office):
    return restores.open_restore(office.books, office.settings)


async def resume(office):
    recovery = restores.Recovery(await open_restore(office), [*office.settings.bank.client_accounts])
    await office.approved(restores.resuming(office.settings), recovery)


async def resolve(office, name, *lines, rest_to=None):
    found = await find_break(office.books, await office.books.value("SELECT id FROM breaks WHERE id ~ $1", name))
    action = correction_actions(office.settings)[correcting.RESOLUTION]
    await office.approved(action, resolution(found, lines, rest_to))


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
    paid_by = (await open_restore(office)).paid_by
    await state(office, paid_by, "200.00", "102.36", entry(f"-{amount}", paid_by, detail(key), code="PMNT/ICDT/DMCT"))
    with pytest.raises(Refusal, match="nothing explains: 1"):
        await resume(office)

    await resolve(office, "bank", rest_to=("merchant_available", merchant))
    with pytest.raises(Unproved, match="books resume") as refusal:
        await pay(office)
    assert len(refusal.value.reasons) == 1
    await resume(office)
    assert ((await pay(office)).payouts, office.collect(), await office.available(merchant)) == ([], [], 0)

    await office.earn(merchant, 5_000)
    await office.run(days_later=1)
    assert [each[1:] for each in office.collect()] == [("48.82", IBAN)]
    newest = await office.books.value("SELECT max(position) FROM payout_log")
    assert newest > last_position + 1_000  # so the dispatcher, which had read that far, misses no event
    assert await office.breaches() == []


@pytest.mark.parametrize("booked", ["by its key", "as its file"])
async def test_a_sweep_that_left_after_the_backup_is_not_sent_again(office, postgres, tmp_path, booked):
    await office.ledger.append_own(movement("bank_charged", -700, at_ms=office.clock.now_ms()))  # interest
    await office.prove()
    sweep = correction_actions(office.settings)[correcting.SWEEP]
    await office.approved(sweep, cash_correction(correcting.SWEEP, "usd", 700))
    await back_up(office, tmp_path / "books.dump")
    first, second = await pay(office), await pay(office)
    [(key, amount, to)] = office.collect()
    assert (len(first.sweeps), second.sweeps, amount, to) == (1, [], "7.00", office.settings.bank.operating_account)

    await restore(office, postgres, tmp_path / "books.dump")
    with pytest.raises(Unproved, match="restored or promoted"):
        await pay(office)
    paid_by = (await open_restore(office)).paid_by
    named = detail(key) if booked == "by its key" else f"<Btch><PmtInfId>{first.files[0][:-4]}</PmtInfId></Btch>"
    await state(office, paid_by, "7.00", "0.00", entry("-7.00", paid_by, named, code="PMNT/ICDT/DMCT"))
    if booked == "as its file":
        await resolve(office, "bank", rest_to=("operating_bank", ""))
    await resume(office)
    if booked == "as its file":
        with pytest.raises(Unproved, match=r"differ by 7\.00 USD"):
            await pay(office)
        await resolve(office, "canceled", CorrectionLine("client_bank", "", 700), rest_to=("operating_bank", ""))
    assert ((await pay(office)).sweeps, office.collect()) == ([], [])
    assert await office.books.value("SELECT count(*) FROM breaks WHERE state = 'open'") == 0
    assert (await office.ledger.balances())["operating_bank"] == 700


async def test_only_two_operators_signature_on_this_very_restore_ends_it(office):
    await office.set_account(merchant := await office.merchant())
    await office.earn(merchant)
    await office.import_list()
    action = restores.nothing_lost(office.settings)
    await restores.notice(office.books, office.clock.now_ms(), declared=True)
    await office.approved(action, first := await open_restore(office))
    await restores.notice(office.books, 0, declared=True)
    second = await open_restore(office)
    assert second.noticed_ms >= first.noticed_ms

    true = await office.books.value("SELECT evidence::text FROM approvals WHERE kind = $1", action.name)
    edited = true.replace(first.id, second.id).replace(str(first.noticed_ms), str(second.noticed_ms))
    for name, evidence in {"copied": true, "edited": edited.replace(r"number\":2", r"number\":3")}.items():
        sql = "INSERT INTO approvals VALUES ($1, $2, $3::text::json, true, '', 0)"
        await office.books.fetch(sql, name, action.name, evidence)
    with pytest.raises(asyncpg.InsufficientPrivilegeError):
        await office.books.fetch("DELETE FROM restores")
    with pytest.raises(Unproved, match="restored or promoted"):
        await office.run()
    with pytest.raises(Refusal, match="needs a statement that covers"):
        await resume(office)
    await office.approved(action, second)
    assert [each.amount for each in (await pay(office)).payouts] == [9_764]


@pytest.mark.parametrize(("through", "blocked"), [(None, True), (3, True), (5, True), (6, False)])
def test_after_a_restore_on_friday_every_account_must_be_stated_through_monday(through, blocked):
    stated = [date(2031, 1, 6), through and date(2031, 1, through)]
    assert bool(restores.doubt(restores.Restore(2, "", FRIDAY_MS), stated, 0)) == blocked
