"""The rows of the bank's files and statements. Whoever changes them takes the turn first."""

import contextlib
from collections.abc import AsyncIterator, Mapping

import msgspec

from gateway.books.bank.formats.model import Statement, plain
from gateway.books.bank.statement_sequence import Adds, History, Known, Taken
from gateway.storage.database import Database
from gateway.storage.schema import Connection
from hotpath import mask_card_numbers

LOCK_CLASS = 7_411_060

_TAKEN = "number, name, sequence, opening, closing, until_ms, through"
_HEADS = f"""
SELECT ours.currency, head.* FROM unnest($1::text[], $2::text[]) AS ours (currency, account), LATERAL (
    SELECT {_TAKEN} FROM bank_statements
    WHERE (account, currency) = (ours.account, ours.currency) AND leads ORDER BY number DESC LIMIT 1
) AS head
"""
_ENTRY_COLUMNS = ("statement", "place", "account", "currency", "day", "amount", "reference", "format", "undoes")
_OURS = "(account, currency) = ($1, $2)"
_KNOWN = f"""
SELECT day, amount, reference, format, statement, place FROM bank_entries entry
WHERE {_OURS} AND (day >= $3 OR statement = $4) AND undoes IS NULL
  AND NOT EXISTS (SELECT FROM bank_entries WHERE undoes = ARRAY[entry.statement, entry.place])
ORDER BY statement, place
"""
_TWINS = f"SELECT {_TAKEN} FROM bank_statements WHERE {_OURS} AND until_ms = $3 ORDER BY number"
_FIRST_OPENING = f"""
SELECT CASE WHEN until_ms > $3 THEN opening END FROM bank_statements WHERE {_OURS} ORDER BY number LIMIT 1
"""
_ADD = """
INSERT INTO bank_statements
    (file, account, currency, fingerprint, name, sequence, opening, closing, until_ms, through, leads, taken_ms)
VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12) RETURNING number
"""


@contextlib.asynccontextmanager
async def turn(books: Database) -> AsyncIterator[Connection]:
    """A transaction beside which no statement is imported and no proof is made. `books` is opened bulk."""
    async with books.transaction() as connection:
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


async def last_taken(books: Database | Connection) -> int:
    return int((await books.fetch("SELECT coalesce(max(number), 0) FROM bank_statements"))[0][0])


async def keep_file(books: Database, sha256: str, name: str, content: bytes, now_ms: int) -> None:
    """A payer can write a card number in a transfer's description, so the copy has any that it holds masked."""
    sql = """INSERT INTO bank_files (sha256, name, content, kept_sha256, received_ms)
             VALUES ($1, $2, $3, sha256($3), $4) ON CONFLICT DO NOTHING"""
    await books.fetch(sql, sha256, plain(name), mask_card_numbers(content), now_ms)


async def is_taken(connection: Connection, statement: Statement) -> bool:
    sql = "SELECT true FROM bank_statements WHERE fingerprint = $1"
    return bool(await connection.fetchval(sql, statement.fingerprint))


async def history(connection: Connection, statement: Statement) -> History:
    ours = statement.account, statement.currency
    head = (await heads(connection, {statement.currency: statement.account})).get(statement.currency)
    if head is None:
        return History()
    since = min([statement.through, *(each.day for each in statement.entries)])
    is_later = statement.until_ms > head.until_ms
    known = [Known(*row) for row in await connection.fetch(_KNOWN, *ours, since, None if is_later else head.number)]
    if is_later:
        return History(head, known)
    twins = [Taken(*row) for row in await connection.fetch(_TWINS, *ours, statement.until_ms)]
    return History(head, known, twins, await connection.fetchval(_FIRST_OPENING, *ours, statement.until_ms))


async def add(connection: Connection, file: str, statement: Statement, adds: Adds, now_ms: int) -> int:
    """The new entries take the first places, and those that undo withdrawn ones the rest."""
    ours = statement.account, statement.currency
    said = (statement.name, statement.sequence, statement.opening, statement.closing)
    number: int = await connection.fetchval(
        _ADD, file, *ours, statement.fingerprint, *said, statement.until_ms, statement.through, adds.leads, now_ms
    )
    entries = [
        *((each.day, each.amount, each.reference, statement.format, None) for each in adds.entries),
        *(
            (each.day, -each.amount, each.reference, each.format, (each.statement, each.place))
            for each in adds.withdrawn
        ),
    ]
    if rows := [(number, place, *ours, *entry) for place, entry in enumerate(entries, 1)]:
        await connection.copy_records_to_table("bank_entries", records=rows, columns=_ENTRY_COLUMNS)
    return number


async def keep_waiting(connection: Connection, file: str, statement: Statement, cause: str) -> None:
    sql = """INSERT INTO waiting_statements VALUES ($1, $2, $3, $4, $5, $6, $7)
             ON CONFLICT (fingerprint) DO UPDATE SET cause = $6"""
    ours = statement.account, statement.currency
    await connection.execute(sql, statement.fingerprint, file, *ours, statement.until_ms, cause, statement)


async def waiting(connection: Connection) -> list[tuple[str, Statement]]:
    """Each with its file, earliest first."""
    rows = await connection.fetch("SELECT file, body FROM waiting_statements ORDER BY until_ms")
    return [(file, msgspec.json.decode(body, type=Statement)) for file, body in rows]


async def stop_waiting(connection: Connection, statement: Statement) -> None:
    await connection.execute("DELETE FROM waiting_statements WHERE fingerprint = $1", statement.fingerprint)
