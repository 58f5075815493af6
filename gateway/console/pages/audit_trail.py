"""The audit trail."""

from gateway.console.request_context import PAGE_ROWS, Route, View, Visit, filtering
from gateway.operators import audit_trail
from gateway.operators.operator import Role

_ROLES = (Role.ADMIN,)


async def listed(visit: Visit) -> View:
    query = visit.query
    before, who = int(query.get("from", 2**63 - 1)), query.get("operator", "").lower()
    found = await audit_trail.newest(visit.backend.control, before, PAGE_ROWS + 1, who, query.get("subject", ""))
    rows, more = visit.paged(found, "/trail", lambda each: each.position)
    return View("trail.html", {"rows": rows, "more": more})


ROUTES = [
    Route("GET", "/trail", "trail", _ROLES, listed),
    Route("POST", "/trail", "trail", _ROLES, filtering("/trail", "operator", "subject")),
]
