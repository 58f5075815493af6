"""A merchant's statement as CSV, oldest line first, with the running balance in each currency."""

import csv
from collections import Counter
from typing import TextIO

from msgspec.structs import replace

from gateway.books.projections.statements import Found, Selection, page
from gateway.core.clock import iso
from gateway.core.money import decimal_text
from gateway.storage.database import Database

PAGE_LINES = 2_000
COLUMNS = (
    *("id", "created", "available_on", "status", "kind", "source", "payout"),
    *("currency", "amount", "fee", "tax", "net", "balance"),
)

_BEFORE = "SELECT currency, sum(net) FROM merchant_lines WHERE merchant = $1 AND at_ms < $2 GROUP BY 1"


async def write_statement(books: Database, wanted: Selection, out: TextIO) -> int:
    """As of one instant. A payout's balance starts from 0, so it ends at what was paid. Returns the count of lines."""
    writer, count = csv.writer(out), 0
    writer.writerow(COLUMNS)
    async with books.transaction() as connection:
        # Locked before the snapshot is taken, which would otherwise be older than a version swapped in meanwhile.
        await connection.execute(
            "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ READ ONLY; LOCK merchant_balances IN ACCESS SHARE MODE"
        )
        earlier = [] if wanted.payout else await connection.fetch(_BEFORE, wanted.merchant, wanted.above[0])
        balances = Counter({currency: int(net) for currency, net in earlier})
        while lines := await page(connection, wanted, PAGE_LINES, from_oldest=True):
            for found in lines:
                balances[found.line.currency] += found.line.net
                writer.writerow(cells(found, balances[found.line.currency]))
            count += len(lines)
            wanted = replace(wanted, above=lines[-1].position)
    return count


def cells(found: Found, balance: int) -> list[str]:
    line = found.line
    status = "pending" if line.pending else "available"
    texts = (line.id, iso(line.at_ms), iso(line.available_ms), status, line.kind, line.source, found.payout or "")
    amounts = (line.amount, line.amount - line.net - line.tax, line.tax, line.net, balance)
    return [*map(_as_text, texts), line.currency.upper(), *(decimal_text(each, line.currency) for each in amounts)]


def _as_text(cell: str) -> str:
    """A spreadsheet would run a cell that starts like a formula."""
    return cell if not cell or cell[0].isalnum() else f"'{cell}"
