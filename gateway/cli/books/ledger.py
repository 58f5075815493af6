"""`tillgate books`: the trial balance, parked records and periods. It also mounts the other `books` commands."""

from collections import Counter
from datetime import date, datetime
from typing import Annotated

import typer

from gateway.books.approvals.executor import open_executor
from gateway.books.corrections.dismissal import build_dismissal, dismissal_action
from gateway.books.corrections.proposals import require_reason
from gateway.books.ledger.input import books_log
from gateway.books.ledger.input.checkpoints import rewind_checkpoints
from gateway.books.ledger.input.logs import open_logs
from gateway.books.ledger.periods import archive_periods, close_periods, list_periods
from gateway.books.ledger.poster import parked_records
from gateway.books.ledger.queries.trial_balance import TrialBalance, trial_balance
from gateway.books.recovery.restore_hold import require_sources_open
from gateway.cli import identity, times
from gateway.cli.audited_reads import FINANCE, NOTHING_MASKED, audited_read
from gateway.cli.books import closing, projections, rules
from gateway.cli.books.corrections import Why
from gateway.cli.identity import As, audited_change
from gateway.cli.shell import AsJson, fail, group, report
from gateway.core.clock import iso
from gateway.core.money import format_money
from gateway.core.settings import Settings
from gateway.operators.operator import OperatorRole
from gateway.storage.stores import books_database

app = group()
books_app = group("The ledger, and what is derived from it.", under=app, name="books")
parked_app = group("Records that could not be posted.", under=books_app, name="parked")
periods_app = group("The ledger's days.", under=books_app, name="periods")
books_app.add_typer(closing.app)
books_app.add_typer(projections.app)
books_app.add_typer(rules.app)


@audited_read(books_app, "trial-balance", FINANCE, unmasked="name")
async def show_trial_balance(settings: Settings, as_json: AsJson = False) -> None:
    """Show every account's balance, debits positive, and how many records are not posted yet."""
    async with books_database(settings, bulk=True) as books, open_logs(settings, bulk=True) as logs:
        found = await trial_balance(books, logs)
    report(found, as_json, "" if as_json else _trial_balance_text(found))


@audited_change(books_app, "rewind")
async def rewind_logs(settings: Settings, actor: As = None, as_json: AsJson = False) -> None:
    """After a shard was restored from an older copy, have the poster go on from the last record that both have.

    The poster does this by itself once the shard is reopened, which this does not do. Nothing is posted twice. The
    transactions whose records were lost stay in the ledger, and `audit` lists them.
    """
    await identity.record_action(settings, actor, OperatorRole.FINANCE, "books.rewind", "logs", {})
    async with books_database(settings, bulk=True) as books, open_logs(settings, bulk=True) as logs:
        moved = await rewind_checkpoints(books, logs)
    lines = [f"{name} will be read again after position {position}." for name, position in moved.items()]
    report({"rewound": moved}, as_json, "\n".join(lines) or "No log has gone back.")


@audited_read(parked_app, "list", FINANCE)
async def parked_list(settings: Settings, as_json: AsJson = False) -> None:
    """List the parked records, oldest first, each with its cause."""
    async with books_database(settings, bulk=True) as books:
        parked = await parked_records.list_waiting(books)
    lines = [
        f"{iso(each.since_ms)}  {each.subject}  {each.log}, position {each.position}: {each.cause}" for each in parked
    ]
    report({"parked": parked}, as_json, "\n".join(lines) or "No record is parked.")


@audited_change(parked_app, "retry")
async def parked_retry(
    settings: Settings,
    subject: Annotated[str | None, typer.Argument(metavar="[ID]", help="An id from the list. Otherwise all.")] = None,
    actor: As = None,
    as_json: AsJson = False,
) -> None:
    """Have the poster try parked records again, in order."""
    subject = subject and subject.strip()
    async with books_database(settings, bulk=True) as books:
        if subject is not None and not await parked_records.list_waiting(books, subject):
            fail(f"No record of {subject} is parked. `tillgate books parked list` shows those that are.")
        await identity.record_action(settings, actor, OperatorRole.FINANCE, "books.retry", subject or "all", {})
        count = await parked_records.request_retry(books, subject)
    report({"retrying": count}, as_json, f"Records that the poster will try again: {count}.")


