"""The commands of `tillgate collections` that show convergence, and the one that clears a doubt."""

from datetime import datetime
from functools import partial
from typing import Annotated

import typer
from rich.console import Group
from rich.table import Column, Table

from gateway.cli import identity, times
from gateway.cli.audited_reads import NOTHING_MASKED, SUPPORT, audited_read
from gateway.cli.collections.formatting import Account, account_id
from gateway.cli.shell import AsJson, group, report
from gateway.collections.convergence import breaks, clearances, queries, views
from gateway.collections.convergence.bodies import validate_text
from gateway.collections.convergence.delay import CANDIDATE_HOURS, DelayReport, Percentiles
from gateway.collections.convergence.knowledge import Flag
from gateway.collections.convergence.store import ConvergenceStore
from gateway.core.clock import parse_duration_ms
from gateway.core.settings import Settings, required
from gateway.operators import audit_trail
from gateway.operators.operator import OperatorRole
from gateway.storage.stores import collections_database, control_database

app = group()

_UNITS_MS = (("d", 86_400_000), ("h", 3_600_000), ("m", 60_000), ("s", 1_000))


@audited_read(app, "periods", SUPPORT)
async def periods(settings: Settings, account: Account, as_json: AsJson = False) -> None:
    """Show an account's periods: their attempts, grace, what may be done, and what was done."""
    account = account_id(account)
    policy, clock = queries.policy_of(required(settings.collections, "collections")), await times.clock(settings)
    async with collections_database(settings, bulk=True) as database, breaks.open_books(settings) as books:
        evidence = await breaks.read_evidence(database, books, [account])
        found = await views.period_views(database, policy, clock, evidence, account)
        chase = (await views.chase_views(database, [account], clock.now_ms(), evidence))[account]
    text = "\n\n".join(map(_period_text, found)) or f"{account} has no due date and no payment attempt."
    verdict = "yes" if chase.permitted else f"no. {chase.message}"
    report({"periods": found}, as_json, f"{text}\n\nMay be chased: {verdict}")


@audited_read(app, "clear", SUPPORT, needs_case=True)
async def clear(
    settings: Settings,
    attempt: Annotated[str, typer.Argument(metavar="ATTEMPT", help="The failed attempt's id.")],
    reason: identity.Reason,
    doubt: Annotated[
        list[str] | None,
        typer.Option(metavar="TEXT", help="A doubt that you looked into. Name each; with none, they are listed."),
    ] = None,
    actor: identity.As = None,
    as_json: AsJson = False,
) -> None:
    """Record that a failed attempt is unpaid in spite of later word of its money, so that it may be chased."""
    attempt, reason = validate_text("attemptId", attempt), validate_text("reason", audit_trail.clean_reason(reason))
    policy, clock = queries.policy_of(required(settings.collections, "collections")), await times.clock(settings)
    async with (
        control_database(settings) as control,
        collections_database(settings) as database,
        breaks.open_books(settings) as books,
    ):
        operator = await identity.authenticate_operator(control, actor)
        operator.require(OperatorRole.SUPPORT)
        is_new = await clearances.clear(
            ConvergenceStore(database, clock, policy),
            attempt,
            set(doubt or ()),
            operator.name,
            reason,
            partial(breaks.read_evidence, database, books),
            partial(identity.record_action, settings, actor, OperatorRole.SUPPORT, clearances.TRAIL_ACTION, attempt),
        )
        shown = views.attempt_view(await clearances.read_attempt(database, attempt), clock.now_ms())
    report(shown, as_json, f"{attempt} is cleared." if is_new else f"{attempt} was cleared already.")


@audited_read(app, "flagged", SUPPORT)
async def flagged(
    settings: Settings,
    flag: Annotated[Flag | None, typer.Option(case_sensitive=False, help="Only those with this flag.")] = None,
    as_json: AsJson = False,
) -> None:
    """List the payment attempts whose signals came late, out of order, or in contradiction."""
    now_ms, after = await times.now_ms(settings), ""
    found: list[views.AttemptView] = []
    async with collections_database(settings, bulk=True) as database:
        while page := await queries.flagged_attempts(database, flag, after, queries.PAGE_ATTEMPTS):
            found += [views.attempt_view(each.attempt, now_ms) for each in page]
            after = page[-1].attempt.id
    lines = [f"{each.account_id or '(no account)'}  {each.period or ''}  {_attempt_text(each)}" for each in found]
    report({"attempts": found}, as_json, "\n".join(lines) or "No attempt is flagged.")


