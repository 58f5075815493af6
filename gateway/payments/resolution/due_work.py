"""Claims and handles due items concurrently, so that one slow provider holds up nothing else."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable, Hashable, Sequence
from typing import TypeVar

from gateway.core.errors import Refusal, Unavailable
from gateway.core.logs import log
from gateway.core.runner import Role

Due = TypeVar("Due", bound=Hashable)

PAUSE_S = 0.25
MAX_IN_FLIGHT = 500  # at eight seconds each, sixty a second against a provider that hangs


@contextlib.asynccontextmanager
async def sweeping(
    role: Role, claim: Callable[[int], Awaitable[Sequence[Due]]], handle: Callable[[Due], Awaitable[object]]
) -> AsyncIterator[None]:
    """`claim` must postpone the items that it returns. Then a failure is retried, and processes share the work."""
    running: dict[Due, asyncio.Task[None]] = {}

    async def run(due: Due) -> None:
        try:
            await handle(due)
        except (Unavailable, Refusal) as fault:
            log.warning("put off", cause=fault)
        except Exception:  # noqa: BLE001 - one payment's bug is logged, and must not stop every other's resolution
            log.exception("failed, and put off")
        finally:
            del running[due]

    async def step() -> bool:
        room = MAX_IN_FLIGHT - len(running)
        claimed = await claim(room) if room else []
        for due in claimed:
            if due not in running:
                running[due] = asyncio.create_task(run(due))
        if len(running) == MAX_IN_FLIGHT:
            await asyncio.wait(running.values(), timeout=PAUSE_S)
        return len(claimed) == room

    try:
        async with role.repeating(step, PAUSE_S):
            yield
    finally:
        await asyncio.gather(*running.values())
