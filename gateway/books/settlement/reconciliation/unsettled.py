"""Money that the gateway has moved, and that no file has mentioned in the time its provider is allowed."""

from msgspec import Struct

from gateway.books.settlement.reconciliation.rules import ItemKind
from gateway.storage.connection import Connection
from gateway.storage.database import Database

_MATCHED = "(SELECT count(*) FROM settlement_lines WHERE item = its.id AND state = 'matched')"
# What was undone has two lines or none. A line that is disputed has a break of its own.
_LACKS_A_LINE = f"""
CASE WHEN state = 'done' THEN kind <> 'capture' AND {_MATCHED} = 0
     WHEN state = 'contested' THEN {_MATCHED} = 0
                                   AND EXISTS (SELECT FROM settlement_lines WHERE item = its.id AND state = 'removed')
     ELSE kind IN ('refund', 'dispute') AND {_MATCHED} = 1 END
AND (SELECT count(*) FROM settlement_lines WHERE item = its.id AND state IN ('waiting', 'disputed')) = 0
"""
_NOTICE = f"""
WITH noticed AS (
    INSERT INTO unsettled_items SELECT id FROM settlement_items its
    WHERE at_ms > coalesce((SELECT through_ms FROM unsettled_marks WHERE provider = $1), 0) AND at_ms <= $2
      AND provider = $1 AND {_LACKS_A_LINE}
    ON CONFLICT DO NOTHING
)
INSERT INTO unsettled_marks VALUES ($1, $2)
ON CONFLICT (provider) DO UPDATE SET through_ms = greatest(unsettled_marks.through_ms, $2)
"""
_FORGET = (
    f"DELETE FROM unsettled_items u WHERE NOT (SELECT {_LACKS_A_LINE} FROM settlement_items its WHERE id = u.item)"
)
_ALARM = """
UPDATE unsettled_items u SET alarmed = true WHERE NOT alarmed
  AND (SELECT at_ms <= through_ms FROM settlement_items JOIN unsettled_marks USING (provider) WHERE id = u.item)
RETURNING item
"""
_OVERDUE = "FROM unsettled_items JOIN settlement_items its ON id = item WHERE alarmed"


class UnsettledItem(Struct, frozen=True):
    id: str
    kind: ItemKind
    provider: str
    currency: str
    amount: int
    since_ms: int


async def flag_overdue(connection: Connection, overdue_before_ms: dict[str, int]) -> list[str]:
    """Looks through the items that have aged since last time, by provider. Returns those that are newly overdue."""
    await connection.executemany(_NOTICE, overdue_before_ms.items())
    await connection.execute(_FORGET)
    return [item for (item,) in await connection.fetch(_ALARM)]


async def count_by_provider(connection: Connection) -> dict[str, int]:
    return {row[0]: row[1] for row in await connection.fetch(f"SELECT provider, count(*) {_OVERDUE} GROUP BY 1")}


async def list_overdue(books: Database, limit: int) -> list[UnsettledItem]:
    """Oldest first, as the scheduler last found them."""
    sql = f"SELECT id, kind, provider, currency, amount, at_ms {_OVERDUE} AND {_LACKS_A_LINE} ORDER BY at_ms LIMIT $1"
    return [UnsettledItem(*row) for row in await books.fetch(sql, limit)]
