"""Fencing: the database accepts writes only from the poster with the latest epoch, however many are running.

A poster that starts takes over at once. One that has been replaced stands by, and takes over again only when the
leader has exited or frozen, so two live posters do not keep replacing each other. The schema calls an epoch a `term`.
"""

import asyncpg

from gateway.storage.connection import Connection
from gateway.storage.database import Database
from gateway.storage.locks import Lock, end_session_if_frozen, end_stalled_holders, frozen_transaction_timeout

FROZEN_AFTER_S = 15  # PostgreSQL then ends the leader's session, which frees its locks for a standby
FINISH_BATCH_MS = 1_000  # how long the previous leader gets to commit before its session is ended

StaleEpoch = asyncpg.ObjectNotInPrerequisiteStateError  # what the database's `hold_term` raises to a fenced poster

# Each write shares the fence, which a new epoch waits for. A leader holds its presence lock until its session ends.
_FENCE, _PRESENCE = Lock.POSTER_FENCE, Lock.POSTER_PRESENCE
_GRANTED_HERE = (
    "locktype = 'advisory' AND granted AND database = (SELECT oid FROM pg_database WHERE datname = current_database())"
)
_END_WRITERS = f"""
SELECT pg_terminate_backend(pid) FROM pg_locks JOIN pg_stat_activity USING (pid)
WHERE {_GRANTED_HERE} AND classid = {_FENCE.number} AND objid = {_FENCE.part} AND usename = session_user
"""
_MAY_TAKE_OVER = f"""
SELECT term = $1 OR NOT EXISTS (
    SELECT FROM pg_locks WHERE {_GRANTED_HERE} AND classid = {_PRESENCE.number} AND objid::bigint = term)
FROM (SELECT coalesce(max(term), 0) AS term FROM poster_terms) AS latest
"""


async def may_take_over(books: Database, last_epoch: int) -> bool:
    """True if `last_epoch` is still the latest, or the leader has gone. A frozen leader's session is ended first."""
    await end_stalled_holders(books, f"{_GRANTED_HERE} AND classid = {_PRESENCE.number}", FROZEN_AFTER_S)
    return bool(await books.value(_MAY_TAKE_OVER, last_epoch))


async def begin_epoch(connection: Connection) -> int:
    """Takes the next epoch. On return, earlier posters' writes have committed or rolled back, and they are fenced."""
    await end_session_if_frozen(connection, FROZEN_AFTER_S)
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
    """Blocks posting until the caller's transaction ends. PostgreSQL ends it if it is idle for `limit_s`."""
    await connection.execute(f"SELECT {frozen_transaction_timeout(limit_s)}, pg_advisory_xact_lock({Lock.POSTING.key})")
