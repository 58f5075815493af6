"""Traces one payment to the bank, for `explain`: the statement lines that deposited its settlement batches."""

from collections.abc import Sequence
from datetime import date

from msgspec import Struct

from gateway.storage.database import Database

_DEPOSITS = """
SELECT line.id, b.name, line.amount, line.currency, entry.day, entry.reference, s.account, s.name
FROM (SELECT DISTINCT batch, currency FROM settlement_lines WHERE item = ANY($1::text[]) AND state = 'matched') AS ours
JOIN expected_deposits e USING (batch, currency) JOIN settlement_batches b ON b.id = batch
JOIN deposits d ON d.expected = e.id JOIN bank_lines line ON line.id = d.id
JOIN bank_entries entry USING (statement, place) JOIN bank_statements s ON s.number = statement
ORDER BY statement, place, line.id
"""


class TracedDeposit(Struct, frozen=True):
    line: str
    batch: str
    amount: int  # for the whole batch, and negative where the provider collected
    currency: str
    day: date
    reference: str  # the bank's own
    account: str
    statement: str


async def trace_deposits(books: Database, ids: Sequence[str]) -> list[TracedDeposit]:
    """`ids` are those of the payment's operations and disputes."""
    return [TracedDeposit(*row) for row in await books.fetch(_DEPOSITS, ids)]
