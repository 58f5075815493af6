"""Books whose cash arrives only as it does in use: by providers' settlement files and the bank's statements."""

import contextlib
from datetime import timedelta

from msgspec.structs import replace

from gateway.books.bank.checks import check_bank_statements
from gateway.books.bank.importer import import_bank_file
from gateway.books.closing.daily_close import run_daily_close
from gateway.books.corrections.actions import correction_actions
from gateway.books.corrections.proposals import cash_correction
from gateway.books.ledger.rules.post import day_of
from gateway.books.payouts.run import run_payouts
from gateway.core.clock import DAY_MS
from tests.support.bank import CLIENT, camt, detail, entry, statement
from tests.support.books import payment
from tests.support.payouts import open_office
from tests.support.settlement import line_for, load, matcher_beside


class Finance:
    def __init__(self, office, matcher):
        self.office, self.matcher, self.books, self.clock = office, matcher, office.books, office.clock
        self.bank = replace(office.settings.bank, client_accounts={"usd": CLIENT})
        self.settings = office.settings = replace(office.settings, bank=self.bank)
        self.move_to("12:00")

    def move_to(self, time, days_later=1):
        hours, minutes = map(int, time.split(":"))
        now_ms = self.clock.now_ms()
        self.clock.offset_ms += days_later * DAY_MS - now_ms % DAY_MS + (hours * 60 + minutes) * 60_000

    def day(self, days_ago=1):
        return day_of(self.clock.now_ms()) - timedelta(days_ago)

    def line(self, amount, text="", end_to_end="NOTPROVIDED", days_ago=1, returned=None, **options):
        return entry(amount, self.day(days_ago), detail(end_to_end, text, returned=returned), **options)

    def file(self, opening, closing, *entries, days_ago=1, **options):
        return camt(statement(opening, closing, self.day(days_ago), *entries, **options))

    async def import_file(self, content, **options):
        return await import_bank_file(self.books, self.bank, "a file", content, self.clock.now_ms(), **options)

    async def import_statement(self, *arguments, **options):
        return await self.import_file(self.file(*arguments, **options))

    async def sell(self, batch="batch-000001"):
        """A new merchant's sale of 100.00 three days ago, and the line that settles it for 98.80."""
        records = payment(10_000, await self.office.merchant(), self.clock.now_ms() - 3 * DAY_MS)
        await self.office.ledger.append(*records)
        return line_for(records, batch=batch)

    async def settle(self, *lines):
        await load(self.matcher, list(lines))

    async def funded(self, sales=1):
        """Proved books, with 97.64 available to each of so many merchants."""
        await self.office.import_list()
        await self.settle(*[await self.sell() for _ in range(sales)])
        total = f"{9_880 * sales // 100}.{9_880 * sales % 100:02}"
        await self.import_statement("0", total, self.line(total, "batch-000001"))
        assert (await self.close()).proved

    async def pay(self):
        """The instruction file's id, and each payout's key."""
        [file] = (await run_payouts(self.settings, clock=self.clock)).files
        return file.removesuffix(".xml"), [key for key, _, _ in self.office.collect()]

    async def approve(self, kind, amount):
        await self.office.control.fetch("UPDATE business_clock SET offset_ms = $1", self.clock.offset_ms)
        await self.office.approved(correction_actions(self.settings)[kind], cash_correction(kind, "usd", amount))

    async def close(self):
        return (await run_daily_close(self.books, self.office.ledger.logs, self.settings, self.clock.now_ms())).proof

    async def balances(self, *names):
        found = await self.office.ledger.balances()
        return [sum(value for key, value in found.items() if key.partition(":")[0] == name) for name in names]

    async def open_breaks(self):
        return [
            amount for (amount,) in await self.books.fetch("SELECT amount FROM breaks WHERE state = 'open' ORDER BY 1")
        ]

    async def findings(self):
        return [each.rule async for each in check_bank_statements(self.books)]


@contextlib.asynccontextmanager
async def open_finance(postgres, folder):
    async with open_office(postgres, folder) as office:
        with matcher_beside(office.ledger) as matcher:
            yield Finance(office, matcher)
