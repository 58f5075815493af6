"""Backs up and really restores a `PayoutOffice`'s stores, and takes the operators' steps afterwards."""

import asyncio
import subprocess
from urllib.parse import urlsplit

from gateway.backoffice.books_actions import books_actions
from gateway.books.bank.checks import check_bank_statements
from gateway.books.bank.importer import import_bank_file
from gateway.books.breaks.register import find_break
from gateway.books.closing.daily_close import run_daily_close
from gateway.books.corrections.actions import correction_actions
from gateway.books.corrections.checks import approvals_are_signed, corrections_are_approved
from gateway.books.corrections.proposals import break_resolution
from gateway.books.ledger.rules import corrections
from gateway.books.ledger.rules.post import day_of
from gateway.books.payouts.run import run_payouts
from gateway.books.recovery import reopening, restore_hold
from gateway.books.recovery.checks import nothing_is_lost
from gateway.books.replay.full_replay import replay
from gateway.core.clock import DAY_MS
from gateway.dev.programs import server_programs
from gateway.storage.restores.detection import detect_restores
from loadtests.harness.backups import Snapshot
from tests.support.bank import camt, statement


def postgres_program(name, *arguments):
    return asyncio.to_thread(subprocess.run, [server_programs() / name, *arguments], check=True)


async def dump_books(office, file):
    await postgres_program("pg_dump", "--format=custom", "--file", file, office.settings.books.owner_url)


async def restore_books(office, postgres, file):
    await office.ledger.stop_posters()
    name = urlsplit(office.settings.books.url).path[1:]
    await postgres_program("dropdb", "--force", "--maintenance-db", postgres.admin_url, name)
    await postgres_program("pg_restore", "--create", "--exit-on-error", "--dbname", postgres.admin_url, file)
    await office.ledger.start_poster()


async def close_day(office, day, opening, closing, *entries):
    """Moves to the next day, imports the bank's statements of this one, and runs the close."""
    office.clock.offset_ms += ((day - day_of(office.clock.now_ms())).days + 1) * DAY_MS
    bank, now_ms = office.settings.bank, office.clock.now_ms()
    dollars = statement(opening, closing, day, *entries, account=bank.client_accounts["usd"])
    yen = statement("0", "0", day, account=bank.client_accounts["jpy"], currency="JPY")
    await import_bank_file(office.books, bank, "statement.xml", camt(dollars, yen), now_ms)
    await run_daily_close(office.books, office.ledger.logs, office.settings, now_ms)


def unresolved_restore(office):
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


async def missing_records(office):
    return [(each.rule, each.subject) async for each in nothing_is_lost(office.settings, office.control, office.books)]


async def audit_findings(office):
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
    return rules + await office.findings() + await missing_records(office)


async def merchant_with_money(office):
    await office.set_account(merchant := await office.merchant())
    await office.earn(merchant)
    await office.prove()
    return merchant


async def resolve_break(office, name, *lines, rest_to=None):
    found = await find_break(office.books, await office.books.value("SELECT id FROM breaks WHERE id ~ $1", name))
    action = correction_actions(office.settings)[corrections.RESOLUTION]
    await office.approved(action, break_resolution(found, lines, rest_to))


def pay(office):
    return run_payouts(office.settings, clock=office.clock)
