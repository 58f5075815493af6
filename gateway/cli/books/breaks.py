"""`tillgate breaks`: listing what reconciliation could not explain, assigning it, and proposing its resolution."""

from typing import Annotated

import typer
from msgspec.structs import asdict

from gateway.backoffice import operator_actions
from gateway.books.approvals.executor import open_executor
from gateway.books.breaks import register
from gateway.books.breaks.register import Break
from gateway.books.corrections.parsing import parse_account, parse_lines
from gateway.books.corrections.proposals import break_resolution, require_reason
from gateway.books.ledger.rules.corrections import RESOLUTION
from gateway.books.settlement.reconciliation.mismatch_acceptance import ACCEPT, prepare_acceptance
from gateway.cli import identity, times
from gateway.cli.arguments import Limit
from gateway.cli.audited_reads import FINANCE, audited_read
from gateway.cli.books import corrections
from gateway.cli.books.corrections import Credits, Debits, Why
from gateway.cli.identity import As, audited_change
from gateway.cli.shell import UNUSABLE, AsJson, fail, group, report
from gateway.core.clock import iso
from gateway.core.money import format_money
from gateway.core.settings import Breaks, Settings
from gateway.storage.stores import books_database, control_database

app = group()
commands = group("Amounts that a provider or the bank reports, and the books cannot explain.", under=app, name="breaks")

BreakId = Annotated[str, typer.Argument(metavar="BREAK", parser=str.strip, help="An id from the list.")]


def _as_json(found: Break, now_ms: int, limits: Breaks) -> dict[str, object]:
    return asdict(found) | {"age_ms": found.age_ms(now_ms), "overdue": found.is_overdue(now_ms, limits)}


def _status_text(found: Break, now_ms: int, limits: Breaks) -> str:
    if (age_ms := found.age_ms(now_ms)) is None:
        return found.state
    return f"{'OVERDUE' if found.is_overdue(now_ms, limits) else 'open'} {age_ms // 3_600_000}h"


@audited_read(commands, "list", FINANCE)
async def list_breaks(
    settings: Settings,
    everything: Annotated[bool, typer.Option("--all", help="Those that are resolved or withdrawn, too.")] = False,
    owner: Annotated[str | None, typer.Option(metavar="NAME", help="Only this owner's.")] = None,
    limit: Limit = register.PAGE_BREAKS,
    after: Annotated[int, typer.Option(min=0, max=2**62, metavar="N", help="Where the page before ended.")] = 0,
    as_json: AsJson = False,
) -> None:
    """List the open breaks, oldest first, and their totals."""
    now_ms, owner = await times.now_ms(settings), owner and owner.strip().lower()
    async with books_database(settings, bulk=True) as books:
        found = await register.list_breaks(books, open_only=not everything, owner=owner, after=after, limit=limit + 1)
        totals = await register.open_totals(books, now_ms, settings.breaks)
    page, more = found[:limit], found[limit - 1].number if len(found) > limit else None
    width = max((len(each.id) for each in page), default=0)
    lines = [
        f"{each.id:<{width}}  {format_money(each.amount, each.currency):>16}  "
        f"{_status_text(each, now_ms, settings.breaks):<12}  {each.owner:<10}  "
        f"{each.provider or each.origin}: {each.cause}"
        for each in page
    ] or ["None."]
    lines += [f"There are more. Add --after {more}"] if more else []
    lines += [
        f"Open in all: {each.count}, worth {format_money(each.value, each.currency)}. Overdue: {each.overdue}."
        for each in totals
    ]
    described = [_as_json(each, now_ms, settings.breaks) for each in page]
    report({"breaks": described, "next": more, "totals": totals}, as_json, "\n".join(lines))


@audited_read(commands, "show", FINANCE)
async def show(settings: Settings, break_id: BreakId, as_json: AsJson = False) -> None:
    """Show one break, with its cause and its line."""
    now_ms = await times.now_ms(settings)
    async with books_database(settings) as books:
        found = await register.find_break(books, break_id)
    direction = "none" if not found.amount else "in" if found.amount > 0 else "out"
    fields = {
        "id": found.id,
        "state": _status_text(found, now_ms, settings.breaks),
        "amount": f"{format_money(found.amount, found.currency)} (money moved: {direction})",
        **{name: getattr(found, name) for name in ("owner", "origin", "provider", "about", "cause", "line")},
        "opened": iso(found.opened_ms),
        "resolved by": found.resolved_by,
        "withdrawn": found.withdrawn_ms and iso(found.withdrawn_ms),
    }
    text = "\n".join(f"{name:<12} {value}" for name, value in fields.items() if value)
    report(_as_json(found, now_ms, settings.breaks), as_json, text)


@audited_change(commands, "assign")
async def assign(
    settings: Settings,
    break_id: BreakId,
    owner: Annotated[str, typer.Argument(metavar="NAME", help="An operator who has the finance role.")],
    actor: As = None,
    as_json: AsJson = False,
) -> None:
    """Give an open break to an operator."""
    owner = owner.strip().lower()
    async with control_database(settings) as control, books_database(settings, bulk=True) as books:
        await operator_actions.assign_break(
            control, books, await identity.optional_operator(settings, control, actor), break_id, owner
        )
    report({"id": break_id, "owner": owner}, as_json, f"{break_id} is now {owner}'s.")


@audited_read(commands, "resolve", FINANCE, needs_case=True)
async def resolve(
    settings: Settings,
    break_id: BreakId,
    reason: Why,
    to: Annotated[str | None, typer.Option(metavar="ACCOUNT", help="Takes all that the other lines leave.")] = None,
    debits: Debits = None,
    credited: Credits = None,
    actor: As = None,
    as_json: AsJson = False,
) -> None:
    """Propose the correcting transaction that clears a break. The break account's own entry is added for you."""
    async with books_database(settings) as books:
        (found := await register.find_break(books, break_id)).require_open()
    lines = parse_lines(debits, credited, found.currency)
    if found.amount and not (to or lines):
        fail("Say where the amount belongs, as in --to provider_cost:PROVIDER or --to bank_charges.", UNUSABLE)
    correction = break_resolution(found, lines, parse_account(to) if to else None)
    await corrections.propose(settings, RESOLUTION, correction, reason, actor, as_json)


@audited_read(commands, "accept", FINANCE, needs_case=True)
async def accept(settings: Settings, break_id: BreakId, reason: Why, actor: As = None, as_json: AsJson = False) -> None:
    """Propose that a line for another amount settles its item after all. The difference goes to the provider's cost."""
    require_reason(reason)
    async with open_executor(settings) as executor:
        proposer = await identity.authenticate_operator(executor.control, actor)
        async with executor.books.connection() as connection:
            terms = await prepare_acceptance(connection, break_id)
        proposal = await executor.propose(proposer, ACCEPT, terms, reason)
    identity.report_proposal(proposal.id, as_json, ACCEPT.describe(terms), content=terms)
