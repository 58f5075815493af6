"""Keeps every process of a sandbox on the same business time.

Each process holds a shared advisory lock named after the clock's generation that it has. Whoever advances the
clock waits until no lock on an older generation is left. A process that dies drops its lock by itself.

The simulators lead: the other processes wait until those have the new time. Otherwise the gateway could ask a
provider for which no time had passed about a payment that expired long ago, and take "still unpaid" as final.
"""

import asyncio
import contextlib
from collections.abc import AsyncIterator

from gateway.core.clock import Clock
from gateway.core.errors import Refusal, Unavailable
from gateway.core.runner import Role
from gateway.core.settings import Settings
from gateway.storage.connection import Connection
from gateway.storage.database import STATEMENT_TIMEOUT_S, Database
from gateway.storage.locks import Lock

POLL_S = 0.2
RECHECK_S = 0.02  # while waiting for other processes
ADVANCE_TIMEOUT_S = 10
MAX_OFFSET_DAYS = 36_500  # ids hold times for about three centuries more

_FOLLOWERS, _LEADERS = Lock.CLOCK_FOLLOWERS.number, Lock.CLOCK_LEADERS.number
_CATCH_UP = "UPDATE business_clock SET generation = generation + 1, offset_ms = $1 WHERE offset_ms < $1"
_COUNT_BEHIND = """
SELECT count(*) FROM pg_locks
WHERE locktype = 'advisory' AND classid::bigint = ANY($2::bigint[]) AND objid::bigint < $1
  AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
"""


async def read_clock(control: Database) -> Clock:
    """In live mode no row can move time."""
    return Clock(0 if control.mode == "live" else await control.value("SELECT offset_ms FROM business_clock"))


@contextlib.asynccontextmanager
async def business_clock(
    settings: Settings, role: Role, control: Database, *, leading: bool = False
) -> AsyncIterator[Clock]:
    """A clock that follows the sandbox's business time while the block runs. In live mode it is real time."""
    clock = Clock()
    if settings.mode == "live":
        yield clock
        return
    has_time = asyncio.Event()

    async def follow() -> None:
        while True:
            with contextlib.suppress(Unavailable):  # the last known time serves through an outage
                async with control.connection() as connection:
                    await _follow(connection, clock, has_time, _LEADERS if leading else _FOLLOWERS)
            await asyncio.sleep(POLL_S)

    async with role.background(follow()):
        while not has_time.is_set() and not role.stopping.is_set():  # noqa: ASYNC110 - waits for either
            await asyncio.sleep(0.01)
        yield clock


async def _follow(connection: Connection, clock: Clock, has_time: asyncio.Event, lock_number: int) -> None:
    held_generation = 0  # locked before the first read, so that an advance in between waits for us
    await connection.execute("SELECT pg_advisory_lock_shared($1, 0)", lock_number)
    while True:
        async with asyncio.timeout(STATEMENT_TIMEOUT_S):
            [(generation, offset_ms)] = await connection.fetch("SELECT generation, offset_ms FROM business_clock")
            if offset_ms < clock.offset_ms:  # the store was restored, and time must not go back with it
                await connection.execute(_CATCH_UP, clock.offset_ms)
                continue
            may_wait = lock_number == _FOLLOWERS and has_time.is_set() and generation != held_generation
            waits = may_wait and await connection.fetchval(_COUNT_BEHIND, generation, [_LEADERS])
            if not waits:
                clock.offset_ms = offset_ms
                has_time.set()
                if generation != held_generation:
                    await connection.execute("SELECT pg_advisory_lock_shared($1, $2)", lock_number, generation)
                    await connection.execute("SELECT pg_advisory_unlock_shared($1, $2)", lock_number, held_generation)
                    held_generation = generation
        await asyncio.sleep(RECHECK_S if waits else POLL_S)


async def advance(settings: Settings, control: Database, duration_ms: int) -> Clock:
    """Moves business time on, and returns once every running process has it."""
    if settings.mode != "sandbox":
        raise Refusal(None, "Business time can be advanced only in sandbox mode.")
    rows = await control.fetch(
        """UPDATE business_clock SET generation = generation + 1, offset_ms = offset_ms + $1
           WHERE offset_ms + $1 <= $2 RETURNING generation, offset_ms""",
        duration_ms,
        MAX_OFFSET_DAYS * 86_400_000,
    )
    if not rows:
        raise Refusal(None, f"Business time can be at most {MAX_OFFSET_DAYS} days ahead of real time.")
    generation, offset_ms = rows[0]
    for _ in range(int(ADVANCE_TIMEOUT_S / RECHECK_S)):
        if not (behind := await control.value(_COUNT_BEHIND, generation, [_LEADERS, _FOLLOWERS])):
            return Clock(offset_ms)
        await asyncio.sleep(RECHECK_S)
    raise Refusal(None, f"The clock has moved, but {behind} processes are stuck and have not taken it up.")
