"""The accounts' balances as they will be once the poster has caught up with the books' own log.

Code that appends to that log commits its own rows with the record. So in one snapshot these balances agree with those
rows, however far behind the poster is.
"""

import contextlib
from collections import Counter

from gateway.books.ledger.input import books_log
from gateway.books.ledger.queries.journal import log_positions
from gateway.books.ledger.queries.trial_balance import account_balances
from gateway.books.ledger.rules import versions
from gateway.books.ledger.rules.facts import UnpostableRecord
from gateway.books.ledger.rules.post import EPOCH, post
from gateway.books.ledger.rules.rulebook import default_rulebook
from gateway.books.ledger.transaction import Transaction
from gateway.events.books_records import CorrectionRecord
from gateway.events.log import LogEntry, decode_entry
from gateway.operators.signatures import PublicKeys
from gateway.storage.connection import Connection

PAGE_RECORDS = 2_000

_UNPOSTED = """
SELECT position, record, object_id FROM log
WHERE position > $1 OR position = ANY (ARRAY(SELECT position FROM parked WHERE log = $2 AND waits))
"""
_POSTED = "SELECT ARRAY(SELECT event_id FROM transactions WHERE event_id = ANY($1::text[]))"
_IS_EXECUTED = "SELECT true FROM approvals WHERE proposal = $1 AND done"


async def projected_balances(connection: Connection, keys: PublicKeys) -> Counter[tuple[str, str, str]]:
    """By account, holder and currency, debits positive. Call it in a `journal.snapshot`."""
    balances: Counter[tuple[str, str, str]] = Counter()
    for account, holder, currency, balance in await account_balances(connection):
        balances[account, holder, currency] += balance
    rulebook = default_rulebook()  # which the first poster will install
    if await versions.last_activated(connection):
        rulebook = await versions.load(connection, await versions.approved_version(connection, keys))
    cursor = await connection.cursor(
        _UNPOSTED, (await log_positions(connection)).get(books_log.NAME, 0), books_log.NAME
    )
    while rows := await cursor.fetch(PAGE_RECORDS):
        due: dict[str, Transaction] = {}
        for record in [entry.record for row in rows if isinstance(entry := decode_entry(*row), LogEntry)]:
            if not isinstance(record, CorrectionRecord) or await connection.fetchval(_IS_EXECUTED, record.subject.id):
                with contextlib.suppress(UnpostableRecord):  # it will be parked, and move nothing
                    due |= {each.fact.event_id: each for each in post(record, rulebook, EPOCH)}
        for event_id in due.keys() - await connection.fetchval(_POSTED, list(due)):
            for line in due[event_id].lines:
                balances[line.account, line.holder, line.currency] += line.amount
    return balances
