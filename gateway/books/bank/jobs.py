"""The bank's periodic jobs: import files from its inbox, and count those that wait or were refused."""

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
SFTP_EVERY_S = 60  # each poll is a login, which banks count
METRICS_EVERY_S = 15
REFUSED_ALERT_MS = 2 * DAY_MS  # a refused file stays refused, so its alert has to expire

_WAITING = Gauge("tillgate_bank_statements_waiting", "Statements that wait for a missing one or an opening balance")
_REFUSED = Gauge("tillgate_bank_files_refused", "The bank's files of the last two days that could not be imported")
_UNFETCHED = Gauge("tillgate_bank_files_unfetched", "Files in the bank's inbox that are too large or cannot be fetched")

_WAITING_AND_REFUSED = """
SELECT (SELECT count(*) FROM waiting_statements), count(*) FROM bank_files
WHERE refused IS NOT NULL AND received_ms > $1
"""


@contextlib.asynccontextmanager
async def run_jobs(role: Role, settings: Settings, clock: Clock) -> AsyncIterator[None]:
    """An import commits whole or not at all, so a shutdown may interrupt it."""
    bank = required(settings.bank, "bank")
    async with books_database(settings, bulk=True) as books, contextlib.AsyncExitStack() as jobs:
        measuring = repeat(partial(_update_metrics, books, clock), METRICS_EVERY_S)
        await jobs.enter_async_context(role.background(measuring))
        if location := bank.inbox:
            if settings.mode == "sandbox" and isinstance(location, Folder):
                await asyncio.to_thread(Path(location.path).mkdir, parents=True, exist_ok=True)
            inbox = BankInbox(books, bank, location, clock)
            _UNFETCHED.set_function(lambda: inbox.unfetched)
            pause_s = FOLDER_EVERY_S if isinstance(location, Folder) else SFTP_EVERY_S
            polling = repeat(inbox.poll, pause_s, outages=(Unavailable, SettingsError))
            await jobs.enter_async_context(role.background(polling))
        yield


async def _update_metrics(books: Database, clock: Clock) -> None:
    [(waiting, refused)] = await books.fetch(_WAITING_AND_REFUSED, clock.now_ms() - REFUSED_ALERT_MS)
    _WAITING.set(waiting)
    _REFUSED.set(refused)
