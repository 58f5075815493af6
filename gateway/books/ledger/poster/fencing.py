"""A poster's term. The store takes writes only from the latest, so there is one writer however many are running.

A poster that starts takes over at once. One that has been replaced stands by, and takes over again only when the
latest has gone or fallen silent, so two that are both alive do not fight.
"""

import asyncpg

from gateway.storage.connection import Connection
from gateway.storage.database import Database
from gateway.storage.locks import Lock, end_session_if_frozen, end_stalled_holders, frozen_transaction_timeout

SILENT_AFTER_S = 15  # PostgreSQL then ends a poster's session, which frees its locks and its place
FINISH_BATCH_MS = 1_000  # how long the poster before is given to commit what it is writing

StaleEpoch = asyncpg.ObjectNotInPrerequisiteStateError  # what hold_term raises

_FENCE, _PRESENCE = Lock.POSTER_FENCE, Lock.POSTER_PRESENCE
_HERE = (
    "locktype = 'advisory' AND granted AND database = (SELECT oid FROM pg_database WHERE datname = current_database())"
)
_END_WRITERS = f"""
SELECT pg_terminate_backend(pid) FROM pg_locks JOIN pg_stat_activity USING (pid)
WHERE {_HERE} AND classid = {_FENCE.number} AND objid = {_FENCE.part} AND usename = session_user
"""
_VACANT = f"""
SELECT term = $1 OR NOT EXISTS (
    SELECT FROM pg_locks WHERE {_HERE} AND classid = {_PRESENCE.number} AND objid::bigint = term)
FROM (SELECT coalesce(max(term), 0) AS term FROM poster_terms) AS latest
"""


async def may_take_over(books: Database, last_epoch: int) -> bool:
    await end_stalled_holders(books, f"{_HERE} AND classid = {_PRESENCE.number}", SILENT_AFTER_S)
    return bool(await books.value(_VACANT, last_epoch))


async def begin_epoch(connection: Connection) -> int:
    """When this returns, all that earlier posters wrote is committed or gone, and they can write no more."""
    await end_session_if_frozen(connection, SILENT_AFTER_S)
    while True:
        try:
            async with connection.transaction():
                await connection.execute(f"SET LOCAL lock_timeout = {FINISH_BATCH_MS}")
                epoch: int = await connection.fetchval("SELECT begin_term()")
                await connection.execute("SELECT pg_advisory_lock($1, $2)", _PRESENCE.number, epoch)
            return epoch
        except asyncpg.LockNotAvailableError:
            await connection.execute(_END_WRITERS)


async def pause_poster(connection: Connection, limit_s: int) -> None:
    """Nothing is posted until the caller's transaction ends, which the store sees to if the caller falls silent."""
    await connection.execute(f"SELECT {frozen_transaction_timeout(limit_s)}, pg_advisory_xact_lock({Lock.POSTING.key})")
