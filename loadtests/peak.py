"""The peak test: how many attempts a second the stack holds, beside a bare aiohttp handler on the same machine."""

import math
from typing import Annotated

import typer
import uvloop
from msgspec import Struct

from loadtests import options
from loadtests.bare import MIN_BUSY, Bare, measure_bare
from loadtests.counts import payment_mismatches, verdict
from loadtests.generator import Tally
from loadtests.market import CARDS, MERCHANTS, Market, Seller, open_market, own_stack, payments, slow_providers
from loadtests.usage import cpu_used, largest_worker_mb

MAX_P99_MS = 250  # beyond the provider's time. A rate is held if it stays under this, with no errors
PROBE_S = 4.0  # of each closed-loop measurement
IDLE_RATE = 50  # payments a second, so that each finds the stack at rest
SATURATING_CONNECTIONS = 512
SEARCH_SHARES = (0.95, 0.88, 0.8, 0.7, 0.55, 0.4)  # of the closed-loop rate, tried until one is held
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


class Peak(Struct, frozen=True):
    bare: Bare
    idle: dict[str, Latency]
    run: Run
    ratio: float
    worker_mb: float
    mismatches: list[str]


async def measure_capacity(market: Market, seconds: float) -> float:
    """Attempts a second in a closed loop. It takes longer queues than a rate that can be held."""
    async with market.client(SATURATING_CONNECTIONS) as client:
        await client.flat_out(seconds / 4)
        return (await client.flat_out(seconds)).rate


def connections_for(rate: float, provider_latency_ms: int = 0) -> int:
    """Enough that none is lacking until latency is past its limit."""
    return min(math.ceil(rate * (MAX_P99_MS + provider_latency_ms) / 1_000) + 16, MAX_CONNECTIONS)


async def run_at(market: Market, rate: float, seconds: float, provider_latency_ms: int) -> Run:
    async with market.client(connections_for(rate, provider_latency_ms)) as client:
        await client.at_rate(rate, min(seconds, PROBE_S) / 4)
        with cpu_used(market.stack) as used:
            tally = await client.at_rate(rate, seconds)
    cpu_us = {role: spent * 1e6 / max(tally.counts.total(), 1) for role, spent in used.items()}
    outcomes = dict(tally.counts) | ({"unsent": tally.unsent} if tally.unsent else {})
    return Run(rate, tally.rate, Latency.of(tally), tally.errors, outcomes, cpu_us)


async def measure_idle(market: Market, seconds: float) -> dict[str, Latency]:
    latencies = {}
    test_card = [Seller(market.sellers[0].secret_key, ["pm_card_visa"])]
    for name, sellers in (("a vaulted card", market.sellers), ("pm_card_visa", test_card)):
        async with market.client(1, sellers) as client:
            await client.flat_out(seconds / 8)
            latencies[name] = Latency.of(await client.up_to(IDLE_RATE, seconds))
    return latencies


async def measure_peak(
    market: Market,
    *,
    seconds: float,
    rate: float | None = None,
    ratio: float | None = None,
    provider_latency_ms: int = 0,
) -> Peak:
    stack = market.stack
    probe_s = min(seconds, PROBE_S)
    bare = await measure_bare(payments(market.sellers), probe_s)
    idle = await measure_idle(market, probe_s / 2)
    if rate or ratio:
        rates = [rate or (ratio or 0) * bare.rate]
    else:
        capacity = await measure_capacity(market, probe_s)
        rates = [share * capacity for share in SEARCH_SHARES]
    await slow_providers(stack, provider_latency_ms)
    for offered in rates:
        run = await run_at(market, offered, seconds, provider_latency_ms)
        if not run.errors and run.latency.p99_ms < MAX_P99_MS + provider_latency_ms:
            break
        print(f"Not held: {offered:,.0f}/s, with {run.errors} errors and {run.latency}.", flush=True)
    mismatches = payment_mismatches(stack, market.outcomes)
    return Peak(bare, idle, run, run.rate / bare.rate, largest_worker_mb(stack), mismatches)


def describe(peak: Peak) -> str:
    bare, run = peak.bare, peak.run
    caution = "" if bare.handler_busy >= MIN_BUSY else ". It was kept waiting: is the machine busy?"
    spenders = sorted(run.cpu_us.items(), key=lambda item: -item[1])
    return "\n".join(
        [
            f"Bare handler     {bare.rate:,.0f}/s, using {bare.handler_busy:.0%} of a core "
            f"and the generator {bare.generator_busy:.0%}{caution}",
            *(f"Idle             {latency} with {name}" for name, latency in peak.idle.items()),
            f"Attempts         {run.rate:,.0f}/s of {run.offered:,.0f}/s offered: {peak.ratio:.3f} of the bare rate",
            f"Latency          {run.latency}",
            f"Errors           {run.errors} {run.outcomes}",
            f"Largest worker   {peak.worker_mb:.0f} MB",
            f"CPU per attempt  {sum(run.cpu_us.values()):.0f} µs",
            *(f"  {role:<14} {spent:.0f}" for role, spent in spenders),
            verdict(peak.mismatches),
        ]
    )


def main(
    rate: Annotated[float | None, typer.Option(min=1, max=100_000, help="Attempts a second to offer.")] = None,
    ratio: Annotated[float | None, typer.Option(min=0.01, max=2, help="Or this share of the bare rate.")] = None,
    seconds: options.Seconds = 20,
    workers: options.Workers = None,
    shards: options.Shards = None,
    provider_latency_ms: Annotated[int, typer.Option(min=0, max=5_000, help="Added to providers' replies.")] = 0,
    merchants: options.Merchants = MERCHANTS,
    cards: options.Cards = CARDS,
    json_file: options.JsonFile = None,
) -> None:
    """Find the highest rate that is held, or offer a given one. Exits with 1 on errors or if counts differ."""
    if rate and ratio:
        raise typer.BadParameter("Give --rate or --ratio, not both.")
    with own_stack(workers, shards) as stack:
        market = uvloop.run(open_market(stack, merchants, cards))
        peak = uvloop.run(
            measure_peak(market, seconds=seconds, rate=rate, ratio=ratio, provider_latency_ms=provider_latency_ms)
        )
    options.finish(peak, describe(peak), json_file, passed=not peak.mismatches and not peak.run.errors)


if __name__ == "__main__":
    typer.run(main)
