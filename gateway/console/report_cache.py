"""Reports that may read many rows: their time limit, and a short memory of those that everyone looks at."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any, TypeVar

from gateway.core.errors import Unavailable

FRESH_S = 10  # however many operators are looking, a costly figure is worked out no oftener
KEPT_PER_SECOND_SPENT_S = 20  # what is cheap is hardly kept, so that a quiet installation shows a change at once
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
    """No name is ever forgotten, so each comes from the code."""

    def __init__(self) -> None:
        self._kept: dict[str, tuple[float, Any]] = {}  # with when each goes stale
        self._turns: dict[str, asyncio.Lock] = {}

    async def get(self, name: str, work: Callable[[], Awaitable[T]]) -> T:
        async with time_limit(), self._turns.setdefault(name, asyncio.Lock()):
            began = time.monotonic()
            if name not in self._kept or self._kept[name][0] < began:
                value, ended = await work(), time.monotonic()
                self._kept[name] = ended + min(FRESH_S, KEPT_PER_SECOND_SPENT_S * (ended - began)), value
        kept: T = self._kept[name][1]
        return kept
