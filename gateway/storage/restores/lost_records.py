"""Uses a consumer's checkpoint as a witness: a log that lacks a record which was read from it has been restored."""

from uuid import NAMESPACE_OID, uuid5

from gateway.storage.database import Database
from gateway.storage.restores.losses import close_and_disconnect

# Whether the store is closed, and whether this loss is already accepted. A missing record that is older than a
# reopening was lost in the restore before that reopening. Both times are business time.
_CLOSURE_STATUS = """
SELECT bool_or(approval IS NULL), bool_or(run = $1 OR (approval ->> 'approved_ms')::bigint >= coalesce($2::bigint, 0))
FROM lost_runs
"""
_POSTER_CHECKPOINT = "SELECT position, subject, at_ms FROM log_positions WHERE log = $1 AND subject IS NOT NULL"
_HAS_RECORD = "SELECT EXISTS (SELECT FROM log WHERE position = $1 AND object_id || '' = $2)"


async def report_lost_record(
    store: Database, reader: str, position: int, object_id: str | None, at_ms: int | None
) -> bool:
    """Closes the store, once for each restore however many readers find it. True if it has since been reopened."""
    loss = uuid5(NAMESPACE_OID, f"{store.name}/{position}/{object_id}/{at_ms}")
    [(is_closed, was_reopened)] = await store.fetch(_CLOSURE_STATUS, loss, at_ms)
    if not (is_closed or was_reopened):
        await close_and_disconnect(store, loss, f"it lacks a record that the {reader} has read")
    return bool(was_reopened and not is_closed)


async def compare_with_the_ledger(shard: Database, books: Database) -> None:
    """Closes the shard if it lacks the record at the poster's checkpoint, which can be later than any watermark."""
    for position, object_id, at_ms in await books.fetch(_POSTER_CHECKPOINT, shard.name):
        if not await shard.value(_HAS_RECORD, position, object_id):
            await report_lost_record(shard, "poster", position, object_id, at_ms)
