"""A run as the store takes it: its journal row, its entries and then their transactions."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import date
from itertools import groupby
from operator import attrgetter

from msgspec import Struct
from msgspec.structs import astuple

from gateway.books.ledger.chart_of_accounts import CHART
from gateway.books.ledger.poster.columns import packed
from gateway.books.ledger.poster.decisions import Draft
from gateway.books.ledger.rules.facts import Fact
from gateway.books.ledger.transaction import Transaction
from gateway.storage.bulk import copy_rows
from gateway.storage.connection import Connection

_CLASSES = {name: account.account_class for name, account in CHART.items()}
_ENTRY = ("number", "period", "line", "class", "account", "holder", "currency", "amount")
_HEADER = ("number", "run", "rules", "period", "position", *Fact.__struct_fields__)

_JOURNAL = """
INSERT INTO journal (run, term, log, period, rules, posted_ms, first, transactions, positions)
VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9::text::bigint[])
RETURNING entry_partition_prefix(period)
"""


class PackedRun(Struct, frozen=True):
    """It lacks the transactions' numbers, so a run can be packed before its turn has come."""

    period: date
    transactions: list[Transaction]
    positions: str
    # The cells of rows. In place of its number, each row has its transaction's place in the run.
    headers: list[int | str]
    entries: dict[str, list[int | str]]  # by the account's class


def pack_runs(accepted: Sequence[Draft]) -> list[PackedRun]:
    return [_pack_run(period, list(some)) for period, some in groupby(accepted, attrgetter("period"))]


def _pack_run(period: date, drafts: list[Draft]) -> PackedRun:
    day = period.isoformat()
    transactions: list[Transaction] = []
    headers: list[int | str] = []
    entries: dict[str, list[int | str]] = defaultdict(list)
    for each in drafts:
        for new in each.transactions:
            place = len(transactions)
            transactions.append(new)
            headers += (place, 0, "", day, each.entry.position, *astuple(new.fact))
            for order, line in enumerate(new.lines, 1):
                its_class = _CLASSES[line.account]
                entries[its_class] += (
                    place,
                    day,
                    order,
                    its_class,
                    line.account,
                    line.holder,
                    line.currency,
                    line.amount,
                )
    [positions] = packed([int], [(each.entry.position,) for each in drafts])
    return PackedRun(period, transactions, positions, headers, entries)


async def write_run(
    connection: Connection, run: PackedRun, *, number: int, epoch: int, log: str, rules: str, now_ms: int, first: int
) -> None:
    """The store checks the entries later: when it is asked to, or else at the commit."""
    count = len(run.transactions)
    prefix = await connection.fetchval(
        _JOURNAL, number, epoch, log, run.period, rules, now_ms, first, count, run.positions
    )
    if not count:
        return
    for its_class, cells in run.entries.items():
        table = prefix + its_class if prefix else "entries"
        await copy_rows(connection, table, _ENTRY, _numbered(cells, len(_ENTRY), first))
    headers = _numbered(run.headers, len(_HEADER), first)
    headers[1 :: len(_HEADER)], headers[2 :: len(_HEADER)] = [number] * count, [rules] * count
    await copy_rows(connection, "transactions", _HEADER, headers)


def _numbered(cells: list[int | str], width: int, first: int) -> list[int | str]:
    numbered = cells.copy()
    numbered[::width] = [first + int(place) for place in cells[::width]]
    return numbered
