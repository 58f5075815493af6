"""The fault run's command."""

from functools import partial
from typing import Annotated

import typer
import uvloop

from loadtests import options
from loadtests.faults.guards import GUARDS, stack_without
from loadtests.faults.injection import MEAN_REST_S, STRIKES, inject_faults
from loadtests.faults.run import describe, run_with_faults
from loadtests.workload import MAX_RUN_S, take_over_process

ROUND_S = 40  # about what the first round of faults takes without its restores
MIN_RATE, MAX_RATE = 10, 400  # orders a second. Two cores can carry the second, and post and deliver it too
SLOWEST_RATE = 30  # attempts a second, verification included, below which a run is taken to have hung


def main(
    attempts: options.Attempts = 2_000,
    seed: options.Seed = 1,
    rate: Annotated[float | None, typer.Option(min=1, help="Orders a second. Otherwise it suits the attempts.")] = None,
    strike: Annotated[list[str] | None, typer.Option(help="Only these, as in 'restore shard by dump'.")] = None,
    rest: Annotated[float, typer.Option(min=0, help="Seconds from a recovery to the next fault.")] = MEAN_REST_S,
    without: Annotated[str | None, typer.Option(help=f"Remove a guard, so as to fail: {', '.join(GUARDS)}.")] = None,
    workers: options.Workers = 2,
    shards: options.Shards = 2,
    json_file: options.JsonFile = None,
) -> None:
    """Take payments through every fault, then settle, close and audit. Exits with 1 if a requirement is broken."""
    for given, known in ((strike or (), STRIKES), ([without] if without else (), GUARDS)):
        if unknown := set(given) - set(known):
            raise typer.BadParameter(f"{min(unknown)!r} is not one of: {', '.join(known)}.")
    take_over_process(MAX_RUN_S + int(attempts / min(SLOWEST_RATE, (rate or MAX_RATE) / 2)))
    rate = rate or min(max(attempts / ROUND_S, MIN_RATE), MAX_RATE)
    with stack_without(without, shards, workers) as stack:
        disturb = partial(inject_faults, names=strike or STRIKES, rest_s=rest)
        report = uvloop.run(run_with_faults(stack, disturb, seed=seed, attempts=attempts, rate=rate, unruly=True))
        if not report.passed and not without:
            options.keep_logs(stack)
    options.finish(report, describe(report), json_file, passed=report.passed)


if __name__ == "__main__":
    typer.run(main)
