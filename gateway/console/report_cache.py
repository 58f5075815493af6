"""A time limit for reports that may read many rows, and a short-lived cache of the most viewed ones."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any, TypeVar

from gateway.core.errors import Unavailable

MAX_AGE_S = 10  # the longest that a report is cached
AGE_PER_SECOND_SPENT_S = 20  # a cheap report is hardly cached, so a quiet installation shows changes at once
SLOW_REPORT_S = 45  # under a proxy's minute

T = TypeVar("T")


@contextlib.asynccontextmanager
async def time_limit() -> AsyncIterator[None]:
    try:
        async with asyncio.timeout(SLOW_REPORT_S):
            yield
    except TimeoutError:
        raise Unavailable(f"no answer in {SLOW_REPORT_S} s") from None


class ReportCache:
    """Entries are never evicted, so names must come from the code and not from a request."""

    def __init__(self) -> None:
        self._cached: dict[str, tuple[float, Any]] = {}  # with when each goes stale
        self._locks: dict[str, asyncio.Lock] = {}

    async def get(self, name: str, work: Callable[[], Awaitable[T]]) -> T:
        async with time_limit(), self._locks.setdefault(name, asyncio.Lock()):
            began = time.monotonic()
            if name not in self._cached or self._cached[name][0] < began:
                value, ended = await work(), time.monotonic()
                self._cached[name] = ended + min(MAX_AGE_S, AGE_PER_SECOND_SPENT_S * (ended - began)), value
        cached: T = self._cached[name][1]
        return cached
