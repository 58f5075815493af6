"""Payouts, and the screening queue of those that are held."""

from typing import cast, get_args

from gateway.backoffice import operator_actions
from gateway.books.payouts import operator_queries
from gateway.books.payouts.screening import lists, review_queue
from gateway.console.pages.proposals import redirect_to_proposal
from gateway.console.report_cache import time_limit
from gateway.console.request_context import (
    FINANCE,
    PAGE_ROWS,
    ConsoleRoute,
    PageView,
    Redirection,
    RequestContext,
    search_redirect,
)
from gateway.inspection.search import find_merchants, merchant_names


async def list_payouts(ctx: RequestContext) -> PageView:
    control, query = ctx.backend.control, ctx.query
    merchant = (term := query.get("term")) and next(iter(await find_merchants(control, term)), term)
    status = cast(operator_queries.SummaryStatus | None, query.get("status"))
    books = ctx.backend.bulk_books_replica  # which plans for these very filters, and so uses a merchant's index
    async with time_limit():
        found = await operator_queries.list_payouts(books, PAGE_ROWS + 1, merchant, status, query.get("from"))
    rows, more = ctx.paged(found, "/payouts", lambda each: each.id)
    names = await merchant_names(control, [each.merchant for each in rows])
    return PageView(
        "payouts.html",
        {"rows": rows, "more": more, "names": names, "statuses": get_args(operator_queries.SummaryStatus)},
    )


async def list_holds(ctx: RequestContext) -> PageView:
    books, offset = ctx.backend.books_replica, int(ctx.query.get("from", 0))
    holds, held = (
        await review_queue.list_open_holds(books, limit=PAGE_ROWS + 1, offset=offset),
        await review_queue.count_open_holds(books),
    )
    rows, more = ctx.paged(holds, "/screening", lambda _: offset + PAGE_ROWS)
    names = await merchant_names(ctx.backend.control, [each.payout.merchant for each in rows])
    values = {"rows": rows, "more": more, "names": names, "held": held, "overdue_ms": review_queue.OVERDUE_MS}
    return PageView("screening.html", values | {"sanctions": await lists.latest_list(books)})


async def show_payout(ctx: RequestContext) -> PageView:
    control, history = ctx.backend.control, await operator_queries.payout_history(ctx.backend.books, ctx.subject)
    names = await merchant_names(control, [history.payout.merchant])
    return PageView(
        "payout.html",
        {
            "history": history,
            "names": names,
            "team": [review_queue.DEFAULT_OWNER, *await operator_actions.finance_team(control)],
        },
    )


async def assign(ctx: RequestContext) -> Redirection:
    backend, owner = ctx.backend, ctx.field("owner")
    await operator_actions.assign_payout(backend.control, backend.books, ctx.operator, ctx.subject, owner)
    return Redirection(f"This payout is now with {owner}.")


async def release(ctx: RequestContext) -> Redirection:
    executor = ctx.backend.executor
    content = await review_queue.build_release(executor.books, ctx.subject, lasting=bool(ctx.field("lasting")))
    return redirect_to_proposal(
        ctx, await executor.propose(ctx.operator, review_queue.RELEASE, content, ctx.field("reason"))
    )


async def cancel(ctx: RequestContext) -> Redirection:
    executor = ctx.backend.executor
    await operator_actions.cancel_payout(
        executor.control, executor.books, ctx.operator, ctx.subject, ctx.field("why"), ctx.now_ms
    )
    return Redirection("Canceled. Its amount goes back to the merchant's balance.")


ROUTES = [
    ConsoleRoute("GET", "/payouts", "payouts", FINANCE, list_payouts),
    ConsoleRoute("POST", "/payouts", "payouts", FINANCE, search_redirect("/payouts", "term", "status")),
    ConsoleRoute("GET", "/screening", "screening", FINANCE, list_holds),
    ConsoleRoute("GET", "/payouts/{id}", "payout", FINANCE, show_payout),
    ConsoleRoute("POST", "/payouts/{id}/assign", "assign_payout", FINANCE, assign),
    ConsoleRoute("POST", "/payouts/{id}/release", "release_payout", FINANCE, release, elevated=True),
    ConsoleRoute("POST", "/payouts/{id}/cancel", "cancel_payout", FINANCE, cancel, elevated=True),
]
