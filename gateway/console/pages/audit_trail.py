"""The audit trail, newest first, by operator or subject."""

from gateway.console.request_context import PAGE_ROWS, ConsoleRoute, PageView, RequestContext, search_redirect
from gateway.operators import audit_trail
from gateway.operators.operator import OperatorRole

_ROLES = (OperatorRole.ADMIN,)


async def list_entries(ctx: RequestContext) -> PageView:
    query = ctx.query
    before, who = int(query.get("from", 2**63 - 1)), query.get("operator", "").lower()
    found = await audit_trail.page_of_entries(ctx.backend.control, before, PAGE_ROWS + 1, who, query.get("subject", ""))
    rows, more = ctx.paged(found, "/trail", lambda each: each.position)
    return PageView("trail.html", {"rows": rows, "more": more})


ROUTES = [
    ConsoleRoute("GET", "/trail", "trail", _ROLES, list_entries),
    ConsoleRoute("POST", "/trail", "trail", _ROLES, search_redirect("/trail", "operator", "subject")),
]
