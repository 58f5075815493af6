"""Coarse timers for delayed replies. Those that fall due together share one, and so one turn of the event loop."""

import asyncio
import time
from collections.abc import Awaitable

TICK_S = 0.004  # how late a delayed reply can be
_ROUNDING_S = 0.001  # the event loop's timers can be this early


class SharedTimers:
    def __init__(self) -> None:
        self._by_tick: dict[int, asyncio.Event] = {}

    def at(self, monotonic_s: float) -> Awaitable[object]:
        tick = int(monotonic_s / TICK_S) + 1
        if (timer := self._by_tick.get(tick)) is None:
            timer = self._by_tick[tick] = asyncio.Event()
            asyncio.get_running_loop().call_later(tick * TICK_S + _ROUNDING_S - time.monotonic(), self._fire, tick)
        return timer.wait()

    def _fire(self, tick: int) -> None:
        self._by_tick.pop(tick).set()
