"""The hanging-provider test: card_a stops answering under load, and later recovers. No operator does anything."""

import asyncio
from typing import Annotated

import aiohttp
import orjson
import typer
import uvloop
from msgspec import Struct

from adapters.vocabulary import DEADLINE_MS
from gateway.core.clock import real_ms
from gateway.payments.routing.breaker import MAX_COOLDOWN_S
from gateway.payments.routing.replay import Replayer, past_attempts
from gateway.storage.stores import control_database, shard_databases
from loadtests import options
from loadtests.workload import Workload, open_workload, own_stack

PROVIDER = "card_a"
WARM_S = 3
RECOVERY_S = MAX_COOLDOWN_S + 5
SLICE_MS = 250
LOST_BELOW, REGAINED_ABOVE = 0.1, 0.9  # its share of the attempts in a slice
MAX_LOSE_S, MAX_REGAIN_S = 5, MAX_COOLDOWN_S + 2
CARDS_EACH = 20


class Hang(Struct, frozen=True):
    rate: float
    merchants: int
    attempts: int
    lose_s: float | None  # from the start of the hang; None if it never did
    regain_s: float | None  # from its end
    caught: int  # attempts sent into the hang before the traffic had moved
    probes: int  # and after
    unsent: int
    not_reproduced: int
    double_charged: int

    @property
    def holds(self) -> bool:
        if self.lose_s is None or self.regain_s is None or self.not_reproduced or self.double_charged:
            return False
        return self.lose_s <= MAX_LOSE_S and self.regain_s <= MAX_REGAIN_S


def settled_after_s(routed: list[tuple[int, bool]], start_ms: int, end_ms: int, *, regained: bool) -> float | None:
    """The start of the first slice from which the provider's share stays low, or high, until the end."""
    slices: dict[int, list[bool]] = {}
    for at_ms, chosen in routed:
        if start_ms <= at_ms < end_ms:
            slices.setdefault((at_ms - start_ms) // SLICE_MS, []).append(chosen)
    settled = None
    for number in sorted(slices, reverse=True):
        share = sum(slices[number]) / len(slices[number])
        if share <= REGAINED_ABOVE if regained else share >= LOST_BELOW:
            break
        settled = number * SLICE_MS / 1_000
    return settled


async def measure_hang(workload: Workload, rate: float, seconds: float) -> Hang:
    stack = workload.stack
    connections = int(rate * (MAX_LOSE_S + 1))  # each payment that hangs holds one
    async with aiohttp.ClientSession(raise_for_status=True) as http, workload.client(connections) as client:

        async def behave(behaviour: dict[str, object]) -> int:
            async with http.put(f"{stack.sandbox}/providers/{PROVIDER}/behaviour", json=behaviour):
                return real_ms()

        load = asyncio.create_task(client.at_rate(rate, WARM_S + seconds + RECOVERY_S))
        await asyncio.sleep(WARM_S)
        hung_ms = await behave({"fault": {"reply": "hang", "callbacks": "none"}})
        await asyncio.sleep(seconds)
        well_ms = await behave({})
        tally = await load
        async with http.get(f"{stack.sandbox}/journal/summary") as reply:
            double_charged = (await reply.json(loads=orjson.loads))["double_charged_intents"]

    routed, not_reproduced = [], 0
    async with control_database(stack.settings) as control:
        replayer = Replayer(control)
        for database in shard_databases(stack.settings):
            async with database as shard:
                async for past in past_attempts([shard]):
                    if (attempt := past.attempt) is not None:
                        routed.append((attempt.deadline_real_ms - DEADLINE_MS, attempt.provider == PROVIDER))
                    not_reproduced += attempt is None or await replayer.problem(past.merchant, attempt) is not None

    lose_s = settled_after_s(routed, hung_ms, well_ms, regained=False)
    regain_s = settled_after_s(routed, well_ms, real_ms(), regained=True)
    into_hang = [at_ms - hung_ms for at_ms, chosen in routed if chosen and hung_ms <= at_ms < well_ms]
    probes = sum(lose_s is not None and after_ms >= lose_s * 1_000 + SLICE_MS for after_ms in into_hang)
    counts = len(into_hang) - probes, probes, tally.unsent, not_reproduced, double_charged
    return Hang(rate, len(workload.sellers), len(routed), lose_s, regain_s, *counts)


def describe(found: Hang) -> str:
    lost, regained = ("never" if each is None else f"after {each:.2f} s" for each in (found.lose_s, found.regain_s))
    return f"""\
Load             {found.rate:,.0f}/s over {found.merchants} merchant(s)
Attempts         {found.attempts:,}, and {found.unsent} that the generator could not send
Lost traffic     {lost}, with {found.caught:,} attempts caught in the hang, and then {found.probes} probes
Regained it      {regained}
Not reproduced   {found.not_reproduced}
Charged twice    {found.double_charged}
The breaker {"holds" if found.holds else "does NOT hold"}."""


def main(
    rate: Annotated[float, typer.Option(min=100, max=2_500, help="Payments a second.")] = 200,
    seconds: Annotated[float, typer.Option(min=6, max=600, help="How long the provider hangs.")] = 15,
    merchants: Annotated[int, typer.Option(min=1, max=10_000)] = 20,
    workers: options.Workers = None,
    json_file: options.JsonFile = None,
) -> None:
    """Exits with 1 unless the traffic leaves within 5 s and returns within 10, and every decision replays."""
    with own_stack(workers) as stack:
        workload = uvloop.run(open_workload(stack, merchants, merchants * CARDS_EACH))
        found = uvloop.run(measure_hang(workload, rate, seconds))
    options.finish(found, describe(found), json_file, passed=found.holds)


if __name__ == "__main__":
    typer.run(main)
