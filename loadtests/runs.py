"""One measured run of payments, and the search for the highest rate that is held."""

import math

from msgspec import Struct

from adapters.vocabulary import DEADLINE_MS
from loadtests.generator import PROCESSING, Tally
from loadtests.market import PROMPT, Conditions, Market
from loadtests.usage import cpu_used

MAX_P99_MS = 250  # beyond the provider's time. A rate is held if it stays under this, with no errors
PROBE_S = 4.0  # of each closed-loop measurement
TRIAL_S = 8.0  # a rate that fails this is not tried for longer
SATURATING_CONNECTIONS = 512
SEARCH_SHARES = (1, 0.93, 0.86, 0.79, 0.72, 0.64, 0.56, 0.47, 0.38, 0.3)  # of the closed-loop rate, in turn
MAX_CONNECTIONS = 16_000


class Latency(Struct, frozen=True):
    p50_ms: float
    p99_ms: float

    @classmethod
    def of(cls, tally: Tally) -> "Latency":
        return cls(tally.percentile_ms(50), tally.percentile_ms(99))

    def __str__(self) -> str:
        return f"p50 {self.p50_ms:.1f} ms, p99 {self.p99_ms:.1f} ms"


class Run(Struct, frozen=True):
    offered: float
    rate: float
    latency: Latency
    errors: int
    outcomes: dict[str, int]
    cpu_us: dict[str, float]  # for each attempt


async def measure_capacity(market: Market, seconds: float) -> float:
    """Attempts a second in a closed loop. It takes longer queues than a rate that can be held."""
    async with market.client(SATURATING_CONNECTIONS) as client:
        await client.flat_out(seconds / 4)
        return (await client.flat_out(seconds)).rate


def connections_for(rate: float, conditions: Conditions = PROMPT) -> int:
    """Enough that none is lacking until latency is past its limit."""
    held_ms = MAX_P99_MS + conditions.latency_ms + 2 * conditions.hanging * DEADLINE_MS
    return min(math.ceil(rate * held_ms / 1_000) + 16, MAX_CONNECTIONS)


async def run_at(market: Market, rate: float, seconds: float, conditions: Conditions = PROMPT) -> Run:
    """Where calls hang, `processing` is the right answer to them. Latency is that of the others."""
    async with market.client(connections_for(rate, conditions)) as client:
        await client.at_rate(rate, min(seconds, PROBE_S) / 4)
        with cpu_used(market.stack) as used:
            tally = await client.at_rate(rate, seconds)
    cpu_us = {role: spent * 1e6 / max(tally.counts.total(), 1) for role, spent in used.items()}
    outcomes = dict(tally.counts) | ({"unsent": tally.unsent} if tally.unsent else {})
    hung = min(tally.counts[PROCESSING], math.ceil(2 * conditions.hanging * tally.counts.total()))
    return Run(rate, tally.rate + hung / tally.seconds, Latency.of(tally), tally.errors - hung, outcomes, cpu_us)


def is_held(run: Run, conditions: Conditions = PROMPT) -> bool:
    return not run.errors and run.latency.p99_ms < MAX_P99_MS + conditions.latency_ms


async def highest_held(market: Market, capacity: float, seconds: float, conditions: Conditions = PROMPT) -> Run:
    """The last that was tried, if none is held."""
    for share in SEARCH_SHARES:
        for length_s in sorted({min(TRIAL_S, seconds), seconds}):
            run = await run_at(market, share * capacity, length_s, conditions)
            if not is_held(run, conditions):
                print(
                    f"Not held for {length_s:g} s: {run.offered:,.0f}/s, {run.errors} errors, {run.latency}.",
                    flush=True,
                )
                break
        else:
            break
    return run
