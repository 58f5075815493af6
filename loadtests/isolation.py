"""The isolation test: one merchant spikes to ten times capacity, and the others should hardly notice."""

import asyncio
import math
from typing import Annotated

import typer
import uvloop
from msgspec import Struct

from loadtests import options
from loadtests.counts import payment_mismatches, verdict
from loadtests.generator import REFUSED, SUCCEEDED
from loadtests.runs import PROBE_S, Latency, connections_for, measure_capacity, run_at
from loadtests.usage import largest_worker_mb
from loadtests.workload import CARDS, MERCHANTS, Workload, open_workload, own_stack

EVEN_LOAD = 0.8  # of capacity
SPIKE = 10  # times capacity
MAX_SLOWDOWN = 2  # of the others' p99
SPIKE_CONNECTIONS = 256


class Spiker(Struct, frozen=True):
    connections: int
    offered: float  # all four are requests a second
    delivered: float
    served: float
    refused: float
    refusal_latency: Latency  # from sending, since most of the spike never finds a free connection
    other_answers: int


class Isolation(Struct, frozen=True):
    capacity: float
    even: Latency
    even_errors: int
    others: Latency
    others_sent: int
    others_lost: int
    spiker: Spiker
    worker_mb_before: float
    worker_mb_during: float
    mismatches: list[str]

    @property
    def slowdown(self) -> float:
        return self.others.p99_ms / self.even.p99_ms if self.even.p99_ms else math.inf

    @property
    def holds(self) -> bool:
        faults = self.even_errors + self.others_lost + self.spiker.other_answers + len(self.mismatches)
        return not faults and self.slowdown <= MAX_SLOWDOWN


async def measure_isolation(
    workload: Workload,
    *,
    seconds: float,
    capacity: float | None = None,
    connections: int = SPIKE_CONNECTIONS,
    spike: float = SPIKE,
) -> Isolation:
    stack = workload.stack
    capacity = capacity or await measure_capacity(workload, min(seconds, PROBE_S))
    even = await run_at(workload, EVEN_LOAD * capacity, seconds)
    before_mb = during_mb = largest_worker_mb(stack)

    loud, *quiet = workload.sellers
    quiet_rate = EVEN_LOAD * capacity * len(quiet) / len(workload.sellers)  # each goes on as before
    async with (
        workload.client(connections_for(quiet_rate), quiet) as others,
        workload.client(connections, [loud]) as one,
    ):
        await others.at_rate(quiet_rate, min(seconds, PROBE_S) / 4)
        both = asyncio.gather(others.at_rate(quiet_rate, seconds), one.up_to(spike * capacity, seconds))
        while not both.done():
            await asyncio.wait([both], timeout=0.5)
            during_mb = max(during_mb, largest_worker_mb(stack))
        calm, storm = both.result()

    counts = storm.counts
    spiker = Spiker(
        connections,
        spike * capacity,
        counts.total() / seconds,
        counts[SUCCEEDED] / seconds,
        counts[REFUSED] / seconds,
        Latency(storm.percentile_ms(50, REFUSED), storm.percentile_ms(99, REFUSED)),
        counts.total() - counts[SUCCEEDED] - counts[REFUSED],
    )
    return Isolation(
        capacity,
        even.latency,
        even.errors,
        Latency.of(calm),
        calm.counts.total(),
        calm.errors,
        spiker,
        before_mb,
        during_mb,
        payment_mismatches(stack, workload.outcomes),
    )


def describe(found: Isolation) -> str:
    spiker = found.spiker
    return f"""\
Capacity         {found.capacity:,.0f} attempts/s
Evenly at {EVEN_LOAD:.0%}    {found.even}, {found.even_errors} errors
Others in spike  {found.others}: {found.slowdown:.2f} times the p99, and \
{found.others_lost} of {found.others_sent:,} lost
Spike offered    {spiker.offered:,.0f}/s
  delivered      {spiker.delivered:,.0f}/s, or {spiker.delivered / found.capacity:.1f} times capacity, \
over {spiker.connections:,} connections
  served         {spiker.served:,.0f}/s
  refused        {spiker.refused:,.0f}/s with 429 and Stripe-Should-Retry, {spiker.refusal_latency}
  anything else  {spiker.other_answers}
Largest worker   {found.worker_mb_before:.0f} MB before, at most {found.worker_mb_during:.0f} MB in the spike
{verdict(found.mismatches)}
Isolation {"holds" if found.holds else "does NOT hold"}."""


def main(
    seconds: options.Seconds = 20,
    capacity: Annotated[
        float | None, typer.Option(min=1, max=100_000, help="Attempts a second, in place of measuring it.")
    ] = None,
    connections: Annotated[int, typer.Option(min=1, max=16_000, help="The spiking merchant's.")] = SPIKE_CONNECTIONS,
    workers: options.Workers = None,
    shards: options.Shards = None,
    merchants: options.Merchants = MERCHANTS,
    cards: options.Cards = CARDS,
    json_file: options.JsonFile = None,
) -> None:
    """Exits with 1 if the others lose a request, their p99 more than doubles, or counts differ."""
    with own_stack(workers, shards) as stack:
        workload = uvloop.run(open_workload(stack, merchants, cards))
        found = uvloop.run(measure_isolation(workload, seconds=seconds, capacity=capacity, connections=connections))
    options.finish(found, describe(found), json_file, passed=found.holds)


if __name__ == "__main__":
    typer.run(main)
