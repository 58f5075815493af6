"""Turns a list request's cursors and `created` filter into the range of ids that its page may hold.

Ids sort by their time of creation, so one range of ids serves for both.
"""

from collections.abc import Iterable

from msgspec import Struct

from gateway.core.errors import no_such
from gateway.core.ids import first_id_at, shard_of
from gateway.core.params import invalid
from gateway.wire.params import MAX_TIME_S, Paging, Span


class PageWindow(Struct, frozen=True):
    """The ids that a page may hold, both ends excluded, and the end from which it is filled."""

    above: str
    below: str
    limit: int
    from_oldest: bool

    @property
    def direction(self) -> str:
        """The SQL sort order that gives the ids nearest to the cursor first."""
        return "ASC" if self.from_oldest else "DESC"

    def cut(self, nearest_first: list[str]) -> tuple[list[str], bool]:
        """The page's ids, newest first, and whether more lie beyond it."""
        return sorted(nearest_first[: self.limit], reverse=True), len(nearest_first) > self.limit

    def select(self, ids: Iterable[str]) -> tuple[list[str], bool]:
        """Like `cut`, for ids in any order, of which some may lie outside the window."""
        inside = [each for each in ids if self.above < each < self.below]
        return self.cut(sorted(inside, reverse=not self.from_oldest))


def time_range_of(paging: Paging) -> tuple[int, int]:
    """The `created` filter as a half-open range of Unix seconds."""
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
