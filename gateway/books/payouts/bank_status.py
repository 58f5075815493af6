"""What the bank says of payouts, recorded in the transaction that imports its statement or status report."""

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


async def apply_bank_updates(connection: Connection, news: Sequence[BankUpdate], now_ms: int) -> list[bool]:
    """Says of each item whether a payout explains it. One that is not explained changed nothing, and is a break.

    A rejection may be given any number of times. Give each statement line once: a second one is a second movement.
    """
    if not news:
        return []
    await store.lock_payouts(connection)
    rows = await connection.fetch(_SENT_PAYOUTS, [each.key for each in news])
    states = {key: PayoutState(store.decode_payout(body), *said) for key, body, *said in rows}
    steps: list[PayoutTransition] = []
    recognised = []
    for each in news:
        step = lifecycle.apply_bank_update(states[each.key], each, now_ms) if each.key in states else None
        recognised.append(step is not None)
        if step is not None:
            states[each.key] = step.state
            steps.append(step)
    await store.save_transitions(connection, steps)
    return recognised


async def keys_in_file(connection: Connection, message_id: str) -> list[str]:
    """For a report that rejects a file as a whole. A file has one payment group, whose id is the message's."""
    return [key for (key,) in await connection.fetch("SELECT key FROM instructions WHERE file = $1", message_id)]


async def is_on_a_statement(connection: Connection, message_id: str) -> bool:
    """Whether any line names the file or a transfer of it, even with an amount that made the line a break."""
    return bool(await connection.fetchval(_ON_A_STATEMENT, message_id))


async def debits_in_file(connection: Connection, message_id: str, *, pending_only: bool) -> list[BankDebit]:
    """The debits that a statement's one line for the whole file would stand for."""
    sql = """SELECT key, amount, currency FROM instructions JOIN payouts USING (key)
             WHERE file = $1 AND (status = 'pending' OR NOT $2) ORDER BY key"""
    return [BankDebit(*row) for row in await connection.fetch(sql, message_id, pending_only)]
