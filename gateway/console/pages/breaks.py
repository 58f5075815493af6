"""Breaks: the list, one break, its owner, and the proposal that clears it."""

from gateway.backoffice import operator_actions
from gateway.books.breaks import register
from gateway.books.corrections.parsing import read_account
from gateway.books.corrections.proposals import propose_correction, require_reason, resolution
from gateway.books.ledger.rules.corrections import RESOLUTION
from gateway.books.settlement.reconciliation.mismatch_acceptance import ACCEPT, Acceptance, acceptance_of
from gateway.books.settlement.reconciliation.rules import line_name
from gateway.console.pages import entries
from gateway.console.pages.proposals import proposed
from gateway.console.request_context import FINANCE, PAGE_ROWS, Done, Route, View, Visit
from gateway.core.errors import Refusal
from gateway.events.approvals import Correction
from gateway.operators import proposals
from gateway.operators.proposals import Proposal


async def listed(visit: Visit) -> View:
    books, which = visit.backend.books_replica, visit.query.get("which", "open")
    found = await register.list_breaks(
        books,
        open_only=which != "all",
        owner=visit.operator.name if which == "mine" else None,
        after=int(visit.query.get("from", 0)),
        limit=PAGE_ROWS + 1,
    )
    rows, more = visit.paged(found, "/breaks", lambda each: each.number)
    totals = await register.totals(books, visit.now_ms, visit.backend.settings.breaks)
    return View("breaks.html", {"rows": rows, "more": more, "totals": totals, "which": which})


async def one(visit: Visit) -> View:
    control, found = visit.backend.control, await register.find_break(visit.backend.books, visit.subject)
    pending = [
        each for each in await proposals.newest(control, FINANCE, True, "~", 10 * PAGE_ROWS) if _clears(each, found)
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
    return View("break.html", values | {"accounts": entries.account_choices(visit), "rows": entries.ROWS})


def _clears(proposal: Proposal, found: register.Break) -> bool:
    if proposal.kind == ACCEPT.name:
        return line_name(proposal.read(Acceptance).accepts) == found.id
    clears = proposal.read(Correction).clears if proposal.kind == RESOLUTION else None
    return clears is not None and clears.number == found.number


async def _acceptance(visit: Visit) -> Acceptance:
    async with visit.backend.books.transaction() as connection:
        return await acceptance_of(connection, visit.subject)


async def accept(visit: Visit) -> Done:
    require_reason(reason := visit.field("why"))
    return proposed(visit, await visit.backend.desk.propose(visit.operator, ACCEPT, await _acceptance(visit), reason))


async def assign(visit: Visit) -> Done:
    backend, owner = visit.backend, visit.field("owner")
    await operator_actions.assign_break(backend.control, backend.books, visit.operator, visit.subject, owner)
    return Done(f"This break is now {owner}'s.")


async def resolve(visit: Visit) -> Done:
    backend, rest_to = visit.backend, visit.field("to")
    found = await register.find_break(backend.books, visit.subject)
    correction = resolution(
        found, entries.typed_lines(visit, found.currency), read_account(rest_to) if rest_to else None
    )
    made = propose_correction(
        backend.settings, backend.desk, visit.operator, RESOLUTION, correction, visit.field("reason")
    )
    return proposed(visit, await made)


ROUTES = [
    Route("GET", "/breaks", "breaks", FINANCE, listed),
    Route("GET", "/breaks/{id}", "break", FINANCE, one),
    Route("POST", "/breaks/{id}/assign", "assign_break", FINANCE, assign),
    Route("POST", "/breaks/{id}/accept", "accept_line", FINANCE, accept, elevated=True),
    Route("POST", "/breaks/{id}/resolve", "resolve_break", FINANCE, resolve, elevated=True),
]
