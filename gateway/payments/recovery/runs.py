"""A shard's record of its recoveries: for which losses each was run, and whether it finished."""

from collections.abc import Sequence

from msgspec import Struct

from gateway.storage.database import Database
from gateway.storage.restores.losses import StoreLoss

_BEGIN = """
WITH resumed AS (
    UPDATE recoveries SET losses = $1, through_position = NULL WHERE losses && $1 RETURNING number
), begun AS (
    INSERT INTO recoveries (losses, after_position)
    SELECT $1, (SELECT coalesce(max(position), 0) FROM log) WHERE NOT EXISTS (SELECT FROM resumed) RETURNING number
)
SELECT number FROM resumed UNION ALL SELECT number FROM begun
"""
_FINISH = "UPDATE recoveries SET through_position = (SELECT coalesce(max(position), 0) FROM log) WHERE number = $1"
_LAST = """
SELECT number, after_position, through_position FROM recoveries
WHERE through_position IS NOT NULL AND losses @> $1 ORDER BY number DESC LIMIT 1
"""


class RecoveryRun(Struct, frozen=True):
    number: int
    after_position: int
    through_position: int


async def begin(shard: Database, losses: Sequence[StoreLoss]) -> int:
    """Begins a run, or resumes the one for these losses. Returns its number."""
    return int(await shard.value(_BEGIN, [each.id for each in losses]))


async def finish(shard: Database, number: int) -> None:
    await shard.fetch(_FINISH, number)


async def last_finished(shard: Database, losses: Sequence[StoreLoss]) -> RecoveryRun | None:
    """The latest finished run that covered all of these losses."""
    rows = await shard.fetch(_LAST, [each.id for each in losses])
    return RecoveryRun(*rows[0]) if rows else None
