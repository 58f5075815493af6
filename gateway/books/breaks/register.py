"""Reading breaks, giving one an owner, and clearing one."""

from collections.abc import Sequence
from typing import Literal

from msgspec import Struct

from gateway.core.errors import Refusal, no_such
from gateway.core.settings import Breaks
from gateway.storage.connection import Connection
from gateway.storage.database import Database

PAGE_BREAKS = 100  # several days' worth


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
    value: int  # whatever their signs, so that two breaks never hide each other
    overdue: int
    oldest_ms: int


class BreakSums(Struct, frozen=True):
    net: int = 0
    came_in: int = 0  # the positive amounts alone


_BREAKS = f"SELECT {', '.join(Break.__struct_fields__)} FROM breaks"
_TOTALS = """
SELECT currency, count(*), sum(amount), sum(abs(amount)), count(*) FILTER (WHERE opened_ms <= $1), min(opened_ms)
FROM breaks WHERE state = 'open' GROUP BY currency ORDER BY currency
"""
_SUMS = "SELECT currency, sum(amount), sum(greatest(amount, 0)) FROM breaks WHERE state = 'open' GROUP BY currency"


def overdue_until_ms(now_ms: int, limits: Breaks) -> int:
    """An open break is overdue if it was opened by then."""
    return now_ms - limits.overdue_hours * 3_600_000


async def list_breaks(
    books: Database, *, open_only: bool = True, owner: str | None = None, after: int = 0, limit: int = PAGE_BREAKS
) -> list[Break]:
    """Oldest first. Pass the last one's number as `after` to go on."""
    state = "state = 'open'" if open_only else "true"
    sql = f"{_BREAKS} WHERE {state} AND number > $1 AND owner = coalesce($2, owner) ORDER BY number LIMIT $3"
    return [Break(*row) for row in await books.fetch(sql, after, owner, limit)]


async def breaks_about(books: Database, subjects: Sequence[str]) -> list[Break]:
    sql = f"{_BREAKS} WHERE about = ANY($1::text[]) AND about <> '' ORDER BY number + 0"
    return [Break(*row) for row in await books.fetch(sql, subjects)]


async def find_break(books: Database | Connection, break_id: str) -> Break:
    """The latest with this id."""
    halves = (f"{_BREAKS} WHERE id = $1 AND withdrawn_ms IS {each}" for each in ("NULL", "NOT NULL"))  # an index each
    rows = await books.fetch(f"{' UNION ALL '.join(halves)} ORDER BY number DESC LIMIT 1", break_id)
    if not rows:
        raise no_such("break", break_id)
    return Break(*rows[0])


async def lock_break(connection: Connection, number: int) -> Break:
    """Waits for an import that is withdrawing it, and keeps any other off until the transaction ends."""
    row = await connection.fetchrow(f"{_BREAKS} WHERE number = $1 FOR UPDATE", number)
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
