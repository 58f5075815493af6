"""Reads back what the poster wrote: its journal, its places in the logs, and transactions."""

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
SPAN_GAP_TRANSACTIONS = 50  # reading this many for nothing costs about as much as another search of the index

_HEADERS = f"SELECT number, run, position, period, rules, {', '.join(Fact.__struct_fields__)} FROM transactions"
_LINES = """
SELECT number, account, holder, currency, amount
FROM unnest($2::bigint[], $3::bigint[]) AS span (low, high), entries_between($1, low, high)
ORDER BY number, line
"""


class JournalRun(Struct, frozen=True):
    """Records of one log that were posted one after another, in one period, under one version of the rules."""

    run: int
    log: str
    positions: list[int]  # in the order of posting, those that moved no money included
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
    """The books as of one instant, which is that of the first query."""
    async with books.transaction() as connection:
        await connection.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ READ ONLY")
        yield connection


async def last_number(books: Database | Connection) -> int:
    return int((await books.fetch("SELECT coalesce(max(number), 0) FROM transactions"))[0][0])


async def last_run(books: Database | Connection) -> int:
    return int((await books.fetch("SELECT coalesce(max(run), 0) FROM journal"))[0][0])


async def read_journal(books: Database | Connection, after: int = 0) -> AsyncIterator[JournalRun]:
    sql = f"SELECT {', '.join(JournalRun.__struct_fields__)} FROM journal WHERE run > $1 ORDER BY run LIMIT $2"
    while rows := await books.fetch(sql, after, PAGE_RUNS):
        after = rows[-1][0]
        for row in rows:
            yield JournalRun(*row)


async def log_positions(books: Database | Connection) -> dict[str, int]:
    """Every record up to these has been posted or parked."""
    return {name: each.position for name, each in (await load_checkpoints(books)).items()}


async def transactions_between(books: Database | Connection, first: int, last: int) -> list[PostedTransaction]:
    headers = await books.fetch(f"{_HEADERS} WHERE number BETWEEN $1 AND $2 ORDER BY number", first, last)
    return await _with_lines(books, headers)


async def transactions_of(books: Database | Connection, subject: str) -> list[PostedTransaction]:
    sql = f"{_HEADERS} WHERE event_id > $1 AND event_id < $2 ORDER BY number + 0"
    headers = await books.fetch(sql, *subject_bounds(subject))
    return await _with_lines(books, headers)


async def transactions_for_events(books: Database | Connection, event_ids: list[str]) -> list[PostedTransaction]:
    headers = await books.fetch(f"{_HEADERS} WHERE event_id = ANY($1::text[]) ORDER BY number + 0", event_ids)
    return await _with_lines(books, headers)


def spans_of(numbers: Sequence[int]) -> tuple[list[int], list[int]]:
    """The first and the last of each stretch of these ascending numbers that lie close together."""
    gaps = [(low, high) for low, high in pairwise(numbers) if high - low > SPAN_GAP_TRANSACTIONS]
    return [*numbers[:1], *(high for _, high in gaps)], [*(low for low, _ in gaps), *numbers[-1:]]


async def _with_lines(books: Database | Connection, headers: list[asyncpg.Record]) -> list[PostedTransaction]:
    lines: dict[int, list[LedgerEntry]] = defaultdict(list)
    periods = list({row["period"] for row in headers})
    for number, *line in await books.fetch(_LINES, periods, *spans_of([row["number"] for row in headers])):
        lines[number].append(LedgerEntry(*line))
    return [
        PostedTransaction(number, run, position, Transaction(Fact(*fact), period, rules, tuple(lines[number])))
        for number, run, position, period, rules, *fact in headers
    ]
