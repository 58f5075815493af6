"""The routes of what Stripe has and Tillgate does not: a list is empty, and making one is refused with the reason.

A library that copies an account into its own database lists all of these, whether or not its shop uses them.
"""

from functools import partial
from typing import Any, NoReturn

from gateway.api.endpoints import ApiEndpoint
from gateway.api.webhook_handlers import RenderedAnswer
from gateway.core.errors import Refusal
from gateway.payments.engine import Caller
from gateway.wire.params import Unread
from gateway.wire.shapes import EmptyList

# By the name that a refusal gives them.
ABSENT = {
    "subscriptions": "subscriptions subscription_items subscription_schedules plans",
    "invoices": "invoices invoiceitems credit_notes quotes",
    "discounts": "coupons promotion_codes",
    "tax": "tax_codes tax_ids tax_rates",
    "shipping rates": "shipping_rates",
    "payment links": "payment_links",
    "settings for payment methods": "payment_method_configurations payment_method_domains",
    "entitlements": "entitlements/features entitlements/active_entitlements",
    "files": "files file_links",
    "Connect": "transfers application_fees topups country_specs",
    "Radar": "reviews radar/early_fraud_warnings",
    "Issuing": "issuing/authorizations issuing/cardholders issuing/cards issuing/disputes issuing/transactions",
    "Identity": "identity/verification_reports identity/verification_sessions",
    "Sigma": "sigma/scheduled_query_runs",
}
_EMPTY_V2_LIST: dict[str, Any] = {"data": [], "next_page_url": None, "previous_page_url": None}


def absent_routes() -> list[ApiEndpoint]:
    lists: list[tuple[str, str, object]] = [
        (feature, f"/v1/{name}", EmptyList(f"/v1/{name}"))
        for feature, names in ABSENT.items()
        for name in names.split()
    ]
    lists.append(("Connect", "/v2/core/accounts", _EMPTY_V2_LIST))
    return [
        ApiEndpoint(method, path, "absent", Unread, run, "", shape=EmptyList, offered=False, scope="accounts")
        for feature, path, empty in lists
        for method, run in (("GET", partial(_answer, empty)), ("POST", partial(_refuse, feature)))
    ]


async def _answer(empty: object, _caller: Caller, _id: str, _params: object) -> RenderedAnswer:
    return RenderedAnswer(empty)


async def _refuse(feature: str, _caller: Caller, _id: str, _params: object) -> NoReturn:
    raise Refusal("not_offered", f"Tillgate does not offer {feature}. It takes one-off payments, and saves cards.")
