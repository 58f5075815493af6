"""Ends sessions whose client froze in the middle of an exchange: inside a COPY, or just after preparing a statement.

PostgreSQL does not count such a session as idle, so its idle time-outs do not end it, and it keeps its locks.
"""

from gateway.storage.database import Database


async def end_stalled_holders(store: Database, lock: str, after_s: float) -> None:
    """Only this user's sessions that hold a `lock`, which is a condition on `pg_locks`."""
    await store.fetch(
        f"""SELECT pg_terminate_backend(pid) FROM pg_stat_activity
            WHERE datname = current_database() AND usename = session_user AND state = 'active'
              AND wait_event = 'ClientRead' AND query_start <= now() - make_interval(secs => $1)
              AND pid = ANY (ARRAY(SELECT pid FROM pg_locks WHERE {lock}))""",
        after_s,
    )
