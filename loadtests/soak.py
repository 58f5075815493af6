"""Half the peak for ten minutes: do the consumers keep up, memory stay flat, and the closed loop keep its rate?"""

import asyncio
from statistics import median
from typing import Annotated

import typer
import uvloop
from msgspec import Struct

from loadtests import lag, options
from loadtests.counts import payment_mismatches, verdict
from loadtests.runs import PROBE_S, LoadRun, is_held, measure_capacity, run_at
from loadtests.usage import memory_mb
from loadtests.workload import CARDS, MERCHANTS, Workload, open_workload, own_stack

PERIODS = 10
LOOKS = 11  # at the lags, in each period. A lag saws, so a period's is their median
MAX_LAG_GROWTH_S = 2  # the longest wait between a consumer's reads, and so the height of the saw
MAX_WORKER_MB = 300
MAX_SLOWING = 0.15


class Period(Struct, frozen=True):
    lag_s: dict[str, float]  # each consumer's, in seconds of the offered traffic
    memory_mb: dict[str, float]  # of each role's largest process, at its end


class Capacity(Struct, frozen=True):
    stored: int  # payments, at the start
    rate: float


class Soak(Struct, frozen=True):
    run: LoadRun
    periods: list[Period]
    first: Capacity
    last: Capacity
    mismatches: list[str]

    @property
    def lag_growth_s(self) -> float:
        """Of the consumer that did worst."""
        first, last = self.periods[0].lag_s, self.periods[-1].lag_s
        return max(last[name] - first[name] for name in last)

    @property
    def holds(self) -> bool:
        largest_mb = max(mb for each in self.periods for mb in each.memory_mb.values())
        keeps_up = self.lag_growth_s < MAX_LAG_GROWTH_S and self.last.rate >= (1 - MAX_SLOWING) * self.first.rate
        return is_held(self.run) and keeps_up and largest_mb < MAX_WORKER_MB and not self.mismatches


async def measure_soak(workload: Workload, rate: float, seconds: float, periods: int = PERIODS) -> Soak:
    """The load is one run, since a consumer would catch up in the gaps between several."""
    stack = workload.stack

    async def period() -> Period:
        looks = []
        for _ in range(LOOKS):  # each period is a little short, so that the last ends under load
            _, found = await asyncio.gather(asyncio.sleep(0.99 * seconds / periods / LOOKS), lag.lags(stack))
            looks.append(found)
        records_per_s = rate * lag.RECORDS_PER_ATTEMPT
        return Period({name: median(it[name] for it in looks) / records_per_s for name in found}, memory_mb(stack))

    async def capacity() -> Capacity:
        found = Capacity(workload.outcomes.total(), await measure_capacity(workload, min(seconds / 4, 3 * PROBE_S)))
        await lag.drain(stack)
        return found

    first = await capacity()
    running = asyncio.create_task(run_at(workload, rate, seconds))
    watched = [await period() for _ in range(periods)]
    return Soak(await running, watched, first, await capacity(), payment_mismatches(stack, workload.outcomes))


def describe(soak: Soak) -> str:
    run, periods = soak.run, soak.periods
    return "\n".join(
        [
            f"{run.rate:,.0f}/s, {run.latency}, {run.errors} errors: {'held' if is_held(run) else 'not held'}",
            f"Consumers used {run.consumers_share:.0%} of the machine, and payments {run.payments_share:.0%}",
            *(f"{name:<17}lag, s" + "".join(f"{it.lag_s[name]:6.1f}" for it in periods) for name in run.consumers),
            f"No lag grew by more than {max(soak.lag_growth_s, 0):.1f} s",
            *(
                f"{role:<17}MB    " + "".join(f"{it.memory_mb[role]:6.0f}" for it in periods)
                for role in periods[0].memory_mb
            ),
            *(f"Closed loop: {it.rate:,.0f}/s with {it.stored:,} payments stored" for it in (soak.first, soak.last)),
            verdict(soak.mismatches),
        ]
    )


def main(
    peak: options.PeakRate,
    share: Annotated[float, typer.Option(min=0.01, max=1, help="Of the peak, to offer.")] = 0.5,
    seconds: options.Seconds = 600,
    cards: options.Cards = CARDS,
    json_file: options.JsonFile = None,
) -> None:
    """Exits with 1 if the rate is not held, a lag grows, a worker reaches 300 MB or the closed loop slows by 15%."""
    with own_stack() as stack:
        soak = uvloop.run(measure_soak(uvloop.run(open_workload(stack, MERCHANTS, cards)), share * peak, seconds))
    options.finish(soak, describe(soak), json_file, passed=soak.holds)


if __name__ == "__main__":
    typer.run(main)
