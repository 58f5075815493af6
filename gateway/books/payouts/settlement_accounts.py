"""The bank account that each merchant is paid to, and the dual-control action that changes it.

An account is read from its signed approval, so a row that was written straight into the table redirects no money.
"""

import asyncio
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from functools import cache

from msgspec import Struct

from gateway.books.approvals.action import BooksAction
from gateway.books.approvals.signed_approvals import signed_content
from gateway.books.payouts import store
from gateway.books.payouts.bank_account import BankAccount, sandbox_account
from gateway.core.errors import Refusal
from gateway.core.settings import Mode
from gateway.events.approvals import Approval
from gateway.merchants.merchant import Merchant
from gateway.operators.signatures import PublicKeys
from gateway.storage.connection import Connection
from gateway.storage.database import Database


class AccountChange(Struct, frozen=True, forbid_unknown_fields=True):
    merchant: str
    merchant_name: str  # for the approver
    revision: int  # 1 for the merchant's first account, then 2 and so on, so an old approval cannot be replayed
    account: BankAccount


class Payee(Struct, frozen=True, gc=False):
    id: str  # a payout's `destination`
    merchant_name: str
    account: BankAccount
    proposal: str | None = None  # None for a sandbox merchant's first account
    revision: int = 0


class PayeeResolver:
    """Finds each merchant's current account. It caches signature checks for as long as it lives."""

    def __init__(self, books: Database, keys: PublicKeys, mode: Mode) -> None:
        self._books = books
        self._mode = mode
        self._signed = cache(lambda stored: signed_content(stored, SET_ACCOUNT, keys))

    async def resolve(self, merchants: Collection[Merchant]) -> Mapping[str, Payee | None]:
        """By merchant. One with no account is left out, and one whose account cannot be verified maps to None."""
        stored: defaultdict[str, list[bytes]] = defaultdict(list)
        sql = "SELECT merchant, approval FROM settlement_accounts WHERE merchant = ANY($1::text[])"
        for merchant, approval in await self._books.fetch(sql, [each.id for each in merchants]):
            stored[merchant].append(approval)
        with_account = [each for each in merchants if each.id in stored or self._mode == "sandbox"]
        return await asyncio.to_thread(lambda: {each.id: self._payee(each, stored[each.id]) for each in with_account})

    def _payee(self, merchant: Merchant, stored: Sequence[bytes]) -> Payee | None:
        if not stored:
            return Payee(_account_id(merchant.id), merchant.name, sandbox_account(merchant.id, merchant.name))
        # A forged row raises the count of rows, so no real approval has the last revision and nothing is paid.
        for proposal, change in filter(None, map(self._signed, reversed(stored))):
            if (change.merchant, change.revision) == (merchant.id, len(stored)):
                return Payee(_account_id(proposal), merchant.name, change.account, proposal, change.revision)
        return None


async def build_account_change(books: Database, merchant: Merchant, account: BankAccount) -> AccountChange:
    return AccountChange(merchant.id, merchant.name, await _count_revisions(books, merchant.id) + 1, account)


async def payees_are_current(connection: Connection, payees: Mapping[str, Payee]) -> bool:
    """True if none of these merchants has changed its account. Call it under `store.lock_payouts`."""
    sql = "SELECT count(*) FROM settlement_accounts WHERE merchant = ANY($1::text[])"
    revisions: int = await connection.fetchval(sql, list(payees))
    return revisions == sum(each.revision for each in payees.values())  # the table is append-only


def describe_account(account: BankAccount) -> str:
    bank = " and ".join(filter(None, (account.bic, account.clearing)))
    return f"{'IBAN' if account.is_iban else 'account'} {account.number}{bank and f' at {bank}'}, of {account.holder}"


def _account_id(source: str) -> str:
    return f"ba_{source.rpartition('_')[2]}"


async def _count_revisions(books: Database | Connection, merchant: str) -> int:
    return int((await books.fetch("SELECT count(*) FROM settlement_accounts WHERE merchant = $1", merchant))[0][0])


def _describe(change: AccountChange) -> str:
    return f"Pay {change.merchant} ({change.merchant_name}) from now on to {describe_account(change.account)}."


async def _check(connection: Connection, change: AccountChange) -> None:
    if change.revision != await _count_revisions(connection, change.merchant) + 1:
        raise Refusal(None, f"The account of {change.merchant} has changed since this was proposed. Propose it again.")


async def _execute(connection: Connection, change: AccountChange, approval: Approval, _now_ms: int) -> str:
    await store.lock_payouts(connection)
    sql = "INSERT INTO settlement_accounts VALUES ($1, $2, $3)"
    await connection.execute(sql, approval.proposal, change.merchant, approval)
    return f"{change.merchant} is now paid to {_account_id(approval.proposal)}."


SET_ACCOUNT = BooksAction("settlement_account.set", AccountChange, _describe, _check, _execute)
