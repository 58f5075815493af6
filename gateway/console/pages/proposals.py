"""Proposals: listing, making, approving and rejecting them."""

import msgspec

from gateway.backoffice import operator_actions
from gateway.books.corrections.parsing import parse_amount, parse_currency
from gateway.books.corrections.proposals import cash_correction, propose_correction
from gateway.books.ledger.rules import corrections
from gateway.books.payouts import settlement_accounts
from gateway.books.payouts.bank_account import parse_account
from gateway.console.pages import correction_form
from gateway.console.request_context import (
    ANYONE,
    FINANCE,
    PAGE_ROWS,
    ConsoleRoute,
    PageView,
    Redirection,
    RequestContext,
    read_panel,
)
from gateway.core.errors import Refusal, UsageError
from gateway.events.approvals import Correction
from gateway.merchants.onboarding import find_merchant
from gateway.operators import proposals
from gateway.operators.proposals import Proposal
from gateway.payments.routing.registry import PolicyActivation, activation_kind


def redirect_to_proposal(ctx: RequestContext, proposal: Proposal) -> Redirection:
    return Redirection(
        "Proposed. Send this page's address to whoever will approve it.", ctx.url("/proposals/{id}", proposal.id)
    )


async def list_proposals(ctx: RequestContext) -> PageView:
    pending, before = "decided" not in ctx.query, ctx.query.get("from", "~")
    found = await proposals.page_of_proposals(ctx.backend.control, ctx.operator.roles, pending, before, PAGE_ROWS + 1)
    rows, more = ctx.paged(found, "/proposals", lambda each: each.id)
    return PageView("proposals.html", {"rows": rows, "more": more, "pending": pending})


async def _find(ctx: RequestContext) -> Proposal:
    async with ctx.backend.control.connection() as connection:
        proposal = await proposals.find(connection, ctx.subject)
    ctx.operator.require(proposal.role)
    return proposal


async def show_proposal(ctx: RequestContext) -> PageView:
    backend, proposal = ctx.backend, await _find(ctx)
    kind, is_money = (
        proposals.verified_kind(proposal, operator_actions.proposal_kinds(backend.settings)),
        operator_actions.concerns_money(proposal),
    )
    has_effect = is_money and proposal.status == "approved"
    values = {
        "it": proposal,
        "readable": not is_money or ctx.elevation is not None,
        "words": kind.describe(proposal) if kind.describe else msgspec.json.format(proposal.content),
        "effect": await read_panel("the books' store", operator_actions.describe_effect(backend.books, proposal))
        if has_effect
        else None,
        "activation": proposal.read(PolicyActivation) if kind.name == activation_kind(backend.providers).name else None,
    }
    return PageView("proposal.html", values)


async def approve(ctx: RequestContext) -> PageView | Redirection:
    if operator_actions.concerns_money(proposal := await _find(ctx)) and ctx.elevation is None:
        raise Refusal(None, "Elevate first, so that you can read what you are approving.", status=403)
    _, effect = await operator_actions.approve(ctx.backend.settings, ctx.backend.control, ctx.operator, proposal)
    return PageView("approved.html", {"effect": effect}) if effect.values else Redirection("Approved, and carried out.")


async def reject(ctx: RequestContext) -> Redirection:
    await proposals.reject(ctx.backend.control, ctx.operator, ctx.subject, ctx.field("reason"))
    return Redirection("Rejected.")


async def show_form(ctx: RequestContext) -> PageView:
    values = {"which": ctx.query.get("which", "adjustment"), "cash_kinds": corrections.CASH_KINDS}
    return PageView(
        "propose.html", values | {"accounts": correction_form.account_choices(ctx), "rows": correction_form.ROWS}
    )


async def submit_correction(ctx: RequestContext) -> Redirection:
    backend, kind, currency = ctx.backend, ctx.field("kind"), parse_currency(ctx.field("currency"))
    if kind in corrections.CASH_KINDS:
        correction = cash_correction(kind, currency, parse_amount(ctx.field("amount"), currency))
    else:
        kind, correction = corrections.ADJUSTMENT, Correction(currency, correction_form.typed_lines(ctx, currency))
    made = propose_correction(backend.settings, backend.executor, ctx.operator, kind, correction, ctx.field("reason"))
    return redirect_to_proposal(ctx, await made)


async def submit_account(ctx: RequestContext) -> Redirection:
    executor, field = ctx.backend.executor, ctx.field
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
        raise UsageError(str(error)) from None
    change = await settlement_accounts.build_account_change(
        executor.books, await find_merchant(executor.control, field("merchant")), given
    )
    return redirect_to_proposal(
        ctx, await executor.propose(ctx.operator, settlement_accounts.SET_ACCOUNT, change, field("reason"))
    )


ROUTES = [
    ConsoleRoute("GET", "/proposals", "proposals", ANYONE, list_proposals),
    ConsoleRoute("GET", "/proposals/new", "proposal_form", FINANCE, show_form),
    ConsoleRoute("POST", "/proposals/correction", "propose_correction", FINANCE, submit_correction, elevated=True),
    ConsoleRoute("POST", "/proposals/account", "propose_account", FINANCE, submit_account, elevated=True),
    ConsoleRoute("GET", "/proposals/{id}", "proposal", ANYONE, show_proposal),
    ConsoleRoute("POST", "/proposals/{id}/approve", "approve", ANYONE, approve),
    ConsoleRoute("POST", "/proposals/{id}/reject", "reject", ANYONE, reject),
]
