"""Time, in integer milliseconds since the epoch.

Business time dates objects and drives expiry. It equals real time, plus however far a sandbox has been
advanced. Deadlines and signatures use real time.
"""

import re
from datetime import UTC, datetime
from time import time_ns

from gateway.core.errors import UsageError

DAY_MS = 86_400_000
_UNIT_MS = {"s": 1_000, "m": 60_000, "h": 3_600_000, "d": DAY_MS, "w": 7 * DAY_MS}
_PART = re.compile(r"([0-9]{1,9})\s*([smhdw])\s*")


def real_ms() -> int:
    return time_ns() // 1_000_000


class Clock:
    """Business time."""

    def __init__(self, offset_ms: int = 0) -> None:
        self.offset_ms = offset_ms

    def now_ms(self) -> int:
        return time_ns() // 1_000_000 + self.offset_ms

    def now_us(self) -> int:
        return time_ns() // 1_000 + self.offset_ms * 1_000


def parse_duration_ms(text: str) -> int:
    """Reads `90m`, `49h`, `3d` or `1d 12h`."""
    lowered = text.strip().lower()
    if not lowered or _PART.sub("", lowered):
        raise UsageError(f"{text!r} is not a duration. Give a whole number and s, m, h, d or w, as in 90m.")
    return sum(int(count) * _UNIT_MS[unit] for count, unit in _PART.findall(lowered))


def iso(at_ms: int) -> str:
    return datetime.fromtimestamp(at_ms / 1000, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
