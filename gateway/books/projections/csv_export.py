"""A merchant's statement as CSV, oldest line first, with the running balance in each currency."""

import contextlib
import csv
from collections import Counter
from collections.abc import AsyncGenerator
from typing import TextIO

from msgspec.structs import replace

from gateway.books.projections.balances import snapshot_with_projections
from gateway.books.projections.statements import StatementFilter, StatementRow, list_lines, totals_before
from gateway.core.clock import iso
from gateway.core.money import decimal_text
from gateway.storage.database import Database

PAGE_LINES = 2_000
COLUMNS = (
    *("id", "created", "available_on", "status", "kind", "source", "payout"),
    *("currency", "amount", "fee", "tax", "net", "balance"),
)


async def write_statement(books: Database, wanted: StatementFilter, out: TextIO) -> int:
    """Reads one snapshot, and returns the number of lines. For one payout, the balance runs from 0 to its amount."""
    writer, count = csv.writer(out), 0
    writer.writerow(COLUMNS)
    # Write outside the transaction's block, which would report a full disk or a closed pipe as an outage of the books.
    async with contextlib.aclosing(_pages(books, wanted)) as pages:
        async for rows in pages:
            writer.writerows(rows)
            count += len(rows)
    return count


async def _pages(books: Database, wanted: StatementFilter) -> AsyncGenerator[list[list[str]]]:
    async with snapshot_with_projections(books) as connection:
        await connection.execute(
            "SET LOCAL enable_seqscan = off; SET LOCAL enable_bitmapscan = off; SET LOCAL jit = off"
        )
        balances = Counter({} if wanted.payout else await totals_before(connection, wanted.merchant, wanted.above[0]))
        while lines := await list_lines(connection, wanted, PAGE_LINES, from_oldest=True):
            rows = []
            for found in lines:
                balances[found.line.currency] += found.line.net
                rows.append(csv_cells(found, balances[found.line.currency]))
            yield rows
            wanted = replace(wanted, above=lines[-1].position)


def csv_cells(found: StatementRow, balance: int) -> list[str]:
    line = found.line
    status = "pending" if line.pending else "available"
    texts = (line.id, iso(line.at_ms), iso(line.available_ms), status, line.kind, line.source, found.payout or "")
    amounts = (line.amount, line.amount - line.net - line.tax, line.tax, line.net, balance)
    return [
        *map(_escape_formula, texts),
        line.currency.upper(),
        *(decimal_text(each, line.currency) for each in amounts),
    ]


def _escape_formula(cell: str) -> str:
    """A spreadsheet would run a cell that starts like a formula."""
    return cell if not cell or cell[0].isalnum() else f"'{cell}"
