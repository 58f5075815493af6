"""The debit and credit rows of the form in which an operator enters a correction."""

from gateway.books.corrections.parsing import parse_lines
from gateway.books.ledger.chart_of_accounts import CHART
from gateway.console.request_context import RequestContext
from gateway.events.approvals import CorrectionLine

ROWS = 6  # a longer correction is made with the command


def account_choices(ctx: RequestContext) -> list[str]:
    """A merchant's accounts end in a colon, after which its id is typed."""
    endings = {"platform": [""], "merchant": [":"], "provider": [f":{name}" for name in ctx.backend.providers]}
    usable = (name for name in CHART if name not in ("break", "merchant_receivable"))
    return [name + ending for name in usable for ending in endings[CHART[name].kept_for]]


def typed_lines(ctx: RequestContext, currency: str) -> tuple[CorrectionLine, ...]:
    sides: dict[str, list[str]] = {"debit": [], "credit": []}
    for row in range(ROWS):
        account, amounts = ctx.field(f"account{row}"), {side: ctx.field(f"{side}{row}") for side in sides}
        if account and not any(amounts.values()):
            sides["debit"].append(account)  # which is refused for having no amount
        for side, amount in amounts.items():
            sides[side] += [f"{account}={amount}"] if amount else []
    return parse_lines(sides["debit"], sides["credit"], currency)
