"""`tillgate books`: merchants' balances and statements, rebuilding those projections, and the ledger's export."""

import contextlib
import sys
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path
from typing import Annotated, TextIO

import typer

from gateway.books.projections import statements
from gateway.books.projections.balances import all_balances, balances_of
from gateway.books.projections.beancount_export import write_beancount
from gateway.books.projections.comparison import compare_with_rebuild
from gateway.books.projections.csv_export import write_statement
from gateway.books.projections.rebuild import rebuild_and_swap
from gateway.cli import identity, times
from gateway.cli.arguments import MerchantId
from gateway.cli.audited_reads import FINANCE, audited_read
from gateway.cli.identity import As, audited_change
from gateway.cli.shell import REFUSED, UNUSABLE, AsJson, fail, group, report
from gateway.core.clock import DAY_MS
from gateway.core.money import EXPONENTS, format_money
from gateway.core.settings import Settings
from gateway.merchants.onboarding import find_merchant
from gateway.operators.operator import OperatorRole
from gateway.storage.stores import books_database, control_database

app = group()
projections_app = group("The balances and statements that are derived from the ledger.", under=app, name="projections")

Out = Annotated[Path | None, typer.Option(metavar="FILE", help="Where to write it. Otherwise standard output.")]


@audited_read(app, "balances", FINANCE)
async def show_balances(
    settings: Settings,
    merchant: Annotated[str | None, typer.Argument(metavar="[MERCHANT]", help="Otherwise every one.")] = None,
    as_json: AsJson = False,
) -> None:
    """Show what merchants are owed, pending and available."""
    async with books_database(settings, bulk=True) as books:
        found = await (
            balances_of(books, [await _merchant_id(settings, merchant)]) if merchant else all_balances(books)
        )
    lines = [
        f"{each.merchant}  pending {format_money(each.pending, each.currency):>18}"
        f"  available {format_money(each.available, each.currency):>18}"
        for each in found
    ]
    report({"balances": found}, as_json, "\n".join(lines) or "No money has moved yet.")


@audited_read(app, "statement", FINANCE, needs_case=True)
async def export_statement(
    settings: Settings,
    merchant: MerchantId,
    first: Annotated[
        datetime | None, typer.Option("--from", formats=times.DAY_FORMATS, metavar="DAY", help="As 2031-12-01.")
    ] = None,
    last: Annotated[
        datetime | None, typer.Option("--to", formats=times.DAY_FORMATS, metavar="DAY", help="The last UTC day.")
    ] = None,
    currency: Annotated[str | None, typer.Option(metavar="CODE", help="Only this currency.")] = None,
    payout: Annotated[str | None, typer.Option(metavar="ID", help="Only what this payout paid.")] = None,
    out: Out = None,
) -> None:
    """Write a merchant's statement as CSV, oldest line first, with the running balance."""
    currency, payout = currency and currency.strip().lower(), payout and payout.strip()
    if currency is not None and currency not in EXPONENTS:
        fail("--currency is a three-letter ISO 4217 code, such as usd.", UNUSABLE)
    if first and last and last < first:
        fail("--to is before --from.", UNUSABLE)
    above = (times.utc_ms(first) if first else 0, 0, 0)
    below = (times.utc_ms(last) + DAY_MS if last else statements.END_MS, 0, 0)
    wanted = statements.StatementFilter(
        await _merchant_id(settings, merchant), currency, above=above, below=below, payout=payout
    )
    async with books_database(settings, bulk=True) as books:
        if payout is not None and not await statements.payout_line(books, wanted.merchant, payout):
            fail(f"{wanted.merchant} has no payout {payout}.")
        with _open_output(out) as stream:
            count = await write_statement(books, wanted, stream)
    if out:
        print(f"Lines written to {out}: {count}.")


@audited_read(app, "export", FINANCE, needs_case=True)
async def export_ledger(settings: Settings, out: Out = None) -> None:
    """Write the whole ledger in Beancount's format, with an assertion of every balance."""
    async with books_database(settings, bulk=True) as books:
        with _open_output(out) as stream:
            count = await write_beancount(books, stream)
    if out:
        print(f"Transactions written to {out}: {count}.")


@audited_read(projections_app, "compare", FINANCE)
async def compare_projections(settings: Settings, as_json: AsJson = False) -> None:
    """Compare them with a full rebuild, as the scheduler does weekly. Exits with 1 on any difference."""
    async with books_database(settings, bulk=True) as books:
        found = await compare_with_rebuild(books, await times.now_ms(settings))
    summary = f"Transactions: {found.through}. Rows that differ from a rebuild: {found.differences}."
    report(found, as_json, "\n".join([*map(str, found.examples), summary]))
    if found.differences:
        raise typer.Exit(REFUSED)


@audited_change(projections_app, "rebuild")
async def rebuild_projections(settings: Settings, actor: As = None, as_json: AsJson = False) -> None:
    """Build them afresh from the ledger, and swap them in. The poster and the api can go on running."""
    await identity.record_action(settings, actor, OperatorRole.FINANCE, "books.rebuild", "projections", {})
    async with books_database(settings, bulk=True) as books:
        done = await rebuild_and_swap(books)
    report(done, as_json, f"Version {done.version} is live. Transactions: {done.transactions}.")


async def _merchant_id(settings: Settings, merchant: str) -> str:
    async with control_database(settings) as control:
        return (await find_merchant(control, merchant.strip())).id


@contextlib.contextmanager
def _open_output(out: Path | None) -> Iterator[TextIO]:
    """Renames the file into place only when it is complete, so an interrupted export never looks finished."""
    if out is None:
        yield sys.stdout
        return
    if out.exists() and not out.is_file():
        fail(f"{out} is not a plain file. Name one, or leave out --out to write to standard output.", UNUSABLE)
    unfinished = out.with_name(f"{out.name}.part")
    try:
        with unfinished.open("w", encoding="utf-8", newline="") as stream:
            yield stream
        unfinished.replace(out)
    finally:
        unfinished.unlink(missing_ok=True)