@audited_read(app, "delay", NOTHING_MASKED)
async def delay(
    settings: Settings,
    candidate: Annotated[
        list[str] | None, typer.Option(metavar="DURATION,...", help="Values of D to try, as in 90m,12h,2d.")
    ] = None,
    since: Annotated[
        datetime | None,
        typer.Option(formats=times.DAY_FORMATS, metavar="DAY", help="Only attempts from this UTC day on."),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Report how long attempts take to converge, and what share each D would have left Indeterminate."""
    tried_ms = [parse_duration_ms(word) for given in candidate or () for word in given.split(",")]
    deadline_ms = queries.policy_of(required(settings.collections, "collections")).deadline_ms
    tried_ms = [*(tried_ms or (hours * 3_600_000 for hours in CANDIDATE_HOURS)), deadline_ms]
    since_ms = times.utc_ms(since) if since else 0
    now_ms = await times.now_ms(settings)
    async with collections_database(settings, bulk=True) as database:
        found = await queries.delay_report(database, tried_ms, now_ms, since_ms)
    report(found, as_json, _delay_text(found, deadline_ms) if found.attempts else "There are no attempts to report on.")


def _attempt_text(attempt: views.AttemptView) -> str:
    remarks = [f"outcome {attempt.outcome or 'not known'}", *attempt.flags]
    return f"{attempt.attempt_id}  {attempt.state}  attempted {attempt.attempted_at}; {', '.join(remarks)}"


def _period_text(period: views.PeriodView) -> str:
    lines = [f"{period.period}  {period.state}"]
    if period.due_at:
        lines.append(f"  due {period.due_at}, with contractual grace until {period.contractual_grace_expires_at}")
        lines.append(f"  effective grace until {period.grace_expires_at or 'a time not known yet'}")
    for attempt in period.attempts:
        lines += [f"  {_attempt_text(attempt)}", *(f"    {step.at}  {step.state}" for step in attempt.history)]
    for taken in sorted([*period.actions, *period.inactivity_signals], key=lambda each: each.at):
        lines.append(f"  {taken.at}  {taken.action or 'Inactivity signal'} ({taken.id}), while {taken.state}")
        lines += [f"    corrected {each.at}: {each.attempt_id} is {each.state}" for each in taken.corrections]
    permitted = [action for action in period.permitted_actions if action not in period.refusals]
    lines.append(f"  permitted now: {', '.join(permitted) or 'nothing'}")
    return "\n".join([*lines, *dict.fromkeys(f"  {each.message}" for each in period.refusals.values())])


def _delay_text(found: DelayReport, deadline_ms: int) -> Group:
    spreads = _table("", "attempts", "p50", "p90", "p95", "p99", "max")
    spreads.add_row("until converged", *_cells(found.delay))
    spreads.add_row("until both signals", *_cells(found.full_delay))
    spreads.add_row("grace that would be lost", *_cells(found.grace_lost))
    candidates = _table("D", "Indeterminate", "share", "undecided", "grace lost, p50", "p95")
    for each in found.candidates:
        name = _span(each.deadline_ms) + (" (in force)" if each.deadline_ms == deadline_ms else "")
        share = "-" if each.indeterminate_share is None else f"{each.indeterminate_share:.2%}"
        lost = _span(each.grace_lost.p50_ms), _span(each.grace_lost.p95_ms)
        candidates.add_row(name, str(each.indeterminate), share, str(each.undecided), *lost)
    states = ", ".join(f"{count} {state}" for state, count in found.states.items() if count)
    wholly = f"Attempts that would have had no grace left: {found.grace_wholly_lost}"
    return Group(f"Attempts: {found.attempts} ({states})", "", spreads, wholly, "", candidates)


def _table(first: str, *figures: str) -> Table:
    return Table(first, *(Column(each, justify="right") for each in figures), box=None, pad_edge=False)


def _cells(spread: Percentiles) -> list[str]:
    return [str(spread.count), *map(_span, (spread.p50_ms, spread.p90_ms, spread.p95_ms, spread.p99_ms, spread.max_ms))]


def _span(span_ms: int | None) -> str:
    """In its two largest units, as in `1d 12h`."""
    if span_ms is None:
        return "-"
    parts: list[str] = []
    for unit, unit_ms in _UNITS_MS:
        count, span_ms = divmod(span_ms, unit_ms)
        if count or parts:
            parts.append(f"{count}{unit}" if count else "")
    return " ".join(parts[:2]).strip() or (f"{span_ms}ms" if span_ms else "0")
