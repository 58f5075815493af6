"""One measured run of payments, in an open or a closed loop."""

import math
import os
import time

from msgspec import Struct

from adapters.vocabulary import DEADLINE_MS
from loadtests import lag
from loadtests.generator import PROCESSING, Tally
from loadtests.usage import cpu_used, postgres_used
from loadtests.workload import PROMPT, Conditions, Workload

MAX_P99_MS = 250  # beyond the provider's time. A rate is held if it stays under this, with no errors
PROBE_S = 4.0  # of each closed-loop measurement
SATURATING_CONNECTIONS = 512
MAX_CONNECTIONS = 16_000


class Latency(Struct, frozen=True):
    p50_ms: float
    p99_ms: float

    @classmethod
    def of(cls, tally: Tally) -> "Latency":
        return cls(tally.percentile_ms(50), tally.percentile_ms(99))

    def __str__(self) -> str:
        return f"p50 {self.p50_ms:.1f} ms, p99 {self.p99_ms:.1f} ms"


class ConsumerUsage(Struct, frozen=True):
    share: float  # of the machine: its whole role, with that role's PostgreSQL backends
    records: int  # that it got through


class LoadRun(Struct, frozen=True):
    offered: float
    rate: float
    latency: Latency
    errors: int
    outcomes: dict[str, int]
    cpu_us: dict[str, float]  # for each attempt
    consumers: dict[str, ConsumerUsage]
    payments_share: float  # of the machine, used by all but the consumers

    @property
    def consumers_share(self) -> float:
        return sum(each.share for each in self.consumers.values())


async def measure_capacity(workload: Workload, seconds: float, connections: int = SATURATING_CONNECTIONS) -> float:
    """Attempts a second in a closed loop. It takes longer queues than a rate that can be held."""
    async with workload.client(connections) as client:
        await client.flat_out(seconds / 4)
        return (await client.flat_out(seconds)).rate


def connections_for(rate: float, conditions: Conditions = PROMPT) -> int:
    """Enough that none is lacking until latency is past its limit."""
    held_ms = MAX_P99_MS + conditions.latency_ms + 2 * conditions.hanging * DEADLINE_MS
    return min(math.ceil(rate * held_ms / 1_000) + 16, MAX_CONNECTIONS)


async def run_at(workload: Workload, rate: float, seconds: float, conditions: Conditions = PROMPT) -> LoadRun:
    """Where calls hang, `processing` is the right answer to them. Latency is that of the others."""
    async with workload.client(connections_for(rate, conditions)) as client:
        await client.at_rate(rate, min(seconds, PROBE_S) / 4)
        before = await lag.positions(workload.stack)
        with postgres_used(workload.stack) as backends, cpu_used(workload.stack) as used:
            started = time.monotonic()
            tally = await client.at_rate(rate, seconds)
            machine_s = (time.monotonic() - started) * len(os.sched_getaffinity(0))
            after = await lag.positions(workload.stack)
    consumers = {
        name: ConsumerUsage((used[role] + backends[role]) / machine_s, after.read[name] - before.read[name])
        for name, role in lag.CONSUMER_ROLES.items()
    }
    payments_share = sum(used.values()) / machine_s - sum(each.share for each in consumers.values())
    cpu_us = {role: spent * 1e6 / max(tally.counts.total(), 1) for role, spent in used.items()}
    outcomes = dict(tally.counts) | ({"unsent": tally.unsent} if tally.unsent else {})
    hung = min(tally.counts[PROCESSING], math.ceil(2 * conditions.hanging * tally.counts.total()))
    answered = tally.rate + hung / tally.seconds
    return LoadRun(rate, answered, Latency.of(tally), tally.errors - hung, outcomes, cpu_us, consumers, payments_share)


def is_held(run: LoadRun, conditions: Conditions = PROMPT) -> bool:
    return not run.errors and run.latency.p99_ms < MAX_P99_MS + conditions.latency_ms
