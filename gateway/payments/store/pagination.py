"""Reads one page of a merchant's objects, newest first, in one bounded index scan however deep the page lies."""

from typing import Literal

from msgspec import DecodeError

from gateway.core.errors import record_unreadable
from gateway.core.logs import log
from gateway.payments.store.current import CURRENT, CurrentObject, StoredRecords, decode_current
from gateway.payments.store.shard import Shard
from gateway.wire.pagination import PageWindow

Table = Literal["intents", "operations", "disputes", "customers", "payment_methods"]
Index = Literal["merchant", "customer", "order_key", "email_key"]

# Only names are filled in: the table, its indexed column, the column with the id under which the log holds the object,
# and the direction. Row comparisons can use no index but the intended one, whatever the table's size at planning time.
_PAGE = """
SELECT id, record, earlier FROM (
    SELECT id, {owner} AS owner FROM {table}
    WHERE {index} IS NOT NULL AND ({index}, id) > ($1, $2) AND ({index}, id) < ($1, $3)
    ORDER BY {index} {direction}, id {direction} LIMIT $4
) AS page, {current}
"""
_OWNER_COLUMNS: dict[Table, str] = {
    "intents": "id",
    "operations": "intent",
    "disputes": "intent",
    "customers": "id",
    "payment_methods": "id",
}


async def read_page(
    shard: Shard, table: Table, index: Index, value: str | None, window: PageWindow
) -> tuple[list[tuple[str, CurrentObject]], bool]:
    """Each id on the page, with its object or the payment that holds it."""
    sql = _PAGE.format(
        table=table, index=index, owner=_OWNER_COLUMNS[table], direction=window.direction, current=CURRENT
    )
    rows = await shard.fetch_unbatched(sql, value, window.above, window.below, window.limit + 1)
    stored = {row[0]: (row[1], row[2]) for row in rows}
    ids, has_more = window.cut(sorted(stored, reverse=not window.from_oldest))
    return [(each, _decode(each, stored[each])) for each in ids], has_more


def _decode(object_id: str, stored: StoredRecords) -> CurrentObject:
    """Fails and names the id of a damaged object. Leaving it out could suggest that an order has no payment."""
    try:
        return decode_current(*stored)
    except DecodeError:
        log.error("an object's record cannot be read", id=object_id)
        raise record_unreadable(object_id) from None
