"""Waiting for work whose size is not known: for as long as it is getting less."""

import asyncio
import contextlib
import math
import time
from collections.abc import AsyncIterator, Awaitable, Callable

import asyncpg

from gateway.storage.connection import connect

COMMAND_TIMEOUT_S = 4 * 3_600  # an audit of millions of payments
PATIENCE_S = 60  # with no progress at all
RECOVERY_S = 120  # for payments to resume after a fault
NUDGE_EVERY_S = 3
POLL_S = 0.2


async def wait_while_shrinking(
    left: Callable[[], Awaitable[int]],
    nudge: Callable[[], Awaitable[None]] | None = None,
    patience_s: float = PATIENCE_S,
) -> bool:
    """True once nothing is left, and False if patience runs out first."""
    least, progressed_at, nudged_at = math.inf, 0.0, 0.0
    while True:
        asked_at = time.monotonic()
        if (now_left := await left()) <= 0:
            return True
        now = time.monotonic()
        if now_left < least:
            least, progressed_at, nudged_at = now_left, now, now
        elif now > progressed_at + patience_s:
            return False
        elif nudge is not None and now > nudged_at + NUDGE_EVERY_S:
            await nudge()
            nudged_at = now
        await asyncio.sleep(max(POLL_S, 10 * (now - asked_at)))  # counting must not slow what is counted


@contextlib.asynccontextmanager
async def connected(url: str) -> AsyncIterator[asyncpg.Connection]:
    connection = await connect(url)
    try:
        yield connection
    finally:
        connection.terminate()
