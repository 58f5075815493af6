"""Pages of a merchant's objects, newest first. Each page is one bounded walk of one index, however deep it lies."""

from collections.abc import Iterable
from functools import cache
from typing import Literal

from msgspec import DecodeError, Struct

from gateway.core.errors import no_such, record_unreadable
from gateway.core.ids import first_id_at, shard_of
from gateway.core.logs import log
from gateway.core.params import invalid
from gateway.payments.store.current import CURRENT, CurrentObject, StoredRecords, decode_current
from gateway.payments.store.shard import Shard
from gateway.wire.params import MAX_TIME_S, Paging, Span

Table = Literal["intents", "operations", "disputes", "customers", "payment_methods"]
Index = Literal["merchant", "customer", "order_key", "email_key"]


class PageWindow(Struct, frozen=True):
    """The ids that a page may hold, both ends excluded, and the end from which it is filled."""

    above: str
    below: str
    limit: int
    from_oldest: bool

    def cut(self, nearest_first: list[str]) -> tuple[list[str], bool]:
        """The page's ids, newest first, and whether more lie beyond it."""
        return sorted(nearest_first[: self.limit], reverse=True), len(nearest_first) > self.limit

    def select(self, ids: Iterable[str]) -> tuple[list[str], bool]:
        inside = [each for each in ids if self.above < each < self.below]
        return self.cut(sorted(inside, reverse=not self.from_oldest))


def time_range_of(paging: Paging) -> tuple[int, int]:
    """The first second that a page may hold, and the one after its last."""
    if paging.starting_after and paging.ending_before:
        raise invalid("ending_before", "left out when starting_after is given")
    span = paging.created if isinstance(paging.created, Span) else Span(gte=paging.created, lte=paging.created)
    first_s = max(span.gte or 0, 0 if span.gt is None else span.gt + 1)
    return first_s, min(MAX_TIME_S if span.lte is None else span.lte + 1, MAX_TIME_S if span.lt is None else span.lt)


def window_for(prefix: str, paging: Paging) -> PageWindow:
    first_s, end_s = time_range_of(paging)
    for name in ("starting_after", "ending_before"):
        cursor = getattr(paging, name)
        if cursor is not None and (not cursor.startswith(prefix) or shard_of(cursor) is None):
            raise no_such("object", cursor, name)
    above = max(first_id_at(prefix, first_s)[:-1], paging.ending_before or "")
    below = min(first_id_at(prefix, end_s), paging.starting_after or "~")
    return PageWindow(above, below, paging.limit, paging.ending_before is not None)


async def read_page(
    shard: Shard, table: Table, index: Index, value: str | None, window: PageWindow
) -> tuple[list[tuple[str, CurrentObject]], bool]:
    """Each id on the page, with its object or the payment that holds it."""
    rows = await shard.fetch_unbatched(
        _page_sql(table, index, window.from_oldest), value, window.above, window.below, window.limit + 1
    )
    stored = {row[0]: (row[1], row[2]) for row in rows}
    ids, has_more = window.cut(sorted(stored, reverse=not window.from_oldest))
    return [(each, _decode(each, stored[each])) for each in ids], has_more


def _decode(object_id: str, stored: StoredRecords) -> CurrentObject:
    """A page that left a damaged object out would say that an order has no payment, so it fails and names the id."""
    try:
        return decode_current(*stored)
    except DecodeError:
        log.error("an object's record cannot be read", id=object_id)
        raise record_unreadable(object_id) from None


@cache
def _page_sql(table: Table, index: Index, from_oldest: bool) -> str:
    owner = "intent" if table in ("operations", "disputes") else "id"
    direction = "ASC" if from_oldest else "DESC"
    # Row comparisons can use no index but the one that is meant, whatever the table's size was at planning time.
    return f"""SELECT id, record, earlier FROM (
                   SELECT id, {owner} AS owner FROM {table}
                   WHERE {index} IS NOT NULL AND ({index}, id) > ($1, $2) AND ({index}, id) < ($1, $3)
                   ORDER BY {index} {direction}, id {direction} LIMIT $4
               ) AS page, {CURRENT}"""
