"""Reinstates an instruction file that a restore lost, as already sent.

Its payouts are debited again and stay pending until the bank reports on them. So none is paid twice, however long the
bank takes.
"""

from datetime import date

import msgspec
from msgspec.structs import replace

from gateway.books.bank import line_matching
from gateway.books.bank import store as bank_store
from gateway.books.breaks.register import open_breaks
from gateway.books.ledger.input import books_log
from gateway.books.payouts import lifecycle, store
from gateway.books.payouts.screening import review_queue
from gateway.books.recovery import holding_breaks
from gateway.books.recovery.receipts import FileReceipt, SentInstruction, describe_instruction
from gateway.events.books_records import Payout, PayoutRecord
from gateway.storage.connection import Connection
from gateway.storage.database import Database

NO_RUN = 0  # the run number of a reinstated payout

_RECORD_RECOVERED = """
INSERT INTO recovered_files SELECT $1, max(number), $2 FROM restores ON CONFLICT DO NOTHING RETURNING true
"""
_UPSERT_SENT_FILE = """
INSERT INTO instruction_files (id, state, made_ms, currency, body) VALUES ($1, 'sent', $2, $3, '')
ON CONFLICT (id) DO UPDATE SET state = 'sent'
"""
_RESOLVED_DEBITS = """
SELECT upper(coalesce(body ->> 'end_to_end', body ->> 'group')) FROM breaks JOIN bank_lines line USING (id)
WHERE state = 'resolved' AND line.amount < 0
"""
_IN_THE_BOOKS = """
SELECT body FROM unnest($2::text[], $3::date[]) AS lost (merchant, period) JOIN payouts USING (merchant, period)
WHERE currency = $1
"""
_STATUSES = """
SELECT key, coalesce(status, 'sent') AS status FROM instructions LEFT JOIN payouts USING (key) WHERE file = $1
"""
_CLASH_CAUSE = (
    "A restore lost this payout, and the books have another for its period. Find out whether the bank has paid it, "
    "and if so charge its debit to the merchant."
)


async def reinstate(books: Database, file: FileReceipt, now_ms: int) -> None:
    """Safe to repeat. Open `books` with `bulk=True`."""
    async with bank_store.lock_statements(books) as connection:
        await line_matching.lock_unexplained_lines(connection)
        await store.lock_payouts(connection)
        if not await connection.fetchval(_RECORD_RECOVERED, file.id, file):
            return
        await connection.execute(_UPSERT_SENT_FILE, file.id, file.made_ms, file.currency)
        # Where two operators have booked the bank's debit by hand, the books have that money already.
        booked = {each for (each,) in await connection.fetch(_RESOLVED_DEBITS)}
        to_reinstate = [each for each in file.instructions if booked.isdisjoint((each.key, file.id))]
        await _reinstate(connection, file, to_reinstate, now_ms)
        await line_matching.match_late_instructions(connection, now_ms)


async def recovered_since(books: Database | Connection, restore: int) -> list[FileReceipt]:
    rows = await books.fetch("SELECT receipt FROM recovered_files WHERE restore >= $1 ORDER BY file", restore)
    return [msgspec.json.decode(receipt, type=FileReceipt) for (receipt,) in rows]


async def statuses_by_key(books: Database, file: FileReceipt) -> dict[str, str]:
    """The status of each of this file's instructions that the books have. A sweep's is "sent"."""
    return {row["key"]: row["status"] for row in await books.fetch(_STATUSES, file.id)}


async def _reinstate(
    connection: Connection, file: FileReceipt, to_reinstate: list[SentInstruction], now_ms: int
) -> None:
    sql = "SELECT key FROM instructions WHERE key = ANY($1::text[])"
    claimed = {key for (key,) in await connection.fetch(sql, [each.key for each in to_reinstate])}
    lost = [each.payout for each in to_reinstate if each.payout]
    periods = [each.merchant for each in lost], [date.fromisoformat(each.period) for each in lost]
    found = [store.decode_payout(body) for (body,) in await connection.fetch(_IN_THE_BOOKS, file.currency, *periods)]
    in_books = {(each.merchant, each.period): each for each in found}
    subjects, created, transitions, clashes = {}, [], [], []
    for each in to_reinstate:
        if (sent := each.payout) is None:
            if each.key not in claimed:
                subjects[each.key] = each.subject
        elif (existing := in_books.get((sent.merchant, sent.period))) is None:
            subjects[each.key] = sent.id
            created.append(_as_created(sent))
        elif (existing.key, existing.status) == (each.key, "pending") and each.key not in claimed:
            subjects[each.key] = existing.id
            transitions.append(lifecycle.send(existing, sent.destination, file.made_ms))
        else:
            line = describe_instruction(file, each)
            clashes.append(holding_breaks.new_holding_break(file.id, sent.merchant, file.currency, _CLASH_CAUSE, line))
    await store.insert_payouts(connection, NO_RUN, created)
    await books_log.append(connection, [PayoutRecord(change="created", subject=each, at_ms=now_ms) for each in created])
    await store.save_transitions(connection, [each for each in transitions if each.records])
    await store.claim_keys(connection, file.id, subjects)
    await review_queue.lift_holds(connection, [*subjects.values()], now_ms)
    await open_breaks(connection, [*{each.id: each for each in clashes}.values()], now_ms)


def _as_created(payout: Payout) -> Payout:
    """Drops the bank's updates, which are applied again from the bank's own files."""
    return replace(payout, seq=1, status="pending", failure_code="", failure_reason="")
