"""Writes payouts' rows. A writer calls `lock_payouts` first, and appends its log records in the same transaction."""

from collections.abc import Mapping, Sequence
from datetime import date

import msgspec

from gateway.books.ledger.input import books_log
from gateway.books.payouts.lifecycle import PayoutTransition
from gateway.events.books_records import Payout
from gateway.storage.connection import Connection
from gateway.storage.locks import Lock, lock_until_commit, try_lock_until_commit

_INSERT = """
INSERT INTO payouts (run, id, key, merchant, currency, period, amount, arrival_s, status, body)
SELECT $1, *
FROM unnest($2::text[], $3::text[], $4::text[], $5::text[], $6::date[], $7::bigint[], $8::bigint[], $9::text[],
            $10::text[]::json[])
"""
_UPDATE = """
UPDATE payouts SET (status, arrival_s, debited, credited, late_rejection, body) =
    (new.status, new.arrival_s, new.debited, new.credited, new.late_rejection, new.body)
FROM unnest($1::text[], $2::text[], $3::bigint[], $4::boolean[], $5::boolean[], $6::text[], $7::text[]::json[])
    AS new (id, status, arrival_s, debited, credited, late_rejection, body)
WHERE payouts.id = new.id
"""
_CLAIM_KEYS = "INSERT INTO instructions (file, key, subject) SELECT $1, * FROM unnest($2::text[], $3::text[])"

decode_payout = msgspec.json.Decoder(Payout).decode


async def lock_payouts(connection: Connection) -> None:
    """Held until commit. The dispatcher relies on payout records committing in the order of their positions."""
    await lock_until_commit(connection, Lock.PAYOUT_CHANGES)


async def try_lock_payouts(connection: Connection) -> bool:
    """For the poster, which must never wait for a lock."""
    return await try_lock_until_commit(connection, Lock.PAYOUT_CHANGES)


async def insert_payouts(connection: Connection, run: int, payouts: Sequence[Payout]) -> None:
    rows = [
        (
            *(each.id, each.key, each.merchant, each.currency, date.fromisoformat(each.period)),
            *(each.amount, each.arrival_s, each.status, _text(each)),
        )
        for each in payouts
    ]
    if rows:
        await connection.execute(_INSERT, run, *zip(*rows, strict=True))


async def claim_keys(connection: Connection, file_id: str, subjects: Mapping[str, str]) -> None:
    """Assigns payouts and sweeps, by key, to a file. Raises UniqueViolationError if another file has one."""
    await connection.execute(_CLAIM_KEYS, file_id, list(subjects), list(subjects.values()))


async def save_transitions(connection: Connection, transitions: Sequence[PayoutTransition]) -> None:
    """Appends every record to the log, and stores each payout's last state."""
    latest = {each.state.payout.id: each.state for each in transitions}
    rows = [
        (
            *(payout_id, each.payout.status, each.payout.arrival_s),
            *(each.debited, each.credited, each.late_rejection, _text(each.payout)),
        )
        for payout_id, each in latest.items()
    ]
    if rows:
        await connection.execute(_UPDATE, *zip(*rows, strict=True))
        await books_log.append(connection, [record for each in transitions for record in each.records])


def _text(payout: Payout) -> str:
    return msgspec.json.encode(payout).decode()
