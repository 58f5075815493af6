"""The rows of the bank's files and statements. Whoever changes them takes the turn first."""

import contextlib
from collections.abc import AsyncIterator, Mapping

from gateway.books.bank.chain import Taken
from gateway.storage.database import Database
from gateway.storage.schema import Connection

LOCK_CLASS = 7_411_060

_TAKEN = "number, name, sequence, opening, closing, until_ms, through"
_HEADS = f"""
SELECT ours.currency, head.* FROM unnest($1::text[], $2::text[]) AS ours (currency, account), LATERAL (
    SELECT {_TAKEN} FROM bank_statements
    WHERE (account, currency) = (ours.account, ours.currency) AND leads AND NOT replaced ORDER BY number DESC LIMIT 1
) AS head
"""


@contextlib.asynccontextmanager
async def turn(books: Database) -> AsyncIterator[Connection]:
    """A transaction beside which no statement is imported and no proof is made."""
    async with books.connection() as connection, connection.transaction():
        await connection.execute("SELECT pg_advisory_xact_lock($1, 1)", LOCK_CLASS)
        yield connection


async def heads(connection: Connection, accounts: Mapping[str, str]) -> dict[str, Taken]:
    """The latest statement of each account, by currency."""
    rows = await connection.fetch(_HEADS, list(accounts), list(accounts.values()))
    return {currency: Taken(*rest) for currency, *rest in rows}


async def why_waiting(connection: Connection, accounts: Mapping[str, str]) -> dict[str, str]:
    """By currency, for the earliest statement that waits."""
    rows = await connection.fetch("SELECT currency, account, cause FROM waiting_statements ORDER BY until_ms DESC")
    return {currency: cause for currency, account, cause in rows if accounts.get(currency) == account}


async def last_taken(connection: Connection) -> int:
    return int(await connection.fetchval("SELECT coalesce(max(number), 0) FROM bank_statements"))
