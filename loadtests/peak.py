"""The peak test: how many attempts a second the stack holds, beside a bare aiohttp handler on the same machine."""

from typing import Annotated

import typer
import uvloop
from msgspec import Struct

from adapters.vocabulary import DEADLINE_MS
from loadtests import lag, options
from loadtests.bare import MIN_BUSY, Bare, measure_bare
from loadtests.counts import payment_mismatches, verdict
from loadtests.faults.waiting import COMMAND_TIMEOUT_S
from loadtests.harness.stack import Stack
from loadtests.runs import (
    PROBE_S,
    SATURATING_CONNECTIONS,
    Latency,
    LoadRun,
    connections_for,
    is_held,
    measure_capacity,
    run_at,
)
from loadtests.search import TRIAL_S, highest_held
from loadtests.usage import largest_worker_mb
from loadtests.workload import (
    CARDS,
    MERCHANTS,
    PROMPT,
    Conditions,
    LoadMerchant,
    Workload,
    open_workload,
    own_stack,
    payments,
    set_providers,
)

IDLE_RATE = 50  # payments a second, so that each finds the stack at rest
CHECKS = ("audit", "books replay")


class Trial(Struct, frozen=True):
    run: LoadRun
    held: bool
    drain_s: dict[str, float]  # of each consumer, from the end of the run


class Peak(Struct, frozen=True):
    bare: Bare
    idle: dict[str, Latency]
    capacity: float | None  # in a closed loop, if the rate was searched for
    trials: list[Trial]  # all at one rate
    worker_mb: float
    mismatches: list[str]
    audit_faults: list[str] | None  # None if the books were not checked

    @property
    def held_rate(self) -> float:
        """0 unless every run held it."""
        return self.trials[0].run.offered if all(each.held for each in self.trials) else 0

    @property
    def is_sound(self) -> bool:
        return not (self.mismatches or self.audit_faults or any(each.run.errors for each in self.trials))


async def measure_idle(workload: Workload, seconds: float) -> dict[str, Latency]:
    latencies = {}
    test_card = [LoadMerchant(workload.sellers[0].secret_key, ["pm_card_visa"])]
    for name, sellers in (("a vaulted card", workload.sellers), ("pm_card_visa", test_card)):
        async with workload.client(1, sellers) as client:
            await client.flat_out(seconds / 8)
            latencies[name] = Latency.of(await client.up_to(IDLE_RATE, seconds))
    return latencies


async def measure_closed_loop(workload: Workload, seconds: float, conditions: Conditions) -> float:
    """Leaves the providers in those conditions. A call that waits for one takes up a connection and no CPU."""
    await set_providers(workload.stack, PROMPT)
    prompt = await measure_capacity(workload, seconds)
    if conditions == PROMPT:
        return prompt
    await lag.drain(workload.stack)
    await set_providers(workload.stack, conditions)
    waiting = connections_for(prompt, conditions) - connections_for(prompt)
    return await measure_capacity(workload, 2 * seconds, SATURATING_CONNECTIONS + waiting)


async def measure_trial(workload: Workload, rate: float, seconds: float, conditions: Conditions) -> Trial:
    """It ends once the consumers have caught up, so that none starts with the backlog of another."""
    run = await run_at(workload, rate, seconds, conditions)
    held = is_held(run, conditions)
    print(
        f"{'Held' if held else 'Not held'} for {seconds:g} s: {rate:,.0f}/s, {run.errors} errors, {run.latency}.",
        flush=True,
    )
    return Trial(run, held, await lag.drain(workload.stack))


async def search_peak(
    workload: Workload, capacity: float, seconds: float, conditions: Conditions, repeats: int
) -> list[Trial]:
    """The whole runs at the rate that was found, or else at the last that was tried."""
    brief_s = min(TRIAL_S + (DEADLINE_MS / 1_000 if conditions.hanging else 0), seconds)  # while hung calls pile up
    trials: list[Trial] = []

    async def holds_briefly(rate: float) -> bool:
        return (await measure_trial(workload, rate, brief_s, conditions)).held

    async def holds(rate: float) -> bool:
        trials.clear()
        while len(trials) < repeats and all(each.held for each in trials):
            trials.append(await measure_trial(workload, rate, seconds, conditions))
        return trials[-1].held

    await highest_held(capacity, holds_briefly, holds)
    return trials


def audit_faults(stack: Stack) -> list[str]:
    done = {name: stack.cli(*name.split(), check=False, timeout_s=COMMAND_TIMEOUT_S) for name in CHECKS}
    return [f"`{name}`: {(each.stdout + each.stderr)[-2_000:]}" for name, each in done.items() if each.returncode]


