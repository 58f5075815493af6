"""Webhook endpoints, their deliveries, and resending."""

import asyncio

from gateway.backoffice import operator_actions
from gateway.console.backend import shard_for
from gateway.console.request_context import (
    PAGE_ROWS,
    ConsoleRoute,
    PageView,
    Redirection,
    RequestContext,
    StoreDown,
    read_panel,
    search_redirect,
)
from gateway.inspection.search import find_merchants, merchant_names
from gateway.operators.operator import OperatorRole
from gateway.webhooks import operator_queries

_ROLES = (OperatorRole.SUPPORT,)


async def list_endpoints(ctx: RequestContext) -> PageView:
    control, term, before = ctx.backend.control, ctx.query.get("term"), ctx.query.get("from", "~")
    merchants = await find_merchants(control, term) if term else None
    shards = ctx.backend.replicas.shards
    parts = await asyncio.gather(
        *(read_panel(s.name, operator_queries.endpoints(s, merchants, before, PAGE_ROWS + 1)) for s in shards)
    )
    found = sorted(
        (each for part in parts if not isinstance(part, StoreDown) for each in part), key=lambda each: each.endpoint.id
    )
    rows, more = ctx.paged(found[::-1], "/webhooks", lambda each: each.endpoint.id)
    names = await merchant_names(control, [each.endpoint.merchant for each in rows])
    values = {"rows": rows, "more": more, "names": names, "most": operator_queries.MAX_COUNTED}
    return PageView("webhooks.html", values | {"unavailable": [part for part in parts if isinstance(part, StoreDown)]})


async def list_deliveries(ctx: RequestContext) -> PageView:
    shard = shard_for(ctx.backend.replicas, ctx.subject)
    summary = await operator_queries.endpoint(shard, ctx.subject)
    found = await operator_queries.deliveries(shard, ctx.subject, ctx.query.get("from", "~"), PAGE_ROWS + 1)
    rows, more = ctx.paged(found, "/webhooks/{id}", lambda each: each.id)
    return PageView(
        "deliveries.html", {"summary": summary, "rows": rows, "more": more, "most": operator_queries.MAX_COUNTED}
    )


async def resend(ctx: RequestContext) -> Redirection:
    endpoint, _, event = ctx.subject.partition(" ")
    shard = shard_for(ctx.backend.stores, endpoint)
    await operator_actions.resend_webhook(ctx.backend.control, shard, ctx.operator, event, endpoint, ctx.now_ms)
    return Redirection(f"{event} is queued to be sent again.")


ROUTES = [
    ConsoleRoute("GET", "/webhooks", "webhooks", _ROLES, list_endpoints),
    ConsoleRoute("POST", "/webhooks", "webhooks", _ROLES, search_redirect("/webhooks", "term")),
    ConsoleRoute("GET", "/webhooks/{id}", "deliveries", _ROLES, list_deliveries),
    ConsoleRoute("POST", "/webhooks/{id}/resend", "resend", _ROLES, resend),
]
