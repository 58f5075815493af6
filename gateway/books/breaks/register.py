"""The register of breaks: opening, withdrawing, listing, assigning and resolving them.

An importer opens or withdraws a break in the transaction that appends its `*_unexplained` record to the books' log, so
the open breaks always sum to the break account. Two operators resolve one with a correction.
"""

from collections.abc import Sequence
from typing import Literal

from msgspec import Struct

from gateway.core.errors import Refusal, no_such
from gateway.core.logs import scrub
from gateway.core.settings import Breaks
from gateway.storage.connection import Connection
from gateway.storage.database import Database

PAGE_BREAKS = 100  # several days' worth

MAX_TEXT_CHARS = 2_000  # of a cause or a line; the file itself is archived whole


class NewBreak(Struct, frozen=True, gc=False):
    id: str  # the importer's own. It may be opened again once it has been withdrawn
    origin: Literal["settlement", "bank"]
    provider: str  # "" for the bank's
    currency: str
    amount: int  # that of its `*_unexplained` record, money in positive; 0 if it has none
    cause: str  # for the person who must explain it
    line: str  # where the line is and what it says
    about: str = ""  # the payment, payout or batch that it seems to concern


class Break(Struct, frozen=True):
    number: int
    id: str
    state: Literal["open", "resolved", "withdrawn"]
    origin: str
    provider: str
    currency: str
    amount: int  # money in positive
    cause: str
    line: str
    about: str
    owner: str  # an operator, or `finance` until it is assigned
    opened_ms: int
    resolved_by: str | None  # a proposal
    withdrawn_ms: int | None

    def age_ms(self, now_ms: int) -> int | None:
        return max(0, now_ms - self.opened_ms) if self.state == "open" else None

    def is_overdue(self, now_ms: int, limits: Breaks) -> bool:
        return self.state == "open" and self.opened_ms <= overdue_until_ms(now_ms, limits)

    def require_open(self) -> None:
        if self.state == "resolved":
            raise Refusal(None, f"The break {self.id} was already resolved, by {self.resolved_by}.")
        if self.state == "withdrawn":
            raise Refusal(None, f"The break {self.id} was withdrawn: a later file took its cause away.")


class BreakTotals(Struct, frozen=True):
    """Of the open breaks in one currency."""

    currency: str
    count: int
    net: int  # the break account's credit balance
    value: int  # the sum without signs, so that two breaks never cancel out
    overdue: int
    oldest_ms: int


class BreakSums(Struct, frozen=True):
    net: int = 0
    came_in: int = 0  # the positive amounts alone


_BREAK_COLUMNS = ", ".join(Break.__struct_fields__)
_NEW_COLUMNS = ("id", "origin", "provider", "currency", "amount", "cause", "line", "about", "opened_ms")
_OPEN_BREAKS = f"""
SELECT {_BREAK_COLUMNS} FROM breaks WHERE state = 'open' AND number > $1 AND owner = coalesce($2, owner)
ORDER BY number LIMIT $3
"""
_ALL_BREAKS = f"""
SELECT {_BREAK_COLUMNS} FROM breaks WHERE number > $1 AND owner = coalesce($2, owner) ORDER BY number LIMIT $3
"""
# `+ 0` keeps the planner on the index of `about`, and off the primary key.
_BREAKS_ABOUT = f"SELECT {_BREAK_COLUMNS} FROM breaks WHERE about = ANY($1::text[]) AND about <> '' ORDER BY number + 0"
# In two halves, since each has an index of its own.
_LATEST_WITH_ID = f"""
SELECT {_BREAK_COLUMNS} FROM breaks WHERE id = $1 AND withdrawn_ms IS NULL
UNION ALL SELECT {_BREAK_COLUMNS} FROM breaks WHERE id = $1 AND withdrawn_ms IS NOT NULL
ORDER BY number DESC LIMIT 1
"""
_LOCK_BREAK = f"SELECT {_BREAK_COLUMNS} FROM breaks WHERE number = $1 FOR UPDATE"
_TOTALS = """
SELECT currency, count(*), sum(amount), sum(abs(amount)), count(*) FILTER (WHERE opened_ms <= $1), min(opened_ms)
FROM breaks WHERE state = 'open' GROUP BY currency ORDER BY currency
"""
_SUMS = "SELECT currency, sum(amount), sum(greatest(amount, 0)) FROM breaks WHERE state = 'open' GROUP BY currency"
# The row's lock decides a race with a resolution: whichever comes second sees what the first did.
_WITHDRAW = """
WITH withdrawn AS (
    UPDATE breaks SET withdrawn_ms = $2 WHERE id = ANY($1::text[]) AND withdrawn_ms IS NULL RETURNING *
)
INSERT INTO breaks (id, origin, provider, currency, amount, cause, line, about, opened_ms)
SELECT id || '_undo' || number, origin, provider, currency, -amount,
       format('A later file took away %s, which %s had resolved. That correction must be undone.', id, resolved_by),
       line, about, $2
FROM withdrawn WHERE resolved_by IS NOT NULL AND amount <> 0
"""


