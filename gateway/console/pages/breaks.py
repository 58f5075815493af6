"""Breaks: the list, one break, its owner, and the proposal that clears it."""

from gateway.backoffice import operator_actions
from gateway.books.breaks import register
from gateway.books.corrections.parsing import parse_account
from gateway.books.corrections.proposals import break_resolution, propose_correction, require_reason
from gateway.books.ledger.rules.corrections import RESOLUTION
from gateway.books.settlement.reconciliation.mismatch_acceptance import ACCEPT, MismatchAcceptance, prepare_acceptance
from gateway.books.settlement.reconciliation.rules import line_name
from gateway.console.pages import correction_form
from gateway.console.pages.proposals import redirect_to_proposal
from gateway.console.request_context import FINANCE, PAGE_ROWS, ConsoleRoute, PageView, Redirection, RequestContext
from gateway.core.errors import Refusal
from gateway.events.approvals import Correction
from gateway.operators import proposals
from gateway.operators.proposals import Proposal


async def list_breaks(ctx: RequestContext) -> PageView:
    books, which = ctx.backend.books_replica, ctx.query.get("which", "open")
    found = await register.list_breaks(
        books,
        open_only=which != "all",
        owner=ctx.operator.name if which == "mine" else None,
        after=int(ctx.query.get("from", 0)),
        limit=PAGE_ROWS + 1,
    )
    rows, more = ctx.paged(found, "/breaks", lambda each: each.number)
    totals = await register.open_totals(books, ctx.now_ms, ctx.backend.settings.breaks)
    return PageView("breaks.html", {"rows": rows, "more": more, "totals": totals, "which": which})


async def show_break(ctx: RequestContext) -> PageView:
    control, found = ctx.backend.control, await register.find_break(ctx.backend.books, ctx.subject)
    pending = [
        each
        for each in await proposals.page_of_proposals(control, FINANCE, True, "~", 10 * PAGE_ROWS)
        if _clears(each, found)
    ]
    try:
        acceptance = await _acceptance(ctx)
    except Refusal:
        acceptance = None
    values = {
        "it": found,
        "pending": pending,
        "acceptance": acceptance and ACCEPT.describe(acceptance),
        "team": await operator_actions.finance_team(control),
    }
    return PageView(
        "break.html", values | {"accounts": correction_form.account_choices(ctx), "rows": correction_form.ROWS}
    )


def _clears(proposal: Proposal, found: register.Break) -> bool:
    if proposal.kind == ACCEPT.name:
        return line_name(proposal.read(MismatchAcceptance).accepts) == found.id
    clears = proposal.read(Correction).clears if proposal.kind == RESOLUTION else None
    return clears is not None and clears.number == found.number


async def _acceptance(ctx: RequestContext) -> MismatchAcceptance:
    async with ctx.backend.books.transaction() as connection:
        return await prepare_acceptance(connection, ctx.subject)


async def accept(ctx: RequestContext) -> Redirection:
    require_reason(reason := ctx.field("why"))
    return redirect_to_proposal(
        ctx, await ctx.backend.executor.propose(ctx.operator, ACCEPT, await _acceptance(ctx), reason)
    )


async def assign(ctx: RequestContext) -> Redirection:
    backend, owner = ctx.backend, ctx.field("owner")
    await operator_actions.assign_break(backend.control, backend.books, ctx.operator, ctx.subject, owner)
    return Redirection(f"This break is now {owner}'s.")


async def resolve(ctx: RequestContext) -> Redirection:
    backend, rest_to = ctx.backend, ctx.field("to")
    found = await register.find_break(backend.books, ctx.subject)
    correction = break_resolution(
        found, correction_form.typed_lines(ctx, found.currency), parse_account(rest_to) if rest_to else None
    )
    made = propose_correction(
        backend.settings, backend.executor, ctx.operator, RESOLUTION, correction, ctx.field("reason")
    )
    return redirect_to_proposal(ctx, await made)


ROUTES = [
    ConsoleRoute("GET", "/breaks", "breaks", FINANCE, list_breaks),
    ConsoleRoute("GET", "/breaks/{id}", "break", FINANCE, show_break),
    ConsoleRoute("POST", "/breaks/{id}/assign", "assign_break", FINANCE, assign),
    ConsoleRoute("POST", "/breaks/{id}/accept", "accept_line", FINANCE, accept, elevated=True),
    ConsoleRoute("POST", "/breaks/{id}/resolve", "resolve_break", FINANCE, resolve, elevated=True),
]
