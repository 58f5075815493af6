"""Outstanding items: the opening balances, top-ups and sweeps that the ledger has and no statement has shown yet."""

from msgspec import Struct

from gateway.books.breaks.register import NewBreak, open_breaks
from gateway.books.corrections.history import cash_moves
from gateway.books.ledger import event_ids
from gateway.books.payouts.lifecycle import derive_key
from gateway.core.clock import DAY_MS
from gateway.core.money import format_money
from gateway.storage.connection import Connection

SWEEP_WAIT_MS = 4 * DAY_MS  # from its instruction. A bank may be shut for a weekend and a holiday

_OUTSTANDING = f"""
SELECT move, file, made_ms, EXISTS (SELECT FROM transactions WHERE event_id = move || '{event_ids.CORRECTION}'),
       EXISTS (SELECT FROM breaks WHERE about = moves.key AND about <> '' AND amount = 0)
FROM unnest($1::text[], $2::text[]) AS moves (move, key) LEFT JOIN instructions ON subject = move
LEFT JOIN instruction_files ON id = file
WHERE NOT EXISTS (SELECT FROM bank_lines WHERE about = move AND meaning = 'correction')
"""
_CANCELED = (
    "This sweep may have left before the books were restored, so it will not be sent. Undo it here, by debiting "
    "client_bank and crediting operating_bank. If it did leave, its debit is resolved to operating_bank."
)


class OutstandingItem(Struct, frozen=True):
    id: str  # the proposal's
    currency: str
    amount: int  # into the client account
    at_ms: int
    file: str | None  # that carries a sweep, once it has been instructed
    sent_ms: int | None
    posted: bool
    stopped: bool  # rejected or canceled, as recorded by a break of no amount about its key

    @property
    def key(self) -> str:
        """A sweep's end-to-end id."""
        return derive_key(self.id)

    def is_in_transit(self, statement_ms: int) -> bool:
        """Whether it is too early for a statement that ends at this time to show it."""
        if self.amount > 0:
            return self.at_ms > statement_ms
        # A sweep is sent only once the books are proved, so an unsent one must not fail the proof.
        return not self.stopped and (self.sent_ms is None or self.sent_ms + SWEEP_WAIT_MS > statement_ms)


async def list_outstanding(connection: Connection, currency: str | None = None) -> list[OutstandingItem]:
    """Oldest first."""
    moves = [each for each in await cash_moves(connection) if each.amount and currency in (None, each.currency)]
    ids = [each.id for each in moves]
    facts = {move: rest for move, *rest in await connection.fetch(_OUTSTANDING, ids, [*map(derive_key, ids)])}
    return [
        OutstandingItem(each.id, each.currency, each.amount, each.at_ms, *facts[each.id])
        for each in moves
        if each.id in facts
    ]


async def cancel_sweeps(connection: Connection, now_ms: int) -> int:
    """Opens a break for each that has not been sent. It is posted already, so two operators must reverse it."""
    breaks = []
    for each in await list_outstanding(connection):
        if each.amount < 0 and each.file is None and not each.stopped:
            line = f"the sweep {each.id}, of {format_money(-each.amount, each.currency)}"
            breaks.append(NewBreak(f"canceled_{each.id}", "bank", "", each.currency, 0, _CANCELED, line, each.key))
    await open_breaks(connection, breaks, now_ms)
    return len(breaks)


def claim_item(
    outstanding: list[OutstandingItem], currency: str, amount: int, description: str, *, by_amount: bool = False
) -> str:
    """Removes from the list the item that a line shows, and returns its id, or "" if there is none.

    A top-up is sent by hand, perhaps before its proposal has an id, so its amount can be enough. A sweep's never is.
    """
    normalized = description.replace(" ", "").lower()
    for each in outstanding:
        named = any(name.lower() in normalized for name in (each.id, each.key))
        if (each.currency, each.amount) == (currency, amount) and (named or (by_amount and amount > 0)):
            outstanding.remove(each)
            return each.id
    return ""
