"""Reads the ledger's cash and the bank's at one instant, and proves the books against the bank."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from msgspec.structs import replace

from gateway.books.bank import outstanding_items, store
from gateway.books.closing.cash_position import CashPosition, Proof, evaluate_proof
from gateway.books.ledger.periods import wait_for_poster
from gateway.books.ledger.queries.trial_balance import account_balances
from gateway.books.ledger.rules.post import day_of
from gateway.books.recovery import reopening, restore_hold
from gateway.core.settings import Bank, Settings, required
from gateway.events.log import Log
from gateway.storage.connection import Connection
from gateway.storage.database import Database


async def prove_books(books: Database, logs: Sequence[Log], settings: Settings, now_ms: int) -> Proof:
    """Waits for the poster to catch up, and evaluates the proof. Open `books` with `bulk=True`."""
    bank = required(settings.bank, "bank")
    if closed_stores := await restore_hold.detect_books_restore(books, settings, now_ms):
        return Proof(False, None, [restore_hold.describe_closed_sources(closed_stores)], [])
    await wait_for_poster(books, logs)  # before taking the lock, so that a long wait does not block imports
    # The lock keeps new statements out, so the ledger has every line of the statements that it is compared with.
    async with store.lock_statements(books):
        await wait_for_poster(books, logs)
        async with books.transaction() as connection:
            await connection.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ READ ONLY")
            closed = await connection.fetchval("SELECT max(through) FROM closings")
            positions = await _read_positions(connection, bank)
            proof = evaluate_proof(
                positions, bank.client_accounts, closed, day_of(now_ms), await store.last_statement_number(connection)
            )
            if restore := await restore_hold.latest_unresolved_restore(connection, settings):
                why = await reopening.describe_hold(connection, restore, [*bank.client_accounts])
                return replace(proof, proved=False, reasons=[why, *proof.reasons])
            return proof


async def _read_positions(connection: Connection, bank: Bank) -> list[CashPosition]:
    sums: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for account, _holder, currency, balance in await account_balances(connection):
        sums[currency]["unbalanced"] += balance
        if account == "client_bank":
            sums[currency]["ledger"] += balance
        elif account == "merchant_available":
            sums[currency]["available"] += max(0, -balance)
        elif account == "payouts_in_transit":
            sums[currency]["in_transit"] -= balance
    latest = await store.latest_statements(connection, bank.client_accounts)
    for each in await outstanding_items.list_outstanding(connection):
        if each.posted and each.is_in_transit(latest[each.currency].until_ms if each.currency in latest else 0):
            sums[each.currency]["arriving" if each.amount > 0 else "leaving"] += abs(each.amount)
    waiting = await store.waiting_causes(connection, bank.client_accounts)
    return [
        CashPosition(
            currency=currency,
            bank=latest[currency].closing if currency in latest else None,
            through=latest[currency].through if currency in latest else None,
            tolerance=bank.tolerance.get(currency, 0),
            waiting=waiting.get(currency, ""),
            **sums[currency],
        )
        for currency in sorted(sums.keys() | bank.client_accounts.keys())
    ]
