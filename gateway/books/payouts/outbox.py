"""Hands each instruction to the bank exactly once, though the bank may collect and remove a file at any moment.

A file is stored, and copied to the bank under a hidden name. Then one transaction commits to it, taking each
instruction's unique key. Only then is the copy renamed, and a rename can succeed only once. So after a crash, a file
that was not committed is thrown away, and one that was is renamed if its hidden copy is still there. No file is ever
copied twice, and no stored bytes are ever read back and sent.
"""

import base64
import os
from collections.abc import Awaitable, Callable, Sequence

import asyncpg

from gateway.books.ledger.posting import day_of
from gateway.books.payouts import pain001, store
from gateway.books.payouts.bank_account import own_account
from gateway.books.payouts.pain001 import Transfer
from gateway.books.transport import Files
from gateway.core.settings import Bank
from gateway.storage.database import Database
from gateway.storage.schema import Connection

MAX_TRANSFERS = 5_000  # in a file: about 3 MB, and within what banks take

# Called in the committing transaction. False means that the file is no longer wanted.
Confirm = Callable[[Connection], Awaitable[bool]]

_COMMIT = "UPDATE instruction_files SET state = 'committed' WHERE id = $1 AND state = 'stored' RETURNING true"
_TAKE_KEYS = "INSERT INTO instructions (file, key, subject) SELECT $1, * FROM unnest($2::text[], $3::text[])"


def file_name(file_id: str) -> str:
    return f"{file_id}.xml"


async def has_unfinished(books: Database) -> bool:
    return bool(await books.value("SELECT true FROM instruction_files WHERE state <> 'sent' LIMIT 1"))


class Outbox:
    def __init__(self, books: Database, bank: Bank, files: Files) -> None:
        self._books = books
        self._bank = bank
        self._files = files

    async def finish(self) -> None:
        """Clears up after an earlier sender."""
        for file_id, state in await self._books.fetch("SELECT id, state FROM instruction_files WHERE state <> 'sent'"):
            await (self._reveal if state == "committed" else self._abandon)(file_id)

    async def send(self, transfers: Sequence[Transfer], now_ms: int, confirm: Confirm) -> str | None:
        """Gives the file's id, or None if nothing was sent. The transfers are in one currency."""
        bank, currency = self._bank, transfers[0].currency
        file_id = f"TG{day_of(now_ms):%Y%m%d}-{base64.b32encode(os.urandom(10)).decode()}"
        debtor = own_account(bank.name, bank.client_accounts[currency], bank.bic)
        body = pain001.render(bank.instruction_format, file_id, now_ms, debtor, transfers)
        sql = "INSERT INTO instruction_files (id, made_ms, currency, body) VALUES ($1, $2, $3, $4)"
        await self._books.fetch(sql, file_id, now_ms, currency, body)
        await self._files.put_hidden(file_name(file_id), body)
        if not await self._commit(file_id, transfers, confirm):
            await self._books.fetch("DELETE FROM instruction_files WHERE id = $1 AND state = 'stored'", file_id)
            await self._files.discard_hidden(file_name(file_id))
            return None
        await self._reveal(file_id)
        return file_id

    async def _commit(self, file_id: str, transfers: Sequence[Transfer], confirm: Confirm) -> bool:
        async with self._books.connection() as connection:
            await connection.execute("BEGIN")
            await store.take_turn(connection)
            try:
                keys, subjects = [each.key for each in transfers], [each.subject for each in transfers]
                if is_wanted := bool(await connection.fetchval(_COMMIT, file_id)):
                    await connection.execute(_TAKE_KEYS, file_id, keys, subjects)
                    is_wanted = await confirm(connection)
            except asyncpg.UniqueViolationError:  # another sender has sent one of them
                is_wanted = False
            await connection.execute("COMMIT" if is_wanted else "ROLLBACK")
        return is_wanted

    async def _reveal(self, file_id: str) -> None:
        await self._files.reveal(file_name(file_id))
        await self._books.fetch("UPDATE instruction_files SET state = 'sent' WHERE id = $1", file_id)

    async def _abandon(self, file_id: str) -> None:
        # The row goes first. Were its sender still alive, it must not commit to a copy that has been removed.
        sql = "DELETE FROM instruction_files WHERE id = $1 AND state = 'stored' RETURNING true"
        if await self._books.value(sql, file_id):
            await self._files.discard_hidden(file_name(file_id))
