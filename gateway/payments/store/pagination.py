"""Reads one page of a merchant's objects, newest first, in one index scan however deep the page lies."""

from collections.abc import Mapping
from typing import Literal

from msgspec import DecodeError

from gateway.core.errors import record_unreadable
from gateway.core.logs import log
from gateway.payments.store.current import CURRENT, CurrentObject, StoredRecords, decode_current
from gateway.payments.store.shard import Shard
from gateway.wire.pagination import PageWindow

Table = Literal[
    "intents", "operations", "disputes", "customers", "payment_methods", "checkout_sessions", "products", "prices"
]
Index = Literal["merchant", "customer", "order_key", "email_key", "status_key", "product"]
Filter = str | bool | tuple[str | None, ...] | None  # the value that a column must have, or any of several

# Only names are filled in: the table, its indexed column, the column with the id under which the log holds the object,
# the direction and any further columns to filter by. Row comparisons can use no index but the intended one, whatever
# the table's size at planning time.
_PAGE = """
SELECT id, record, earlier FROM (
    SELECT id, {owner} AS owner FROM {table}
    WHERE {index} IS NOT NULL AND ({index}, id) > ($1, $2) AND ({index}, id) < ($1, $3){filters}
    ORDER BY {index} {direction}, id {direction} LIMIT $4
) AS page, {current}
"""
_OWNER_COLUMNS: dict[Table, str] = {
    "intents": "id",
    "operations": "intent",
    "disputes": "intent",
    "customers": "id",
    "payment_methods": "id",
    "checkout_sessions": "intent",
    "products": "id",
    "prices": "id",
}


async def read_page(
    shard: Shard, table: Table, index: Index, value: str | None, window: PageWindow, filters: Mapping[str, Filter] = {}
) -> tuple[list[tuple[str, CurrentObject]], bool]:
    """Each id on the page, with its object or the payment that holds it. `filters` thin out the index's rows."""
    wanted = {name: each if isinstance(each, tuple) else (each,) for name, each in filters.items() if each is not None}
    sql = _PAGE.format(
        table=table,
        index=index,
        owner=_OWNER_COLUMNS[table],
        direction=window.direction,
        current=CURRENT,
        filters="".join(f" AND {name} = ANY(${place})" for place, name in enumerate(wanted, 5)),
    )
    rows = await shard.fetch_unbatched(sql, value, window.above, window.below, window.limit + 1, *wanted.values())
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
