"""Payouts, and the screening queue of those that are held."""

from typing import cast, get_args

from gateway.backoffice import operator_actions
from gateway.books.payouts import operator_queries, review_queue
from gateway.books.payouts.screening import lists
from gateway.console.pages.proposals import proposed
from gateway.console.report_cache import time_limit
from gateway.console.request_context import FINANCE, PAGE_ROWS, Done, Route, View, Visit, filtering
from gateway.inspection.search import merchant_names, merchants_called


async def listed(visit: Visit) -> View:
    control, query = visit.backend.control, visit.query
    merchant = (term := query.get("term")) and next(iter(await merchants_called(control, term)), term)
    status = cast(operator_queries.Status | None, query.get("status"))
    books = visit.backend.whole_books_replica  # which plans for these very filters, and so uses a merchant's index
    async with time_limit():
        found = await operator_queries.page(books, PAGE_ROWS + 1, merchant, status, query.get("from"))
    rows, more = visit.paged(found, "/payouts", lambda each: each.id)
    names = await merchant_names(control, [each.merchant for each in rows])
    return View(
        "payouts.html", {"rows": rows, "more": more, "names": names, "statuses": get_args(operator_queries.Status)}
    )


async def screening(visit: Visit) -> View:
    books, passed = visit.backend.books_replica, int(visit.query.get("from", 0))
    holds, held = (
        await review_queue.queue(books, limit=PAGE_ROWS + 1, passed=passed),
        await review_queue.queue_length(books),
    )
    rows, more = visit.paged(holds, "/screening", lambda _: passed + PAGE_ROWS)
    names = await merchant_names(visit.backend.control, [each.payout.merchant for each in rows])
    values = {"rows": rows, "more": more, "names": names, "held": held, "overdue_ms": review_queue.OVERDUE_MS}
    return View("screening.html", values | {"sanctions": await lists.latest(books)})


async def one(visit: Visit) -> View:
    control, story = visit.backend.control, await operator_queries.story(visit.backend.books, visit.subject)
    names = await merchant_names(control, [story.payout.merchant])
    return View(
        "payout.html",
        {
            "story": story,
            "names": names,
            "team": [review_queue.FIRST_OWNER, *await operator_actions.finance_team(control)],
        },
    )


async def assign(visit: Visit) -> Done:
    backend, owner = visit.backend, visit.field("owner")
    await operator_actions.assign_payout(backend.control, backend.books, visit.operator, visit.subject, owner)
    return Done(f"This payout is now with {owner}.")


async def release(visit: Visit) -> Done:
    desk = visit.backend.desk
    content = await review_queue.release_for(desk.books, visit.subject, lasting=bool(visit.field("lasting")))
    return proposed(visit, await desk.propose(visit.operator, review_queue.RELEASE, content, visit.field("reason")))


async def cancel(visit: Visit) -> Done:
    desk = visit.backend.desk
    await operator_actions.cancel_payout(
        desk.control, desk.books, visit.operator, visit.subject, visit.field("why"), visit.now_ms
    )
    return Done("Canceled. Its amount goes back to the merchant's balance.")


ROUTES = [
    Route("GET", "/payouts", "payouts", FINANCE, listed),
    Route("POST", "/payouts", "payouts", FINANCE, filtering("/payouts", "term", "status")),
    Route("GET", "/screening", "screening", FINANCE, screening),
    Route("GET", "/payouts/{id}", "payout", FINANCE, one),
    Route("POST", "/payouts/{id}/assign", "assign_payout", FINANCE, assign),
    Route("POST", "/payouts/{id}/release", "release_payout", FINANCE, release, elevated=True),
    Route("POST", "/payouts/{id}/cancel", "cancel_payout", FINANCE, cancel, elevated=True),
]
