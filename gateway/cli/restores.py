"""`tillgate restores`: stores that have gone back."""

from typing import Annotated
from uuid import uuid4

import typer

from gateway.cli import acting
from gateway.cli.acting import As, Reason, recorded
from gateway.cli.shell import REFUSED, AsJson, group, report
from gateway.cli.viewing import PLAIN, showing
from gateway.core.settings import Settings
from gateway.office import restores
from gateway.operators.operator import Role
from gateway.storage.restores.losses import Loss, close_store, open_losses
from gateway.storage.restores.survey import survey
from gateway.storage.stores import control_database, database_named

app = group()
commands = group("Stores that have gone back, and are closed until they are reopened.", under=app, name="restores")

StoreName = Annotated[str, typer.Argument(metavar="STORE", help="control, books, vault, collections, or shard-N.")]


@showing(commands, "status", PLAIN)
async def status(settings: Settings, as_json: AsJson = False) -> None:
    """Compare every store with its witnesses. Exits with 1 if any is closed or does not answer."""
    found = await survey(settings)
    closed: dict[str, list[Loss]] = {}
    for name in sorted(found.closed):
        async with database_named(settings, name) as store:
            closed[name] = await open_losses(store)
    lines = [f"{name}: {restores.describe_loss(each)}" for name, losses in closed.items() for each in losses]
    lines += [f"{name} does not answer." for name in sorted(found.silent)]
    report({"closed": closed, "silent": sorted(found.silent)}, as_json, "\n".join(lines) or "No store has gone back.")
    if lines:
        raise typer.Exit(REFUSED)


@recorded(commands, "declare")
async def declare(settings: Settings, name: StoreName, actor: As = None, as_json: AsJson = False) -> None:
    """Close a store that has gone back together with all its witnesses, as when a whole machine is restored."""
    async with database_named(settings, name) as store:
        await acting.announce(settings, actor, Role.FINANCE, "store.declare_restored", store.name, {})
        await survey(settings)
        await close_store(store, uuid4(), "an operator declared it restored")
    await survey(settings)
    report({"closed": store.name}, as_json, f"{store.name} is closed.")


@recorded(commands, "reopen")
async def reopen(
    settings: Settings, name: StoreName, reason: Reason = "", actor: As = None, as_json: AsJson = False
) -> None:
    """Propose that a closed store is used again. A second finance operator must approve."""
    async with control_database(settings) as control:
        proposer = await acting.operator(control, actor)
        proposal, description = await restores.propose_reopening(settings, control, proposer, name, reason)
    acting.report_proposal(proposal.id, as_json, description)
