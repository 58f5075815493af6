"""Finds the providers that owe a file. One that has moved no money since its last batch owes none."""

from collections.abc import Mapping

from msgspec import Struct

from gateway.core.clock import DAY_MS
from gateway.core.settings import Provider
from gateway.storage.database import Database

# A file that only repeats or restates old batches is not the one that is awaited.
_OWED_SINCE = """
SELECT min(at_ms) FROM settlement_items
WHERE provider = $1 AND state = 'done' AND at_ms <= $2 AND at_ms > (
    SELECT coalesce(max(started_ms), 0) FROM settlement_batches b
    JOIN settlement_revisions ON batch = b.id AND revision = 1 JOIN settlement_runs r ON r.id = run
    WHERE b.provider = $1)
"""


class OverdueFile(Struct, frozen=True):
    provider: str
    since_ms: int  # when it first moved money after its last batch came


async def overdue_files(books: Database, providers: Mapping[str, Provider], now_ms: int) -> list[OverdueFile]:
    return [
        OverdueFile(name, since_ms)
        for name, provider in providers.items()
        if (since_ms := await books.value(_OWED_SINCE, name, now_ms - provider.settlement.overdue_days * DAY_MS))
    ]
