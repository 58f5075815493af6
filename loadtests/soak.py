"""Ten periods of load: does memory stay flat, and the rate hold up with ten times the stored payments?"""

import typer
import uvloop
from msgspec import Struct

from loadtests import options
from loadtests.counts import payment_mismatches, verdict
from loadtests.market import CARDS, MERCHANTS, Market, open_market, own_stack
from loadtests.runs import Run, measure_capacity, run_at
from loadtests.usage import memory_mb

PERIODS = 10
MAX_WORKER_MB = 300
MAX_SLOWING = 0.15


class Period(Struct, frozen=True):
    run: Run
    memory_mb: dict[str, float]  # of each role's largest process, at its end


class Capacity(Struct, frozen=True):
    stored: int  # payments, at the start
    rate: float


class Soak(Struct, frozen=True):
    periods: list[Period]
    first: Capacity  # after one period
    last: Capacity
    mismatches: list[str]

    @property
    def holds(self) -> bool:
        largest_mb = max(mb for each in self.periods for mb in each.memory_mb.values())
        keeps_up = self.last.rate >= (1 - MAX_SLOWING) * self.first.rate
        faults = self.mismatches or any(each.run.errors for each in self.periods)
        return keeps_up and largest_mb < MAX_WORKER_MB and not faults


async def measure_soak(market: Market, rate: float, period_s: float, periods: int = PERIODS) -> Soak:
    async def period() -> Period:
        return Period(await run_at(market, rate, period_s), memory_mb(market.stack))

    async def capacity() -> Capacity:
        return Capacity(market.outcomes.total(), await measure_capacity(market, period_s / 4))

    found, first = [await period()], await capacity()
    found += [await period() for _ in range(periods - 1)]
    return Soak(found, first, await capacity(), payment_mismatches(market.stack, market.outcomes))


def describe(soak: Soak) -> str:
    roles = soak.periods[0].memory_mb
    return "\n".join(
        [
            *(f"{each.run.rate:7,.0f}/s  {each.run.latency}, {each.run.errors} errors" for each in soak.periods),
            *(f"{role:<12} MB" + "".join(f"{each.memory_mb[role]:5.0f}" for each in soak.periods) for role in roles),
            *(
                f"Closed loop: {each.rate:,.0f}/s with {each.stored:,} payments stored"
                for each in (soak.first, soak.last)
            ),
            verdict(soak.mismatches),
        ]
    )


def main(
    peak: options.PeakRate,
    seconds: options.Seconds = 60,
    cards: options.Cards = CARDS,
    json_file: options.JsonFile = None,
) -> None:
    """Offer the peak for ten runs. Exits with 1 on errors, a worker of 300 MB, or a rate that falls by 15%."""
    with own_stack() as stack:
        soak = uvloop.run(measure_soak(uvloop.run(open_market(stack, MERCHANTS, cards)), peak, seconds))
    options.finish(soak, describe(soak), json_file, passed=soak.holds)


if __name__ == "__main__":
    typer.run(main)
