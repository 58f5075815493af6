"""Books that were restored may have forgotten what the bank was told to pay, and would pay it again.

So they are not proved until two operators sign an end to the restore: that it lost nothing, or that the bank has had
time to pay, has stated that day, and has no debit that is unexplained.
"""

from collections.abc import Sequence
from datetime import date
from functools import partial

from msgspec import Struct

from gateway.books.approvals.action import Action
from gateway.books.approvals.evidence import carried_out
from gateway.books.bank import awaited
from gateway.books.ledger.posting import day_of
from gateway.books.payouts import lifecycle, review
from gateway.core.clock import iso
from gateway.core.errors import Refusal
from gateway.core.logs import log
from gateway.core.settings import Settings
from gateway.events.approvals import Approval
from gateway.operators.signatures import public_keys
from gateway.storage.database import Database
from gateway.storage.schema import Connection

_RESTORES = "SELECT number, replace(id::text, '-', ''), noticed_ms FROM restores WHERE number > 1 ORDER BY number"
# A statement that is dated ahead says nothing of a day that had not begun when it came.
_STATED = """
SELECT least(through, (to_timestamp(taken_ms / 1000) AT TIME ZONE 'UTC')::date)
FROM unnest($1::text[]) AS currency LEFT JOIN (
    SELECT DISTINCT ON (currency) * FROM bank_statements WHERE leads ORDER BY currency, number DESC
) AS latest USING (currency)
"""
_DEBITS = "SELECT count(*) FROM breaks WHERE state = 'open' AND origin = 'bank' AND amount < 0"


class Restore(Struct, frozen=True):
    number: int
    id: str  # random, so that an approval is no good for another restore of the same backup
    noticed_ms: int

    @property
    def paid_by(self) -> date:
        """The day by whose end the bank has made whatever it was sent before the restore."""
        return day_of(lifecycle.arrival_s(self.noticed_ms) * 1_000)


class Recovery(Struct, frozen=True):
    restore: Restore
    currencies: list[str]  # those that have a client account


def doubt(restore: Restore, stated_through: Sequence[date | None], unexplained_debits: int) -> str | None:
    """Why the books may still lack something that was paid. There is a day for each client account."""
    if any(each is None or each < restore.paid_by for each in stated_through):
        return f"Every client account needs a statement that covers {restore.paid_by}."
    if unexplained_debits:
        return (
            f"Debits at the bank that nothing explains: {unexplained_debits}. "
            "Find each with `tillgate breaks list`, and resolve a lost payout to its merchant's available balance."
        )
    return None


async def notice(books: Database | Connection, now_ms: int, *, declared: bool = False) -> None:
    """Records a restore if this is a new copy of the books, or if an operator has `declared` one."""
    if (await books.fetch("SELECT note_restore($1, $2)", now_ms, declared))[0][0]:
        log.error("the books were restored or promoted, so payouts wait")


async def open_restore(books: Database | Connection, settings: Settings) -> Restore | None:
    """The latest of those that still hold the payouts. A recovery ends the earlier ones too."""
    if not (restores := [Restore(*row) for row in await books.fetch(_RESTORES)]):
        return None
    keys = public_keys(settings)
    harmless = await carried_out(books, nothing_lost(settings), keys)
    recovered = [each.restore for each in await carried_out(books, resuming(settings), keys)]
    for restore in reversed(restores):
        if restore in recovered:
            break
        if restore not in harmless:
            return restore
    return None


async def holds_payouts(books: Database | Connection, settings: Settings, now_ms: int) -> bool:
    await notice(books, now_ms)
    return await open_restore(books, settings) is not None


async def why_held(connection: Connection, restore: Restore, currencies: Sequence[str]) -> str:
    step = await _doubt(connection, restore, currencies) or "Two operators must now agree to `tillgate books resume`."
    return (
        f"The books were restored or promoted, as was seen at {iso(restore.noticed_ms)}, and may lack payouts. {step}"
    )


def nothing_lost(settings: Settings) -> Action[Restore]:
    async def carry_out(connection: Connection, _restore: Restore, _approval: Approval, _now_ms: int) -> str:
        is_held = await open_restore(connection, settings)
        return "An earlier restore still holds the payouts." if is_held else "Payouts may go on."

    return Action("books.nothing_lost", Restore, _describe_no_loss, partial(_require_open, settings), carry_out)


def resuming(settings: Settings) -> Action[Recovery]:
    return Action("books.resumption", Recovery, _describe_recovery, partial(_check_recovery, settings), _cancel_unsent)


async def _doubt(connection: Connection, restore: Restore, currencies: Sequence[str]) -> str | None:
    stated = await connection.fetch(_STATED, currencies)
    return doubt(restore, [day for (day,) in stated], await connection.fetchval(_DEBITS))


def _describe_no_loss(restore: Restore) -> str:
    return (
        f"Let payouts go on after the restore or promotion seen at {iso(restore.noticed_ms)}, because the books lost "
        "nothing in it. If they did lose a payout, it will be paid twice."
    )


def _describe_recovery(recovery: Recovery) -> str:
    restore = recovery.restore
    return (
        f"Let payouts go on after the restore or promotion seen at {iso(restore.noticed_ms)}, because the bank holds "
        f"no file that it has yet to act on, and the books have all that it paid through {restore.paid_by} from "
        f"{len(recovery.currencies)} client accounts. Every payout and sweep that they show as unsent is canceled."
    )


async def _require_open(settings: Settings, connection: Connection, restore: Restore) -> None:
    if await open_restore(connection, settings) != restore:
        raise Refusal(None, "That is no longer the restore which holds the payouts.")


async def _check_recovery(settings: Settings, connection: Connection, recovery: Recovery) -> None:
    await _require_open(settings, connection, recovery.restore)
    if why := await _doubt(connection, recovery.restore, recovery.currencies):
        raise Refusal(None, f"Payouts cannot go on yet. {why}")


async def _cancel_unsent(connection: Connection, _recovery: Recovery, _approval: Approval, now_ms: int) -> str:
    """What these books show as unsent may have left since the backup. Its debit has then been resolved as a break."""
    payouts, sweeps = await review.cancel_unsent(connection, now_ms), await awaited.cancel_sweeps(connection, now_ms)
    return f"Payouts may go on. Payouts canceled: {payouts}. Sweeps canceled, each with a break to resolve: {sweeps}."
