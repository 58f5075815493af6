"""Breaks: the list, one break, its owner, and the proposal that clears it."""

from gateway.books.breaks import register
from gateway.books.corrections.proposing import propose_correction, resolution
from gateway.books.corrections.typed import read_account
from gateway.books.ledger.correcting import RESOLUTION
from gateway.console.pages import entries
from gateway.console.pages.proposals import proposed
from gateway.console.visit import FINANCE, PAGE_ROWS, Done, Route, View, Visit
from gateway.events.approvals import Correction
from gateway.office import deeds
from gateway.operators import proposals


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
    totals = await register.totals(books, visit.now_ms)
    return View("breaks.html", {"rows": rows, "more": more, "totals": totals, "which": which})


async def one(visit: Visit) -> View:
    control, found = visit.backend.control, await register.find_break(visit.backend.books, visit.subject)
    pending = [
        each
        for each in await proposals.newest(control, FINANCE, True, "~", 10 * PAGE_ROWS)
        if each.kind == RESOLUTION and (clears := each.read(Correction).clears) and clears.number == found.number
    ]
    values = {"it": found, "pending": pending, "team": await deeds.finance_team(control)}
    return View("break.html", values | {"accounts": entries.account_choices(visit), "rows": entries.ROWS})


async def assign(visit: Visit) -> Done:
    backend, owner = visit.backend, visit.field("owner")
    await deeds.assign_break(backend.control, backend.books, visit.operator, visit.subject, owner)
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
    Route("POST", "/breaks/{id}/resolve", "resolve_break", FINANCE, resolve, elevated=True),
]
