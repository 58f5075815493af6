"""`tillgate payouts`: running, listing and recalling payouts, and reviewing those that are held."""

from collections.abc import Sequence
from typing import Annotated

import typer

from gateway.backoffice import operator_actions
from gateway.books.approvals.executor import open_executor
from gateway.books.payouts import operator_queries
from gateway.books.payouts.operator_queries import PayoutSummary, SummaryStatus
from gateway.books.payouts.screening import review_queue as review
from gateway.books.payouts.screening.holds import describe_grounds
from gateway.books.payouts.sending import outbox, recall
from gateway.cli import identity, times
from gateway.cli.arguments import Limit
from gateway.cli.audited_reads import FINANCE, audited_read
from gateway.cli.books.unproved import fail_unproved
from gateway.cli.identity import As, Reason, audited_change
from gateway.cli.shell import AsJson, group, report
from gateway.core.clock import iso
from gateway.core.money import format_money
from gateway.core.settings import Settings, required
from gateway.operators.operator import OperatorRole
from gateway.storage.stores import books_database, control_database

MAX_SHOWN = 50  # rows of a run's report. The JSON has them all

app = group()
commands = group("Pay merchants, and review the payouts that are held.", under=app, name="payouts")

PayoutId = Annotated[str, typer.Argument(metavar="PAYOUT", parser=str.strip, help="The payout's id.")]

_NONE_DUE = "No new payouts. A balance is paid once in a period, when it has been deposited and its hold is over."
_SKIPS = {
    "parked_record": "a parked record may change its balance. See `tillgate books parked list`",
    "no_account": "it has no settlement account. See `tillgate settlement-account set`",
    "untrusted_account": "the approval of its settlement account cannot be verified. Run `tillgate audit`",
    "unexplained_debit": "the bank may have paid it this money already. See `tillgate breaks list`",
    "restore": "a restore lost something that bears on it. See `tillgate breaks list`",
    "cash": "its balance grew beyond the cash that was proved. Run this again",
}


@audited_read(commands, "run", FINANCE)
async def run(settings: Settings, actor: As = None, as_json: AsJson = False) -> None:
    """Pay every balance that is due. Does nothing, and exits with 1, unless the books are proved."""
    from gateway.books.payouts.run import BooksNotProved, run_payouts  # loads the screening and XML libraries

    await identity.record_action(settings, actor, OperatorRole.FINANCE, "payouts.run", "payouts", {})
    try:
        result = await run_payouts(settings)
    except BooksNotProved as refusal:
        if as_json:
            report({"payouts": [], "reasons": refusal.reasons}, as_json, "")
        fail_unproved(settings, "nothing was paid", refusal.reasons)
    held = sum(each.status == "held" for each in result.payouts)
    lines = [
        *(_rows(result.payouts[:MAX_SHOWN]) or [_NONE_DUE]),
        *([f"and {len(result.payouts) - MAX_SHOWN} more"] if len(result.payouts) > MAX_SHOWN else []),
        *(f"Swept {each}." for each in result.sweeps),
        *(f"Sent {each} to the bank." for each in result.files),
        *([f"Held for review: {held}. See `tillgate payouts review`."] if held else []),
        *(f"Not paid in {s.currency.upper()}: {s.merchant}, as {_SKIPS[s.cause]}." for s in result.skipped[:MAX_SHOWN]),
        *([f"and {len(result.skipped) - MAX_SHOWN} more"] if len(result.skipped) > MAX_SHOWN else []),
    ]
    report(result, as_json, "\n".join(lines))


@audited_read(commands, "list", FINANCE)
async def list_payouts(
    settings: Settings,
    merchant: Annotated[str | None, typer.Option(metavar="ID", help="Only this merchant's.")] = None,
    status: Annotated[
        SummaryStatus | None, typer.Option(case_sensitive=False, help="Only those with this status.")
    ] = None,
    before: Annotated[str | None, typer.Option(metavar="PAYOUT", help="Only those older than this one.")] = None,
    limit: Limit = 50,
    as_json: AsJson = False,
) -> None:
    """List payouts, newest first."""
    async with books_database(settings, bulk=True) as books:
        found = await operator_queries.list_payouts(books, limit, merchant and merchant.strip(), status, before)
    report({"payouts": found}, as_json, "\n".join(_rows(found)) or "None.")


@audited_read(commands, "show", FINANCE)
async def show(
    settings: Settings,
    payout: Annotated[str, typer.Argument(metavar="PAYOUT", help="Its id, or the key by which the bank knows it.")],
    as_json: AsJson = False,
) -> None:
    """Show one payout, and all that has happened to it."""
    async with books_database(settings, bulk=True) as books:
        history = await operator_queries.payout_history(books, payout.strip())
    it, summary = history.payout, history.summary
    facts = {
        "id": it.id,
        "merchant": it.merchant,
        "amount": format_money(it.amount, it.currency),
        "status": summary.status,
        "period": it.period,
        "to": it.destination,
        "key": it.key,
        "file": summary.file and outbox.file_name(summary.file),
        "reason": f"{it.failure_code} {it.failure_reason}".strip(),
        "rejected": None if history.late_rejection is None else f"after it was paid. {history.late_rejection}",
    }
    events = [(each.at_ms, each.change) for each in history.changes]
    for hold in history.holds:
        events.append((hold.since_ms, f"held (owner {hold.owner}): {describe_grounds(hold.grounds)}"))
        events += [(hold.closed_ms, f"hold {hold.outcome}")] if hold.closed_ms else []
    lines = [f"{name:<9} {value}" for name, value in facts.items() if value]
    timeline = [f"{iso(at_ms)}  {what}" for at_ms, what in sorted(events, key=lambda each: each[0])]
    report(history, as_json, "\n".join([*lines, "", *timeline]))


