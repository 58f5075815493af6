"""A merchant's own account, and the bank account of a payout, as Stripe's SDKs expect them."""

import calendar
from typing import Literal, NotRequired, TypedDict

from msgspec import Struct

from gateway.core.ids import created_ms
from gateway.merchants.merchant import Merchant, Terms
from gateway.wire.shapes import EmptyList, Object

_PROFILE_FIELDS = (
    *("mcc", "product_description", "url"),
    *("support_address", "support_email", "support_phone", "support_url"),
)
_NOTHING_DUE: Object = {
    **dict.fromkeys(("alternatives", "currently_due", "errors", "eventually_due"), ()),
    **dict.fromkeys(("past_due", "pending_verification"), ()),
    **dict.fromkeys(("current_deadline", "disabled_reason")),
}


class Schedule(TypedDict):
    interval: Literal["daily", "weekly", "monthly", "manual"]
    delay_days: int
    weekly_anchor: NotRequired[str]
    monthly_anchor: NotRequired[int]


class Account(Struct, kw_only=True, tag_field="object", tag="account"):
    """The merchant that the key belongs to. Its name is in `business_profile` and in `settings.dashboard`."""

    id: str
    created: int
    business_profile: Object
    settings: Object
    payouts_enabled: bool
    external_accounts: EmptyList
    requirements: Object
    future_requirements: Object
    capabilities: dict[str, str]
    controller: dict[str, str]
    tos_acceptance: dict[str, None]
    type: Literal["standard"] = "standard"
    charges_enabled: bool = True
    details_submitted: bool = True
    metadata: dict[str, str] = {}
    business_type: None = None
    country: None = None
    default_currency: None = None
    email: None = None


class BankAccount(Struct, kw_only=True, tag_field="object", tag="bank_account"):
    """Where a payout went. The api cannot read a bank account's details, so they are null or empty."""

    id: str
    account: str
    currency: str
    metadata: dict[str, str] = {}
    account_holder_name: None = None
    account_holder_type: None = None
    account_type: None = None
    bank_name: None = None
    country: str = ""
    fingerprint: None = None
    last4: str = ""
    routing_number: None = None
    status: str = "new"  # as at Stripe, for an account that has only been entered


def render_account(merchant: Merchant) -> Account:
    return Account(
        id=merchant.id,
        created=created_ms(merchant.id) // 1_000,
        business_profile={"name": merchant.name, **dict.fromkeys(_PROFILE_FIELDS)},
        settings={
            "dashboard": {"display_name": merchant.name, "timezone": "Etc/UTC"},
            "payouts": {"schedule": _schedule(merchant.terms), "statement_descriptor": None},
            "branding": dict.fromkeys(("icon", "logo", "primary_color", "secondary_color")),
            "card_payments": {"statement_descriptor_prefix": None},
            "payments": {"statement_descriptor": None},
        },
        payouts_enabled=merchant.terms.payouts.interval != "paused",
        external_accounts=EmptyList(f"/v1/accounts/{merchant.id}/external_accounts"),
        requirements=_NOTHING_DUE,
        future_requirements=_NOTHING_DUE,
        capabilities={"card_payments": "active"},
        controller={"type": "account"},
        tos_acceptance=dict.fromkeys(("date", "ip", "user_agent")),
    )


def _schedule(terms: Terms) -> Schedule:
    interval, day = terms.payouts.interval, terms.payouts.day
    shown: Schedule = {
        "interval": "manual" if interval == "paused" else interval,
        "delay_days": terms.effective_hold_days,
    }
    if interval == "weekly":
        shown["weekly_anchor"] = calendar.day_name[(day - 1) % 7].lower()
    elif interval == "monthly":
        shown["monthly_anchor"] = day
    return shown
