"""The periodic jobs that fetch settlement files. Each source has its own job, so one that hangs holds up no other."""

import contextlib
from collections import Counter
from collections.abc import AsyncIterator, Mapping

from prometheus_client import Gauge

from gateway.books.settlement.reconciliation.matcher import open_matcher
from gateway.books.settlement.sources.api_fetcher import FetchPage, ReportFetcher
from gateway.books.settlement.sources.folder_watcher import FolderWatcher
from gateway.books.settlement.sources.received_files import ReceivedFiles, refused_files
from gateway.core.clock import DAY_MS, Clock, iso
from gateway.core.errors import Unavailable
from gateway.core.logs import log
from gateway.core.periodic import JobStep, repeat
from gateway.core.runner import Role
from gateway.core.settings import Provider, Settings, SettingsError
from gateway.storage.database import Database
from gateway.storage.stores import books_database

MIN_POLL_S = 0.2
MONITOR_EVERY_S = 10

_DOWN = Gauge("tillgate_settlement_source_down", "1 while files cannot be got from it", ["provider", "source"])
_REFUSED = Gauge("tillgate_refused_settlement_files", "Files that arrived and could not be imported", ["provider"])
_OVERDUE = Gauge("tillgate_settlement_file_overdue", "1 while a provider's next file is overdue", ["provider"])

# When the provider first moved money after its last new batch. A file that only repeats or restates batches does not
# count, and a provider that has moved no money since owes no file.
_OWED_SINCE = """
SELECT min(at_ms) FROM settlement_items
WHERE provider = $1 AND state = 'done' AND at_ms <= $2 AND at_ms > (
    SELECT coalesce(max(started_ms), 0) FROM settlement_batches b
    JOIN settlement_revisions ON batch = b.id AND revision = 1 JOIN settlement_runs r ON r.id = run
    WHERE b.provider = $1)
"""


@contextlib.asynccontextmanager
async def run_jobs(role: Role, settings: Settings, clock: Clock, fetch_page: FetchPage) -> AsyncIterator[None]:
    """An import is interrupted when the scheduler stops, and is resumed later."""
    async with books_database(settings) as books, contextlib.AsyncExitStack() as jobs:
        for name, provider in settings.providers.items():
            # With connections of its own, since a provider's jobs hold some while they wait for the settlement lock.
            matcher = await jobs.enter_async_context(open_matcher(settings, clock, bulk=True))
            source, polls = provider.settlement, {}
            if source.place:
                polls["place"] = FolderWatcher(ReceivedFiles(matcher, name, "place"), source.place, source).poll
            if source.fetch_since:
                received = ReceivedFiles(matcher, name, "api")
                polls["api"] = ReportFetcher(received, name, source.fetch_since, fetch_page, clock).poll
            for kind, poll in polls.items():
                polling = repeat(_with_fault_reports(name, kind, poll), max(source.quiet_s, MIN_POLL_S))
                await jobs.enter_async_context(role.background(polling))
        async with role.repeating(FileMonitor(books, settings.providers, clock).check, MONITOR_EVERY_S):
            yield


def _with_fault_reports(provider: str, source: str, poll: JobStep) -> JobStep:
    """Each new cause of failure is logged, since somebody has to fix it: a changed host key, say."""
    reported = None

    async def step() -> None:
        nonlocal reported
        try:
            await poll()
            reported = None
        except (Unavailable, SettingsError, OSError) as fault:
            if str(fault) != reported:
                log.error("settlement files cannot be received", provider=provider, source=source, cause=fault)
            reported = str(fault)
        _DOWN.labels(provider, source).set(reported is not None)

    return step


class FileMonitor:
    def __init__(self, books: Database, providers: Mapping[str, Provider], clock: Clock) -> None:
        self._books = books
        self._providers = providers
        self._clock = clock
        self._overdue: dict[str, int] = {}

    async def check(self) -> None:
        refused = Counter(each.provider for each in await refused_files(self._books))
        overdue = await self._find_overdue()
        for name, since_ms in overdue.items():
            if name not in self._overdue:
                log.error("a settlement file is overdue", provider=name, owed_since=iso(since_ms))
        self._overdue = overdue
        for name in self._providers:
            _REFUSED.labels(name).set(refused[name])
            _OVERDUE.labels(name).set(name in self._overdue)

    async def _find_overdue(self) -> dict[str, int]:
        """The time since which each late provider has owed a file."""
        now_ms, overdue = self._clock.now_ms(), {}
        for name, provider in self._providers.items():
            before_ms = now_ms - provider.settlement.overdue_days * DAY_MS
            if since_ms := await self._books.value(_OWED_SINCE, name, before_ms):
                overdue[name] = since_ms
        return overdue
