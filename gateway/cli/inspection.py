"""The commands `tillgate audit` and `tillgate explain`."""

import json
import sys
from typing import Annotated

import msgspec
import typer

from gateway.cli.audited_reads import ADMIN, FINANCE, PAYMENTS, audited_read
from gateway.cli.shell import (
    MASKED_NOTICE,
    REFUSED,
    UNUSABLE,
    AsJson,
    active_masker,
    escape_unprintable,
    fail,
    group,
    mask_data,
    mask_text,
)
from gateway.core.ids import shard_of
from gateway.core.settings import Settings
from gateway.inspection.audit.runner import list_checks, run_checks, skipped_checks
from gateway.inspection.explain.context import load_payment
from gateway.inspection.explain.report import build_report
from gateway.inspection.stores import open_stores

app = group()

AnyId = Annotated[str, typer.Argument(metavar="ID", help="An intent, charge, refund, dispute or operation.")]


def _json(value: object) -> str:
    """In ASCII, since JSON may otherwise hold raw characters that a terminal would act on."""
    return json.dumps(msgspec.to_builtins(value))


@audited_read(app, "audit", ADMIN + FINANCE)
async def audit(settings: Settings, as_json: AsJson = False) -> None:
    """Check every invariant across the stores, and list each violation. Safe while payments run."""
    count = 0
    async with open_stores(settings, bulk=True) as stores:
        wanted = list(list_checks(stores))
        # Each is printed as it is found, so that no number of them fills memory.
        print('{"violations": [' if as_json else "", end="")
        async for found in run_checks(wanted):
            shown = mask_data(msgspec.structs.asdict(found))
            if as_json:
                print(", " if count else "", _json(shown), sep="", end="")
            else:
                print(escape_unprintable("{rule}  {store}  {subject}: {detail}".format_map(shown)), flush=True)
            count += 1
        verdict = f"{count or 'No'} violation{'' if count == 1 else 's'} in {len(wanted)} checks."
        print("]}" if as_json else verdict)
        for omission in skipped_checks(stores):
            print(f"tillgate: {omission}", file=sys.stderr)
    if count:
        raise typer.Exit(REFUSED)


@audited_read(app, "explain", PAYMENTS, unmasked="name")
async def explain(settings: Settings, any_id: AnyId, as_json: AsJson = False) -> None:
    """Tell the whole story of one payment, from any of its ids."""
    if shard_of(any_id := any_id.strip()) is None:
        fail("That is not an id. Give a whole one that begins pi_, seti_, ch_, setatt_, re_, du_ or op_.", UNUSABLE)
    async with open_stores(settings, bulk=False) as stores:
        report = await build_report(await load_payment(stores, any_id))
    data = mask_data({name: section.data for name, section in report.sections.items()})
    if as_json:
        print(_json(data))
    else:
        sections = {
            name.replace("_", " ").capitalize(): map(mask_text, each.lines)
            for name, each in report.sections.items()
            if each.lines
        }
        parts = ["\n  ".join([title, *map(escape_unprintable, lines)]) for title, lines in sections.items()]
        print("\n\n".join([*parts, MASKED_NOTICE] if active_masker.get() else parts))
    if report.unavailable:
        fail("; ".join(f"Could not read {name}: {cause}" for name, cause in report.unavailable.items()))
