"""A finance office in one process: a real poster, real operators, merchants with money, and a folder for the bank."""

import contextlib

from lxml import etree
from msgspec.structs import replace

from gateway.books.approvals.executor import ApprovalExecutor
from gateway.books.ledger.periods import close_periods, wait_for_poster
from gateway.books.ledger.rules.post import day_of
from gateway.books.payouts import bank_status, checks, settlement_accounts
from gateway.books.payouts.bank_account import parse_account
from gateway.books.payouts.run import run_payouts
from gateway.books.payouts.screening import lists
from gateway.books.projections.balances import balances_of
from gateway.core.clock import DAY_MS
from gateway.core.settings import Bank, Folder, Settings
from gateway.dev.sanctions import PARTIES
from gateway.merchants.onboarding import change_terms, create_merchant, find_merchant
from gateway.operators.notary import Notary
from gateway.operators.signatures import public_keys
from gateway.sandbox.bank.accounts import made_up_iban
from gateway.storage.stores import control_database, control_schema
from loadtests.harness.servers import fresh_store
from tests.support.approvals import ONE, TWO, add_founders, approvals_section
from tests.support.books import Ledger, ledger_stores, payment
from tests.support.ledger_records import movement, release

IBAN, OTHER_IBAN = "DE89370400440532013000", "GB29NWBK60161331926819"

_STATEMENT = """
WITH file AS (INSERT INTO bank_files VALUES ('f', 'f', '', sha256(''), 0) ON CONFLICT DO NOTHING)
INSERT INTO bank_statements
    (file, account, currency, fingerprint, name, opening, closing, until_ms, through, leads, taken_ms)
SELECT 'f', $1, $2, uuid_send(gen_random_uuid()), 's', 0, coalesce(sum(amount), 0) + $3, $4, $5, true, $4
FROM entries WHERE account = 'client_bank' AND currency = $2
"""


def transfers_in(body):
    """Each as its key, its amount and its creditor's account."""
    return [
        (each.findtext(".//{*}EndToEndId"), each.findtext(".//{*}InstdAmt"), each.findtext("{*}CdtrAcct//{*}IBAN"))
        for each in etree.fromstring(body).iterfind(".//{*}CdtTrfTxInf")
    ]


def collect(outbox):
    """As the greediest bank does: takes every file, hidden or not and in any folder, and removes it."""
    found = []
    for path in sorted(each for each in outbox.rglob("*") if each.is_file()):
        found += transfers_in(body) if (body := path.read_bytes()) else []
        path.unlink()
    return found


class PayoutOffice:
    def __init__(self, ledger, control, settings, outbox):
        self.ledger, self.control, self.outbox = ledger, control, outbox
        self.books, self.clock = ledger.books, ledger.clock
        self.use(settings)

    def use(self, settings):
        self.settings, self.executor = settings, ApprovalExecutor(self.control, self.books, Notary(settings))

    async def merchant(self, name="A shop", **terms):
        merchant = (await create_merchant(self.control, self.settings, name)).id
        if terms:
            await self.set_terms(merchant, **terms)
        return merchant

    async def set_terms(self, merchant, **terms):
        async def no_audit(*_):
            pass

        await change_terms(self.control, merchant, lambda now: replace(now, **terms), no_audit)

    async def earn(self, merchant, amount=10_000, currency="usd"):
        """A payment that is deposited and released. Of 100.00, the merchant gets 97.64."""
        records = payment(amount, merchant, self.clock.now_ms(), currency=currency)
        deposit = movement("deposit_seen", amount, currency=currency, at_ms=self.clock.now_ms(), provider="card_a")
        await self.ledger.append_to_books_log(*records, deposit, release(records[-1], at_ms=self.clock.now_ms()))
        return records[-1]

    async def prove(self, off_by=0):
        """Closes the books, and has the bank state the cash that they show."""
        now_ms = self.clock.now_ms()
        await close_periods(self.books, self.ledger.logs, now_ms)
        for currency, account in self.settings.bank.client_accounts.items():
            await self.books.fetch(_STATEMENT, account, currency, off_by * (currency == "usd"), now_ms, day_of(now_ms))

    async def run(self, days_later=0, off_by=0, **options):
        self.clock.offset_ms += days_later * DAY_MS
        await self.prove(off_by)
        return await run_payouts(self.settings, clock=self.clock, **options)

    async def approved(self, action, content):
        proposal = await self.executor.propose(ONE, action, content, "asked for")
        _, outcome = await self.executor.approve(TWO, proposal.id, action)
        assert outcome.done, outcome.message

    async def set_account(self, merchant, iban=IBAN, holder="A holder"):
        whose, account = await find_merchant(self.control, merchant), parse_account(holder, iban=iban)
        await self.approved(
            settlement_accounts.SET_ACCOUNT, await settlement_accounts.build_account_change(self.books, whose, account)
        )

    async def import_list(self, parties=PARTIES, adopted=True):
        await lists.import_list(self.books, parties, self.clock.now_ms())
        if adopted:
            adoption = await lists.build_adoption(self.books, self.ledger.keys, "sandbox")
            await self.approved(lists.ADOPT, adoption)

    async def apply_bank_updates(self, *items):
        async with self.books.transaction() as connection:
            return await bank_status.apply_bank_updates(connection, items, self.clock.now_ms())

    async def available(self, merchant, currency="usd"):
        await wait_for_poster(self.books, self.ledger.logs)
        return sum(each.available for each in await balances_of(self.books, [merchant]) if each.currency == currency)

    def collect(self):
        return collect(self.outbox)

    async def findings(self):
        found = [checks.payouts_follow_the_ledger(self.books), checks.payees_were_approved(self.books, self.settings)]
        return sorted([finding.rule for check in found async for finding in check])


@contextlib.asynccontextmanager
async def open_office(postgres, folder):
    control_store = await fresh_store(postgres, control_schema(Settings("sandbox")))
    books_store, shard_store = await ledger_stores(postgres)
    client_accounts = {"usd": made_up_iban(1), "jpy": made_up_iban(2)}
    bank = Bank("Tillgate", client_accounts, Folder(str(folder / "outbox")), operating_account=made_up_iban(3))
    stores = {"control": control_store, "shards": (shard_store,), "books": books_store}
    settings = Settings("sandbox", bank=bank, approvals=approvals_section(folder), **stores)
    async with Ledger(books_store, shard_store) as ledger, control_database(settings) as control:
        await add_founders(control, Notary(settings))
        ledger.keys = public_keys(settings)
        await ledger.start_poster()
        yield PayoutOffice(ledger, control, settings, folder / "outbox")
