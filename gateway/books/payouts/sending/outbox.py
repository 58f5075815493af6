"""Delivers each instruction to the bank exactly once, though the bank may collect and remove a file at any moment.

1. The file is stored in the books, and uploaded to the staging folder.
2. One transaction marks it committed and claims each instruction's unique key.
3. Its receipt is saved outside the books.
4. The staged copy is renamed into the outbox. A rename can succeed only once.

After a crash, an uncommitted file is deleted, and a committed one is renamed if its staged copy is still there. No file
is uploaded twice, and stored bytes are never read back and sent.
"""

import base64
import os
from collections.abc import Awaitable, Callable, Sequence

import asyncpg

from gateway.books.bank import outstanding_items
from gateway.books.breaks.register import NewBreak, open_breaks
from gateway.books.ledger.rules.post import day_of
from gateway.books.payouts import bank_status, store
from gateway.books.payouts.bank_account import platform_account
from gateway.books.payouts.screening import review_queue
from gateway.books.payouts.sending import pain001
from gateway.books.payouts.sending.pain001 import Transfer
from gateway.books.payouts.sending.staging import StagingFolder
from gateway.core.settings import Bank
from gateway.storage.connection import Connection
from gateway.storage.database import Database

MAX_TRANSFERS = 5_000  # in a file: about 3 MB, and within what banks take

# Called in the transaction that commits a file. It returns False if the file is out of date.
CommitCheck = Callable[[Connection], Awaitable[bool]]
# Called with a committed file's id. It raises if the file must wait, and returns False if it must never be sent.
ReceiptWriter = Callable[[str], Awaitable[bool]]

_INSERT_FILE = "INSERT INTO instruction_files (id, made_ms, currency, body, in_outbox) VALUES ($1, $2, $3, $4, $5)"
_UNFINISHED = "SELECT id, state FROM instruction_files WHERE state <> 'sent'"
_MARK_COMMITTED = "UPDATE instruction_files SET state = 'committed' WHERE id = $1 AND state = 'stored' RETURNING true"
_MARK_SENT = "UPDATE instruction_files SET state = 'sent' WHERE id = $1"
_LOCK_STORED_FILE = """
SELECT made_ms, currency, body, coalesce(in_outbox, $2) FROM instruction_files WHERE id = $1 AND state = 'stored'
FOR UPDATE
"""
_ON_A_STATEMENT = """
SELECT true FROM breaks JOIN bank_lines line USING (id)
WHERE state = 'open' AND (upper(body ->> 'end_to_end') = ANY($2::text[]) OR body ->> 'group' = $1)
"""
_UNSENT_PAYOUTS = """
SELECT key, id FROM payouts
WHERE key = ANY($1::text[]) AND status = 'pending' AND NOT EXISTS (SELECT FROM instructions WHERE key = payouts.key)
"""
_SENT_WITH_NO_BREAK = """
SELECT id, currency, made_ms FROM instruction_files file WHERE id || '.xml' = ANY($1::text[]) AND state = 'sent'
  AND NOT EXISTS (SELECT FROM breaks WHERE breaks.id = 'staged_' || file.id)
"""
_STILL_STAGED_CAUSE = (
    "This file counts as sent, but a copy was still in the staging folder. It never left, unless that folder was "
    "restored too. If the bank does not have it, use `tillgate payouts recall`."
)
_MAYBE_COLLECTED_CAUSE = (
    "This file was unfinished, and the bank may have collected it, so it counts as sent. If no statement shows it and "
    "the bank does not have it, use `tillgate payouts recall`."
)


def file_name(file_id: str) -> str:
    return f"{file_id}.xml"


async def has_unfinished(books: Database) -> bool:
    return bool(await books.fetch(_UNFINISHED))


async def report_still_staged(books: Database, staging: StagingFolder) -> None:
    """Opens a break for each file that is marked sent but is still staged. Sending it could pay twice."""
    if not (names := await staging.staged_names()):
        return
    async with books.transaction() as connection:
        await store.lock_payouts(connection)
        rows = await connection.fetch(_SENT_WITH_NO_BREAK, list(names))
        names = await staging.staged_names()  # without those that a sender has renamed meanwhile
        for file_id, currency, made_ms in rows:
            if file_name(file_id) in names and not await bank_status.is_on_a_statement(connection, file_id):
                new_break = NewBreak(
                    f"staged_{file_id}", "bank", "", currency, 0, _STILL_STAGED_CAUSE, file_name(file_id)
                )
                await open_breaks(connection, [new_break], made_ms)


