"""The payout run: proves the books, orders the payouts that are due, waits for the poster, and sends them.

Every step is idempotent, so the next run finishes one that was interrupted.
"""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Mapping, Sequence
from datetime import date, timedelta

from msgspec import Struct
from msgspec.structs import astuple

from gateway.books.closing.bank_reconciliation import prove_books
from gateway.books.closing.cash_position import Proof
from gateway.books.ledger.input.logs import open_logs
from gateway.books.ledger.rules.post import day_of
from gateway.books.payouts import operator_queries, orders, store
from gateway.books.payouts.operator_queries import PayoutSummary
from gateway.books.payouts.orders import PayoutOrder, SkippedBalance
from gateway.books.payouts.schedule import due_period
from gateway.books.payouts.sending.sender import PayoutSender
from gateway.books.payouts.settlement_accounts import PayeeResolver
from gateway.books.projections.balances import all_balances
from gateway.books.recovery import holding_breaks
from gateway.books.recovery.receipt_store import sync_with_bank_folder
from gateway.books.settlement.funding.balance_release import release_due_funds
from gateway.core.clock import Clock
from gateway.core.errors import Refusal, Unavailable
from gateway.core.ids import created_ms
from gateway.core.settings import Settings
from gateway.events.log import Log
from gateway.merchants.merchant import Merchant
from gateway.merchants.onboarding import list_merchants
from gateway.operators.signatures import public_keys
from gateway.storage.business_time import read_clock
from gateway.storage.database import Database
from gateway.storage.locks import Lock, lock_until_commit
from gateway.storage.stores import books_database, control_database

POSTER_WAIT_S = 60  # if the poster takes no order in this time, it is not running
POLL_S = 0.1

_LAST_SERVED = "SELECT number, day FROM payout_runs WHERE finished AND day < $1 ORDER BY number DESC LIMIT 1"
_INSERT_RUN = """
INSERT INTO payout_runs (day, offset_ms, scheduled, allowance, orders_lapse_at)
VALUES ($1, $2, $3, $4, clock_timestamp() + $5::interval) RETURNING number
"""
_EXTEND_ORDERS = """
UPDATE payout_runs SET orders_lapse_at = clock_timestamp() + $2::interval WHERE number = $1
RETURNING (SELECT count(*) FROM payout_orders)
"""
# Merchants with an unexplained debit under a payout's key, as when the bank rejects a payout and then pays it anyway.
_OVERPAID = """
SELECT merchant, payouts.currency FROM breaks JOIN bank_lines line USING (id)
JOIN payouts ON key = upper(line.body ->> 'end_to_end')
WHERE state = 'open' AND meaning = 'break' GROUP BY payouts.id HAVING sum(line.amount) < 0
"""
_RUNS_TO_REPORT = """
SELECT number FROM payout_runs WHERE day = $2 AND number <= $1
  AND number > (SELECT coalesce(max(number), 0) FROM payout_runs WHERE finished AND NOT scheduled AND number < $1)
"""


class BooksNotProved(Refusal):
    def __init__(self, proof: Proof) -> None:
        super().__init__("books_unproved", f"The books are not proved, so nothing was paid. {' '.join(proof.reasons)}")
        self.reasons = proof.reasons


class PayoutRun(Struct, frozen=True):
    payouts: list[PayoutSummary]
    skipped: list[SkippedBalance]  # balances that were due, and stay with their merchants
    sweeps: list[str]
    files: list[str]


class _RunParameters(Struct, frozen=True):
    day: date
    offset_ms: int
    scheduled: bool
    allowance: dict[str, int]


async def run_payouts(settings: Settings, *, scheduled: bool = False, clock: Clock | None = None) -> PayoutRun:
    """Raises BooksNotProved, and pays nothing, unless the books are proved. A second run waits for the first.

    A manual run also reports what the scheduler has paid today since the last manual run, as it may have got there
    first.
    """
    async with (
        control_database(settings, bulk=True) as control,
        books_database(settings, bulk=True) as books,
        open_logs(settings, bulk=True) as logs,
        _lock_payout_run(books),
    ):
        clock = clock or await read_clock(control)
        with contextlib.suppress(Unavailable):  # the sender tries again, and sends nothing until this succeeds
            await sync_with_bank_folder(settings, control, books)
        allowance = await _proved_cash(books, logs, settings, clock)
        if await release_due_funds(books, clock.now_ms()):  # the proof must cover this money too
            allowance = await _proved_cash(books, logs, settings, clock)
        merchants = {each.id: each for each in await list_merchants(control)}
        payees, today = PayeeResolver(books, public_keys(settings), settings.mode), day_of(clock.now_ms())
        new_orders, skips = await _plan_orders(books, merchants, payees, today)
        number = await _place_orders(
            books, _RunParameters(today, clock.offset_ms, scheduled, allowance), new_orders, skips
        )
        await _wait_for_poster(books, number)
        sent = await PayoutSender(control, books, settings, payees, clock).send(merchants)
        runs = [number] if scheduled else [each for (each,) in await books.fetch(_RUNS_TO_REPORT, number, today)]
        payouts = await operator_queries.payouts_of_runs(books, runs, sent.subjects)
        sweeps = sorted(set(sent.subjects) - {each.id for each in payouts})
        return PayoutRun(payouts, await operator_queries.skips_of_run(books, number), sweeps, sent.files)


