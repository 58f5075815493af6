"""Opening balances, top-ups and sweeps that the ledger has and that no statement has shown yet."""

from msgspec import Struct

from gateway.books.corrections.history import cash_moves
from gateway.books.payouts.lifecycle import key_from
from gateway.storage.schema import Connection

SWEEP_WAIT_MS = 4 * 86_400_000  # from its instruction. A bank may be shut for a weekend and a holiday

_UNSEEN = """
SELECT move, coalesce(key, ''), made_ms, EXISTS (SELECT FROM transactions WHERE event_id = move || ':1'),
       EXISTS (SELECT FROM breaks WHERE about = key AND about <> '' AND amount = 0)
FROM unnest($1::text[]) AS move LEFT JOIN instructions ON subject = move
LEFT JOIN instruction_files ON id = file
WHERE NOT EXISTS (SELECT FROM bank_lines WHERE about = move AND meaning = 'correction')
"""


class Awaited(Struct, frozen=True):
    id: str  # the proposal's
    currency: str
    amount: int  # into the client account
    at_ms: int
    key: str = ""  # a sweep's end-to-end id, once it has been instructed
    sent_ms: int | None = None
    posted: bool = True
    rejected: bool = False

    def is_under_way(self, statement_ms: int) -> bool:
        """Whether a statement that ends then could not be expected to show it."""
        if self.amount > 0:
            return self.at_ms > statement_ms
        # Only proved books send a sweep, so one that has not been sent must not fail the proof.
        return not self.rejected and (self.sent_ms is None or self.sent_ms + SWEEP_WAIT_MS > statement_ms)


async def unseen(connection: Connection, currency: str | None = None) -> list[Awaited]:
    """Oldest first."""
    moves = [each for each in await cash_moves(connection) if each.amount and currency in (None, each.currency)]
    facts = {move: rest for move, *rest in await connection.fetch(_UNSEEN, [each.id for each in moves])}
    return [
        Awaited(each.id, each.currency, each.amount, each.at_ms, *facts[each.id]) for each in moves if each.id in facts
    ]


def claim(awaited: list[Awaited], currency: str, amount: int, words: str, *, by_amount: bool = False) -> str:
    """Takes out of the list the one that a line shows, and gives its id, or "" if there is none.

    A top-up is sent by hand, perhaps before its proposal has an id, so its amount can be enough. A sweep's never is.
    """
    spelt = words.replace(" ", "").lower()
    for each in awaited:
        # Restored books may have forgotten a sweep's instruction. Unless they know its debit, they send it again.
        named = any(name.lower() in spelt for name in (each.id, each.key or key_from(each.id)))
        if (each.currency, each.amount) == (currency, amount) and (named or (by_amount and amount > 0)):
            awaited.remove(each)
            return each.id
    return ""
