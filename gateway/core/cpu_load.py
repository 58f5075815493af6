"""Measures the foreground load: how much of the machine goes to work that has not lowered its priority.

"The machine" is the cores that this process may run on, or its container's CPU quota if that is the more used. Linux
counts low-priority time separately, so the log's consumers leave each other out without having to know each other.

What the kernel and PostgreSQL do for consumers still counts as foreground. That is deliberate: payments that are short
of CPU use less of it, in larger and slower batches, so their own share understates what they need.
"""

import math
import os
import time
from pathlib import Path

from msgspec import Struct

SAMPLE_EVERY_S = 0.2  # the kernel counts in hundredths of a second
SMOOTHING_S = 0.7  # a burst much shorter than this is no peak

PROC = Path("/proc")
CGROUP = Path("/sys/fs/cgroup")  # a container sees its own here


class CpuUsage(Struct, frozen=True):
    """Counters that only grow, in any one unit."""

    capacity: float
    busy: float
    background: float  # the part of `busy` that had a lowered priority

    def foreground_since(self, earlier: "CpuUsage") -> float:
        used = self.busy - earlier.busy - (self.background - earlier.background)
        return min(max(used / (self.capacity - earlier.capacity), 0), 1) if self.capacity > earlier.capacity else 0


class LoadMeter:
    def __init__(self) -> None:
        self._core_names = {f"cpu{number}" for number in os.sched_getaffinity(0)}
        self._quota_cores = _quota_cores()
        self.cores = min(len(self._core_names), self._quota_cores or math.inf)
        self._sampled_s, self._usages, self._load = time.monotonic(), self._read(), 0.0

    @classmethod
    def if_supported(cls) -> "LoadMeter | None":
        """None if the kernel was built without scheduler statistics."""
        return cls() if (PROC / "self/schedstat").exists() else None

    def foreground(self) -> float:
        """From 0 to 1, over about the last second."""
        if (passed_s := time.monotonic() - self._sampled_s) >= SAMPLE_EVERY_S:
            usages = self._read()
            latest = max(map(CpuUsage.foreground_since, usages, self._usages))
            self._load = latest + (self._load - latest) * math.exp(-passed_s / SMOOTHING_S)
            self._sampled_s, self._usages = self._sampled_s + passed_s, usages
        return self._load

    def _read(self) -> list[CpuUsage]:
        return [_cores_usage(self._core_names), *([_quota_usage(self._quota_cores)] if self._quota_cores else [])]


def waited_for_cpu_s() -> float:
    """For how long this process has been ready to run, with no core free for it."""
    return int((PROC / "self/schedstat").read_bytes().split()[1]) / 1e9


def _cores_usage(names: set[str]) -> CpuUsage:
    """Time that the hypervisor took is no part of the capacity."""
    every = [line.split() for line in (PROC / "stat").read_text().splitlines() if line.startswith("cpu")]
    ours = [row for row in every if row[0] in names] or every[:1]  # some containers number their cores afresh
    user, nice, system, idle, iowait, irq, softirq = (sum(int(row[column]) for row in ours) for column in range(1, 8))
    busy = user + nice + system + irq + softirq
    return CpuUsage(busy + idle + iowait, busy, nice)


def _quota_cores() -> float | None:
    try:
        quota_us, period_us = (CGROUP / "cpu.max").read_text().split()
    except OSError:
        return None
    return None if quota_us == "max" else int(quota_us) / int(period_us)


def _quota_usage(cores: float) -> CpuUsage:
    """An older kernel does not count a container's low-priority time, and then only this process's own is known."""
    counters = dict(line.split() for line in (CGROUP / "cpu.stat").read_text().splitlines())
    background_s = int(counters["nice_usec"]) / 1e6 if "nice_usec" in counters else time.process_time()
    return CpuUsage(time.monotonic() * cores, int(counters["usage_usec"]) / 1e6, background_s)
