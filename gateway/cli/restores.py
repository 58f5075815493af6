"""`tillgate restores`: listing, recovering and reopening stores that have been restored from a backup."""

import contextlib
import sys
from collections import Counter
from collections.abc import AsyncIterator
from typing import Annotated
from uuid import uuid4

import msgspec
import typer

from gateway.backoffice.recovery import procedure
from gateway.backoffice.recovery.lost_item_dismissal import propose_dismissal
from gateway.backoffice.recovery.report_line import ReportLine
from gateway.books.recovery.restore_hold import detect_books_restore
from gateway.cli import identity, times
from gateway.cli.audited_reads import FINANCE, NOTHING_MASKED, audited_read
from gateway.cli.identity import As, Reason, audited_change
from gateway.cli.shell import REFUSED, AsJson, console, escape_unprintable, group, report
from gateway.core.errors import Unavailable
from gateway.core.money import format_money
from gateway.core.settings import Settings
from gateway.operators.operator import OperatorRole
from gateway.storage.restores.detection import detect_restores
from gateway.storage.restores.losses import close_store
from gateway.storage.stores import books_database, control_database, database_named

app = group()
commands = group("Stores that have gone back, and are closed until they are reopened.", under=app, name="restores")

StoreName = Annotated[str, typer.Argument(metavar="STORE", help="control, books, vault, collections, or shard-N.")]
ItemIds = Annotated[list[str], typer.Argument(metavar="ID...", help="As `audit` lists them, under `unrecovered`.")]

_ROW = "  {:<30} {:<14} {:>18}  {:<12} {}"  # fixed widths, since rows are printed as they come


@audited_read(commands, "status", NOTHING_MASKED)
async def status(settings: Settings, as_json: AsJson = False) -> None:
    """Compare every store with its witnesses. Exits with 1 if any is closed or does not answer."""
    if settings.books and settings.control:  # a new timeline or a receipt closes the books too
        with contextlib.suppress(Unavailable):
            async with books_database(settings, bulk=True) as books:
                await detect_books_restore(books, settings, await times.now_ms(settings), at_the_bank=True)
    closed, unreachable = await procedure.closed_stores(settings)
    lines = [f"{name}: {procedure.describe_loss(each)}" for name, losses in closed.items() for each in losses]
    lines += [f"{name} does not answer." for name in unreachable]
    report({"closed": closed, "silent": unreachable}, as_json, "\n".join(lines) or "No store has gone back.")
    if lines:
        raise typer.Exit(REFUSED)


@audited_change(commands, "declare")
async def declare(settings: Settings, name: StoreName, actor: As = None, as_json: AsJson = False) -> None:
    """Close a store that has gone back together with all its witnesses, as when a whole machine is restored."""
    async with database_named(settings, name) as store:
        await identity.record_action(settings, actor, OperatorRole.FINANCE, "store.declare_restored", store.name, {})
        await detect_restores(settings)
        await close_store(store, uuid4(), "an operator declared it restored")
    await detect_restores(settings)
    report({"closed": store.name}, as_json, f"{store.name} is closed.")


@audited_read(commands, "recover", FINANCE, needs_case=True)
async def recover(settings: Settings, name: StoreName, actor: As = None, as_json: AsJson = False) -> None:
    """Bring back what other stores remember of a closed store, and list what it lost. Safe to run again."""
    store = procedure.store_named(settings, name)
    await identity.record_action(settings, actor, OperatorRole.FINANCE, "store.recover", store, {})
    if procedure.steps_for(store).recover:
        await (_print_json if as_json else _print_table)(procedure.recover(settings, name))
        if store.startswith("shard") and store not in (await detect_restores(settings)).closed:
            advice = "If it has gone back again, run `tillgate restores declare` first."
            print(f"tillgate: {store} is not closed, so that is its last recovery's list. {advice}", file=sys.stderr)
    else:
        notes = (await procedure.prepare_reopening(settings, store)).notes
        report({"notes": notes}, as_json, "\n".join(map(escape_unprintable, notes)))


async def _print_json(items: AsyncIterator[ReportLine]) -> None:
    """An item at a time, since there may be millions. Nothing is printed if the recovery fails before the first."""
    opening = before = b'{"items":['
    async for item in items:
        sys.stdout.buffer.write(before + msgspec.json.encode(item))
        before = b","
    sys.stdout.buffer.write((opening if before is opening else b"") + b"]}\n")


async def _print_table(items: AsyncIterator[ReportLine]) -> None:
    counts: Counter[str] = Counter()
    merchant = None
    async for item in items:
        if not counts or item.merchant != merchant:
            merchant = item.merchant
            console.print(merchant or "No merchant known")
            console.print(_ROW.format("id", "kind", "amount", "outcome", "what became of it, and what to do"))
        amount = format_money(item.amount, item.currency) if item.amount and item.currency else ""
        of = f"Of {item.payment_intent}." if item.payment_intent not in (None, item.id) else ""
        text = " ".join(filter(None, (of, item.detail, item.to_do)))
        console.print(escape_unprintable(_ROW.format(item.id, item.kind, amount, item.outcome, text)))
        counts[item.outcome] += 1
    summary = ", ".join(f"{count} {outcome}" for outcome, count in sorted(counts.items()))
    console.print(f"{summary}." if counts else "No other store remembers anything that it lacks.")


@audited_change(commands, "dismiss")
async def dismiss(
    settings: Settings, name: StoreName, ids: ItemIds, reason: Reason = "", actor: As = None, as_json: AsJson = False
) -> None:
    """Propose to do without items that a shard's recovery could not bring back, and to lift their blocks."""
    async with control_database(settings) as control:
        proposer = await identity.authenticate_operator(control, actor)
        proposal, description = await propose_dismissal(settings, control, proposer, name, ids, reason)
    identity.report_proposal(proposal.id, as_json, description)


@audited_change(commands, "reopen")
async def reopen(
    settings: Settings, name: StoreName, reason: Reason = "", actor: As = None, as_json: AsJson = False
) -> None:
    """Propose that a closed store is used again. A second finance operator must approve."""
    async with control_database(settings) as control:
        proposer = await identity.authenticate_operator(control, actor)
        proposal, description = await procedure.propose_reopening(settings, control, proposer, name, reason)
    identity.report_proposal(proposal.id, as_json, description)
