"""The console's routes and its menu. Each module here has the handlers for one group of pages."""

from gateway.console.pages import (
    account,
    audit_trail,
    books,
    breaks,
    collections,
    overview,
    payments,
    payouts,
    proposals,
    routing,
    settlement,
    webhooks,
)

ROUTES = [
    route
    for module in (
        overview,
        payments,
        webhooks,
        settlement,
        breaks,
        books,
        payouts,
        proposals,
        routing,
        collections,
        account,
        audit_trail,
    )
    for route in module.ROUTES
]
_TITLES = {
    "": {"/": "Overview", "/proposals": "Proposals"},
    "Payments": {"/payments": "Search", "/webhooks": "Webhooks", "/routing": "Routing", "/collections": "Collections"},
    "Finance": {
        "/settlement": "Settlement",
        "/breaks": "Breaks",
        "/trial-balance": "Trial balance",
        "/cash": "Cash position",
        "/payouts": "Payouts",
        "/screening": "Screening",
    },
    "Oversight": {"/trail": "Audit trail"},
}
_ROLES = {route.path: route.roles for route in ROUTES if route.method == "GET"}
MENU = {group: [(path, title, _ROLES[path]) for path, title in pages.items()] for group, pages in _TITLES.items()}
