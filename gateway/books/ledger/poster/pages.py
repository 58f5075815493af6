"""Encodes a page of records into the rows that one commit will write, and copies those rows into the database.

A page is encoded while the database is still writing the previous one, so its transactions have no numbers yet.
"""

from collections import defaultdict
from collections.abc import Sequence
from datetime import date
from itertools import groupby
from operator import attrgetter

import msgspec
from msgspec import Struct
from msgspec.structs import astuple

from gateway.books.ledger.chart_of_accounts import CHART
from gateway.books.ledger.poster.decisions import Draft, PostingContext, RefusedRecord, screen_drafts
from gateway.books.ledger.rules.facts import Fact
from gateway.books.ledger.transaction import Transaction
from gateway.storage.bulk import copy_rows
from gateway.storage.connection import Connection

_CLASSES = {name: account.account_class for name, account in CHART.items()}
_ENTRY_COLUMNS = ("number", "period", "line", "class", "account", "holder", "currency", "amount")
_HEADER_COLUMNS = ("number", "run", "rules", "period", "position", *Fact.__struct_fields__)

# These two take a long list as one text, because asyncpg spends nearly a microsecond on each element of an array.
_INSERT_RUN = """
INSERT INTO journal (run, term, log, period, rules, posted_ms, first, transactions, positions)
VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9::text::bigint[])
RETURNING entry_partition_prefix(period)
"""
_ALREADY_POSTED = """
SELECT event_id, seq FROM transactions WHERE event_id = ANY(ARRAY(SELECT unnest((string_to_array($1, chr(31)))[2:])))
"""


class PackedRun(Struct, frozen=True):
    """One row of the journal, with its transactions and entries ready to be copied."""

    period: date
    transactions: list[Transaction]
    positions: str  # a PostgreSQL array literal
    # Rows, flattened into their cells. Each starts with its transaction's index in the run, in place of a number.
    headers: list[int | str]  # for `transactions`
    entries: dict[str, list[int | str]]  # by the account's class


class PostingPage(Struct, frozen=True):
    """The records that one database transaction posts or parks."""

    log: str
    context: PostingContext
    drafts: list[Draft | RefusedRecord]
    parked_number: int | None  # its row in `parked`, if the page is the retry of one parked record
    # For asking the database whether any fact is already posted, and whether any object has a parked record.
    event_ids: str  # each follows a unit separator
    subjects: list[str]
    # The result if both answers are no, as they usually are.
    runs: list[PackedRun]
    refused: list[RefusedRecord]


def prepare_page(
    log: str, context: PostingContext, drafts: list[Draft | RefusedRecord], parked_number: int | None = None
) -> PostingPage:
    facts = [new.fact for each in drafts if isinstance(each, Draft) for new in each.transactions]
    accepted, refused = screen_drafts(drafts, {}, ())
    event_ids, subjects = "\x1f".join(["", *[each.event_id for each in facts]]), [each.subject for each in facts]
    return PostingPage(log, context, drafts, parked_number, event_ids, subjects, pack_runs(accepted), refused)


async def find_posted_facts(connection: Connection, page: PostingPage) -> dict[str, int | None]:
    """The page's event ids that are in the ledger already, each with the `seq` of the record that posted it."""
    rows = await connection.fetch(_ALREADY_POSTED, page.event_ids) if page.subjects else ()
    return {row[0]: row[1] for row in rows}


def pack_runs(accepted: Sequence[Draft]) -> list[PackedRun]:
    return [_pack_run(period, list(drafts)) for period, drafts in groupby(accepted, attrgetter("period"))]


def _pack_run(period: date, drafts: list[Draft]) -> PackedRun:
    day = period.isoformat()
    transactions: list[Transaction] = []
    headers: list[int | str] = []
    entries: dict[str, list[int | str]] = defaultdict(list)
    for draft in drafts:
        for transaction in draft.transactions:
            index = len(transactions)
            transactions.append(transaction)
            headers += (index, 0, "", day, draft.entry.position, *astuple(transaction.fact))
            for order, line in enumerate(transaction.lines, 1):
                class_ = _CLASSES[line.account]
                entries[class_] += (index, day, order, class_, line.account, line.holder, line.currency, line.amount)
    positions = msgspec.json.encode([draft.entry.position for draft in drafts])[1:-1].decode()
    return PackedRun(period, transactions, "{" + positions + "}", headers, entries)


async def write_run(
    connection: Connection, run: PackedRun, *, number: int, epoch: int, log: str, rules: str, now_ms: int, first: int
) -> None:
    """Numbers the transactions from `first`. The database checks the entries later, at the commit or on request."""
    count = len(run.transactions)
    prefix = await connection.fetchval(
        _INSERT_RUN, number, epoch, log, run.period, rules, now_ms, first, count, run.positions
    )
    if not count:
        return
    for class_, cells in run.entries.items():
        table = prefix + class_ if prefix else "entries"
        await copy_rows(connection, table, _ENTRY_COLUMNS, _numbered(cells, len(_ENTRY_COLUMNS), first))
    width = len(_HEADER_COLUMNS)
    headers = _numbered(run.headers, width, first)
    headers[1::width], headers[2::width] = [number] * count, [rules] * count
    await copy_rows(connection, "transactions", _HEADER_COLUMNS, headers)


def _numbered(cells: list[int | str], width: int, first: int) -> list[int | str]:
    numbered = cells.copy()
    numbered[::width] = [first + int(index) for index in cells[::width]]
    return numbered
