"""Restarts each api and each CDE in turn under load, and counts the outcomes that this leaves unknown."""

import asyncio
import signal
import time
from functools import partial
from typing import Annotated

import typer
import uvloop

from adapters.vocabulary import Reason
from gateway.events.records import decode_record
from loadtests import options
from loadtests.faults import freeze
from loadtests.faults.injection import RECOVERY_S
from loadtests.faults.run import FaultRun, describe, run_with_faults
from loadtests.faults.waiting import connected, wait_while_shrinking
from loadtests.installation import TWINNED, Installation, Instance, is_well, own_installation
from loadtests.workload import take_over_process

UNNOTICED = "no unknown from a restart"
PROVIDER_LATENCY_MS = 300  # as a real one's, so that every drain has calls to wait for
REJOIN_S = 0.5  # from a CDE's being ready until every caller has connected to it, as minReadySeconds allows for
MAX_CALL_S = 10

_IN_FLIGHT = "SELECT intent FROM unanswered_calls"
_RECORDS = "SELECT record FROM records"


async def roll(site: Installation, run: FaultRun, stop: int = signal.SIGTERM) -> None:
    await run.providers.behave(PROVIDER_LATENCY_MS)
    for instance in (each for role in TWINNED for each in site.instances if each.role == role):
        count = freeze.requests_on(run.client.api) if instance.role == "api" else freeze.unread(site.sandbox)
        async with freeze.frozen(lambda instance=instance: instance.child.process.pid, count) as victim:
            run.tallies.add(f"restart {instance.role}", victim.caught)
            victim.send(stop)
        await _restart(site, instance)
        await asyncio.sleep(REJOIN_S)
        await run.payments_succeed(time.monotonic() + RECOVERY_S)
    await run.providers.behave()
    async with connected(site.settings.shards[0].url) as shard:
        in_flight = {intent for (intent,) in await shard.fetch(_IN_FLIGHT)}

        async def unanswered() -> set[str]:
            return in_flight & {intent for (intent,) in await shard.fetch(_IN_FLIGHT)}

        async def count() -> int:  # those that are merely in flight end at once
            return len(await unanswered())

        await wait_while_shrinking(count, patience_s=MAX_CALL_S)
        run.evidence.require(UNNOTICED)
        for harmed in await unanswered() | {each for row in await shard.fetch(_RECORDS) for each in _harmed(row[0])}:
            run.evidence.find(UNNOTICED, "an operation was unknown, or was not sent", harmed)


def _harmed(stored: bytes) -> list[str]:
    """The operations that a record shows to have been lost, or not to have been sent."""
    operations = getattr(decode_record(stored), "operations", ())
    return [f"{each.id} {each.reason}" for each in operations if each.doubted or each.reason is Reason.NOT_SENT]


async def _restart(site: Installation, instance: Instance) -> None:
    await asyncio.to_thread(instance.child.process.wait, RECOVERY_S)
    site.start_again(instance)
    async with asyncio.timeout(RECOVERY_S):
        while not await asyncio.to_thread(is_well, instance):  # noqa: ASYNC110 - it is another process
            await asyncio.sleep(0.1)


def main(
    attempts: options.Attempts = 2_000,
    seed: options.Seed = 1,
    rate: options.Rate = 100,
    kill: Annotated[bool, typer.Option("--kill", help="Give no time to drain, so as to fail.")] = False,
    json_file: options.JsonFile = None,
) -> None:
    """Exits with 1 if any operation became unknown or could not be sent, or another requirement is broken."""
    take_over_process()
    with own_installation(None) as site:
        disturb = partial(roll, site, stop=signal.SIGKILL if kill else signal.SIGTERM)
        report = uvloop.run(run_with_faults(site, disturb, seed=seed, attempts=attempts, rate=rate, apis=site.apis))
        if not report.passed and not kill:
            options.keep_logs(site)
    options.finish(report, describe(report), json_file, passed=report.passed)


if __name__ == "__main__":
    typer.run(main)
