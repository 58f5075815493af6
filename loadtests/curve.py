"""Latency at shares of the peak, and the highest rate with which the log's consumers keep up."""

import asyncio
from pathlib import Path
from typing import Annotated

import typer
import uvloop
from msgspec import Struct

from loadtests import lag, options
from loadtests.counts import payment_mismatches, verdict
from loadtests.plot import latency_plot
from loadtests.runs import LoadRun, is_held, run_at
from loadtests.workload import CARDS, MERCHANTS, Workload, open_workload, own_stack

SHARES = (0.25, 0.5, 0.75, 1)
BISECTIONS = 2  # which find the steady rate to a sixteenth of the peak
# A consumer works in pages, so its lag saws. Growth by less than this share of what was written is not a trend.
MAX_GROWTH = 0.05


class Point(Struct, frozen=True):
    run: LoadRun
    growth: dict[str, float]  # of each consumer's lag, as a share of the records written meanwhile

    @property
    def is_steady(self) -> bool:
        return is_held(self.run) and max(self.growth.values()) < MAX_GROWTH


class Curve(Struct, frozen=True):
    points: list[Point]  # at SHARES
    steady_rate: float  # 0 if none was
    mismatches: list[str]


async def measure_point(workload: Workload, rate: float, seconds: float) -> Point:
    await lag.drain(workload.stack)
    running = asyncio.create_task(run_at(workload, rate, seconds))
    await asyncio.sleep(seconds / 4)
    early = await lag.lags(workload.stack)
    await asyncio.sleep(seconds * 3 / 4)
    late = await lag.lags(workload.stack)
    written = lag.RECORDS_PER_ATTEMPT * rate * seconds * 3 / 4
    return Point(await running, {name: (late[name] - early[name]) / written for name in late})


async def measure_curve(workload: Workload, peak: float, seconds: float, bisections: int = BISECTIONS) -> Curve:
    points = [await measure_point(workload, share * peak, seconds) for share in SHARES]
    high = min((each.run.offered for each in points if not each.is_steady), default=peak)
    low = max((each.run.offered for each in points if each.is_steady and each.run.offered <= high), default=0)
    for _ in range(bisections if low < high else 0):
        middle = (low + high) / 2
        low, high = (middle, high) if (await measure_point(workload, middle, seconds)).is_steady else (low, middle)
    return Curve(points, low, payment_mismatches(workload.stack, workload.outcomes))


def describe(curve: Curve) -> str:
    lines = [
        f"{each.run.offered:7,.0f}/s  {each.run.latency}, {each.run.errors} errors, "
        f"{sum(each.run.cpu_us.values()):,.0f} µs each; lag grew by {max(each.growth.values()):.0%} of the records"
        for each in curve.points
    ]
    return "\n".join([*lines, f"No lag grows at {curve.steady_rate:,.0f}/s.", verdict(curve.mismatches)])


def main(
    peak: options.PeakRate,
    seconds: options.Seconds = 20,
    plot: Annotated[Path | None, typer.Option(dir_okay=False, help="Draw the latencies in this SVG file.")] = None,
    cards: options.Cards = CARDS,
    json_file: options.JsonFile = None,
) -> None:
    """Offer a quarter, half, three quarters and all of the peak. Exits with 1 if counts differ."""
    with own_stack() as stack:
        curve = uvloop.run(measure_curve(uvloop.run(open_workload(stack, MERCHANTS, cards)), peak, seconds))
    if plot is not None:
        plot.write_text(latency_plot([each.run for each in curve.points]))
    options.finish(curve, describe(curve), json_file, passed=not curve.mismatches)


if __name__ == "__main__":
    typer.run(main)
