"""Finds imported objects by the ids that they had before. An old id means something only to its own merchant."""

from collections.abc import Collection
from functools import partial

from adapters.card_import import may_be_old_id
from gateway.core.batcher import Batcher
from gateway.payments.store.shard import Shard
from gateway.payments.store.tables import scoped
from gateway.storage.database import Database
from hotpath import unpack_id

MAP_PAGE_IDS = 3_000  # of the longest ids, these fit in the 1 MiB that the CDE takes as a reply

_FIND = "SELECT old_key, id FROM imported_ids WHERE old_key = ANY($1::text[])"
# A key is the merchant, a space and the old id, and `!` is the character after the space.
_PAGE = """
SELECT old_key, id FROM imported_ids WHERE old_key > $1 || ' ' || $2 AND old_key < $1 || '!' ORDER BY old_key LIMIT $3
"""


def is_old_id(text: str, shard: int) -> bool:
    """Whether an import may have given it to a merchant on this shard. None of that merchant's own ids passes."""
    own = unpack_id(text)
    return (own is None or own[1] != shard) and may_be_old_id(text) is not None


async def find_imported(shard: Database, merchant: str, old_ids: Collection[str]) -> dict[str, str]:
    """The new id of each that was imported, even if its object has been removed since."""
    return (await _find_each(shard, [(merchant, old_ids)]))[0] if old_ids else {}


async def page_of_imported(shard: Database, merchant: str, after: str) -> dict[str, str]:
    rows = await shard.fetch(_PAGE, merchant, after, MAP_PAGE_IDS)
    return {old_key.partition(" ")[2]: new_id for old_key, new_id in rows}


class OldIds:
    """`find_imported` for requests, which share their queries. A billing run may name every customer by its old id."""

    def __init__(self, shards: list[Shard]) -> None:
        self._reads = [Batcher(partial(_find_each, shard.database)) for shard in shards]

    async def find(self, shard: int, merchant: str, old_ids: Collection[str]) -> dict[str, str]:
        return await self._reads[shard].submit((merchant, old_ids))


async def _find_each(shard: Database, requests: list[tuple[str, Collection[str]]]) -> list[dict[str, str]]:
    wanted = [{scoped(merchant, each): each for each in old_ids} for merchant, old_ids in requests]
    found = {row[0]: row[1] for row in await shard.fetch(_FIND, [key for keys in wanted for key in keys])}
    return [{old_id: found[key] for key, old_id in keys.items() if key in found} for keys in wanted]
