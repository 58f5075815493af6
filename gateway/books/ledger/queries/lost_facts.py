"""Compares a fact whose record a restore lost with the same fact as the restored shard reports it again.

The shard learns again from the provider that a payment was paid or disputed, and writes a new record. Its time and
`seq` may differ from the lost one's, and so may a dispute's id. Only the money must be the same.
"""

from collections.abc import Sequence

from msgspec.structs import replace

from gateway.books.ledger.rules.facts import Fact
from gateway.books.ledger.transaction import Transaction
from gateway.storage.connection import Connection
from gateway.storage.database import Database

_POSTED_FROM_LOST_RECORDS = f"""
SELECT {", ".join(Fact.__struct_fields__)} FROM transactions AS posted WHERE event_id = ANY($1::text[]) AND EXISTS (
    SELECT FROM journal JOIN rewinds USING (log)
    WHERE journal.run = posted.run AND posted.run <= last_run AND posted.position > rewinds.position)
"""


async def match_lost_facts(connection: Database | Connection, facts: Sequence[Fact]) -> dict[str, int | None]:
    """For each fact that was posted from a lost record, by event id: its new `seq`, or None if its money differs."""
    rows = await connection.fetch(_POSTED_FROM_LOST_RECORDS, [each.event_id for each in facts])
    lost = {fact.event_id: _money_of(fact) for fact in (Fact(*row) for row in rows)}
    return {
        each.event_id: each.seq if _money_of(each) == lost[each.event_id] else None
        for each in facts
        if each.event_id in lost
    }


def moves_same_money(lost: Transaction, new: Transaction) -> bool:
    """`new` is what the later record gives under the rules that posted `lost`."""
    return lost.lines == new.lines and _money_of(lost.fact) == _money_of(new.fact)


def _money_of(fact: Fact) -> Fact:
    """The fact without the fields that may change when it is reported again."""
    return replace(fact, seq=0, at_ms=0, source="" if fact.kind.startswith("dispute_") else fact.source)