async def measure_peak(
    workload: Workload,
    *,
    seconds: float,
    rate: float | None = None,
    ratio: float | None = None,
    conditions: Conditions = PROMPT,
    repeats: int = 1,
    audit: bool = False,
) -> Peak:
    stack, capacity = workload.stack, None
    probe_s = min(seconds, PROBE_S)
    await lag.drain(stack)
    bare = await measure_bare(payments(workload.sellers), probe_s)
    idle = await measure_idle(workload, probe_s / 2)
    if rate := rate or (ratio or 0) * bare.rate:
        await set_providers(stack, conditions)
        trials = [await measure_trial(workload, rate, seconds, conditions) for _ in range(repeats)]
    else:
        capacity = await measure_closed_loop(workload, probe_s, conditions)
        await lag.drain(stack)
        trials = await search_peak(workload, capacity, seconds, conditions, repeats)
    worker_mb, mismatches = largest_worker_mb(stack), payment_mismatches(stack, workload.outcomes)
    await lag.drain(stack)  # of the payments that have been closed meanwhile
    return Peak(bare, idle, capacity, trials, worker_mb, mismatches, audit_faults(stack) if audit else None)


def describe(peak: Peak) -> str:
    bare = peak.bare
    caution = "" if bare.handler_busy >= MIN_BUSY else ". It was kept waiting: is the machine busy?"
    clean = ["`audit` and `books replay` are clean."] if peak.audit_faults == [] else []
    return "\n".join(
        [
            f"Bare handler     {bare.rate:,.0f}/s, using {bare.handler_busy:.0%} of a core "
            f"and the generator {bare.generator_busy:.0%}{caution}",
            *(f"Idle             {latency} with {name}" for name, latency in peak.idle.items()),
            *([f"Closed loop      {peak.capacity:,.0f}/s"] if peak.capacity else []),
            *(_describe_trial(each, bare) for each in peak.trials),
            f"Largest worker   {peak.worker_mb:.0f} MB",
            verdict(peak.mismatches),
            *(f"FAILED: {each}" for each in peak.audit_faults or ()),
            *clean,
        ]
    )


def _describe_trial(trial: Trial, bare: Bare) -> str:
    run = trial.run
    spenders = sorted(run.cpu_us.items(), key=lambda item: -item[1])
    return "\n".join(
        [
            f"Attempts         {run.rate:,.0f}/s of {run.offered:,.0f}/s offered: "
            f"{run.rate / bare.rate:.3f} of the bare rate",
            f"Latency          {run.latency}: {'held' if trial.held else 'not held'}",
            f"Errors           {run.errors} {run.outcomes}",
            f"Consumers        {run.consumers_share:.1%} of the machine, and payments {run.payments_share:.1%}",
            *(
                f"  {name:<17}{each.share:.1%}, {each.records:,} records; caught up after {trial.drain_s[name]:.0f} s"
                for name, each in run.consumers.items()
            ),
            f"CPU per attempt  {sum(run.cpu_us.values()):.0f} µs",
            *(f"  {role:<14} {spent:.0f}" for role, spent in spenders),
        ]
    )


def main(
    rate: Annotated[float | None, typer.Option(min=1, max=100_000, help="Attempts a second to offer.")] = None,
    ratio: Annotated[float | None, typer.Option(min=0.01, max=2, help="Or this share of the bare rate.")] = None,
    seconds: options.Seconds = 60,
    repeat: Annotated[int, typer.Option(min=1, max=10, help="Runs at the rate, all of which must hold it.")] = 1,
    audit: Annotated[bool, typer.Option("--audit", help="Afterwards, run `audit` and `books replay`.")] = False,
    workers: options.Workers = None,
    shards: options.Shards = None,
    provider_latency_ms: Annotated[int, typer.Option(min=0, max=5_000, help="Added to providers' replies.")] = 0,
    hanging: Annotated[float, typer.Option(min=0, max=0.1, help="The share of providers' calls that hang.")] = 0,
    pkcs11: Annotated[bool, typer.Option("--pkcs11", help="Keep the keys in SoftHSM.")] = False,
    merchants: options.Merchants = MERCHANTS,
    cards: options.Cards = CARDS,
    json_file: options.JsonFile = None,
) -> None:
    """Find the highest rate that is held, or offer a given one. Exits with 1 on errors or a failed check."""
    if rate and ratio:
        raise typer.BadParameter("Give --rate or --ratio, not both.")
    with own_stack(workers, shards, pkcs11=pkcs11) as stack:
        workload = uvloop.run(open_workload(stack, merchants, cards))
        conditions = Conditions(provider_latency_ms, hanging)
        peak = uvloop.run(
            measure_peak(
                workload, seconds=seconds, rate=rate, ratio=ratio, conditions=conditions, repeats=repeat, audit=audit
            )
        )
    options.finish(peak, describe(peak), json_file, passed=peak.is_sound)


if __name__ == "__main__":
    typer.run(main)
