"""Collections queues, and one account's history of decisions."""

from gateway.collections.convergence import breaks, queries, views
from gateway.collections.segmentation import explanation, history, queues
from gateway.collections.segmentation.model import QUEUES
from gateway.console.request_context import PAGE_ROWS, ConsoleRoute, PageView, Redirection, RequestContext
from gateway.core.clock import Clock, real_ms
from gateway.core.errors import Refusal
from gateway.core.settings import required
from gateway.operators.operator import OperatorRole
from gateway.storage.database import Database

_ROLES = (OperatorRole.SUPPORT,)


def _store(ctx: RequestContext) -> Database:
    if (store := ctx.backend.replicas.collections) is None:
        raise Refusal(None, "The console's settings have no [collections] section.", status=404)
    return store


async def show_queue(ctx: RequestContext) -> PageView:
    store, name = _store(ctx), ctx.query.get("queue", QUEUES[0])
    page = await queues.queue_page(store, name, PAGE_ROWS, ctx.query.get("from"))
    accounts = [each.account_id for each in page.data]
    evidence = await breaks.read_evidence(store, ctx.backend.books_replica, accounts)
    chase = await views.chase_views(store, accounts, ctx.now_ms, evidence)
    more = page.next and ctx.url("/collections", queue=name, **{"from": page.next})
    return PageView("queue.html", {"queues": QUEUES, "name": name, "page": page, "chase": chase, "more": more})


async def look_up(ctx: RequestContext) -> Redirection:
    await history.record_of(_store(ctx), account := ctx.field("account").upper())
    return Redirection(location=ctx.url("/collections/{id}", account))


async def show_account(ctx: RequestContext) -> PageView:
    store, name = _store(ctx), ctx.subject
    policy = queries.policy_of(required(ctx.backend.settings.collections, "collections"))
    explained = await explanation.explain(store, name)
    evidence = await breaks.read_evidence(store, ctx.backend.books_replica, [name])
    periods = await views.period_views(store, policy, Clock(ctx.now_ms - real_ms()), evidence, name)
    chase = (await views.chase_views(store, [name], ctx.now_ms, evidence))[name]
    deciding = {each.entry for each in explained.decisions}
    moments = [(each.decided_at, each.seq, each, None) for each in explained.decisions]
    idle = [(each.received_at, each.entry, None, each) for each in explained.updates if each.entry not in deciding]
    latest = sorted([*moments, *idle], key=lambda each: each[:2], reverse=True)
    return PageView(
        "debtor.html",
        {"explanation": explained, "periods": periods, "chase": chase, "moments": latest, "most": 4 * PAGE_ROWS},
    )


ROUTES = [
    ConsoleRoute("GET", "/collections", "queue", _ROLES, show_queue),
    ConsoleRoute("POST", "/collections", "queue", _ROLES, look_up),
    ConsoleRoute("GET", "/collections/{id}", "collections_account", _ROLES, show_account),
]
