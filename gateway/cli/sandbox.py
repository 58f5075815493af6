"""Commands that only a sandbox has."""

from typing import Annotated

import typer

from gateway.cli.shell import UNUSABLE, AsJson, command, fail, group, report
from gateway.core.clock import iso, parse_duration_ms
from gateway.core.settings import Settings
from gateway.storage import business_time
from gateway.storage.stores import control_database

app = group()
sandbox = group("Drive the simulated world.", under=app, name="sandbox")


@command(sandbox, "advance")
async def advance(
    settings: Settings, duration: Annotated[str, typer.Argument(help="As in 90m, 49h or 3d.")], as_json: AsJson = False
) -> None:
    """Move business time on for every process. Deadlines and signatures stay on real time."""
    try:
        duration_ms = parse_duration_ms(duration)
    except ValueError as error:
        fail(str(error), UNUSABLE)
    async with control_database(settings) as control:
        clock = await business_time.advance(settings, control, duration_ms)
    now = iso(clock.now_ms())
    report({"now": now, "offset_s": clock.offset_ms // 1_000}, as_json, f"Business time is now {now}.")
