"""On a full machine payments come first, and the log's consumers catch up afterwards.

A low priority is not enough for that. A consumer still gets the gaps between payments' batches, and what it asks of
PostgreSQL then runs at full priority. So one that has much to read and is being kept from the CPU also pauses.
"""

import asyncio
import contextlib
import os
from pathlib import Path

LONG_PAGE_RECORDS = 500  # a shorter one costs payments too little to be worth any delay
CROWDED_WAITS = 8  # seconds of waiting for the CPU for each second on it. Consumers alone cause each other about one
PAUSE_WAITS = 4  # the pause, for each second waited
MAX_PAUSE_S = 5  # so that a consumer is never stopped, and soon notices that the machine is free

_SCHEDULED = Path("/proc/self/schedstat")  # nanoseconds on the CPU, and waiting for it
_gives_way = False


def give_way(nice: int) -> None:
    """With 0, the process neither lowers its priority nor pauses."""
    global _gives_way
    _gives_way = nice > 0 and _SCHEDULED.exists()
    os.nice(nice)
    if os.getsid(0) == os.getpid():
        # Linux may share the CPU between sessions before it looks at a process, and this session is ours alone.
        with contextlib.suppress(OSError):
            Path("/proc/self/autogroup").write_text(str(nice))


def pause_s(ran_s: float, waited_s: float) -> float:
    return min(PAUSE_WAITS * waited_s, MAX_PAUSE_S) if waited_s > CROWDED_WAITS * ran_s else 0


class Courtesy:
    """One for each reader of a log."""

    def __init__(self) -> None:
        self._so_far = _times_s()

    async def after_page(self, records: int) -> None:
        (ran_before_s, waited_before_s), (ran_s, waited_s) = self._so_far, _times_s()
        if records >= LONG_PAGE_RECORDS and (seconds := pause_s(ran_s - ran_before_s, waited_s - waited_before_s)):
            await asyncio.sleep(seconds)
            ran_s, waited_s = _times_s()
        self._so_far = ran_s, waited_s


def _times_s() -> tuple[float, float]:
    ran_ns, waited_ns, _ = _SCHEDULED.read_bytes().split() if _gives_way else (0, 0, 0)
    return int(ran_ns) / 1e9, int(waited_ns) / 1e9
