"""This checkout's closed loop beside another's. They take turns, since a shared machine's speed wanders."""

import contextlib
from pathlib import Path
from statistics import mean
from typing import Annotated

import typer
import uvloop
from msgspec import Struct

from loadtests import options
from loadtests.harness.checkouts import StackOf
from loadtests.harness.releases import first_release
from loadtests.harness.stack import ROOT
from loadtests.runs import measure_capacity
from loadtests.usage import until_at_rest
from loadtests.workload import CARDS, MERCHANTS, Workload, open_workload, take_over_process


class Comparison(Struct, frozen=True):
    ours: list[float]  # attempts a second, in each round
    baseline: list[float]

    @property
    def gain(self) -> float:
        return mean(self.ours) / mean(self.baseline)


async def compare(ours: Workload, baseline: Workload, rounds: int, seconds: float) -> Comparison:
    found = Comparison([], [])
    for _ in range(rounds):
        for workload, rates in ((baseline, found.baseline), (ours, found.ours)):
            rates.append(await measure_capacity(workload, seconds))
            await until_at_rest(workload.stack)
    return found


def describe(found: Comparison) -> str:
    lines = [
        f"{name:<14}{mean(rates):>6,.0f}/s, from " + ", ".join(f"{each:,.0f}" for each in rates)
        for name, rates in (("This checkout", found.ours), ("The baseline", found.baseline))
    ]
    return "\n".join([*lines, f"{found.gain:.2f} times the baseline's rate"])


def main(
    baseline: Annotated[
        Path | None, typer.Option(exists=True, file_okay=False, help="A built checkout, if not the first release.")
    ] = None,
    rounds: Annotated[int, typer.Option(min=1, max=50)] = 6,
    seconds: options.Seconds = 4,
    json_file: options.JsonFile = None,
) -> None:
    """Measure each one's attempts a second in a closed loop, with the same generator."""
    take_over_process()
    with contextlib.ExitStack() as running:
        markets = []
        for checkout in (ROOT, baseline or first_release()):
            stack = running.enter_context(StackOf(checkout, workers=None, giving_way=True))
            markets.append(uvloop.run(open_workload(stack, MERCHANTS, CARDS)))
            uvloop.run(until_at_rest(stack))
        found = uvloop.run(compare(*markets, rounds, seconds))
    options.finish(found, describe(found), json_file, passed=True)


if __name__ == "__main__":
    typer.run(main)
