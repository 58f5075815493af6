"""The peak test: how many attempts a second the stack holds, beside a bare aiohttp handler on the same machine."""

from typing import Annotated

import typer
import uvloop
from msgspec import Struct

from loadtests import lag, options
from loadtests.bare import MIN_BUSY, Bare, measure_bare
from loadtests.counts import payment_mismatches, verdict
from loadtests.market import (
    CARDS,
    MERCHANTS,
    PROMPT,
    Conditions,
    Market,
    Seller,
    open_market,
    own_stack,
    payments,
    set_providers,
)
from loadtests.runs import PROBE_S, Latency, Run, highest_held, is_held, measure_capacity, run_at
from loadtests.usage import largest_worker_mb

IDLE_RATE = 50  # payments a second, so that each finds the stack at rest


class Peak(Struct, frozen=True):
    bare: Bare
    idle: dict[str, Latency]
    capacity: float | None  # in a closed loop, if the rate was searched for
    run: Run
    held: bool
    ratio: float
    worker_mb: float
    drain_s: dict[str, float]  # of each consumer, from the end of the run
    mismatches: list[str]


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
    conditions: Conditions = PROMPT,
) -> Peak:
    stack, capacity = market.stack, None
    probe_s = min(seconds, PROBE_S)
    await lag.drain(stack)
    bare = await measure_bare(payments(market.sellers), probe_s)
    idle = await measure_idle(market, probe_s / 2)
    if not (rate or ratio):
        capacity = await measure_capacity(market, probe_s)
    await set_providers(stack, conditions)
    if capacity is None:
        run = await run_at(market, rate or (ratio or 0) * bare.rate, seconds, conditions)
    else:
        run = await highest_held(market, capacity, seconds, conditions)
    worker_mb, drain_s = largest_worker_mb(stack), await lag.drain(stack)
    mismatches = payment_mismatches(stack, market.outcomes)
    held = is_held(run, conditions)
    return Peak(bare, idle, capacity, run, held, run.rate / bare.rate, worker_mb, drain_s, mismatches)


def describe(peak: Peak) -> str:
    bare, run = peak.bare, peak.run
    caution = "" if bare.handler_busy >= MIN_BUSY else ". It was kept waiting: is the machine busy?"
    spenders = sorted(run.cpu_us.items(), key=lambda item: -item[1])
    return "\n".join(
        [
            f"Bare handler     {bare.rate:,.0f}/s, using {bare.handler_busy:.0%} of a core "
            f"and the generator {bare.generator_busy:.0%}{caution}",
            *(f"Idle             {latency} with {name}" for name, latency in peak.idle.items()),
            *([f"Closed loop      {peak.capacity:,.0f}/s"] if peak.capacity else []),
            f"Attempts         {run.rate:,.0f}/s of {run.offered:,.0f}/s offered: {peak.ratio:.3f} of the bare rate",
            f"Latency          {run.latency}: {'held' if peak.held else 'not held'}",
            f"Errors           {run.errors} {run.outcomes}",
            f"Largest worker   {peak.worker_mb:.0f} MB",
            "Caught up after  " + ", ".join(f"{name} {took:.0f} s" for name, took in peak.drain_s.items()),
            f"CPU per attempt  {sum(run.cpu_us.values()):.0f} µs",
            *(f"  {role:<14} {spent:.0f}" for role, spent in spenders),
            verdict(peak.mismatches),
        ]
    )


def main(
    rate: Annotated[float | None, typer.Option(min=1, max=100_000, help="Attempts a second to offer.")] = None,
    ratio: Annotated[float | None, typer.Option(min=0.01, max=2, help="Or this share of the bare rate.")] = None,
    seconds: options.Seconds = 60,
    workers: options.Workers = None,
    shards: options.Shards = None,
    provider_latency_ms: Annotated[int, typer.Option(min=0, max=5_000, help="Added to providers' replies.")] = 0,
    hanging: Annotated[float, typer.Option(min=0, max=0.1, help="The share of providers' calls that hang.")] = 0,
    pkcs11: Annotated[bool, typer.Option("--pkcs11", help="Keep the keys in SoftHSM.")] = False,
    merchants: options.Merchants = MERCHANTS,
    cards: options.Cards = CARDS,
    json_file: options.JsonFile = None,
) -> None:
    """Find the highest rate that is held, or offer a given one. Exits with 1 on errors or if counts differ."""
    if rate and ratio:
        raise typer.BadParameter("Give --rate or --ratio, not both.")
    with own_stack(workers, shards, pkcs11=pkcs11) as stack:
        market = uvloop.run(open_market(stack, merchants, cards))
        conditions = Conditions(provider_latency_ms, hanging)
        peak = uvloop.run(measure_peak(market, seconds=seconds, rate=rate, ratio=ratio, conditions=conditions))
    options.finish(peak, describe(peak), json_file, passed=not peak.mismatches and not peak.run.errors)


if __name__ == "__main__":
    typer.run(main)
