"""The overview: attempts, approval rates, latency, posting lag and open breaks."""

import asyncio
from typing import Any

from gateway.books.breaks import register
from gateway.console import charts
from gateway.console.request_context import ANYONE, ConsoleRoute, PageView, RequestContext, read_panel
from gateway.inspection import backlogs
from gateway.inspection.traffic import TimeBuckets, read_traffic
from gateway.operators.operator import OperatorRole

WINDOWS = {"hour": (120_000, 30), "day": (3_600_000, 24), "week": (6 * 3_600_000, 28)}  # a step, and how many


async def show_overview(ctx: RequestContext) -> PageView:
    window, backend = ctx.query.get("window", "hour"), ctx.backend
    span, books, shards = (
        TimeBuckets.ending(ctx.now_ms, *WINDOWS[window]),
        backend.books_replica,
        backend.replicas.shards,
    )
    readings = {
        "traffic": read_panel("a payment shard", _traffic(ctx, window, span)),
        "processing": read_panel("a payment shard", _processing(ctx)),
        "unposted": read_panel("the books' store, or a payment shard,", backlogs.posting_backlog(books, shards)),
        "lag": read_panel("the books' store", _lag(ctx, span)),
        "breaks": read_panel("the books' store", _breaks(ctx)),
    }
    found = dict(zip(readings, await asyncio.gather(*readings.values()), strict=True))
    return PageView(
        "overview.html", found | {"window": window, "in_finance": OperatorRole.FINANCE in ctx.operator.roles}
    )


async def _traffic(ctx: RequestContext, window: str, span: TimeBuckets) -> dict[str, Any]:
    found = await ctx.backend.report_cache.get(window, lambda: read_traffic(ctx.backend.replicas.shards, span))
    times, steps = charts.times(found.span), found.steps
    approvals = {name: [each.approval_percent for each in its] for name, its in steps.items()}
    latencies = {name: [each.latency_ms(95) for each in its] for name, its in steps.items()}
    return {
        "found": found,
        "attempts": charts.bars({name: [each.attempts for each in its] for name, its in steps.items()}, times),
        "approval": charts.lines(approvals, times, "{:.0f}%".format, 100),
        "latency": charts.lines(latencies, times, charts.duration),
    }


async def _processing(ctx: RequestContext) -> dict[str, Any]:
    found = await backlogs.processing_backlog(ctx.backend.replicas.shards, ctx.now_ms)
    return {"found": found, "chart": charts.bars({"Payments": list(found.by_age.values())}, list(found.by_age))}


async def _lag(ctx: RequestContext, span: TimeBuckets) -> charts.Chart:
    worst = await backlogs.posting_lag(ctx.backend.books_replica, span)
    return charts.lines({"Longest wait": worst}, charts.times(span), charts.duration)


async def _breaks(ctx: RequestContext) -> dict[str, Any]:
    """The bars are counts, since their heights would give masked amounts away."""
    books = ctx.backend.books_replica
    bands = await backlogs.breaks_by_age(books, ctx.now_ms)
    totals = await register.open_totals(books, ctx.now_ms, ctx.backend.settings.breaks)
    chart = charts.bars({"Breaks": [each.count for each in bands.values()]}, list(bands))
    return {"bands": bands, "totals": totals, "chart": chart}


ROUTES = [ConsoleRoute("GET", "/", "overview", ANYONE, show_overview)]
