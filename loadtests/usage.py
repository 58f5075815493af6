"""The CPU time and memory of a stack's processes, and of the generator."""

import asyncio
import contextlib
import time
from collections import Counter
from collections.abc import Iterator

import psutil

from gateway.cli.roles import ROLES
from loadtests.harness.stack import Stack

RESTING_CORES = 0.25  # a stack that uses less has no backlog in any consumer
REST_LOOK_S = 0.5
MAX_REST_WAIT_S = 120

_BACKENDS = """
SELECT pid, split_part(application_name, ' ', 2) FROM pg_stat_activity WHERE application_name LIKE 'tillgate %'
"""


def cpu_s(pid: int, *, children: bool = False) -> float:
    """`children` adds those living and ended, as each PostgreSQL backend is one."""
    process = psutil.Process(pid)
    times = process.cpu_times()
    total = times.user + times.system
    if children:
        total += times.children_user + times.children_system
        for child in process.children():
            with contextlib.suppress(psutil.NoSuchProcess):
                total += cpu_s(child.pid)
    return total


@contextlib.contextmanager
def cpu_used(stack: Stack) -> Iterator[dict[str, float]]:
    """Seconds for each kind of process, filled in when the block ends."""

    def so_far() -> dict[str, float]:
        roles = stack.info["pids"]
        by_role = {role: sum(cpu_s(pid, children=role == "postgres") for pid in roles[role]) for role in roles}
        return by_role | {"dev": cpu_s(stack.process.pid)}

    used: dict[str, float] = {}
    before, own_before = so_far(), time.process_time()
    yield used
    used["generator"] = time.process_time() - own_before
    used.update({role: seconds - before[role] for role, seconds in so_far().items()})


@contextlib.contextmanager
def postgres_used(stack: Stack) -> Iterator[Counter[str]]:
    """Seconds of PostgreSQL's backends for each role. Those of a connection that ends inside the block are missed."""

    def so_far() -> dict[tuple[int, str], float]:
        found = {}
        for store in ("control", *range(len(stack.settings.shards))):  # one on each server
            for pid, role in stack.sql(store, _BACKENDS):
                with contextlib.suppress(psutil.NoSuchProcess):
                    found[pid, role] = cpu_s(pid)
        return found

    used: Counter[str] = Counter()
    before = so_far()
    yield used
    for (pid, role), seconds in so_far().items():
        used[role] += seconds - before.get((pid, role), 0)


async def until_at_rest(stack: Stack) -> None:
    """Until the log's consumers have caught up. Unlike their tables, CPU time tells that of any build."""
    give_up_at = time.monotonic() + MAX_REST_WAIT_S
    while time.monotonic() < give_up_at:
        with cpu_used(stack) as used:
            await asyncio.sleep(REST_LOOK_S)
        if sum(used.values()) - used["generator"] < RESTING_CORES * REST_LOOK_S:
            return
    raise TimeoutError(f"The stack was still busy {MAX_REST_WAIT_S} s after the last call.")


def memory_mb(stack: Stack) -> dict[str, float]:
    """Of each role's largest process."""
    roles = {role: pids for role, pids in stack.info["pids"].items() if role in ROLES and pids}
    return {role: max(psutil.Process(pid).memory_info().rss for pid in pids) / 1e6 for role, pids in roles.items()}


def largest_worker_mb(stack: Stack) -> float:
    return memory_mb(stack)["api"]
