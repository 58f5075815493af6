"""Throttles the log's consumers on a busy machine, so that payments come first and consumers catch up afterwards.

A low priority is not enough for that. A consumer still gets the gaps between payments' batches, and what it asks of
PostgreSQL then runs at full priority. So a throttle also shortens its pages and pauses between them, according to
the foreground load: the share of the machine that is used at full priority.
"""

import asyncio
import contextlib
import math
import os
import time
from pathlib import Path

from gateway.core.cpu_load import LoadMeter, waited_for_cpu_s

THROTTLE_FROM_LOAD = 0.70  # up to this foreground load, a consumer works without a pause
FULL_LOAD = 0.78  # from this one on, it has only MIN_SHARE. Queues grow quickly on a machine that is any busier
MIN_SHARE = 0.005  # of the machine, for each process. Five of them and their idle work stay under 5%
MIN_PAGE_RECORDS = 200  # some 10 ms of PostgreSQL's time. A reader that finds fewer is up to date, and never pauses
MAX_PAUSE_S = 5  # so that a consumer is never stopped
RECHECK_S = 0.25  # in a pause, so that it ends soon after the peak does

_meter: LoadMeter | None = None  # None unless this process is throttled
_pausing: set["Throttle"] = set()  # they divide the process's share


def lower_priority(nice: int) -> None:
    """Lowers this process's CPU priority, and turns its throttles on. With 0 it does neither."""
    global _meter
    _meter = LoadMeter.if_supported() if nice else None
    os.nice(nice)
    if os.getsid(0) == os.getpid():
        # With autogroups, Linux divides the CPU between sessions first. This session is ours alone, so lower it too.
        with contextlib.suppress(OSError):
            Path("/proc/self/autogroup").write_text(str(nice))


def duty_cycle(load: float, cores: float) -> float:
    """The share of its time for which a consumer may work."""
    fullness = min(max((load - THROTTLE_FROM_LOAD) / (FULL_LOAD - THROTTLE_FROM_LOAD), 0), 1)
    return math.pow(min(MIN_SHARE * cores, 1), fullness)


class Throttle:
    """One for each reader of a log, which calls `start_page` before it reads and `after_page` once it has written.

    A page costs all the time between them in which the process was not waiting for a core. That covers PostgreSQL's.
    """

    def __init__(self) -> None:
        self._started_s = 0.0
        self._charged_s = 0.0

    def start_page(self, max_records: int) -> int:
        """How many records to read."""
        self._started_s = _working_clock_s()
        return max(round(max_records * _duty_cycle()), min(max_records, MIN_PAGE_RECORDS))

    def charge(self, seconds: float) -> None:
        """For work on a page that went on after `after_page`. The next pause pays for it."""
        self._charged_s += seconds

    async def after_page(self, records: int) -> None:
        cost_s, self._charged_s = _working_clock_s() - self._started_s + self._charged_s, 0
        if records < MIN_PAGE_RECORDS:
            return
        paused_s = 0.0
        _pausing.add(self)
        try:
            while (left_s := min(cost_s * (1 / _duty_cycle() - 1) * len(_pausing), MAX_PAUSE_S) - paused_s) > 0:
                await asyncio.sleep(min(left_s, RECHECK_S))
                if left_s <= RECHECK_S:
                    break
                paused_s += RECHECK_S
        finally:
            _pausing.remove(self)


def _duty_cycle() -> float:
    return duty_cycle(_meter.foreground(), _meter.cores) if _meter else 1


def _working_clock_s() -> float:
    return time.monotonic() - waited_for_cpu_s() if _meter else 0


class TokenBucket:
    """Spaces repeated work `interval_s` apart, once a burst has used up `burst_s` worth of those intervals."""

    def __init__(self, interval_s: float, burst_s: float) -> None:
        self._interval_s = interval_s
        self._burst_s = burst_s
        self._used_until_s = -math.inf

    def take(self, now_s: float) -> float:
        """Uses one token, and returns how long to wait for it. That is negative while the burst lasts."""
        self._used_until_s = max(self._used_until_s, now_s - self._burst_s) + self._interval_s
        return self._used_until_s - now_s
