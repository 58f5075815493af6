"""The retry schedule of a failed delivery: exponential backoff with jitter for 72 hours, in business time."""

FIRST_WAIT_MS = 2_000
LONGEST_WAIT_MS = 4 * 3_600_000
JITTER = 0.25  # either way, so that an endpoint that comes back is not met by everything at once
RETRY_FOR_MS = 72 * 3_600_000  # from the first try, so that our own downtime uses none of it


def next_try_ms(tries: int, first_tried_ms: int, now_ms: int, chance: float) -> int | None:
    """None once the time is used up. `chance` is from 0 to 1."""
    last_ms = first_tried_ms + RETRY_FOR_MS
    if now_ms >= last_ms:
        return None
    wait_ms = min(FIRST_WAIT_MS << (tries - 1), LONGEST_WAIT_MS)
    return min(now_ms + int(wait_ms * (1 + JITTER * (2 * chance - 1))), last_ms)
