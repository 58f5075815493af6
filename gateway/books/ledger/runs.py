"""A run as the store takes it: its journal row, its transactions and their entries, in one statement."""

from collections.abc import Sequence
from datetime import date
from itertools import groupby
from operator import attrgetter

from msgspec import Struct
from msgspec.structs import astuple

from gateway.books.ledger.chart import CHART
from gateway.books.ledger.columns import packed, unnested
from gateway.books.ledger.drafting import Draft
from gateway.books.ledger.facts import Fact
from gateway.books.ledger.transaction import Transaction

_CLASSES = {name: account.account_class for name, account in CHART.items()}
_LINE = (int, int, str, str, str, str, int)
_HEADER = (int, int, *Fact.__annotations__.values())

INSERT_RUN = f"""
WITH run AS (
    INSERT INTO journal (run, term, log, period, rules, posted_ms, first, transactions, positions)
    VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9::text::bigint[])
), lines AS (
    INSERT INTO entries (period, number, line, class, account, holder, currency, amount)
    SELECT $4, $7::bigint + {unnested(_LINE, 10)}
)
INSERT INTO transactions (run, period, rules, number, position, {", ".join(Fact.__struct_fields__)})
SELECT $1, $4, $5, $7::bigint + {unnested(_HEADER, 10 + len(_LINE))}
"""


class PackedRun(Struct, frozen=True):
    period: date
    transactions: list[Transaction]
    # The statement's arguments from the ninth. They number from 0, so a run can be packed before its turn has come.
    columns: list[str]


def packed_runs(accepted: Sequence[Draft]) -> list[PackedRun]:
    return [_packed_run(period, list(some)) for period, some in groupby(accepted, attrgetter("period"))]


def _packed_run(period: date, drafts: list[Draft]) -> PackedRun:
    transactions = [new for each in drafts for new in each.transactions]
    positions = [each.entry.position for each in drafts for _ in each.transactions]
    headers = [(number, positions[number], *astuple(new.fact)) for number, new in enumerate(transactions)]
    lines = [
        (number, place, _CLASSES[line.account], line.account, line.holder, line.currency, line.amount)
        for number, new in enumerate(transactions)
        for place, line in enumerate(new.lines, 1)
    ]
    journalled = packed([int], [(each.entry.position,) for each in drafts])
    return PackedRun(period, transactions, [*journalled, *packed(_LINE, lines), *packed(_HEADER, headers)])
