"""The scheduler's part in the bank's files: the inbox, and the alarms for files that could not be taken."""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from functools import partial
from pathlib import Path

from prometheus_client import Gauge

from gateway.books.bank.inbox import BankInbox
from gateway.core.clock import DAY_MS, Clock
from gateway.core.errors import Unavailable
from gateway.core.periodic import repeat
from gateway.core.runner import Role
from gateway.core.settings import Folder, Settings, SettingsError, required
from gateway.storage.database import Database
from gateway.storage.stores import books_database

FOLDER_EVERY_S = 2
SFTP_EVERY_S = 60  # each look is a login, which banks count
ALARMS_EVERY_S = 15
REFUSED_ALARM_MS = 2 * DAY_MS  # a refused file stays refused, so its alarm has to lapse

_WAITING = Gauge("tillgate_bank_statements_waiting", "Statements that wait for a missing one or an opening balance")
_REFUSED = Gauge("tillgate_bank_files_refused", "The bank's files of the last two days that could not be imported")
_UNFETCHED = Gauge("tillgate_bank_files_unfetched", "Files in the bank's inbox that are too large or cannot be fetched")

_COUNTS = """
SELECT (SELECT count(*) FROM waiting_statements), count(*) FROM bank_files
WHERE refused IS NOT NULL AND received_ms > $1
"""


@contextlib.asynccontextmanager
async def watching_bank(settings: Settings, role: Role, clock: Clock) -> AsyncIterator[None]:
    """An import commits whole or not at all, so a shutdown cuts it short."""
    bank = required(settings.bank, "bank")
    async with books_database(settings, bulk=True) as books, contextlib.AsyncExitStack() as jobs:
        await jobs.enter_async_context(role.background(repeat(partial(_count, books, clock), ALARMS_EVERY_S)))
        if place := bank.inbox:
            if settings.mode == "sandbox" and isinstance(place, Folder):
                await asyncio.to_thread(Path(place.path).mkdir, parents=True, exist_ok=True)
            inbox = BankInbox(books, bank, place, clock)
            _UNFETCHED.set_function(lambda: inbox.unfetched)
            pause_s = FOLDER_EVERY_S if isinstance(place, Folder) else SFTP_EVERY_S
            looking = repeat(inbox.poll, pause_s, outages=(Unavailable, SettingsError))
            await jobs.enter_async_context(role.background(looking))
        yield


async def _count(books: Database, clock: Clock) -> None:
    [(waiting, refused)] = await books.fetch(_COUNTS, clock.now_ms() - REFUSED_ALARM_MS)
    _WAITING.set(waiting)
    _REFUSED.set(refused)
