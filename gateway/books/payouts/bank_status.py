"""Applies the bank's debits, rejections and returns to payouts, in the transaction that imports the bank's file."""

from collections.abc import Sequence

from gateway.books.payouts import lifecycle, store
from gateway.books.payouts.lifecycle import BankDebit, BankUpdate, PayoutState, PayoutTransition
from gateway.storage.connection import Connection

_SENT_PAYOUTS = """
SELECT key, body, debited, credited, late_rejection FROM payouts JOIN instructions USING (key)
WHERE key = ANY($1::text[])
"""
_ON_A_STATEMENT = """
SELECT EXISTS (SELECT FROM instructions JOIN bank_lines ON about IN (key, subject) AND about <> '' WHERE file = $1)
    OR EXISTS (SELECT FROM breaks JOIN bank_lines USING (id) WHERE state = 'open' AND (
        body ->> 'group' = $1 OR upper(body ->> 'end_to_end') IN (SELECT key FROM instructions WHERE file = $1)))
"""


async def apply_bank_updates(connection: Connection, updates: Sequence[BankUpdate], now_ms: int) -> list[bool]:
    """Returns, for each update, whether it matched a payout. One that did not changes nothing, and becomes a break.

    A rejection may be repeated. Pass each statement line only once, because a repeat counts as a second movement of
    cash.
    """
    if not updates:
        return []
    await store.lock_payouts(connection)
    rows = await connection.fetch(_SENT_PAYOUTS, [update.key for update in updates])
    states = {key: PayoutState(store.decode_payout(body), *bank_flags) for key, body, *bank_flags in rows}
    transitions: list[PayoutTransition] = []
    matched = []
    for update in updates:
        transition = lifecycle.apply_bank_update(states[update.key], update, now_ms) if update.key in states else None
        matched.append(transition is not None)
        if transition is not None:
            states[update.key] = transition.state
            transitions.append(transition)
    await store.save_transitions(connection, transitions)
    return matched


async def keys_in_file(connection: Connection, message_id: str) -> list[str]:
    """The end-to-end ids in an instruction file, for a status report that rejects the whole file."""
    return [key for (key,) in await connection.fetch("SELECT key FROM instructions WHERE file = $1", message_id)]


async def is_on_a_statement(connection: Connection, message_id: str) -> bool:
    """Whether a statement line names this file or one of its transfers, even if the line became a break."""
    return bool(await connection.fetchval(_ON_A_STATEMENT, message_id))


async def debits_in_file(connection: Connection, message_id: str, *, pending_only: bool) -> list[BankDebit]:
    """One debit for each of the file's payouts, for a bank that books the whole file as a single line."""
    sql = """SELECT key, amount, currency FROM instructions JOIN payouts USING (key)
             WHERE file = $1 AND (status = 'pending' OR NOT $2) ORDER BY key"""
    return [BankDebit(*row) for row in await connection.fetch(sql, message_id, pending_only)]
