"""Detects that the books were restored, and holds all payouts until two operators reopen them.

Restored books may have forgotten what the bank was told to pay, and would pay it again. They are closed by the same
watermarks as any store, and also when they lack a record that a receipt shows. Closed books are never proved.
"""

import contextlib
from datetime import date
from uuid import uuid4

from msgspec import Struct

from gateway.books.approvals.signed_approvals import executed_contents_of_kind
from gateway.books.ledger.rules.post import day_of
from gateway.books.payouts import lifecycle
from gateway.books.recovery.receipt_store import ReceiptStore, sync_with_bank_folder
from gateway.core.errors import Refusal, Unavailable
from gateway.core.logs import log
from gateway.core.settings import Settings, SettingsError
from gateway.operators.signatures import public_keys
from gateway.storage.connection import Connection
from gateway.storage.database import Database
from gateway.storage.restores.detection import detect_restores
from gateway.storage.restores.losses import close_store, open_losses
from gateway.storage.stores import control_database

NOTHING_LOST, RESUMPTION = "books.nothing_lost", "books.resumption"
_MISSING_RECORDS_CAUSE = "it lacks an instruction, approval or list that is on record"

_RESTORES = """
SELECT number, replace(id::text, '-', ''), restores.noticed_ms, approval IS NULL
FROM restores LEFT JOIN lost_runs ON run = id WHERE number > 1 ORDER BY number
"""


class BooksRestore(Struct, frozen=True):
    """One restore of the books, or one promotion of a standby."""

    number: int
    id: str  # with the time, this stops an approval being reused for another restore of the same backup
    noticed_ms: int  # business time

    @property
    def paid_by(self) -> date:
        """The day by whose end the bank has usually paid whatever it was sent before the restore."""
        return day_of(lifecycle.expected_arrival_s(self.noticed_ms) * 1_000)


class NoLossClaim(BooksRestore, frozen=True):
    """The content of a proposal that says that this restore, and the `earlier` ones, lost nothing."""

    earlier: tuple[BooksRestore, ...] = ()

    @property
    def restores(self) -> list[BooksRestore]:
        return [*self.earlier, BooksRestore(self.number, self.id, self.noticed_ms)]


class Resumption(Struct, frozen=True):
    """The part of an approved `reopening.RecoveryClaim` that says which restores it resolves."""

    restore: BooksRestore  # and all before it


async def record_restores(books: Database | Connection, now_ms: int, *, declared: bool = False) -> None:
    """Closes the books if they are a new copy or are `declared` restored, and dates each new loss."""
    if (await books.fetch("SELECT note_restore($1, $2)", now_ms, declared))[0][0]:
        log.error("the books were restored or promoted, so payouts wait")


async def close_if_records_missing(books: Database, receipts: ReceiptStore, now_ms: int) -> None:
    await record_restores(books, now_ms)
    await receipts.sync()
    # In this order, or books that were reopened between the two checks would be closed again.
    if all(each.cause != _MISSING_RECORDS_CAUSE for each in await open_losses(books)) and await receipts.find_missing():
        await close_store(books, uuid4(), _MISSING_RECORDS_CAUSE)
        await record_restores(books, now_ms)


async def detect_books_restore(
    books: Database, settings: Settings, now_ms: int, *, at_the_bank: bool = False
) -> list[str]:
    """Checks the books against every witness and receipt. Returns `closed_source_stores`."""
    closed = await closed_source_stores(settings)
    async with control_database(settings, bulk=True) as control:
        if at_the_bank and settings.bank:
            with contextlib.suppress(Unavailable, SettingsError):  # nothing is sent until it has answered
                await sync_with_bank_folder(settings, control, books)
        await close_if_records_missing(books, ReceiptStore(settings, control, books), now_ms)
    return closed


async def closed_source_stores(settings: Settings) -> list[str]:
    """Which of the control store and the shards are closed. It also raises and publishes every watermark."""
    return sorted(each for each in (await detect_restores(settings)).closed if each.startswith(("control", "shard")))


def describe_closed_sources(closed: list[str]) -> str:
    return f"These stores have gone back, and are closed: {', '.join(closed)}. See `tillgate restores status`."


async def require_sources_open(settings: Settings) -> None:
    if closed := await closed_source_stores(settings):
        raise Refusal(None, describe_closed_sources(closed))


async def unresolved_restores(books: Database | Connection, settings: Settings) -> list[BooksRestore]:
    """Oldest first. Anybody with the books' password can mark one reopened, so only a signed approval counts."""
    if not (rows := await books.fetch(_RESTORES)):
        return []
    keys = public_keys(settings)
    harmless = [
        one for each in await executed_contents_of_kind(books, NOTHING_LOST, NoLossClaim, keys) for one in each.restores
    ]
    resumed = [each.restore for each in await executed_contents_of_kind(books, RESUMPTION, Resumption, keys)]
    restores = [(BooksRestore(*facts), is_open) for *facts, is_open in rows]
    resumed_through = max((each.number for each, _ in restores if each in resumed), default=0)
    return [each for each, is_open in restores if is_open or not (each.number <= resumed_through or each in harmless)]


async def latest_unresolved_restore(books: Database | Connection, settings: Settings) -> BooksRestore | None:
    """The latest of those that still hold the payouts."""
    return next(reversed(await unresolved_restores(books, settings)), None)


async def payouts_are_held(books: Database | Connection, settings: Settings, now_ms: int) -> bool:
    """Goes by the restores that are already known, and asks no witness."""
    await record_restores(books, now_ms)
    return await latest_unresolved_restore(books, settings) is not None
