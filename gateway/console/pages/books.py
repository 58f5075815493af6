"""The trial balance and the cash position."""

from collections import Counter, defaultdict

from gateway.books.closing.daily_close import recent_closes
from gateway.books.ledger.chart_of_accounts import CHART
from gateway.books.ledger.queries.trial_balance import AccountBalance, trial_balance
from gateway.console.request_context import FINANCE, PAGE_ROWS, ConsoleRoute, PageView, RequestContext, read_panel
from gateway.inspection import backlogs
from gateway.inspection.search import merchant_names

SHOWN_CLOSES = 14


async def _balances(ctx: RequestContext) -> list[AccountBalance]:
    backend = ctx.backend
    found = await backend.report_cache.get("trial balance", lambda: trial_balance(backend.bulk_books_replica, []))
    return [each for each in found.accounts if each.balance]


async def show_trial_balance(ctx: RequestContext) -> PageView:
    debits: defaultdict[str, Counter[str]] = defaultdict(Counter)
    credited: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for each in await _balances(ctx):
        (debits if each.balance > 0 else credited)[each.currency][each.name.partition(":")[0]] += abs(each.balance)
    backend = ctx.backend
    unposted = await read_panel(
        "a payment shard", backlogs.posting_backlog(backend.books_replica, backend.replicas.shards)
    )
    values = {"currencies": sorted(debits.keys() | credited.keys()), "debits": debits, "credits": credited}
    return PageView("trial_balance.html", values | {"chart": CHART, "unposted": unposted})


async def list_holders(ctx: RequestContext) -> PageView:
    account, currency = ctx.subject, ctx.query.get("currency", "")
    after = f"{account}:{ctx.query.get('from', '')}"
    found = [
        (each.name.partition(":")[2], each.balance)
        for each in await _balances(ctx)
        if each.currency == currency and each.name.startswith(f"{account}:") and each.name > after
    ]
    rows, more = ctx.paged(found[: PAGE_ROWS + 1], "/trial-balance/{id}", lambda each: each[0])
    names = await merchant_names(ctx.backend.control, [holder for holder, _ in rows])
    values = {"account": account, "currency": currency, "kept_for": CHART[account].kept_for}
    return PageView("holders.html", values | {"rows": rows, "more": more, "names": names})


async def show_cash_position(ctx: RequestContext) -> PageView:
    return PageView("cash.html", {"closes": await recent_closes(ctx.backend.books_replica, SHOWN_CLOSES)})


ROUTES = [
    ConsoleRoute("GET", "/trial-balance", "trial_balance", FINANCE, show_trial_balance),
    ConsoleRoute("GET", "/trial-balance/{id}", "balances", FINANCE, list_holders),
    ConsoleRoute("GET", "/cash", "cash_position", FINANCE, show_cash_position),
]