@audited_read(commands, "review", FINANCE, unmasked="unlisted")
async def review_queue(settings: Settings, limit: Limit = 1_000, as_json: AsJson = False) -> None:
    """List the payouts that are held, oldest first, each with its owner, its age and the cause."""
    async with books_database(settings, bulk=True) as books:
        now_ms, holds = await times.now_ms(settings), await review.list_open_holds(books, limit=limit)
        more = max(0, await review.count_open_holds(books) - limit)
    rows, lines = [], []
    for each in holds:
        it, age_ms = each.payout, max(0, now_ms - each.since_ms)
        overdue = age_ms >= review.OVERDUE_MS
        rows.append(
            {"id": it.id, "merchant": it.merchant, "amount": it.amount, "currency": it.currency, "owner": each.owner}
            | {"age_s": age_ms // 1_000, "overdue": overdue, "cause": each.grounds.cause}
            | {"matches": each.grounds.matches}
        )
        lines += [
            f"{it.id}  {it.merchant}  {format_money(it.amount, it.currency)}",
            f"  with {each.owner}, held for {age_ms // 3_600_000} h{', OVERDUE' if overdue else ''}",
            f"  {describe_grounds(each.grounds)}",
        ]
    lines += [f"Held and not listed: {more}. Give a larger --limit."] if more else []
    report({"held": rows, "unlisted": more}, as_json, "\n".join(lines) or "No payout is held.")


@audited_change(commands, "assign")
async def assign(
    settings: Settings,
    payout: PayoutId,
    owner: Annotated[str, typer.Argument(metavar="NAME", help="An operator who has the finance role.")],
    actor: As = None,
    as_json: AsJson = False,
) -> None:
    """Make a finance operator the owner of a held payout."""
    owner = owner.strip().lower()
    async with control_database(settings) as control, books_database(settings) as books:
        await operator_actions.assign_payout(
            control, books, await identity.optional_operator(settings, control, actor), payout, owner
        )
    report({"id": payout, "owner": owner}, as_json, f"{payout} is now with {owner}.")


@audited_read(commands, "release", FINANCE, needs_case=True)
async def release(
    settings: Settings,
    payout: PayoutId,
    reason: Reason = "",
    lasting: Annotated[
        bool, typer.Option("--and-later", help="The matches are false: let later payouts to this account pass them.")
    ] = False,
    actor: As = None,
    as_json: AsJson = False,
) -> None:
    """Propose that a held payout be sent. A second finance operator must approve."""
    async with open_executor(settings) as executor:
        proposer = await identity.authenticate_operator(executor.control, actor)
        content = await review.build_release(executor.books, payout, lasting=lasting)
        proposal = await executor.propose(proposer, review.RELEASE, content, reason)
    identity.report_proposal(proposal.id, as_json, review.RELEASE.describe(content))


@audited_read(commands, "cancel", FINANCE, needs_case=True)
async def cancel(
    settings: Settings, payout: PayoutId, reason: Reason = "", actor: As = None, as_json: AsJson = False
) -> None:
    """Cancel a held payout, which puts its amount back in the merchant's balance."""
    async with control_database(settings) as control, books_database(settings, bulk=True) as books:
        who, now_ms = await identity.optional_operator(settings, control, actor), await times.now_ms(settings)
        it = await operator_actions.cancel_payout(control, books, who, payout, reason, now_ms)
        summary = (await operator_queries.payout_history(books, payout)).summary
    report(summary, as_json, f"Canceled {it.id}. {format_money(it.amount, it.currency)} goes back to {it.merchant}.")


@audited_read(commands, "recall", FINANCE, needs_case=True)
async def recall_file(
    settings: Settings,
    file: Annotated[str, typer.Argument(metavar="FILE", help="The instruction file's id, as `payouts show` gives it.")],
    reason: Reason = "",
    actor: As = None,
    as_json: AsJson = False,
) -> None:
    """Propose to fail the payouts of a file that the bank will never act on. A second finance operator must approve."""
    async with open_executor(settings) as executor:
        proposer = await identity.authenticate_operator(executor.control, actor)
        content = await recall.build_recall(executor.books, required(settings.bank, "bank"), file)
        proposal = await executor.propose(proposer, recall.RECALL, content, reason)
    identity.report_proposal(proposal.id, as_json, recall.RECALL.describe(content))


def _rows(payouts: Sequence[PayoutSummary]) -> list[str]:
    """Not a table, which would cut the ids or the amounts short on a narrow terminal."""
    return [
        f"{each.id}  {each.merchant}  {each.period}  {each.status:<8}  {format_money(each.amount, each.currency):>16}"
        for each in payouts
    ]
