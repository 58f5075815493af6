"""Settlement runs, and what is still awaited."""

from gateway.books.settlement.funding import deposits as batches
from gateway.books.settlement.imports import runs
from gateway.books.settlement.reconciliation import unsettled
from gateway.console.report_cache import time_limit
from gateway.console.request_context import FINANCE, PAGE_ROWS, ConsoleRoute, PageView, RequestContext

MAX_ODD_LINES = 200  # of one run. The breaks' page has them all


async def list_runs(visit: RequestContext) -> PageView:
    books = visit.backend.books_replica
    found = await runs.list_runs(books, None, visit.query.get("from"), PAGE_ROWS + 1)
    rows, more = visit.paged(found, "/settlement", lambda each: each.id)
    deposits, overdue = await batches.list_awaited_deposits(books), await unsettled.list_overdue(books, PAGE_ROWS)
    return PageView(
        "settlement.html", {"rows": rows, "more": more, "deposits": deposits, "overdue": overdue, "most": PAGE_ROWS}
    )


async def show_run(visit: RequestContext) -> PageView:
    books = visit.backend.whole_books_replica
    async with time_limit():
        standing = await runs.summarize_run(books, visit.subject)  # which counts every line of the file
        odd = await runs.list_exceptions(books, standing.batches, MAX_ODD_LINES)
    return PageView("run.html", {"standing": standing, "odd": odd})


ROUTES = [
    ConsoleRoute("GET", "/settlement", "settlement", FINANCE, list_runs),
    ConsoleRoute("GET", "/settlement/{id}", "settlement_run", FINANCE, show_run),
]
