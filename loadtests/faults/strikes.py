"""Kills and pauses the processes of a `tillgate dev`, which restarts those that die."""

import asyncio
import itertools
import signal
import time
from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager
from random import Random

from loadtests.faults import aim
from loadtests.faults.run import Run

TARGETS = ("api", "cde", "poster", "dispatcher", "redis", "postgres")
STRIKES = tuple(f"{verb} {target}" for target in TARGETS for verb in ("kill", "pause"))

FIRST_PAUSES_S = {"cde": 2.5, "postgres": 3.5}  # past the time for which each is waited for. The others: 1.2
LATER_PAUSES_S = (0.3, 1.2, 3.5, 3.5, 9, 11, 16)  # the last three: past a call's deadline, a lease, and a poster's term
MEAN_REST_S = 4
LATER_RESTS = (0, 0.5, 1, 2.5)  # of the mean. After 0, the next comes while the stack is still recovering
RECOVERY_S = 120
FIRST_TRIES = 3  # a short run has only its first round, and on a busy machine a fault can miss


async def strike_in_rounds(run: Run, names: Sequence[str] = STRIKES, rest_s: float = MEAN_REST_S) -> None:
    """Each quickly, until it has struck once. Then round after round, until the traffic has made its attempts."""
    dice = Random(f"strikes {run.seed}")
    for number in itertools.count():
        for name in dice.sample(names, len(names)):
            if number and run.has_attempted_all():
                return
            target = name.split()[1]
            pause_s = dice.choice(LATER_PAUSES_S) if number else FIRST_PAUSES_S.get(target, 1.2)
            next_in_s = rest_s * dice.choice(LATER_RESTS) if number else 0.1
            place = dice.randrange(len(run.stack.info["pids"][target]))
            for _ in range(1 if number else FIRST_TRIES):
                if await _strike(run, name, place, pause_s, next_in_s):
                    break


async def _strike(run: Run, name: str, place: int, pause_s: float, next_in_s: float) -> bool:
    """True if it caught work in flight."""
    verb, target = name.split()
    async with _aim(run, target, place) as victim:
        run.tallies.add(name, victim.caught)
        answered = run.client.take_latest()
        if verb == "kill":
            victim.send(signal.SIGKILL)
        else:
            await asyncio.sleep(pause_s)
    if next_in_s:
        await _recovery(run, target, place, victim.family[0].pid if verb == "kill" else 0)
    run.redeliver(answered)
    await asyncio.sleep(next_in_s)
    return victim.caught > 0


def _aim(run: Run, target: str, place: int) -> AbstractAsyncContextManager[aim.Frozen]:
    info = run.stack.info
    count = {
        "api": aim.requests_on(run.client.api),
        "cde": aim.unread(info["sandbox"]),  # providers' replies
        "poster": aim.uncommitted(info["postgres"]["books"]),
        "dispatcher": aim.unread(f"http://127.0.0.1:{run.endpoint.port}"),  # the endpoint's answers
        "redis": aim.unread(info["redis"]),  # commands
        "postgres": aim.requests_to_shard(run.client.api, place),
    }[target]
    return aim.frozen(lambda: run.stack.info["pids"][target][place], count, family=target == "postgres")


async def _recovery(run: Run, target: str, place: int, killed: int) -> None:
    give_up_at = time.monotonic() + RECOVERY_S
    while run.stack.info["pids"][target][place] == killed and time.monotonic() < give_up_at:  # noqa: ASYNC110
        await asyncio.sleep(0.05)
    await run.payments_succeed(give_up_at)
