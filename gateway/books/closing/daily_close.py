"""The daily close: closes the finished days, proves the books against the bank, and stores the result."""

from collections.abc import Sequence
from datetime import date

import msgspec
from msgspec import Struct

from gateway.books.bank import store
from gateway.books.bank.statement_import import StatementImporter
from gateway.books.closing.bank_reconciliation import prove_books
from gateway.books.closing.cash_position import Proof
from gateway.books.ledger.periods import close_periods
from gateway.books.ledger.queries.trial_balance import AccountBalance, reporting_balances
from gateway.books.recovery.restore_hold import require_sources_open
from gateway.books.settlement.funding.balance_release import release_due_funds
from gateway.core.logs import log
from gateway.core.settings import Settings, required
from gateway.events.log import Log
from gateway.storage.database import Database

_INSERT_CLOSE = (
    "INSERT INTO closes (through, proved, scheduled, at_ms, proof) VALUES ($1, $2, $3, $4, $5) RETURNING number"
)
_RECENT = "SELECT number, through, scheduled, at_ms, proof FROM closes ORDER BY number DESC LIMIT $1"
_TOTALS = "SELECT account, holder, currency, sum(amount) FROM period_totals WHERE period <= $1 GROUP BY 1, 2, 3"


class DailyClose(Struct, frozen=True):
    number: int
    through: date
    scheduled: bool
    at_ms: int
    proof: Proof


async def run_daily_close(
    books: Database, logs: Sequence[Log], settings: Settings, now_ms: int, *, scheduled: bool = False
) -> DailyClose:
    """Safe to repeat, and evaluates the proof again each time. Open `books` with `bulk=True`."""
    bank = required(settings.bank, "bank")
    await require_sources_open(settings)
    through = await close_periods(books, logs, now_ms)
    async with store.lock_statements(books) as connection:
        await (intake := StatementImporter(connection, bank, now_ms)).import_waiting()
    for each in intake.results:
        if each.state == "set_aside":
            log.error("bank statement not taken", cause=each.note)
    await release_due_funds(books, now_ms)  # so that the proof covers all that a payout run could pay
    proof = await prove_books(books, logs, settings, now_ms)
    number = await books.value(_INSERT_CLOSE, through, proof.proved, scheduled, now_ms, proof)
    return DailyClose(number, through, scheduled, now_ms, proof)


async def recent_closes(books: Database, limit: int) -> list[DailyClose]:
    """Latest first."""
    rows = await books.fetch(_RECENT, limit)
    return [
        DailyClose(number, through, scheduled, at_ms, msgspec.json.decode(proof, type=Proof))
        for number, through, scheduled, at_ms, proof in rows
    ]


async def closing_balances(books: Database, through: date) -> list[AccountBalance]:
    """The trial balance at the end of a closed day, from the totals that were stored when it was closed."""
    rows = await books.fetch(_TOTALS, through)
    return reporting_balances((account, holder, currency, int(total)) for account, holder, currency, total in rows)
