"""Books that were restored may have forgotten payouts that the bank was told to make, and would make them again.

So they are not proved until the bank has had time to make any such payout, has stated that day, and every debit on its
statements is explained.
"""

from collections.abc import Sequence
from datetime import date

from msgspec import Struct

from gateway.books.approvals.action import Action
from gateway.books.closing.position import Position
from gateway.books.ledger.posting import day_of
from gateway.books.payouts import lifecycle, review
from gateway.core.clock import iso
from gateway.core.errors import Refusal
from gateway.core.logs import log
from gateway.events.approvals import Approval
from gateway.storage.database import Database
from gateway.storage.schema import Connection

_OPEN = "SELECT number, noticed_ms FROM restores WHERE ended IS NULL ORDER BY number DESC LIMIT 1"
_DEBITS = "SELECT count(*) FROM breaks WHERE state = 'open' AND origin = 'bank' AND amount < 0"


class Restore(Struct, frozen=True):
    number: int
    noticed_ms: int

    @property
    def paid_by(self) -> date:
        """The day by whose end the bank has made whatever it was sent before the restore."""
        return day_of(lifecycle.arrival_s(self.noticed_ms) * 1_000)


def doubts(restore: Restore, accounts: Sequence[Position], unexplained_debits: int, today: date) -> list[str]:
    """Why the books cannot be proved yet. `accounts` has the position of each client account."""
    opening = f"The books were restored or promoted, as was seen at {iso(restore.noticed_ms)}, and may lack payouts."
    if min([today, *(each.through or date.min for each in accounts)]) < restore.paid_by:
        return [f"{opening} Every client account needs a statement that covers {restore.paid_by}."]
    if unexplained_debits:
        return [
            f"{opening} Debits at the bank that nothing explains: {unexplained_debits}. "
            "Find each with `tillgate breaks list`, and resolve a lost payout to its merchant's available balance."
        ]
    return []


async def open_restore(books: Database | Connection) -> Restore | None:
    """The latest of those that still hold the payouts."""
    return next((Restore(*row) for row in await books.fetch(_OPEN)), None)


async def notice(books: Database, now_ms: int, *, declared: bool = False) -> Restore | None:
    """Records a restore if this is a new copy of the books, or if an operator has `declared` one."""
    if await books.value("SELECT note_restore($1, $2)", now_ms, declared):
        log.error("the books were restored or promoted, so payouts wait")
    return await open_restore(books)


async def cancel_doubtful_payouts(books: Database, now_ms: int) -> None:
    """One that these books show as unsent may have left since the backup. Its debit is then a break like any other.

    It waits until the books could be proved, so that after a promotion there is time to say that nothing was lost.
    """
    if (restore := await notice(books, now_ms)) and day_of(now_ms) >= restore.paid_by:
        await review.cancel_unsent(books, now_ms)


async def unexplained_debits(connection: Connection) -> int:
    return int(await connection.fetchval(_DEBITS))


async def end_by_proof(books: Database, restore: Restore) -> None:
    await books.fetch("UPDATE restores SET ended = 'proved' WHERE ended IS NULL AND number <= $1", restore.number)


def _describe(restore: Restore) -> str:
    return (
        f"Let payouts go on after the restore or promotion seen at {iso(restore.noticed_ms)}, because the books lost "
        "nothing in it. If they did lose a payout, it will be paid twice."
    )


async def _check(connection: Connection, restore: Restore) -> None:
    if await open_restore(connection) != restore:
        raise Refusal(None, "That is no longer the restore which holds the payouts.")


async def _carry_out(connection: Connection, restore: Restore, approval: Approval, _now_ms: int) -> str:
    await connection.execute("UPDATE restores SET ended = $2 WHERE number = $1", restore.number, approval.proposal)
    return "An earlier restore still holds the payouts." if await open_restore(connection) else "Payouts may go on."


NOTHING_LOST = Action("books.nothing_lost", Restore, _describe, _check, _carry_out)