@contextlib.asynccontextmanager
async def _lock_payout_run(books: Database) -> AsyncIterator[None]:
    async with books.transaction() as connection:
        await lock_until_commit(connection, Lock.PAYOUT_RUN)
        yield


async def _proved_cash(books: Database, logs: Sequence[Log], settings: Settings, clock: Clock) -> dict[str, int]:
    """The cash that may be paid out, by currency. It waits for the poster, so balances read next are current."""
    proof = await prove_books(books, logs, settings, clock.now_ms())
    if not proof.proved:
        raise BooksNotProved(proof)
    return proof.payable


async def _plan_orders(
    books: Database, merchants: Mapping[str, Merchant], payees: PayeeResolver, today: date
) -> tuple[list[PayoutOrder], list[SkippedBalance]]:
    rows = await books.fetch(_LAST_SERVED, today)
    last_run, last_day = rows[0] if rows else (0, date.min)
    skipped_last_run = {(each.merchant, each.currency) for each in await operator_queries.skips_of_run(books, last_run)}
    due = {}
    for balance in await all_balances(books):
        if balance.available > 0 and (merchant := merchants.get(balance.merchant)):
            served = date.min if (merchant.id, balance.currency) in skipped_last_run else last_day
            served = max(served, day_of(created_ms(merchant.id)) - timedelta(1))
            if period := due_period(merchant.terms.payouts, today, served):
                due[merchant.id, balance.currency] = period
    accounts = await payees.resolve([merchants[each] for each in {merchant_id for merchant_id, _ in due}])
    overpaid = {tuple(row) for row in await books.fetch(_OVERPAID)}
    held = await holding_breaks.held_payees(books)
    new_orders, skips = [], []
    for (merchant_id, currency), period in due.items():
        if (merchant_id, currency) in overpaid:
            skips.append(SkippedBalance(merchant_id, currency, "unexplained_debit"))
        elif merchant_id in held:
            skips.append(SkippedBalance(merchant_id, currency, "restore"))
        elif payee := accounts.get(merchant_id):
            new_orders.append(PayoutOrder(merchant_id, currency, period, payee.id))
        else:
            skips.append(
                SkippedBalance(merchant_id, currency, "untrusted_account" if merchant_id in accounts else "no_account")
            )
    return new_orders, skips


async def _place_orders(
    books: Database, parameters: _RunParameters, new_orders: list[PayoutOrder], skips: list[SkippedBalance]
) -> int:
    async with books.transaction() as connection:
        await store.lock_payouts(connection)
        await connection.execute("DELETE FROM payout_orders")  # left by a run that died
        number: int = await connection.fetchval(
            _INSERT_RUN, *astuple(parameters), timedelta(seconds=orders.ORDERS_EXPIRE_S)
        )
        rows = [(number, *astuple(each)) for each in new_orders]
        await connection.copy_records_to_table(
            "payout_orders", records=rows, columns=("run", *PayoutOrder.__struct_fields__)
        )
        await orders.record_skips(connection, number, skips)
    return number


async def _wait_for_poster(books: Database, number: int) -> None:
    """Renews the run's orders until the poster has taken them all, and expires them if it stops doing so."""
    before, deadline = None, 0.0
    while left := await books.value(_EXTEND_ORDERS, number, timedelta(seconds=orders.ORDERS_EXPIRE_S)):
        if left != before:
            before, deadline = left, time.monotonic() + POSTER_WAIT_S
        elif time.monotonic() > deadline:
            await books.fetch(_EXTEND_ORDERS, number, timedelta(0))
            raise Refusal(None, f"The poster has not made {left} of the payouts, so none was sent. Is it running?")
        await asyncio.sleep(POLL_S)
    await books.fetch("UPDATE payout_runs SET finished = true WHERE number = $1", number)
