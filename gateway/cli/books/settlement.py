"""`tillgate settlement`: importing providers' files, and the results of their reconciliation."""

import sys
from datetime import datetime
from pathlib import Path
from typing import Annotated

import msgspec
import typer

from adapters.settlement import UnreadableFile, Window
from gateway.books.settlement.funding import deposits
from gateway.books.settlement.imports import file_archive, runs
from gateway.books.settlement.imports.importer import import_settlement_file
from gateway.books.settlement.reconciliation import unsettled
from gateway.books.settlement.reconciliation.matcher import open_matcher
from gateway.cli import identity, times
from gateway.cli.arguments import Limit
from gateway.cli.audited_reads import FINANCE, audited_read, require_unmasked
from gateway.cli.identity import As
from gateway.cli.progress import progress_bar
from gateway.cli.shell import UNUSABLE, AsJson, fail, group, report
from gateway.core.clock import iso
from gateway.core.money import format_money
from gateway.core.settings import Settings
from gateway.operators.operator import OperatorRole
from gateway.storage.stores import books_database

app = group()
settlement_app = group("Providers' settlement files.", under=app, name="settlement")

_COVERS_HELP = (
    "For a file that does not say: it has all money that moved from the first UTC day until the second began."
)
_Covers = Annotated[tuple[datetime, datetime] | None, typer.Option(metavar="FROM UNTIL", help=_COVERS_HELP)]


@audited_read(settlement_app, "import", FINANCE)
async def import_(
    settings: Settings,
    file: Annotated[Path, typer.Argument(metavar="FILE", help="As the provider gave it, or saved again.")],
    provider: Annotated[str, typer.Option(metavar="NAME", help="Its name in the settings.")],
    revert: Annotated[bool, typer.Option("--revert", help="Allow going back to an older revision.")] = False,
    covers: _Covers = None,
    actor: As = None,
    as_json: AsJson = False,
) -> None:
    """Match a file's lines and post them. Importing again is safe, and finishes a run that was cut short."""
    if provider not in settings.providers:
        fail(
            f"No provider is called {provider}. The settings have {', '.join(settings.providers) or 'none'}.", UNUSABLE
        )
    window = covers and Window(*map(times.utc_ms, covers))
    if window and window.from_ms >= window.through_ms:
        fail("With --covers, give the earlier time first.", UNUSABLE)
    with file.open("rb") as stream, progress_bar("Waiting for its turn") as progress:
        if not stream.seekable():
            fail(f"{file} is a pipe, and must be read more than once. Save it to a file first.", UNUSABLE)
        detail = {
            "file": file.name,
            "revert": revert,
            "covers": window and [iso(window.from_ms), iso(window.through_ms)],
        }
        await identity.record_action(settings, actor, OperatorRole.FINANCE, "settlement.import", provider, detail)
        clock = await times.clock(settings)
        try:
            async with open_matcher(settings, clock, bulk=True) as matcher:
                done = await import_settlement_file(
                    matcher, provider, stream, file.name, revert=revert, covers=window, progress=progress
                )
        except UnreadableFile as error:
            fail(f"{file}: {error} Nothing was imported.", UNUSABLE)
    changes = (
        f"Lines added: {done.added:,}. Removed: {done.removed:,}." if done.added or done.removed else "Nothing is new."
    )
    value = msgspec.structs.asdict(done.summary) | {"added": done.added, "removed": done.removed}
    report(value, as_json, "\n".join([*_summary_text(done.summary), changes]))
    if done.delay:
        print(
            f"tillgate: The scheduler will close the pending payments when it can. Now: {done.delay}", file=sys.stderr
        )


@audited_read(settlement_app, "runs", FINANCE)
async def list_runs(
    settings: Settings,
    provider: Annotated[str | None, typer.Option(metavar="NAME", help="Only this provider's.")] = None,
    before: Annotated[str | None, typer.Option(metavar="RUN", help="Only those before this one.")] = None,
    limit: Limit = 50,
    as_json: AsJson = False,
) -> None:
    """List the imports, newest first."""
    async with books_database(settings, bulk=True) as books:
        found = await runs.list_runs(books, provider, before, limit)
    lines = [
        f"{run.id}  {iso(run.started_ms)}  {run.provider}  {run.state}  +{run.added} -{run.removed}  {run.file!r}"
        for run in found
    ]
    report({"runs": found}, as_json, "\n".join(lines) or "No file has been imported.")


@audited_read(settlement_app, "show", FINANCE)
async def show(
    settings: Settings,
    run: Annotated[str, typer.Argument(metavar="RUN", help="An id from `settlement runs`.")],
    save: Annotated[Path | None, typer.Option(metavar="FILE", help="Write the kept file here, as a new file.")] = None,
    limit: Limit = 100,
    as_json: AsJson = False,
) -> None:
    """Show a run's batches and deposits as they stand now, and the lines that are not matched."""
    async with books_database(settings, bulk=True) as books:
        summary = await runs.summarize_run(books, run.strip())
        exceptions = await runs.list_exceptions(books, summary.batches, limit)
        if save:
            require_unmasked()
            with save.open("xb") as stream:
                async for part in file_archive.read_archived_file(books, summary.run.sha256):
                    stream.write(part)
    lines = [
        f"  {each.id}  line {each.number}  {each.state}{' (resolved)' * each.resolved}  {each.type}  "
        f"{format_money(each.net, each.currency)}: {each.cause}"
        for each in exceptions
    ]
    text = "\n".join([*_summary_text(summary), *lines, f"SHA-256: {summary.run.sha256}"])
    report(msgspec.structs.asdict(summary) | {"lines": exceptions}, as_json, text)


@audited_read(settlement_app, "awaited", FINANCE)
async def awaited(settings: Settings, limit: Limit = 100, as_json: AsJson = False) -> None:
    """List the deposits that the bank has yet to show, and what no file has mentioned in time."""
    async with books_database(settings, bulk=True) as books:
        expected, items = await deposits.list_awaited_deposits(books), await unsettled.list_overdue(books, limit)
    lines = [f"{each.provider}  {_deposit_text(each)}" for each in expected]
    lines += [
        f"{each.provider}  {each.id}  {format_money(each.amount, each.currency)}  in no file since {iso(each.since_ms)}"
        for each in items
    ]
    report({"deposits": expected, "unsettled": items}, as_json, "\n".join(lines) or "Nothing is awaited.")


def _summary_text(summary: runs.ImportSummary) -> list[str]:
    run = summary.run
    counts = f"Matched: {summary.matched:,}. Unmatched: {summary.unmatched:,}. Disputed: {summary.disputed:,}."
    return [
        f"{run.id} ({run.state}): {run.file!r} from {run.provider}",
        *(f"  batch {each.name}, revision {each.revision}, {_coverage_text(each)}" for each in summary.batches),
        *(f"  {_deposit_text(each)}" for each in summary.deposits),
        counts + (f" Waiting: {summary.waiting:,}." if summary.waiting else ""),
    ]


def _coverage_text(batch: runs.BatchState) -> str:
    if batch.covers_from_ms is None or batch.covers_through_ms is None:
        return "covering no stated time"
    return f"covering {iso(batch.covers_from_ms)} to {iso(batch.covers_through_ms)}"


def _deposit_text(deposit: deposits.ExpectedDeposit) -> str:
    seen = "nothing yet" if deposit.deposited is None else format_money(deposit.deposited, deposit.currency)
    return f"deposit {deposit.reference}: {format_money(deposit.amount, deposit.currency)} expected, {seen} at the bank"
