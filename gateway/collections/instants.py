"""Formats and parses instants as RFC 3339. They have microseconds, so that no two write batches share one."""

import contextlib
import re
from datetime import UTC, datetime, timedelta

from gateway.core.params import invalid

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)
# `fromisoformat` alone would read a typo such as 09:14:240 as some time. In a URL, a + can arrive as a space.
_INSTANT = re.compile(r"(\d{4}-\d\d-\d\d[T ]\d\d:\d\d(?::\d\d(?:\.\d+)?)?)(Z|[-+ ]\d\d(?::?[0-5]\d)?)", re.ASCII)


def format_instant(at_us: int) -> str:
    return (_EPOCH + at_us * _MICROSECOND).isoformat(timespec="microseconds").replace("+00:00", "Z")


def parse_instant_us(text: str) -> int:
    if match := _INSTANT.fullmatch(text.strip().upper()):
        with contextlib.suppress(ValueError):
            return (datetime.fromisoformat(match[1] + match[2].replace(" ", "+")) - _EPOCH) // _MICROSECOND
    raise invalid("as_of", "a date and time with its zone, such as 2026-03-03T09:14:00Z")
