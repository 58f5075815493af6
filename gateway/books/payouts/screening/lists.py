"""The imported sanctions lists. Each is kept, and the latest is in force."""

import hashlib
from collections.abc import Sequence

import msgspec
from msgspec import Struct

from gateway.books.payouts.screening.parties import Party
from gateway.core.errors import Refusal
from gateway.storage.database import Database

MAX_DROPPED_PARTIES = 1_000  # a list that shrinks by more has most likely been cut short


class SanctionsList(Struct, frozen=True):
    number: int
    digest: str
    imported_ms: int
    parties: int
    names: int  # aliases included


def digest_of(parties: Sequence[Party]) -> str:
    return hashlib.sha256(msgspec.json.encode(parties)).hexdigest()


async def in_force(books: Database) -> SanctionsList | None:
    columns = ", ".join(SanctionsList.__struct_fields__)
    rows = await books.fetch(f"SELECT {columns} FROM sanctions_lists ORDER BY number DESC LIMIT 1")
    return SanctionsList(*rows[0]) if rows else None


async def parties_in_force(books: Database) -> list[Party] | None:
    body = await books.value("SELECT body FROM sanctions_lists ORDER BY number DESC LIMIT 1")
    return None if body is None else msgspec.json.decode(body, type=list[Party])


async def import_list(
    books: Database, parties: Sequence[Party], now_ms: int, *, may_shrink: bool = False
) -> SanctionsList:
    """Importing the list that is in force changes nothing."""
    before, digest = await in_force(books), digest_of(parties)
    if before is not None and before.digest == digest:
        return before
    if before is not None and before.parties - len(parties) > MAX_DROPPED_PARTIES and not may_shrink:
        message = f"This list has {len(parties)} parties, and the one in force has {before.parties}."
        raise Refusal(None, f"{message} If it is whole, import it with --shorter.")
    names = sum(1 + len(each.aliases) + len(each.weak_aliases) for each in parties)
    number = await books.value(
        """INSERT INTO sanctions_lists (digest, imported_ms, parties, names, body) VALUES ($1, $2, $3, $4, $5)
           RETURNING number""",
        *(digest, now_ms, len(parties), names, parties),
    )
    return SanctionsList(number, digest, now_ms, len(parties), names)
