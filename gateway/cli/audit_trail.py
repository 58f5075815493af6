"""The commands of `tillgate operators` that elevate, and that read the audit trail."""

from typing import Annotated

import msgspec
import typer

from gateway.cli import identity, times
from gateway.cli.arguments import as_usage_error
from gateway.cli.audited_reads import ADMIN, audited_read
from gateway.cli.identity import As, audited_change
from gateway.cli.shell import AsJson, active_masker, escape_unprintable, group, mask_data, report
from gateway.cli.times import Since
from gateway.core.clock import iso, parse_duration_ms, real_ms
from gateway.core.settings import Settings
from gateway.operators import audit_trail, elevation, masking
from gateway.operators.operator import parse_name
from gateway.storage.stores import control_database

app = group()


@audited_change(app, "elevate")
async def elevate(
    settings: Settings,
    case: Annotated[str, typer.Argument(metavar="CASE", help="Its reference, for the audit trail.")],
    span: Annotated[
        str, typer.Option("--for", metavar="DURATION", help="Up to an hour.")
    ] = f"{elevation.DEFAULT_MS // 60_000}m",
    actor: As = None,
    as_json: AsJson = False,
) -> None:
    """Have your commands show amounts and identifiers for a while. Live mode masks them otherwise."""
    span_ms = parse_duration_ms(span)
    async with control_database(settings) as control:
        operator = await identity.authenticate_operator(control, actor)
        granted = await elevation.elevate(control, operator, operator.credential, case, span_ms, real_ms())
    until = iso(granted.expires_ms)
    report({"case": granted.case, "expires": until}, as_json, f"Unmasked for the case {granted.case}, until {until}.")


@audited_change(app, "mask")
async def mask(settings: Settings, actor: As = None, as_json: AsJson = False) -> None:
    """End your elevation now."""
    async with control_database(settings) as control:
        operator = await identity.authenticate_operator(control, actor)
        await elevation.end(control, operator, operator.credential)
    report({"masked": True}, as_json, "Your commands are masked again.")


@audited_read(app, "trail", ADMIN)
async def show_trail(
    settings: Settings,
    since: Since = None,
    operator: Annotated[str | None, typer.Option(metavar="NAME", help="Only this operator's.")] = None,
    subject: Annotated[str | None, typer.Option(metavar="ID", help="Only those about this.")] = None,
    action: Annotated[str, typer.Option(metavar="START", help="Only actions that start so, as in routing.")] = "",
    as_json: AsJson = False,
) -> None:
    """List the audit trail, oldest first."""
    since_ms = await times.since_ms(settings, since)
    with as_usage_error():
        operator = operator and parse_name(operator)
    async with control_database(settings, bulk=True) as control:
        found = audit_trail.read_entries(
            control, since_ms=since_ms, operator=operator, subject=subject, action=action.lower()
        )
        # Each is printed as it is read, so that seven years of them fit in memory.
        print('{"entries": [' if as_json else "", end="")
        separator = ""
        async for entry in found:
            if active_masker.get():
                entry = msgspec.structs.replace(
                    entry, subject=masking.mask_identifier(entry.subject), detail=mask_data(entry.detail)
                )
            if as_json:
                row = msgspec.structs.asdict(entry) | {"at": iso(entry.at_ms)}
                print(separator, msgspec.json.encode(row).decode(), sep="", end="")
                separator = ", "
            else:
                detail = {name: value for name, value in entry.detail.items() if value not in ("", None)}
                said = msgspec.json.encode(detail).decode() if detail else ""
                print(
                    escape_unprintable(
                        "  ".join([iso(entry.at_ms), entry.operator or "-", entry.action, entry.subject, said])
                    )
                )
        print("]}\n" if as_json else "", end="")
