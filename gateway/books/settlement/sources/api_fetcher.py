"""Fetches each day's report from a provider that offers it only by API. The CDE makes the calls."""

import tempfile
from collections.abc import Awaitable, Callable, Iterator, Mapping
from datetime import date, timedelta

from adapters.link import FetchReport, ReportPage
from gateway.books.file_transfer.interface import FileInfo
from gateway.books.settlement.sources.received_files import ReceivedFiles
from gateway.core.clock import DAY_MS, Clock

MAX_PAGES = 10_000  # of one day: ten million lines
# After the end of a day in UTC, by when it is over in India too. The second fetch finds what was added late.
FETCH_AFTER_MS = (3_600_000, 3 * DAY_MS)

FetchPage = Callable[[FetchReport], Awaitable[ReportPage]]  # raises Unavailable


def days_due(since: date, fetched_ms: Mapping[str, int], now_ms: int) -> Iterator[date]:
    day, end_ms = since, ((since - date(1970, 1, 1)).days + 1) * DAY_MS
    while end_ms < now_ms:
        if any(fetched_ms.get(day.isoformat(), 0) < end_ms + after_ms <= now_ms for after_ms in FETCH_AFTER_MS):
            yield day
        day, end_ms = day + timedelta(1), end_ms + DAY_MS


class ReportFetcher:
    def __init__(
        self, received: ReceivedFiles, provider: str, since: date, fetch_page: FetchPage, clock: Clock
    ) -> None:
        self._received = received
        self._provider = provider
        self._since = since
        self._fetch_page = fetch_page
        self._clock = clock

    async def poll(self) -> None:
        async with self._received.claim() as is_locked:
            fetched_ms = {each.name: each.modified_ms for each in await self._received.list_processed()}
            for day in days_due(self._since, fetched_ms, self._clock.now_ms()) if is_locked else ():
                await self._fetch(day)

    async def _fetch(self, day: date) -> None:
        info, items = FileInfo(day.isoformat(), 0, self._clock.now_ms()), 0
        with tempfile.TemporaryFile() as file:
            for number in range(MAX_PAGES):
                page = await self._fetch_page(FetchReport(self._provider, day, number))
                file.write(page.body + b"\n")
                items += page.items
                if page.is_last:
                    return await (
                        self._received.import_file(info, file) if items else self._received.mark_processed(info)
                    )
        return await self._received.refuse(info, f"The provider sent more than {MAX_PAGES:,} pages for this day.")
