"""Business time, and the days and durations that commands take."""

from datetime import UTC, datetime
from typing import Annotated

import typer

from gateway.core.clock import Clock, parse_duration_ms
from gateway.core.settings import Settings
from gateway.storage.business_time import read_clock
from gateway.storage.stores import control_database

DAY_FORMATS = ["%Y-%m-%d"]

Since = Annotated[str | None, typer.Option(metavar="DURATION", help="Only those of the last 90m, 49h or 3d.")]


async def clock(settings: Settings) -> Clock:
    if settings.control is None:
        return Clock()
    async with control_database(settings) as control:
        return await read_clock(control)


async def now_ms(settings: Settings) -> int:
    return (await clock(settings)).now_ms()


async def since_ms(settings: Settings, duration: str | None) -> int:
    """The time that long ago. With no duration, 0."""
    if not duration:
        return 0
    back_ms = parse_duration_ms(duration)
    return max(0, await now_ms(settings) - back_ms)


def utc_ms(typed: datetime) -> int:
    return int(typed.replace(tzinfo=UTC).timestamp()) * 1_000