@audited_read(parked_app, "dismiss", FINANCE, needs_case=True)
async def parked_dismiss(
    settings: Settings,
    positions: Annotated[list[int], typer.Argument(metavar="POSITION...", min=1, max=2**53, help="From the list.")],
    reason: Why,
    log: Annotated[str, typer.Option(help="The log that they are in, as the list names it.")] = books_log.NAME,
    actor: As = None,
    as_json: AsJson = False,
) -> None:
    """Propose that records which can never be posted, such as forged ones, stop holding anything up."""
    require_reason(reason)
    action = dismissal_action(settings)
    async with open_executor(settings) as executor:
        proposer = await identity.authenticate_operator(executor.control, actor)
        dismissal = await build_dismissal(executor.books, positions, log)
        proposal = await executor.propose(proposer, action, dismissal, reason)
    identity.report_proposal(proposal.id, as_json, action.describe(dismissal), content=dismissal)


@audited_read(periods_app, "list", NOTHING_MASKED)
async def periods_list(settings: Settings, as_json: AsJson = False) -> None:
    """List the days that have partitions, and whether each is open, closed or archived."""
    async with books_database(settings, bulk=True) as books:
        periods = await list_periods(books)
    report({"periods": periods}, as_json, "\n".join(f"{each.day}  {each.state}" for each in periods) or "None yet.")


@audited_change(periods_app, "close")
async def periods_close(
    settings: Settings,
    day: Annotated[
        datetime | None, typer.Argument(formats=times.DAY_FORMATS, metavar="[DAY]", help="Otherwise yesterday.")
    ] = None,
    actor: As = None,
    as_json: AsJson = False,
) -> None:
    """Close every UTC day up to DAY (as 2031-12-31), once the poster has caught up. It cannot be undone."""
    through = day.date() if day else None
    await identity.record_action(settings, actor, OperatorRole.FINANCE, "books.close", str(through or "yesterday"), {})
    now_ms = await times.now_ms(settings)
    await require_sources_open(settings)
    async with books_database(settings, bulk=True) as books, open_logs(settings, bulk=True) as logs:
        closed = await close_periods(books, logs, now_ms, through)
    report({"closed_through": closed}, as_json, f"The books are closed through {closed}.")


@audited_change(periods_app, "archive")
async def periods_archive(
    settings: Settings,
    day: Annotated[
        datetime, typer.Argument(formats=times.DAY_FORMATS, metavar="DAY", help="A closed day, as 2031-12-31.")
    ],
    tablespace: Annotated[str | None, typer.Option(metavar="NAME", help="Where to move their files.")] = None,
    actor: As = None,
    as_json: AsJson = False,
) -> None:
    """Move the entries of every day up to DAY to the archive, where they can still be queried."""
    await identity.record_action(
        settings, actor, OperatorRole.FINANCE, "books.archive", str(day.date()), {"tablespace": tablespace}
    )
    async with books_database(settings, bulk=True) as books:
        days: list[date] = await archive_periods(books, day.date(), tablespace)
    report({"archived": days}, as_json, f"Archived: {', '.join(map(str, days)) or 'nothing new'}.")


def _trial_balance_text(found: TrialBalance) -> str:
    width = max((len(each.name) for each in found.accounts), default=0)
    totals: Counter[str] = Counter()
    lines = []
    for each in found.accounts:
        totals[each.currency] += each.balance
        lines.append(f"{each.name:<{width}}  {format_money(each.balance, each.currency):>22}")
    lines += [f"{'total':<{width}}  {format_money(total, currency):>22}" for currency, total in totals.items()]
    return "\n".join([*(lines or ["The ledger is empty."]), f"Records not posted yet: {found.unposted}"])
