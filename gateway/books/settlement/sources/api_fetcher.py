"""Fetches each day's report from a provider that offers it only by API. The CDE makes the calls."""

import tempfile
from collections.abc import Awaitable, Callable, Iterator, Mapping
from datetime import date, timedelta

from adapters.link import FetchReport, ReportPage
from gateway.books.file_transfer.transport import Listed
from gateway.books.settlement.sources.received_files import Arrivals
from gateway.core.clock import DAY_MS, Clock

MAX_PAGES = 10_000  # of one day: ten million lines
# After the end of a day in UTC, by when it is over in India too. The second look finds what was added late.
FETCH_AFTER_MS = (3_600_000, 3 * DAY_MS)

Ask = Callable[[FetchReport], Awaitable[ReportPage]]  # raises Unavailable


def days_due(since: date, fetched_ms: Mapping[str, int], now_ms: int) -> Iterator[date]:
    day, end_ms = since, ((since - date(1970, 1, 1)).days + 1) * DAY_MS
    while end_ms < now_ms:
        if any(fetched_ms.get(day.isoformat(), 0) < end_ms + after_ms <= now_ms for after_ms in FETCH_AFTER_MS):
            yield day
        day, end_ms = day + timedelta(1), end_ms + DAY_MS


class Fetcher:
    def __init__(self, arrivals: Arrivals, provider: str, since: date, ask: Ask, clock: Clock) -> None:
        self._arrivals = arrivals
        self._provider = provider
        self._since = since
        self._ask = ask
        self._clock = clock

    async def look(self) -> None:
        async with self._arrivals.claim() as ours:
            fetched_ms = {each.name: each.modified_ms for each in await self._arrivals.known()}
            for day in days_due(self._since, fetched_ms, self._clock.now_ms()) if ours else ():
                await self._fetch(day)

    async def _fetch(self, day: date) -> None:
        listed, items = Listed(day.isoformat(), 0, self._clock.now_ms()), 0
        with tempfile.TemporaryFile() as file:
            for number in range(MAX_PAGES):
                page = await self._ask(FetchReport(self._provider, day, number))
                file.write(page.body + b"\n")
                items += page.items
                if page.is_last:
                    return await (self._arrivals.take(listed, file) if items else self._arrivals.note(listed))
        return await self._arrivals.refuse(listed, f"The provider sent more than {MAX_PAGES:,} pages for this day.")
