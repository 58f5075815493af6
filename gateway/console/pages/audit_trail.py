"""The audit trail."""

from gateway.console.request_context import PAGE_ROWS, ConsoleRoute, PageView, RequestContext, search_redirect
from gateway.operators import audit_trail
from gateway.operators.operator import OperatorRole

_ROLES = (OperatorRole.ADMIN,)


async def list_entries(visit: RequestContext) -> PageView:
    query = visit.query
    before, who = int(query.get("from", 2**63 - 1)), query.get("operator", "").lower()
    found = await audit_trail.page_of_entries(
        visit.backend.control, before, PAGE_ROWS + 1, who, query.get("subject", "")
    )
    rows, more = visit.paged(found, "/trail", lambda each: each.position)
    return PageView("trail.html", {"rows": rows, "more": more})


ROUTES = [
    ConsoleRoute("GET", "/trail", "trail", _ROLES, list_entries),
    ConsoleRoute("POST", "/trail", "trail", _ROLES, search_redirect("/trail", "operator", "subject")),
]
