"""Payment search, and one payment's timeline."""

from datetime import UTC, date, datetime, time
from typing import Any

from gateway.books.corrections.parsing import parse_amount, parse_currency
from gateway.console.request_context import PAGE_ROWS, ConsoleRoute, PageView, RequestContext, search_redirect
from gateway.core.clock import iso
from gateway.core.errors import UsageError
from gateway.core.ids import created_ms
from gateway.events.objects import Status
from gateway.inspection.explain.context import load_payment
from gateway.inspection.explain.report import build_report
from gateway.inspection.search import PaymentFilter, SearchResult, find_payments, merchant_names
from gateway.operators.operator import OperatorRole

_ROLES = (OperatorRole.SUPPORT, OperatorRole.FINANCE)
_FIRST_DAY, _LAST_DAY = date(2000, 1, 1), date(2300, 1, 1)  # ids hold no later time


async def search_payments(ctx: RequestContext) -> PageView:
    query, values = ctx.query, {}
    try:
        found = await find_payments(ctx.backend.replicas, _parse_filter(ctx), query.get("from"), PAGE_ROWS)
    except UsageError as refusal:
        found, values = SearchResult([], None, []), {"problem": str(refusal)}
    names = await merchant_names(ctx.backend.control, [each.intent.merchant for each in found.rows])
    more = found.next and ctx.url("/payments", **{**query, "from": found.next})
    return PageView("payments.html", values | {"found": found, "names": names, "more": more, "statuses": list(Status)})


def _parse_filter(ctx: RequestContext) -> PaymentFilter:
    query, amount, until_s = ctx.query, None, None
    if typed := query.get("amount"):
        if ctx.elevation is None:
            raise UsageError("A search by amount shows what a payment's amount is. Elevate first.")
        number, _, code = typed.rpartition(" ")
        if not number:
            raise UsageError("Give the amount with its currency after it.")
        amount = parse_amount(number, currency := parse_currency(code)), currency
    if typed := query.get("until"):
        try:
            day = min(max(date.fromisoformat(typed), _FIRST_DAY), _LAST_DAY)
        except ValueError:
            raise UsageError("Write the day as 2031-12-31.") from None
        until_s = int(datetime.combine(day, time(), UTC).timestamp()) + 86_400
    return PaymentFilter(query.get("term", ""), query.get("status", ""), amount, until_s)


async def show_payment(ctx: RequestContext) -> PageView:
    case = await load_payment(ctx.backend.replicas, ctx.subject)
    explanation = await build_report(case)
    data: dict[str, Any] = {name: section.data for name, section in explanation.sections.items()}
    moments: list[tuple[str, str, object]] = [(iso(record.at_ms), "record", record) for record in case.records]
    moments += [(each["received"], "callback", each) for each in data["callbacks"] or () if each["received"]]
    moments += [(iso(each.fact.at_ms), "posting", each) for each in (data["ledger"] or {}).get("transactions", ())]
    moments += [(tried.at, "delivery", (each, tried)) for each in data["webhooks"] or () for tried in each.attempts]
    moments += [(iso(each.opened_ms), "break", each) for each in data["breaks"] or ()]
    if settled := data["settlement"]:
        moments += [(iso(created_ms(line.run)), "line", line) for line in settled.lines]
    payouts = {each.payout.id: each.payout for each in data["payout"] or () if each.payout}
    moments += [(iso(created_ms(name)), "payout", each) for name, each in payouts.items()]
    merchant = case.payment.intent.merchant
    values = {
        "payment": case.payment,
        "explanation": explanation,
        "data": data,
        "moments": sorted(moments, key=lambda m: m[0]),
    }
    return PageView(
        "payment.html", values | {"merchant": (await merchant_names(ctx.backend.control, [merchant])).get(merchant)}
    )


ROUTES = [
    ConsoleRoute("GET", "/payments", "payments", _ROLES, search_payments),
    ConsoleRoute(
        "POST", "/payments", "payments", _ROLES, search_redirect("/payments", "term", "status", "amount", "until")
    ),
    ConsoleRoute("GET", "/payments/{id}", "payment", _ROLES, show_payment),
]
