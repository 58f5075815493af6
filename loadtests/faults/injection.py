"""Kills and pauses the processes of a `tillgate dev`, which restarts those that die, and restores its stores."""

import asyncio
import itertools
import signal
import time
from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager
from random import Random

from loadtests.faults import freeze
from loadtests.faults.restores import RESTORES, Restorer
from loadtests.faults.run import FaultRun
from loadtests.faults.waiting import RECOVERY_S

TARGETS = ("api", "cde", "poster", "dispatcher", "redis", "postgres")
SIGNALS = tuple(f"{verb} {target}" for target in TARGETS for verb in ("kill", "pause"))
STRIKES = SIGNALS + RESTORES

FIRST_PAUSES_S = {"cde": 2.5, "postgres": 3.5}  # past the time for which each is waited for. The others: 1.2
LATER_PAUSES_S = (0.3, 1.2, 3.5, 3.5, 9, 11, 16)  # the last three: past a call's deadline, a lease, and a poster's term
MEAN_REST_S = 4
LATER_RESTS = (0, 0.5, 1, 2.5)  # of the mean. After 0, the next comes while the stack is still recovering
PAID_MERCHANTS = 2  # whose money is paid out during the traffic, to be lost with the books
FIRST_TRIES = 3  # a short run has only its first round, and on a busy machine a fault can miss


async def inject_faults(run: FaultRun, names: Sequence[str] = STRIKES, rest_s: float = MEAN_REST_S) -> None:
    """Each quickly, until it has struck once. Then round after round, until the traffic has made its attempts."""
    dice, restorer = Random(f"strikes {run.seed}"), Restorer(run)
    if any(name.startswith("restore books") for name in names):
        await run.operators.end_holds([each.id for each in run.accounts[:PAID_MERCHANTS]])
    later = [name for name in names if name in SIGNALS] or names  # a store soon takes minutes to copy
    for number in itertools.count():
        chosen = later if number else names
        for name in dice.sample(chosen, len(chosen)):
            if number and run.has_attempted_all():
                return
            target = name.split()[1]
            pause_s = dice.choice(LATER_PAUSES_S) if number else FIRST_PAUSES_S.get(target, 1.2)
            next_in_s = rest_s * dice.choice(LATER_RESTS) if number else 0.1
            place = dice.randrange(len(run.stack.info["pids"]["postgres" if name in RESTORES else target]))
            for _ in range(1 if number else FIRST_TRIES):
                if name in RESTORES:
                    struck = await restorer.restore(name, place)
                else:
                    struck = await _strike(run, restorer, name, place, pause_s, next_in_s)
                if struck:
                    break


async def _strike(run: FaultRun, restorer: Restorer, name: str, place: int, pause_s: float, next_in_s: float) -> bool:
    """True if it caught work in flight."""
    verb, target = name.split()
    async with _aim(run, target, place) as victim:
        run.tallies.add(name, victim.caught)
        answered = run.client.take_latest()
        if verb == "kill":
            victim.send(signal.SIGKILL)
        else:
            await asyncio.sleep(pause_s)
    if name == "kill postgres":
        run.meanwhile(restorer.after_a_crash())
    if next_in_s:
        await _recovery(run, target, place, victim.family[0].pid if verb == "kill" else 0)
    run.redeliver(answered)
    await asyncio.sleep(next_in_s)
    return victim.caught > 0


def _aim(run: FaultRun, target: str, place: int) -> AbstractAsyncContextManager[freeze.Frozen]:
    info = run.stack.info
    count = {
        "api": freeze.requests_on(run.client.api),
        "cde": freeze.unread(info["sandbox"]),  # providers' replies
        "poster": freeze.uncommitted(info["postgres"]["books"]),
        "dispatcher": freeze.unread(f"http://127.0.0.1:{run.endpoint.port}"),  # the endpoint's answers
        "redis": freeze.unread(info["redis"]),  # commands
        "postgres": freeze.requests_to_shard(run.client.api, place),
    }[target]
    return freeze.frozen(lambda: run.stack.info["pids"][target][place], count, family=target == "postgres")


async def _recovery(run: FaultRun, target: str, place: int, killed: int) -> None:
    give_up_at = time.monotonic() + RECOVERY_S
    while run.stack.info["pids"][target][place] == killed and time.monotonic() < give_up_at:  # noqa: ASYNC110
        await asyncio.sleep(0.05)
    await run.payments_succeed(give_up_at)
