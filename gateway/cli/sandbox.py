"""`tillgate sandbox`: the clock, the simulated providers and the simulated bank."""

from pathlib import Path
from typing import Annotated

import typer

from gateway.cli import times
from gateway.cli.shell import AsJson, command, group, report
from gateway.core.clock import iso, parse_duration_ms
from gateway.core.money import format_money
from gateway.core.settings import Settings
from gateway.storage import business_time
from gateway.storage.stores import control_database

app = group()
sandbox = group("Drive the simulated world.", under=app, name="sandbox")


@command(sandbox, "advance")
async def advance(
    settings: Settings,
    duration: Annotated[str, typer.Argument(metavar="DURATION", help="As in 90m, 49h or 3d.")],
    as_json: AsJson = False,
) -> None:
    """Move business time on for every process. Deadlines and signatures stay on real time."""
    duration_ms = parse_duration_ms(duration)
    async with control_database(settings) as control:
        clock = await business_time.advance(settings, control, duration_ms)
    now = iso(clock.now_ms())
    report({"now": now, "offset_s": clock.offset_ms // 1_000}, as_json, f"Business time is now {now}.")


@command(sandbox, "settle")
async def settle(
    settings: Settings,
    out: Annotated[Path, typer.Option(metavar="DIR", help="Where to write PROVIDER.csv, in place of the last one.")],
    again: Annotated[bool, typer.Option("--again", help="Repeat the earlier batches too, for a lost file.")] = False,
    as_json: AsJson = False,
) -> None:
    """Have the simulated providers settle all that they have not yet, and pay the simulated bank."""
    from gateway.sandbox.providers import settlement

    files = settlement.settle(settings, await times.clock(settings), out, again=again)
    text = []
    for file in files:
        paid = ", ".join(format_money(deposit.amount, deposit.currency) for deposit in file.deposits) or "nothing"
        text.append(f"{file.file}: {file.lines} line{'s' * (file.lines != 1)}, paid {paid}.")
    report({"files": files}, as_json, "\n".join(text))


@command(sandbox, "statement")
async def statement(
    settings: Settings,
    out: Annotated[Path, typer.Option(metavar="FILE", help="Where to write it.")],
    whole: Annotated[bool, typer.Option("--all", help="Go back to the accounts' opening, for a lost file.")] = False,
    as_json: AsJson = False,
) -> None:
    """Have the simulated bank carry out its instructions, and write a camt.053 statement from its last one to now."""
    from gateway.sandbox.bank.processor import write_statement

    done = write_statement(settings, out, await times.now_ms(settings), from_opening=whole)
    text = [f"Wrote {done.file}. Entries: {done.entries}. Instructions paid: {done.paid}, rejected: {done.rejected}."]
    text += [f"The bank's status report is {name}." for name in done.reports]
    text += [f"The bank could not read {name} as an instruction." for name in done.unreadable]
    report(done, as_json, "\n".join(text))
