"""Finds the payments, refunds and chargebacks that no settlement file has mentioned in the time its provider has."""

from msgspec import Struct

from gateway.books.settlement.reconciliation.rules import ItemKind
from gateway.storage.connection import Connection
from gateway.storage.database import Database

# The condition that the item `its` still awaits a line. A reversed item needs both its debit and its reversal, or
# neither. An item whose line is disputed is left out, because that line has a break of its own.
_LACKS_A_LINE = """
CASE WHEN state = 'done'
     THEN kind <> 'capture' AND (SELECT count(*) FROM settlement_lines WHERE item = its.id AND state = 'matched') = 0
     WHEN state = 'contested'
     THEN (SELECT count(*) FROM settlement_lines WHERE item = its.id AND state = 'matched') = 0
          AND EXISTS (SELECT FROM settlement_lines WHERE item = its.id AND state = 'removed')
     ELSE kind IN ('refund', 'dispute')
          AND (SELECT count(*) FROM settlement_lines WHERE item = its.id AND state = 'matched') = 1 END
AND (SELECT count(*) FROM settlement_lines WHERE item = its.id AND state IN ('waiting', 'disputed')) = 0
"""
_ADD_AGED_ITEMS = f"""
WITH added AS (
    INSERT INTO unsettled_items SELECT id FROM settlement_items its
    WHERE at_ms > coalesce((SELECT through_ms FROM unsettled_marks WHERE provider = $1), 0) AND at_ms <= $2
      AND provider = $1 AND {_LACKS_A_LINE}
    ON CONFLICT DO NOTHING
)
INSERT INTO unsettled_marks VALUES ($1, $2)
ON CONFLICT (provider) DO UPDATE SET through_ms = greatest(unsettled_marks.through_ms, $2)
"""
_DELETE_SETTLED = f"""
DELETE FROM unsettled_items u WHERE NOT (SELECT {_LACKS_A_LINE} FROM settlement_items its WHERE id = u.item)
"""
_FLAG_OVERDUE = """
UPDATE unsettled_items u SET alarmed = true WHERE NOT alarmed
  AND (SELECT at_ms <= through_ms FROM settlement_items JOIN unsettled_marks USING (provider) WHERE id = u.item)
RETURNING item
"""
_COUNT_OVERDUE = """
SELECT provider, count(*) FROM unsettled_items JOIN settlement_items its ON id = item WHERE alarmed GROUP BY 1
"""
_LIST_OVERDUE = f"""
SELECT id, kind, provider, currency, amount, at_ms FROM unsettled_items JOIN settlement_items its ON id = item
WHERE alarmed AND {_LACKS_A_LINE} ORDER BY at_ms LIMIT $1
"""


class UnsettledItem(Struct, frozen=True):
    id: str
    kind: ItemKind
    provider: str
    currency: str
    amount: int
    since_ms: int


async def flag_overdue(connection: Connection, overdue_before_ms: dict[str, int]) -> list[str]:
    """Checks the items that have aged past their provider's limit since the last call. Returns the newly overdue."""
    await connection.executemany(_ADD_AGED_ITEMS, overdue_before_ms.items())
    await connection.execute(_DELETE_SETTLED)
    return [item for (item,) in await connection.fetch(_FLAG_OVERDUE)]


async def count_by_provider(connection: Connection) -> dict[str, int]:
    return {row[0]: row[1] for row in await connection.fetch(_COUNT_OVERDUE)}


async def list_overdue(books: Database, limit: int) -> list[UnsettledItem]:
    """Oldest first, as the scheduler last found them."""
    return [UnsettledItem(*row) for row in await books.fetch(_LIST_OVERDUE, limit)]
