"""What an importer does to breaks, in the transaction that appends the matching `*_unexplained` records."""

from collections.abc import Sequence
from typing import Literal

from msgspec import Struct

from gateway.core.logs import scrub
from gateway.storage.connection import Connection

MAX_TEXT_CHARS = 2_000  # of a cause or a line; the file itself is kept whole

_COLUMNS = ("id", "origin", "provider", "currency", "amount", "cause", "line", "about", "opened_ms")
# The row's lock decides a race with a resolution: whichever comes second sees what the first did.
_WITHDRAW = f"""
WITH withdrawn AS (
    UPDATE breaks SET withdrawn_ms = $2 WHERE id = ANY($1::text[]) AND withdrawn_ms IS NULL RETURNING *
)
INSERT INTO breaks ({", ".join(_COLUMNS)})
SELECT id || '_undo' || number, origin, provider, currency, -amount,
       format('A later file took away %s, which %s had resolved. That correction must be undone.', id, resolved_by),
       line, about, $2
FROM withdrawn WHERE resolved_by IS NOT NULL AND amount <> 0
"""


class NewBreak(Struct, frozen=True, gc=False):
    id: str  # the importer's own. It may be opened again once it has been withdrawn
    origin: Literal["settlement", "bank"]
    provider: str  # "" for the bank's
    currency: str
    amount: int  # that of its `*_unexplained` record, money in positive; 0 if it has none
    cause: str  # for the person who must explain it
    line: str  # where the line is and what it says
    about: str = ""  # the payment, payout or batch that it seems to concern


async def open_breaks(connection: Connection, breaks: Sequence[NewBreak], now_ms: int) -> None:
    """An id that is open or resolved already is a UniqueViolation."""
    rows = [
        (
            new.id,
            new.origin,
            new.provider,
            new.currency,
            new.amount,
            *map(_clean_text, (new.cause, new.line)),
            new.about,
        )
        for new in breaks
    ]
    if rows:
        await connection.copy_records_to_table("breaks", records=[(*row, now_ms) for row in rows], columns=_COLUMNS)


async def redescribe_breaks(connection: Connection, breaks: Sequence[NewBreak]) -> None:
    """For open breaks whose cause is now better known. Each keeps its amount, its owner and its age."""
    sql = "UPDATE breaks SET cause = $2, about = $3 WHERE id = $1 AND withdrawn_ms IS NULL"
    if breaks:
        await connection.executemany(sql, [(each.id, _clean_text(each.cause), each.about) for each in breaks])


async def withdraw_breaks(connection: Connection, ids: Sequence[str], now_ms: int) -> None:
    """For breaks whose cause has gone. The caller reverses each one's record, whether or not it is still open.

    Where one was resolved already, that reversal leaves the opposite amount in the break account, and a new break
    is opened for it. Ids with no break are passed over.
    """
    if ids:
        await connection.execute(_WITHDRAW, ids, now_ms)


def _clean_text(text: str) -> str:
    """A file's text is shown on terminals, and could hold a card number."""
    if not text.isprintable():
        text = "".join(each if each.isprintable() else " " for each in text)
    return scrub(text)[:MAX_TEXT_CHARS]
