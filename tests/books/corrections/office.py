"""Real control and books stores with two operators, a poster, and an approvals key in SoftHSM."""

import asyncio
import contextlib
import secrets

import pytest

from gateway.books.approvals.executor import open_executor
from gateway.books.breaks.checks import check_breaks
from gateway.books.breaks.register import NewBreak, find_break, open_breaks, withdraw_breaks
from gateway.books.corrections.actions import correction_actions
from gateway.books.corrections.checks import approvals_are_signed, corrections_are_approved
from gateway.books.corrections.proposals import cash_correction
from gateway.books.ledger.checks import ledger_follows_the_logs
from gateway.books.ledger.input import books_log
from gateway.books.ledger.periods import wait_for_poster
from gateway.books.ledger.queries.trial_balance import trial_balance
from gateway.core.settings import Settings
from gateway.events.books_records import MovementRecord, RecordSubject
from gateway.operators.notary import Notary
from gateway.operators.signatures import public_keys
from gateway.storage.stores import control_database, control_schema
from loadtests.harness.servers import fresh_store
from loadtests.harness.softhsm import softhsm_token
from tests.support.approvals import ONE, TWO, add_founders, approvals_section
from tests.support.books import Ledger, ledger_stores


@contextlib.contextmanager
def installation(postgres, folder):
    async def install(approvals):
        books, shard = await ledger_stores(postgres)
        control = await fresh_store(postgres, control_schema(Settings("sandbox")))
        settings = Settings("sandbox", control, (shard,), books=books, approvals=approvals)
        async with control_database(settings, bulk=True) as database:
            await add_founders(database, Notary(settings))
        return settings

    with pytest.MonkeyPatch.context() as patch:
        yield asyncio.run(install(approvals_section(folder, softhsm_token(folder, patch))))


@contextlib.asynccontextmanager
async def open_office(settings):
    async with Ledger(settings.books, settings.shards[0]) as ledger, open_executor(settings) as executor:
        ledger.keys = public_keys(settings)
        await ledger.start_poster()
        yield Office(settings, ledger, executor)


class Office:
    """Tests that share stores keep apart by each using a currency of its own."""

    def __init__(self, settings, ledger, executor):
        self.settings, self.ledger, self.executor = settings, ledger, executor
        self.books, self.control, self.actions = ledger.books, executor.control, correction_actions(settings)

    async def propose(self, kind, correction):
        return await self.executor.propose(ONE, self.actions[kind], correction, "a test")

    async def propose_cash(self, kind, currency, amount):
        return await self.propose(kind, cash_correction(kind, currency, amount))

    async def approve(self, proposal, approver=TWO):
        return (await self.executor.approve(approver, proposal.id, self.actions[proposal.kind]))[1]

    def movement(self, kind, currency, amount, name=None, seq=1, **more):
        subject = RecordSubject(name or f"line_{secrets.token_urlsafe(6)}", seq)
        at_ms = self.ledger.clock.now_ms()
        return MovementRecord(subject=subject, kind=kind, currency=currency, amount=amount, at_ms=at_ms, **more)

    async def open_break(self, name, currency, amount, seq=1):
        async with self.books.transaction() as connection:
            new = NewBreak(name, "bank", "", currency, amount, "nothing explains it", "line 7")
            await open_breaks(connection, [new], self.ledger.clock.now_ms())
            await books_log.append(connection, [self.movement("bank_line_unexplained", currency, amount, name, seq)])
        return await find_break(self.books, name)

    async def withdraw(self, connection, found):
        await withdraw_breaks(connection, [found.id], self.ledger.clock.now_ms())
        reversal = self.movement("bank_line_unexplained", found.currency, -found.amount, found.id, 2)
        await books_log.append(connection, [reversal])

    async def balances(self, currency):
        await wait_for_poster(self.books, self.ledger.logs)
        accounts = (await trial_balance(self.books, self.ledger.logs)).accounts
        return {each.name: each.balance for each in accounts if each.currency == currency and each.balance}

    async def audit(self, keys=None):
        books, keys = self.books, self.ledger.keys if keys is None else keys
        checks = (
            check_breaks(books, keys),
            approvals_are_signed(books, keys),
            corrections_are_approved(books, keys),
            ledger_follows_the_logs(books, self.ledger.logs),
        )
        return {(found.rule, found.subject) for check in checks async for found in check}
