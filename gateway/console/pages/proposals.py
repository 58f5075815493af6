"""Proposals: those that wait, making one, and deciding one."""

import msgspec

from gateway.backoffice import operator_actions
from gateway.backoffice.proposal_kinds import kinds
from gateway.books.corrections.parsing import read_amount, read_currency
from gateway.books.corrections.proposals import cash_correction, propose_correction
from gateway.books.ledger.rules import corrections
from gateway.books.payouts import accounts
from gateway.books.payouts.bank_account import parse_account
from gateway.console.pages import entries
from gateway.console.request_context import ANYONE, FINANCE, PAGE_ROWS, Done, Route, View, Visit, panel
from gateway.core.errors import Mistyped, Refusal
from gateway.events.approvals import Correction
from gateway.merchants.onboarding import find_merchant
from gateway.operators import proposals
from gateway.operators.proposals import Proposal
from gateway.payments.routing.registry import Activation, activation_kind


def proposed(visit: Visit, proposal: Proposal) -> Done:
    return Done(
        "Proposed. Send this page's address to whoever will approve it.", visit.url("/proposals/{id}", proposal.id)
    )


async def listed(visit: Visit) -> View:
    pending, before = "decided" not in visit.query, visit.query.get("from", "~")
    found = await proposals.newest(visit.backend.control, visit.operator.roles, pending, before, PAGE_ROWS + 1)
    rows, more = visit.paged(found, "/proposals", lambda each: each.id)
    return View("proposals.html", {"rows": rows, "more": more, "pending": pending})


async def _find(visit: Visit) -> Proposal:
    async with visit.backend.control.connection() as connection:
        proposal = await proposals.find(connection, visit.subject)
    visit.operator.require(proposal.role)
    return proposal


async def one(visit: Visit) -> View:
    backend, proposal = visit.backend, await _find(visit)
    kind, is_money = proposals.kind_for(proposal, kinds(backend.settings)), operator_actions.concerns_money(proposal)
    has_effect = is_money and proposal.status == "approved"
    values = {
        "it": proposal,
        "readable": not is_money or visit.elevation is not None,
        "words": kind.describe(proposal) if kind.describe else msgspec.json.format(proposal.content),
        "effect": await panel("the books' store", operator_actions.effect_in(backend.books, proposal))
        if has_effect
        else None,
        "activation": proposal.read(Activation) if kind.name == activation_kind(backend.providers).name else None,
    }
    return View("proposal.html", values)


async def approve(visit: Visit) -> View | Done:
    if operator_actions.concerns_money(proposal := await _find(visit)) and visit.elevation is None:
        raise Refusal(None, "Elevate first, so that you can read what you are approving.", status=403)
    _, effect = await operator_actions.approve(visit.backend.settings, visit.backend.control, visit.operator, proposal)
    return View("approved.html", {"effect": effect}) if effect.values else Done("Approved, and carried out.")


async def reject(visit: Visit) -> Done:
    await proposals.reject(visit.backend.control, visit.operator, visit.subject, visit.field("reason"))
    return Done("Rejected.")


async def forms(visit: Visit) -> View:
    values = {"which": visit.query.get("which", "adjustment"), "cash_kinds": corrections.CASH_KINDS}
    return View("propose.html", values | {"accounts": entries.account_choices(visit), "rows": entries.ROWS})


async def correct(visit: Visit) -> Done:
    backend, kind, currency = visit.backend, visit.field("kind"), read_currency(visit.field("currency"))
    if kind in corrections.CASH_KINDS:
        correction = cash_correction(kind, currency, read_amount(visit.field("amount"), currency))
    else:
        kind, correction = corrections.ADJUSTMENT, Correction(currency, entries.typed_lines(visit, currency))
    made = propose_correction(backend.settings, backend.desk, visit.operator, kind, correction, visit.field("reason"))
    return proposed(visit, await made)


async def set_account(visit: Visit) -> Done:
    desk, field = visit.backend.desk, visit.field
    try:
        given = parse_account(
            field("holder"),
            iban=field("iban"),
            number=field("number"),
            bic=field("bic"),
            clearing=field("clearing"),
            not_a_card=bool(field("not_a_card")),
        )
    except ValueError as error:
        raise Mistyped(str(error)) from None
    change = await accounts.change_for(desk.books, await find_merchant(desk.control, field("merchant")), given)
    return proposed(visit, await desk.propose(visit.operator, accounts.SET_ACCOUNT, change, field("reason")))


ROUTES = [
    Route("GET", "/proposals", "proposals", ANYONE, listed),
    Route("GET", "/proposals/new", "proposal_form", FINANCE, forms),
    Route("POST", "/proposals/correction", "propose_correction", FINANCE, correct, elevated=True),
    Route("POST", "/proposals/account", "propose_account", FINANCE, set_account, elevated=True),
    Route("GET", "/proposals/{id}", "proposal", ANYONE, one),
    Route("POST", "/proposals/{id}/approve", "approve", ANYONE, approve),
    Route("POST", "/proposals/{id}/reject", "reject", ANYONE, reject),
]
