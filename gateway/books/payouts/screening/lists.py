"""Stores sanctions lists. One operator can import a list, and two must adopt it.

Payees are screened against the last adopted list and every list imported since. So an import can hold more payouts at
once, but cannot remove a party from screening.
"""

import hashlib
from collections.abc import Sequence

import msgspec
from msgspec import Struct

from gateway.books.approvals.action import BooksAction
from gateway.books.approvals.signed_approvals import executed_contents
from gateway.books.payouts.screening.parties import SanctionedParty
from gateway.core.clock import iso
from gateway.core.errors import Refusal
from gateway.core.settings import Mode
from gateway.events.approvals import Approval
from gateway.operators.signatures import PublicKeys
from gateway.storage.connection import Connection
from gateway.storage.database import Database

NO_LIST = "No sanctions list has been imported, so every payout will be held. Use `tillgate sanctions import`."

_LISTS = "SELECT number, digest, imported_ms, parties, names FROM sanctions_lists"
_LATEST = f"{_LISTS} ORDER BY number DESC LIMIT 1"
_SANDBOX_LIST = f"{_LISTS} WHERE made_up"
_IMPORTED_AFTER = f"{_LISTS} WHERE number > $1 ORDER BY number"
_INSERT = """
INSERT INTO sanctions_lists (digest, imported_ms, parties, names, made_up, body) VALUES ($1, $2, $3, $4, $5, $6)
RETURNING number
"""


class SanctionsList(Struct, frozen=True):
    number: int
    digest: str
    imported_ms: int
    parties: int
    names: int  # aliases included


class ListAdoption(Struct, frozen=True, forbid_unknown_fields=True):
    adopts: SanctionsList
    dropped: int  # how many parties are screened now and are not on this list


class ActiveLists(Struct, frozen=True):
    parties: list[SanctionedParty]
    is_adopted: bool  # whether any list has been adopted


def digest_of(parties: Sequence[SanctionedParty]) -> str:
    return hashlib.sha256(msgspec.json.encode(parties)).hexdigest()


async def latest_list(books: Database | Connection) -> SanctionsList | None:
    rows = await books.fetch(_LATEST)
    return SanctionsList(*rows[0]) if rows else None


async def latest_list_number(books: Database | Connection) -> int:
    """It changes with each import."""
    return last.number if (last := await latest_list(books)) else 0


async def import_list(
    books: Database, parties: Sequence[SanctionedParty], now_ms: int, *, made_up: bool = False
) -> SanctionsList:
    """Importing the latest again changes nothing. A sandbox takes one that is `made_up` as adopted."""
    before, digest = await latest_list(books), digest_of(parties)
    if before is not None and before.digest == digest:
        return before
    facts = digest, now_ms, len(parties), sum(1 + len(each.aliases) + len(each.weak_aliases) for each in parties)
    return SanctionsList(await books.value(_INSERT, *facts, made_up, parties), *facts)


async def adopted_list(books: Database, keys: PublicKeys, mode: Mode) -> SanctionsList | None:
    """Read from the signed approval and not from the table, so that it cannot be forged."""
    if signed := [each.adopts for each in await executed_contents(books, ADOPT, keys)]:
        return max(signed, key=lambda each: each.number)
    rows = await books.fetch(_SANDBOX_LIST) if mode == "sandbox" else ()
    return SanctionsList(*rows[0]) if rows else None


async def active_lists(books: Database, keys: PublicKeys, mode: Mode) -> ActiveLists:
    adopted = await adopted_list(books, keys, mode)
    parties = dict.fromkeys(await _read_parties(books, adopted))
    is_adopted = bool(parties)
    for row in await books.fetch(_IMPORTED_AFTER, adopted.number if adopted else 0):
        parties |= dict.fromkeys(await _read_parties(books, SanctionsList(*row)))
    return ActiveLists([*parties], is_adopted)


async def build_adoption(books: Database, keys: PublicKeys, mode: Mode) -> ListAdoption:
    if (last := await latest_list(books)) is None:
        raise Refusal(None, NO_LIST)
    if await adopted_list(books, keys, mode) == last:
        raise Refusal(None, "The latest list has been adopted already.")
    screened = {each.uid for each in (await active_lists(books, keys, mode)).parties}
    return ListAdoption(last, len(screened - {each.uid for each in await _read_parties(books, last)}))


async def _read_parties(books: Database, listed: SanctionsList | None) -> list[SanctionedParty]:
    """Empty if the stored list no longer matches its digest."""
    if listed is None:
        return []
    body = await books.value("SELECT body FROM sanctions_lists WHERE number = $1", listed.number) or b""
    return (
        msgspec.json.decode(body, type=list[SanctionedParty])
        if hashlib.sha256(body).hexdigest() == listed.digest
        else []
    )


def _describe(adoption: ListAdoption) -> str:
    listed = adoption.adopts
    return (
        f"Adopt the sanctions list imported at {iso(listed.imported_ms)}, which has {listed.parties} parties, "
        f"{listed.names} names and the digest {listed.digest}. "
        f"Parties in force that it lacks, and that stop being screened: {adoption.dropped}."
    )


async def _check(connection: Connection, adoption: ListAdoption) -> None:
    if await latest_list(connection) != adoption.adopts:
        raise Refusal(None, "Another list has been imported since this was proposed. Propose that one.")


async def _execute(_connection: Connection, _adoption: ListAdoption, _approval: Approval, _now_ms: int) -> str:
    return "The list is adopted. Payouts that were held for want of one are screened by the next run."


ADOPT = BooksAction("sanctions.adoption", ListAdoption, _describe, _check, _execute)
