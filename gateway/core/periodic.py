"""The one loop for periodic jobs. It keeps going through an outage, and logs it once."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable

from gateway.core.errors import Unavailable
from gateway.core.logs import log

JobStep = Callable[[], Awaitable[object]]


async def repeat(
    step: JobStep,
    pause_s: float,
    *,
    outages: tuple[type[Exception], ...] = (Unavailable,),
    outage_pause_s: float = 0,
    until: asyncio.Event | None = None,
) -> None:
    """Calls `step` every `pause_s`, until `until` is set or the task is cancelled.

    A step that returns something true has more to do, and is called again at once. Of consecutive calls that raise one
    of `outages`, only the first is logged. Any other exception ends the loop.
    """
    until, healthy = until or asyncio.Event(), True
    while not until.is_set():
        try:
            more, healthy = await step(), True
        except outages as fault:
            if healthy:
                log.warning("unavailable", cause=fault)
            more, healthy = None, False
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(0 if more else pause_s if healthy else max(pause_s, outage_pause_s)):
                await until.wait()
