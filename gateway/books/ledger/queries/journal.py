"""Reads the poster's journal and the posted transactions, whether or not their periods are archived.

The journal gives the order, period and rule version of every record. A record that was delivered twice is in it twice,
and posted only the first time. A record that was parked is in it from when it was posted.
"""

import contextlib
from collections import defaultdict
from collections.abc import AsyncIterator, Sequence
from datetime import date
from itertools import pairwise

import asyncpg
from msgspec import Struct

from gateway.books.ledger.event_ids import subject_bounds
from gateway.books.ledger.input.checkpoints import load_checkpoints
from gateway.books.ledger.rules.facts import Fact
from gateway.books.ledger.transaction import LedgerEntry, Transaction
from gateway.storage.connection import Connection
from gateway.storage.database import Database

PAGE_RUNS = 100
SPAN_GAP_TRANSACTIONS = 50  # reading this many needlessly costs about as much as another index search

_COLUMNS = ", ".join(("number", "run", "position", "period", "rules", *Fact.__struct_fields__))
_BY_NUMBERS = f"SELECT {_COLUMNS} FROM transactions WHERE number BETWEEN $1 AND $2 ORDER BY number"
# In these two, `+ 0` stops the planner from walking the whole index on `number` to save a sort.
_BY_SUBJECT = f"SELECT {_COLUMNS} FROM transactions WHERE event_id > $1 AND event_id < $2 ORDER BY number + 0"
_BY_EVENT_IDS = f"SELECT {_COLUMNS} FROM transactions WHERE event_id = ANY($1::text[]) ORDER BY number + 0"
_RUNS = """
SELECT run, log, positions, period, rules, posted_ms, first, transactions FROM journal
WHERE run > $1 ORDER BY run LIMIT $2
"""
_ENTRIES = """
SELECT number, account, holder, currency, amount
FROM unnest($2::bigint[], $3::bigint[]) AS span (low, high), entries_between($1, low, high)
ORDER BY number, line
"""


class JournalRun(Struct, frozen=True):
    """One row of the journal: consecutive records of one log, posted in one period under one rule version."""

    run: int
    log: str
    positions: list[int]  # in posting order, including records that moved no money
    period: date
    rules: str
    posted_ms: int
    first: int  # the number of its first transaction
    transactions: int  # how many


class PostedTransaction(Struct, frozen=True, gc=False):
    number: int
    run: int
    position: int  # of its record, in the run's log
    transaction: Transaction


@contextlib.asynccontextmanager
async def snapshot(books: Database) -> AsyncIterator[Connection]:
    """A read-only transaction that sees the books as they are at its first query."""
    async with books.transaction() as connection:
        await connection.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ READ ONLY")
        yield connection


async def last_number(books: Database | Connection) -> int:
    return int((await books.fetch("SELECT coalesce(max(number), 0) FROM transactions"))[0][0])


async def last_run(books: Database | Connection) -> int:
    return int((await books.fetch("SELECT coalesce(max(run), 0) FROM journal"))[0][0])


async def read_journal(books: Database | Connection, after: int = 0) -> AsyncIterator[JournalRun]:
    while rows := await books.fetch(_RUNS, after, PAGE_RUNS):
        after = rows[-1][0]
        for row in rows:
            yield JournalRun(*row)


async def log_positions(books: Database | Connection) -> dict[str, int]:
    """The position of the poster's checkpoint in each log. Every record up to it has been posted or parked."""
    return {name: each.position for name, each in (await load_checkpoints(books)).items()}


async def transactions_between(books: Database | Connection, first: int, last: int) -> list[PostedTransaction]:
    headers = await books.fetch(_BY_NUMBERS, first, last)
    return await _with_entries(books, headers)


async def transactions_of(books: Database | Connection, subject: str) -> list[PostedTransaction]:
    headers = await books.fetch(_BY_SUBJECT, *subject_bounds(subject))
    return await _with_entries(books, headers)


async def transactions_for_events(books: Database | Connection, event_ids: list[str]) -> list[PostedTransaction]:
    headers = await books.fetch(_BY_EVENT_IDS, event_ids)
    return await _with_entries(books, headers)


def spans_of(numbers: Sequence[int]) -> tuple[list[int], list[int]]:
    """Groups ascending numbers into spans with no wide gap. Returns the spans' first numbers, and their last."""
    gaps = [(low, high) for low, high in pairwise(numbers) if high - low > SPAN_GAP_TRANSACTIONS]
    return [*numbers[:1], *(high for _, high in gaps)], [*(low for low, _ in gaps), *numbers[-1:]]


async def _with_entries(books: Database | Connection, headers: list[asyncpg.Record]) -> list[PostedTransaction]:
    lines: dict[int, list[LedgerEntry]] = defaultdict(list)
    periods = list({row["period"] for row in headers})
    for number, *line in await books.fetch(_ENTRIES, periods, *spans_of([row["number"] for row in headers])):
        lines[number].append(LedgerEntry(*line))
    return [
        PostedTransaction(number, run, position, Transaction(Fact(*fact), period, rules, tuple(lines[number])))
        for number, run, position, period, rules, *fact in headers
    ]
