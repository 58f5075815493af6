"""Stores the bank's files, statements and entries. Whoever changes them calls `lock_statements` first."""

import contextlib
from collections.abc import AsyncIterator, Mapping

import msgspec

from gateway.books.bank.formats.model import Statement, clean_text
from gateway.books.bank.statement_sequence import AccountHistory, Addition, ImportedEntry, ImportedStatement
from gateway.storage.connection import Connection
from gateway.storage.database import Database
from gateway.storage.locks import Lock, lock_until_commit
from hotpath import mask_card_numbers

_STATEMENT_COLUMNS = "number, name, sequence, opening, closing, until_ms, through"
_LATEST_STATEMENTS = f"""
SELECT ours.currency, head.* FROM unnest($1::text[], $2::text[]) AS ours (currency, account), LATERAL (
    SELECT {_STATEMENT_COLUMNS} FROM bank_statements
    WHERE (account, currency) = (ours.account, ours.currency) AND leads ORDER BY number DESC LIMIT 1
) AS head
"""
_ENTRY_COLUMNS = ("statement", "place", "account", "currency", "day", "amount", "reference", "format", "undoes")
_IMPORTED_ENTRIES = """
SELECT day, amount, reference, format, statement, place FROM bank_entries entry
WHERE (account, currency) = ($1, $2) AND (day >= $3 OR statement = $4) AND undoes IS NULL
  AND NOT EXISTS (SELECT FROM bank_entries WHERE undoes = ARRAY[entry.statement, entry.place])
ORDER BY statement, place
"""
_SAME_CUTOFF = f"""
SELECT {_STATEMENT_COLUMNS} FROM bank_statements WHERE (account, currency) = ($1, $2) AND until_ms = $3 ORDER BY number
"""
_FIRST_OPENING = """
SELECT CASE WHEN until_ms > $3 THEN opening END FROM bank_statements WHERE (account, currency) = ($1, $2)
ORDER BY number LIMIT 1
"""
_INSERT_STATEMENT = """
INSERT INTO bank_statements
    (file, account, currency, fingerprint, name, sequence, opening, closing, until_ms, through, leads, taken_ms)
VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12) RETURNING number
"""


@contextlib.asynccontextmanager
async def lock_statements(books: Database) -> AsyncIterator[Connection]:
    """A transaction during which nobody else imports a statement or proves the books. Open `books` with `bulk`."""
    async with books.transaction() as connection:
        await lock_until_commit(connection, Lock.BANK_STATEMENTS)
        yield connection


async def latest_statements(connection: Connection, accounts: Mapping[str, str]) -> dict[str, ImportedStatement]:
    """The latest statement of each account, by currency."""
    rows = await connection.fetch(_LATEST_STATEMENTS, list(accounts), list(accounts.values()))
    return {currency: ImportedStatement(*rest) for currency, *rest in rows}


async def waiting_causes(connection: Connection, accounts: Mapping[str, str]) -> dict[str, str]:
    """By currency, for the earliest statement that waits."""
    rows = await connection.fetch("SELECT currency, account, cause FROM waiting_statements ORDER BY until_ms DESC")
    return {currency: cause for currency, account, cause in rows if accounts.get(currency) == account}


async def last_statement_number(books: Database | Connection) -> int:
    return int((await books.fetch("SELECT coalesce(max(number), 0) FROM bank_statements"))[0][0])


async def archive_file(books: Database, sha256: str, name: str, content: bytes, now_ms: int) -> None:
    """A payer can write a card number in a transfer's description, so the copy has any that it holds masked."""
    sql = """INSERT INTO bank_files (sha256, name, content, kept_sha256, received_ms)
             VALUES ($1, $2, $3, sha256($3), $4) ON CONFLICT DO NOTHING"""
    await books.fetch(sql, sha256, clean_text(name), mask_card_numbers(content), now_ms)


async def is_imported(connection: Connection, statement: Statement) -> bool:
    sql = "SELECT true FROM bank_statements WHERE fingerprint = $1"
    return bool(await connection.fetchval(sql, statement.fingerprint))


async def account_history(connection: Connection, statement: Statement) -> AccountHistory:
    key = statement.account, statement.currency
    latest = (await latest_statements(connection, {statement.currency: statement.account})).get(statement.currency)
    if latest is None:
        return AccountHistory()
    since = min([statement.through, *(each.day for each in statement.entries)])
    is_later = statement.until_ms > latest.until_ms
    imported = [
        ImportedEntry(*row)
        for row in await connection.fetch(_IMPORTED_ENTRIES, *key, since, None if is_later else latest.number)
    ]
    if is_later:
        return AccountHistory(latest, imported)
    same_cutoff = [ImportedStatement(*row) for row in await connection.fetch(_SAME_CUTOFF, *key, statement.until_ms)]
    return AccountHistory(
        latest, imported, same_cutoff, await connection.fetchval(_FIRST_OPENING, *key, statement.until_ms)
    )


async def insert_statement(
    connection: Connection, file: str, statement: Statement, addition: Addition, now_ms: int
) -> int:
    """Its new entries come first, and then the reversals of any that it withdraws."""
    key = statement.account, statement.currency
    header = (statement.name, statement.sequence, statement.opening, statement.closing)
    number: int = await connection.fetchval(
        _INSERT_STATEMENT,
        file,
        *key,
        statement.fingerprint,
        *header,
        statement.until_ms,
        statement.through,
        addition.is_latest,
        now_ms,
    )
    entries = [
        *((each.day, each.amount, each.reference, statement.format, None) for each in addition.entries),
        *(
            (each.day, -each.amount, each.reference, each.format, (each.statement, each.position))
            for each in addition.withdrawn
        ),
    ]
    if rows := [(number, position, *key, *entry) for position, entry in enumerate(entries, 1)]:
        await connection.copy_records_to_table("bank_entries", records=rows, columns=_ENTRY_COLUMNS)
    return number


async def save_waiting(connection: Connection, file: str, statement: Statement, cause: str) -> None:
    sql = """INSERT INTO waiting_statements VALUES ($1, $2, $3, $4, $5, $6, $7)
             ON CONFLICT (fingerprint) DO UPDATE SET cause = $6"""
    key = statement.account, statement.currency
    await connection.execute(sql, statement.fingerprint, file, *key, statement.until_ms, cause, statement)


async def list_waiting(connection: Connection) -> list[tuple[str, Statement]]:
    """Each with its file, earliest first."""
    rows = await connection.fetch("SELECT file, body FROM waiting_statements ORDER BY until_ms")
    return [(file, msgspec.json.decode(body, type=Statement)) for file, body in rows]


async def delete_waiting(connection: Connection, statement: Statement) -> None:
    await connection.execute("DELETE FROM waiting_statements WHERE fingerprint = $1", statement.fingerprint)