async def open_breaks(connection: Connection, breaks: Sequence[NewBreak], now_ms: int) -> None:
    """An id that is open or resolved already is a UniqueViolation."""
    rows = []
    for new in breaks:
        cause, line = _clean_text(new.cause), _clean_text(new.line)
        rows.append((new.id, new.origin, new.provider, new.currency, new.amount, cause, line, new.about, now_ms))
    if rows:
        await connection.copy_records_to_table("breaks", records=rows, columns=_NEW_COLUMNS)


async def redescribe_breaks(connection: Connection, breaks: Sequence[NewBreak]) -> None:
    """For open breaks whose cause is now better known. Each keeps its amount, its owner and its age."""
    sql = "UPDATE breaks SET cause = $2, about = $3 WHERE id = $1 AND withdrawn_ms IS NULL"
    if breaks:
        await connection.executemany(sql, [(each.id, _clean_text(each.cause), each.about) for each in breaks])


async def withdraw_breaks(connection: Connection, ids: Sequence[str], now_ms: int) -> None:
    """For breaks whose cause has gone. The caller reverses each one's record, whether or not it is still open.

    Where one was resolved already, that reversal leaves the opposite amount in the break account, and a new break
    is opened for it. Ids with no break are skipped.
    """
    if ids:
        await connection.execute(_WITHDRAW, ids, now_ms)


def overdue_until_ms(now_ms: int, limits: Breaks) -> int:
    """An open break is overdue if it was opened by then."""
    return now_ms - limits.overdue_hours * 3_600_000


async def list_breaks(
    books: Database, *, open_only: bool = True, owner: str | None = None, after: int = 0, limit: int = PAGE_BREAKS
) -> list[Break]:
    """Oldest first. Pass the last one's number as `after` to go on."""
    sql = _OPEN_BREAKS if open_only else _ALL_BREAKS
    return [Break(*row) for row in await books.fetch(sql, after, owner, limit)]


async def breaks_about(books: Database, subjects: Sequence[str]) -> list[Break]:
    return [Break(*row) for row in await books.fetch(_BREAKS_ABOUT, subjects)]


async def find_break(books: Database | Connection, break_id: str) -> Break:
    """The latest with this id."""
    rows = await books.fetch(_LATEST_WITH_ID, break_id)
    if not rows:
        raise no_such("break", break_id)
    return Break(*rows[0])


async def lock_break(connection: Connection, number: int) -> Break:
    """Until the transaction ends. It waits for an import that is withdrawing the break."""
    row = await connection.fetchrow(_LOCK_BREAK, number)
    if row is None:
        raise no_such("break", str(number))
    return Break(*row)


async def open_totals(books: Database | Connection, now_ms: int, limits: Breaks) -> list[BreakTotals]:
    rows = await books.fetch(_TOTALS, overdue_until_ms(now_ms, limits))
    return [BreakTotals(currency, *map(int, figures)) for currency, *figures in rows]


async def open_sums(books: Connection) -> dict[str, BreakSums]:
    """By currency."""
    return {currency: BreakSums(int(net), int(came_in)) for currency, net, came_in in await books.fetch(_SUMS)}


async def assign_owner(books: Database, number: int, owner: str) -> None:
    async with books.transaction() as connection:
        (await lock_break(connection, number)).require_open()
        await connection.execute("UPDATE breaks SET owner = $2 WHERE number = $1", number, owner)


async def mark_resolved(connection: Connection, number: int, proposal_id: str) -> None:
    """The store refuses it unless that proposal's approval names this break."""
    await connection.execute("UPDATE breaks SET resolved_by = $2 WHERE number = $1", number, proposal_id)


def _clean_text(text: str) -> str:
    """A file's text is shown on terminals, and could hold a card number."""
    if not text.isprintable():
        text = "".join(each if each.isprintable() else " " for each in text)
    return scrub(text)[:MAX_TEXT_CHARS]