class Outbox:
    def __init__(self, books: Database, bank: Bank, staging: StagingFolder, write_receipt: ReceiptWriter) -> None:
        self._books = books
        self._bank = bank
        self._staging = staging
        self._write_receipt = write_receipt

    async def finish_interrupted(self) -> None:
        """Delivers the files that an interrupted sender had committed, and abandons the others."""
        await report_still_staged(self._books, self._staging)
        orphans = await self._staging.staged_names()
        for file_id, state in await self._books.fetch(_UNFINISHED):
            await (self._deliver if state == "committed" else self._abandon)(file_id)
            orphans.discard(file_name(file_id))
        for name in orphans:
            await self._staging.discard(name)

    async def send(self, transfers: Sequence[Transfer], now_ms: int, check: CommitCheck) -> str | None:
        """Returns the file's id, or None if nothing was sent. The transfers must be in one currency."""
        bank, staging, currency = self._bank, self._staging, transfers[0].currency
        file_id = f"TG{day_of(now_ms):%Y%m%d}-{base64.b32encode(os.urandom(10)).decode()}"
        debtor = platform_account(bank.name, bank.client_accounts[currency], bank.bic)
        body = pain001.render(bank.instruction_format, file_id, now_ms, debtor, transfers)
        if staging.is_in_outbox:  # so that a stored file with no copy there must have been collected
            await staging.stage(file_name(file_id), b"")
        await self._books.fetch(_INSERT_FILE, file_id, now_ms, currency, body, staging.is_in_outbox)
        await staging.stage(file_name(file_id), body)
        if not await self._commit(file_id, transfers, check):
            if not await self._abandon(file_id):
                await staging.discard(file_name(file_id))
            return None
        await self._deliver(file_id)
        return file_id

    async def _commit(self, file_id: str, transfers: Sequence[Transfer], check: CommitCheck) -> bool:
        async with self._books.connection() as connection:
            await connection.execute("BEGIN")
            await store.lock_payouts(connection)
            try:
                if is_valid := bool(await connection.fetchval(_MARK_COMMITTED, file_id)):
                    await store.claim_keys(connection, file_id, {each.key: each.subject for each in transfers})
                    is_valid = await check(connection)
            except asyncpg.UniqueViolationError:  # another sender has sent one of them
                is_valid = False
            await connection.execute("COMMIT" if is_valid else "ROLLBACK")
        return is_valid

    async def _deliver(self, file_id: str) -> None:
        if await self._write_receipt(file_id):
            await self._staging.deliver(file_name(file_id))
        await self._books.fetch(_MARK_SENT, file_id)

    async def _abandon(self, file_id: str) -> bool:
        """Deletes an uncommitted file, or marks it sent and opens a break if the bank may have collected it.

        Returns False if the file is not in the state `stored`. Its row is locked, so that its sender cannot commit it
        meanwhile.
        """
        async with self._books.transaction() as connection:
            await store.lock_payouts(connection)
            # A row that does not say where its copy was put is from 0.1.0, whose default was the outbox.
            was_in_outbox = not self._bank.staging or self._staging.is_in_outbox
            if not (row := await connection.fetchrow(_LOCK_STORED_FILE, file_id, was_in_outbox)):
                return False
            made_ms, currency, body, in_outbox = row
            was_there = await self._staging.discard(file_name(file_id))
            keys = pain001.keys_in(body) if in_outbox else []
            is_collected = keys and (not was_there or await connection.fetchval(_ON_A_STATEMENT, file_id, keys))
            if not (unsent := await _unsent_subjects(connection, keys) if is_collected else {}):
                await connection.execute("DELETE FROM instruction_files WHERE id = $1", file_id)
                return True
            await connection.execute(_MARK_COMMITTED, file_id)
            await store.claim_keys(connection, file_id, unsent)
            await review_queue.lift_holds(connection, [*unsent.values()], made_ms)
            new_break = NewBreak(
                f"collected_{file_id}", "bank", "", currency, 0, _MAYBE_COLLECTED_CAUSE, file_name(file_id)
            )
            await open_breaks(connection, [new_break], made_ms)
        await self._deliver(file_id)  # there is nothing to rename, but it needs its receipt
        return True


async def _unsent_subjects(connection: Connection, keys: Sequence[str]) -> dict[str, str]:
    """The ids of the unsent payouts and sweeps that have these keys, by key."""
    sweeps = {
        each.key: each.id
        for each in await outstanding_items.list_outstanding(connection)
        if each.key in keys and not each.file
    }
    return sweeps | {row["key"]: row["id"] for row in await connection.fetch(_UNSENT_PAYOUTS, keys)}
