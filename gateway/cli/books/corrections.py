"""`tillgate corrections`: proposes manual corrections to the ledger, and lists those that were executed."""

from typing import Annotated

import typer

from gateway.books.approvals.executor import open_executor
from gateway.books.corrections.actions import current_sweep_limit, describe_correction, require_within_limit
from gateway.books.corrections.history import executed_corrections
from gateway.books.corrections.parsing import parse_amount, parse_currency, parse_lines
from gateway.books.corrections.proposals import cash_correction, propose_correction
from gateway.books.ledger.rules import corrections
from gateway.cli import identity
from gateway.cli.audited_reads import FINANCE, audited_read
from gateway.cli.identity import As
from gateway.cli.shell import AsJson, group, report
from gateway.core.clock import iso
from gateway.core.money import format_money
from gateway.core.settings import Settings
from gateway.events.approvals import Correction
from gateway.storage.stores import books_database

app = group()
commands = group(
    "Changes to the ledger by hand. Each is a proposal, for another operator to approve.", under=app, name="corrections"
)

_LINE_HELP = "Repeatable, as fee_revenue=12.50 or merchant_available:acct_123=12.50."


Amount = Annotated[str, typer.Argument(metavar="AMOUNT", help="In whole units, as 1250.00.")]
Currency = Annotated[str, typer.Option("--currency", metavar="CODE", help="As usd.")]
Debits = Annotated[list[str] | None, typer.Option("--debit", metavar="ACCOUNT=AMOUNT", help=_LINE_HELP)]
Credits = Annotated[list[str] | None, typer.Option("--credit", metavar="ACCOUNT=AMOUNT", help=_LINE_HELP)]
Why = Annotated[str, typer.Option("--reason", metavar="TEXT", help="Why, for the approver and the auditor.")]


async def propose(settings: Settings, kind: str, correction: Correction, reason: str, actor: As, as_json: bool) -> None:
    async with open_executor(settings) as executor:
        proposer = await identity.authenticate_operator(executor.control, actor)
        proposal = await propose_correction(settings, executor, proposer, kind, correction, reason)
    identity.report_proposal(proposal.id, as_json, describe_correction(kind, correction), content=correction)


@audited_read(commands, "adjust", FINANCE, needs_case=True)
async def adjust(
    settings: Settings,
    currency: Currency,
    reason: Why,
    debits: Debits = None,
    credited: Credits = None,
    actor: As = None,
    as_json: AsJson = False,
) -> None:
    """Propose any balanced entries, but for the break account's and a sweep's."""
    currency = parse_currency(currency)
    correction = Correction(currency, parse_lines(debits, credited, currency))
    await propose(settings, corrections.ADJUSTMENT, correction, reason, actor, as_json)


@audited_read(commands, "opening-balance", FINANCE, needs_case=True)
async def opening_balance(
    settings: Settings, amount: Amount, currency: Currency, reason: Why, actor: As = None, as_json: AsJson = False
) -> None:
    """Propose what a client account held before these books began. Once for each currency."""
    currency = parse_currency(currency)
    correction = cash_correction(corrections.OPENING_BALANCE, currency, parse_amount(amount, currency))
    await propose(settings, corrections.OPENING_BALANCE, correction, reason, actor, as_json)


@audited_read(commands, "top-up", FINANCE, needs_case=True)
async def top_up(
    settings: Settings, amount: Amount, currency: Currency, reason: Why, actor: As = None, as_json: AsJson = False
) -> None:
    """Propose to record our own money that is paid into a client account."""
    currency = parse_currency(currency)
    correction = cash_correction(corrections.TOP_UP, currency, parse_amount(amount, currency))
    await propose(settings, corrections.TOP_UP, correction, reason, actor, as_json)


@audited_read(commands, "sweep", FINANCE, needs_case=True)
async def sweep(
    settings: Settings,
    currency: Currency,
    reason: Why,
    amount: Annotated[str | None, typer.Argument(metavar="[AMOUNT]", help="Otherwise all that can be swept.")] = None,
    actor: As = None,
    as_json: AsJson = False,
) -> None:
    """Propose to move accrued fees and tax from a client account to the operating account."""
    currency = parse_currency(currency)
    if amount is None:
        limit = await current_sweep_limit(settings, currency)
        require_within_limit(limit, minor_units := limit.sweepable, currency)
    else:
        minor_units = parse_amount(amount, currency)
    correction = cash_correction(corrections.SWEEP, currency, minor_units)
    await propose(settings, corrections.SWEEP, correction, reason, actor, as_json)


@audited_read(commands, "sweepable", FINANCE)
async def sweepable(settings: Settings, currency: Currency, as_json: AsJson = False) -> None:
    """Show what has accrued, what cash is spare, and so how much a sweep may take."""
    currency = parse_currency(currency)
    limit = await current_sweep_limit(settings, currency)
    figures = {"accrued": limit.accrued, "spare": limit.spare, "sweepable": limit.sweepable}
    text = "\n".join(f"{name:<10} {format_money(amount, currency):>20}" for name, amount in figures.items())
    report({"currency": currency, **figures}, as_json, text)


@audited_read(commands, "list", FINANCE)
async def list_corrections(settings: Settings, as_json: AsJson = False) -> None:
    """List those that have been carried out, oldest first."""
    async with books_database(settings, bulk=True) as books:
        executed = await executed_corrections(books)
    lines = [
        f"{iso(each.at_ms)}  {each.approval.proposal}  {each.approval.kind}  "
        f"{format_money(corrections.total_debits(each.correction), each.correction.currency)}  "
        f"{each.approval.proposer} and {each.approval.approver}: {each.approval.reason}"
        for each in executed
    ]
    report({"corrections": executed}, as_json, "\n".join(lines) or "None.")
