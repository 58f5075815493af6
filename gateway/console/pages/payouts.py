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
from gateway.inspection.search import merchant_names, merchants_called


async def list_payouts(visit: RequestContext) -> PageView:
    control, query = visit.backend.control, visit.query
    merchant = (term := query.get("term")) and next(iter(await merchants_called(control, term)), term)
    status = cast(operator_queries.SummaryStatus | None, query.get("status"))
    books = visit.backend.whole_books_replica  # which plans for these very filters, and so uses a merchant's index
    async with time_limit():
        found = await operator_queries.list_payouts(books, PAGE_ROWS + 1, merchant, status, query.get("from"))
    rows, more = visit.paged(found, "/payouts", lambda each: each.id)
    names = await merchant_names(control, [each.merchant for each in rows])
    return PageView(
        "payouts.html",
        {"rows": rows, "more": more, "names": names, "statuses": get_args(operator_queries.SummaryStatus)},
    )


async def list_holds(visit: RequestContext) -> PageView:
    books, offset = visit.backend.books_replica, int(visit.query.get("from", 0))
    holds, held = (
        await review_queue.list_open_holds(books, limit=PAGE_ROWS + 1, offset=offset),
        await review_queue.count_open_holds(books),
    )
    rows, more = visit.paged(holds, "/screening", lambda _: offset + PAGE_ROWS)
    names = await merchant_names(visit.backend.control, [each.payout.merchant for each in rows])
    values = {"rows": rows, "more": more, "names": names, "held": held, "overdue_ms": review_queue.OVERDUE_MS}
    return PageView("screening.html", values | {"sanctions": await lists.latest_list(books)})


async def show_payout(visit: RequestContext) -> PageView:
    control, story = visit.backend.control, await operator_queries.payout_history(visit.backend.books, visit.subject)
    names = await merchant_names(control, [story.payout.merchant])
    return PageView(
        "payout.html",
        {
            "story": story,
            "names": names,
            "team": [review_queue.DEFAULT_OWNER, *await operator_actions.finance_team(control)],
        },
    )


async def assign(visit: RequestContext) -> Redirection:
    backend, owner = visit.backend, visit.field("owner")
    await operator_actions.assign_payout(backend.control, backend.books, visit.operator, visit.subject, owner)
    return Redirection(f"This payout is now with {owner}.")


async def release(visit: RequestContext) -> Redirection:
    executor = visit.backend.executor
    content = await review_queue.build_release(executor.books, visit.subject, lasting=bool(visit.field("lasting")))
    return redirect_to_proposal(
        visit, await executor.propose(visit.operator, review_queue.RELEASE, content, visit.field("reason"))
    )


async def cancel(visit: RequestContext) -> Redirection:
    executor = visit.backend.executor
    await operator_actions.cancel_payout(
        executor.control, executor.books, visit.operator, visit.subject, visit.field("why"), visit.now_ms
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
