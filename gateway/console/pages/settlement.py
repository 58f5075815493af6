"""Settlement imports, the deposits that are awaited, and the payments that are overdue in a file."""

from gateway.books.settlement.funding import deposits
from gateway.books.settlement.imports import runs
from gateway.books.settlement.reconciliation import unsettled
from gateway.console.report_cache import time_limit
from gateway.console.request_context import FINANCE, PAGE_ROWS, ConsoleRoute, PageView, RequestContext

MAX_EXCEPTIONS = 200  # of one run. The breaks' page has them all


async def list_runs(ctx: RequestContext) -> PageView:
    books = ctx.backend.books_replica
    found = await runs.list_runs(books, None, ctx.query.get("from"), PAGE_ROWS + 1)
    rows, more = ctx.paged(found, "/settlement", lambda each: each.id)
    awaited, overdue = await deposits.list_awaited_deposits(books), await unsettled.list_overdue(books, PAGE_ROWS)
    return PageView(
        "settlement.html", {"rows": rows, "more": more, "deposits": awaited, "overdue": overdue, "most": PAGE_ROWS}
    )


async def show_run(ctx: RequestContext) -> PageView:
    books = ctx.backend.bulk_books_replica
    async with time_limit():
        summary = await runs.summarize_run(books, ctx.subject)  # which counts every line of the file
        exceptions = await runs.list_exceptions(books, summary.batches, MAX_EXCEPTIONS)
    return PageView("run.html", {"summary": summary, "exceptions": exceptions})


ROUTES = [
    ConsoleRoute("GET", "/settlement", "settlement", FINANCE, list_runs),
    ConsoleRoute("GET", "/settlement/{id}", "settlement_run", FINANCE, show_run),
]
