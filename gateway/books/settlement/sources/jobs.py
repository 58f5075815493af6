"""The scheduler's jobs for settlement sources. Each source has its own, so one that hangs holds up no other."""

import contextlib
from collections import Counter
from collections.abc import AsyncIterator, Mapping

from prometheus_client import Gauge

from gateway.books.settlement.reconciliation.matcher import open_matcher
from gateway.books.settlement.sources.api_fetcher import FetchPage, ReportFetcher
from gateway.books.settlement.sources.folder_watcher import FolderWatcher
from gateway.books.settlement.sources.overdue_files import overdue_files
from gateway.books.settlement.sources.received_files import ReceivedFiles, refused_files
from gateway.core.clock import Clock, iso
from gateway.core.errors import Unavailable
from gateway.core.logs import log
from gateway.core.periodic import Step, repeat
from gateway.core.runner import Role
from gateway.core.settings import Provider, Settings, SettingsError
from gateway.storage.database import Database
from gateway.storage.stores import books_database

MIN_LOOK_S = 0.2
ALARMS_EVERY_S = 10

_DOWN = Gauge("tillgate_settlement_source_down", "1 while files cannot be got from it", ["provider", "source"])
_REFUSED = Gauge("tillgate_refused_settlement_files", "Files that arrived and could not be imported", ["provider"])
_OVERDUE = Gauge("tillgate_settlement_file_overdue", "1 while a provider's next file is overdue", ["provider"])


@contextlib.asynccontextmanager
async def receiving_files(settings: Settings, role: Role, clock: Clock, ask: FetchPage) -> AsyncIterator[None]:
    """An import is cut short when the scheduler stops, and is taken up again."""
    async with books_database(settings) as books, contextlib.AsyncExitStack() as jobs:
        for name, provider in settings.providers.items():
            # With connections of its own, since a provider's jobs hold some while they wait for their turn to import.
            matcher = await jobs.enter_async_context(open_matcher(settings, clock, bulk=True))
            source, looks = provider.settlement, {}
            if source.place:
                looks["place"] = FolderWatcher(ReceivedFiles(matcher, name, "place"), source.place, source).poll
            if source.fetch_since:
                looks["api"] = ReportFetcher(
                    ReceivedFiles(matcher, name, "api"), name, source.fetch_since, ask, clock
                ).poll
            for kind, look in looks.items():
                pause_s = max(source.quiet_s, MIN_LOOK_S)
                await jobs.enter_async_context(role.background(repeat(_reporting(name, kind, look), pause_s)))
        await jobs.enter_async_context(role.repeating(Alarms(books, settings.providers, clock).update, ALARMS_EVERY_S))
        yield


def _reporting(provider: str, source: str, look: Step) -> Step:
    """Each new cause of failure is logged, since somebody has to mend it: a changed host key, say."""
    reported = None

    async def step() -> None:
        nonlocal reported
        try:
            await look()
            reported = None
        except (Unavailable, SettingsError, OSError) as fault:
            if str(fault) != reported:
                log.error("settlement files cannot be received", provider=provider, source=source, cause=fault)
            reported = str(fault)
        _DOWN.labels(provider, source).set(reported is not None)

    return step


class Alarms:
    def __init__(self, books: Database, providers: Mapping[str, Provider], clock: Clock) -> None:
        self._books = books
        self._providers = providers
        self._clock = clock
        self._overdue: dict[str, int] = {}

    async def update(self) -> None:
        refused = Counter(each.provider for each in await refused_files(self._books))
        found = await overdue_files(self._books, self._providers, self._clock.now_ms())
        for each in found:
            if each.provider not in self._overdue:
                log.error("a settlement file is overdue", provider=each.provider, owed_since=iso(each.since_ms))
        self._overdue = {each.provider: each.since_ms for each in found}
        for name in self._providers:
            _REFUSED.labels(name).set(refused[name])
            _OVERDUE.labels(name).set(name in self._overdue)
