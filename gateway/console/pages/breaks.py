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


async def list_breaks(visit: RequestContext) -> PageView:
    books, which = visit.backend.books_replica, visit.query.get("which", "open")
    found = await register.list_breaks(
        books,
        open_only=which != "all",
        owner=visit.operator.name if which == "mine" else None,
        after=int(visit.query.get("from", 0)),
        limit=PAGE_ROWS + 1,
    )
    rows, more = visit.paged(found, "/breaks", lambda each: each.number)
    totals = await register.open_totals(books, visit.now_ms, visit.backend.settings.breaks)
    return PageView("breaks.html", {"rows": rows, "more": more, "totals": totals, "which": which})


async def show_break(visit: RequestContext) -> PageView:
    control, found = visit.backend.control, await register.find_break(visit.backend.books, visit.subject)
    pending = [
        each
        for each in await proposals.page_of_proposals(control, FINANCE, True, "~", 10 * PAGE_ROWS)
        if _clears(each, found)
    ]
    try:
        acceptance = await _acceptance(visit)
    except Refusal:
        acceptance = None
    values = {
        "it": found,
        "pending": pending,
        "acceptance": acceptance and ACCEPT.describe(acceptance),
        "team": await operator_actions.finance_team(control),
    }
    return PageView(
        "break.html", values | {"accounts": correction_form.account_choices(visit), "rows": correction_form.ROWS}
    )


def _clears(proposal: Proposal, found: register.Break) -> bool:
    if proposal.kind == ACCEPT.name:
        return line_name(proposal.read(MismatchAcceptance).accepts) == found.id
    clears = proposal.read(Correction).clears if proposal.kind == RESOLUTION else None
    return clears is not None and clears.number == found.number


async def _acceptance(visit: RequestContext) -> MismatchAcceptance:
    async with visit.backend.books.transaction() as connection:
        return await prepare_acceptance(connection, visit.subject)


async def accept(visit: RequestContext) -> Redirection:
    require_reason(reason := visit.field("why"))
    return redirect_to_proposal(
        visit, await visit.backend.executor.propose(visit.operator, ACCEPT, await _acceptance(visit), reason)
    )


async def assign(visit: RequestContext) -> Redirection:
    backend, owner = visit.backend, visit.field("owner")
    await operator_actions.assign_break(backend.control, backend.books, visit.operator, visit.subject, owner)
    return Redirection(f"This break is now {owner}'s.")


async def resolve(visit: RequestContext) -> Redirection:
    backend, rest_to = visit.backend, visit.field("to")
    found = await register.find_break(backend.books, visit.subject)
    correction = break_resolution(
        found, correction_form.typed_lines(visit, found.currency), parse_account(rest_to) if rest_to else None
    )
    made = propose_correction(
        backend.settings, backend.executor, visit.operator, RESOLUTION, correction, visit.field("reason")
    )
    return redirect_to_proposal(visit, await made)


ROUTES = [
    ConsoleRoute("GET", "/breaks", "breaks", FINANCE, list_breaks),
    ConsoleRoute("GET", "/breaks/{id}", "break", FINANCE, show_break),
    ConsoleRoute("POST", "/breaks/{id}/assign", "assign_break", FINANCE, assign),
    ConsoleRoute("POST", "/breaks/{id}/accept", "accept_line", FINANCE, accept, elevated=True),
    ConsoleRoute("POST", "/breaks/{id}/resolve", "resolve_break", FINANCE, resolve, elevated=True),
]
