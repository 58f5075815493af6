"""Payouts, and the screening queue of those that are held."""

from typing import cast, get_args

from gateway.books.payouts import reading, review
from gateway.books.payouts.screening import lists
from gateway.console.costly import time_limit
from gateway.console.pages.proposals import proposed
from gateway.console.visit import FINANCE, PAGE_ROWS, Done, Route, View, Visit, filtering
from gateway.inspection.search import merchant_names, merchants_called
from gateway.office import deeds


async def listed(visit: Visit) -> View:
    control, query = visit.backend.control, visit.query
    merchant = (term := query.get("term")) and next(iter(await merchants_called(control, term)), term)
    status = cast(reading.Status | None, query.get("status"))
    books = visit.backend.whole_books_replica  # which plans for these very filters, and so uses a merchant's index
    async with time_limit():
        found = await reading.page(books, PAGE_ROWS + 1, merchant, status, query.get("from"))
    rows, more = visit.paged(found, "/payouts", lambda each: each.id)
    names = await merchant_names(control, [each.merchant for each in rows])
    return View("payouts.html", {"rows": rows, "more": more, "names": names, "statuses": get_args(reading.Status)})


async def screening(visit: Visit) -> View:
    books, passed = visit.backend.books_replica, int(visit.query.get("from", 0))
    holds, held = await review.queue(books, limit=PAGE_ROWS + 1, passed=passed), await review.queue_length(books)
    rows, more = visit.paged(holds, "/screening", lambda _: passed + PAGE_ROWS)
    names = await merchant_names(visit.backend.control, [each.payout.merchant for each in rows])
    values = {"rows": rows, "more": more, "names": names, "held": held, "overdue_ms": review.OVERDUE_MS}
    return View("screening.html", values | {"sanctions": await lists.latest(books)})


async def one(visit: Visit) -> View:
    control, story = visit.backend.control, await reading.story(visit.backend.books, visit.subject)
    names = await merchant_names(control, [story.payout.merchant])
    return View(
        "payout.html",
        {"story": story, "names": names, "team": [review.FIRST_OWNER, *await deeds.finance_team(control)]},
    )


async def assign(visit: Visit) -> Done:
    backend, owner = visit.backend, visit.field("owner")
    await deeds.assign_payout(backend.control, backend.books, visit.operator, visit.subject, owner)
    return Done(f"This payout is now with {owner}.")


async def release(visit: Visit) -> Done:
    desk = visit.backend.desk
    content = await review.release_for(desk.books, visit.subject, lasting=bool(visit.field("lasting")))
    return proposed(visit, await desk.propose(visit.operator, review.RELEASE, content, visit.field("reason")))


async def cancel(visit: Visit) -> Done:
    desk = visit.backend.desk
    await deeds.cancel_payout(desk.control, desk.books, visit.operator, visit.subject, visit.field("why"), visit.now_ms)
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
