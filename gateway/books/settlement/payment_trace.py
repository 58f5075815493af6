"""Traces one payment through settlement, for `explain`: its lines, their batches' deposits, and its release."""

from collections.abc import Sequence

from msgspec import Struct

from gateway.books.settlement.reconciliation.rules import LineState, line_name
from gateway.storage.database import Database

_LINES = """
SELECT line.id, item, type, state, currency, gross, cost, run, number, name, e.amount, deposited
FROM (SELECT * FROM settlement_lines WHERE item = ANY($1::text[]) AND state = 'matched'
      UNION ALL SELECT * FROM settlement_lines WHERE item = ANY($1::text[]) AND state <> 'matched') AS line
LEFT JOIN expected_deposits e USING (batch, currency) JOIN settlement_batches b ON b.id = batch ORDER BY line.id
"""


class TracedLine(Struct, frozen=True):
    id: str
    item: str
    type: str
    state: LineState
    currency: str
    gross: int
    cost: int
    run: str
    number: int
    batch: str
    promised: int | None  # the batch's deposit in this currency
    deposited: int | None


class SettlementTrace(Struct, frozen=True):
    lines: list[TracedLine]
    release: str | None


async def trace_settlement(books: Database, ids: Sequence[str]) -> SettlementTrace:
    """`ids` are those of the payment's operations and disputes."""
    return SettlementTrace(
        [TracedLine(line_name(line_id), *rest) for line_id, *rest in await books.fetch(_LINES, ids)],
        await books.value("SELECT release FROM released_charges WHERE charge = ANY($1::text[])", ids),
    )
