"""The search for the highest rate that is held: short trials narrow it down, and only whole runs confirm it."""

from collections.abc import Awaitable, Callable

TRIAL_S = 8.0
FIRST_SHARE = 0.85  # of the closed-loop rate, where the peak usually is
FIRST_STEP = 0.1
RESOLUTION = 0.03
LOWEST_SHARE = 0.25  # below this, the fault is not one of capacity

Holds = Callable[[float], Awaitable[bool]]


async def highest_held(capacity: float, holds_briefly: Holds, holds: Holds) -> float | None:
    """The last rate that is given to `holds`, or None if that too was not held."""
    share, step = await _narrow(capacity, holds_briefly), RESOLUTION
    while not await holds(share * capacity):
        if share <= LOWEST_SHARE:
            return None
        share, step = max(share - step, LOWEST_SHARE), step * 1.5  # whole runs are slow, so the steps grow
    return share * capacity


async def _narrow(capacity: float, holds: Holds) -> float:
    """Steps from the first share until one is held and another is not, then bisects."""
    held: float | None = None
    failed: float | None = None
    share = FIRST_SHARE
    while held is None or failed is None or failed - held > RESOLUTION:
        if await holds(share * capacity):
            held = share
        else:
            failed = share
        if held is not None and failed is not None:
            share = (held + failed) / 2
        elif not LOWEST_SHARE < share < 1 + FIRST_STEP:  # an open loop's longer queues can make it a little quicker
            return share
        else:
            share = share + FIRST_STEP if failed is None else max(share - FIRST_STEP, LOWEST_SHARE)
    return held
