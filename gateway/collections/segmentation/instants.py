"""Instants as RFC 3339 text. They are kept to the microsecond, so that no two turns share one."""

import re
from datetime import UTC, datetime, timedelta

from gateway.core.errors import Refusal

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)


def shown(at_us: int) -> str:
    return (_EPOCH + at_us * _MICROSECOND).isoformat(timespec="microseconds").replace("+00:00", "Z")


def parse_instant_us(text: str) -> int:
    # In a URL, a + that was not escaped arrives as a space.
    mended = re.sub(r"(?<=:\d\d)((?:\.\d+)?) (\d\d:\d\d)$", r"\1+\2", text.strip().upper())
    try:
        return (datetime.fromisoformat(mended) - _EPOCH) // _MICROSECOND
    except (ValueError, TypeError):  # the second is for a time with no zone
        message = "as_of must be a date and time with its zone, such as 2026-03-03T09:14:00Z."
        raise Refusal("parameter_invalid", message, param="as_of") from None
