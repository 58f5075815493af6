"""Stores what a recovery could not rebuild. An item that may have moved money blocks whatever could repeat it."""

from collections.abc import AsyncIterator, Sequence

from msgspec import Struct
from msgspec.structs import astuple

from gateway.core.findings import Finding
from gateway.core.ids import shard_of
from gateway.storage.database import Database
from gateway.storage.scans import PAGE_ROWS

_COLUMNS = "id, kind, cause, at_ms, moves_money, merchant, intent, provider, amount, currency"
_STORE = f"""
INSERT INTO lost_items (recovery, {_COLUMNS})
SELECT $1, * FROM unnest($2::text[], $3::text[], $4::text[], $5::bigint[], $6::boolean[], $7::text[], $8::text[],
                         $9::text[], $10::bigint[], $11::text[])
ON CONFLICT (id) DO UPDATE SET recovery = excluded.recovery
"""
_DELETE_HARMLESS = "DELETE FROM lost_items WHERE id = ANY($1::text[]) AND NOT moves_money"
_DELETE_RECOVERED = """
DELETE FROM lost_items WHERE recovery = $1 AND dismissal IS NULL AND moves_money
  AND (EXISTS (SELECT FROM operations WHERE id = lost_items.id)
       OR EXISTS (SELECT FROM disputes WHERE id = lost_items.id))
"""
_OF_RECOVERY = f"""
SELECT {_COLUMNS}, dismissal IS NOT NULL FROM lost_items
WHERE (recovery = $1 OR blocks) AND id > $2 ORDER BY id LIMIT $3
"""
_BLOCKING = "SELECT id FROM lost_items WHERE blocks AND id = ANY($1::text[])"
_DISMISS = "UPDATE lost_items SET dismissal = $2 WHERE blocks AND id = ANY($1::text[])"
_WRITTEN_OFF = "SELECT id FROM lost_items WHERE NOT blocks"
_IS_DISMISSED = "SELECT bool_and(NOT blocks) FROM lost_items WHERE intent = $1 AND moves_money"


class LostItem(Struct, frozen=True):
    id: str
    kind: str
    cause: str
    at_ms: int
    moves_money: bool
    merchant: str | None = None
    intent: str | None = None
    provider: str | None = None
    amount: int | None = None
    currency: str | None = None
    is_dismissed: bool = False


async def store(shard: Database, recovery: int, items: Sequence[LostItem]) -> None:
    """Of several with one id, it keeps the first that may have moved money: an approval can follow a decline."""
    moving = [each for each in items if each.moves_money]
    if moving:
        await shard.fetch(_DELETE_HARMLESS, [each.id for each in moving])
    if rows := list({each.id: astuple(each)[:-1] for each in reversed([*moving, *items])}.values()):
        await shard.fetch(_STORE, recovery, *zip(*rows, strict=True))


async def delete_recovered(shard: Database, recovery: int) -> None:
    """Deletes the items of an earlier run that a later one has recovered."""
    await shard.fetch(_DELETE_RECOVERED, recovery)


async def lost_in(shard: Database, recovery: int) -> AsyncIterator[LostItem]:
    """Yields one recovery's items, and any from an earlier recovery that still block."""
    after = ""
    while rows := await shard.fetch(_OF_RECOVERY, recovery, after, PAGE_ROWS):
        after = rows[-1][0]
        for row in rows:
            yield LostItem(*row)


async def blocking(shard: Database, ids: Sequence[str]) -> list[str]:
    return [item for (item,) in await shard.fetch(_BLOCKING, ids)]


async def dismiss(shard: Database, ids: Sequence[str], approval: Struct) -> None:
    await shard.fetch(_DISMISS, ids, approval)


async def written_off(shards: Sequence[Database]) -> set[str]:
    """The ids of the items that moved no money, or that operators have dismissed."""
    return {item for shard in shards for (item,) in await shard.fetch(_WRITTEN_OFF)}


async def is_dismissed(shards: Sequence[Database], intent_id: str) -> bool:
    """Whether this payment had unrecovered items, and operators have dismissed them all."""
    number = shard_of(intent_id)
    return number is not None and number < len(shards) and bool(await shards[number].value(_IS_DISMISSED, intent_id))


async def nothing_is_unrecovered(shard: Database) -> AsyncIterator[Finding]:
    async for item in lost_in(shard, 0):
        of = f" of {item.intent}" if item.intent else ""
        yield Finding("unrecovered", item.id, f"a restore lost this {item.kind}{of}, and {item.cause}")
