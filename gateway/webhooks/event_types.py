"""The event types, and the patterns that choose among them."""

import fnmatch
from collections.abc import Collection, Iterable
from functools import lru_cache

from gateway.webhooks.objects import Endpoint
from gateway.webhooks.stripe_event_types import STRIPE_TYPES


def _family(prefix: str, names: str) -> tuple[str, ...]:
    return tuple(f"{prefix}.{name}" for name in names.split())


ENDPOINT_DISABLED = "webhook_endpoint.disabled"
PAYOUT_RECONCILED = "payout.reconciliation_completed"
BALANCE_AVAILABLE = "balance.available"

# Stripe has no event for an edited intent or a disabled endpoint.
BEYOND_STRIPE = ("payment_intent.updated", "setup_intent.updated", ENDPOINT_DISABLED)
# A type's index here is its stored code, so a new one goes at the end and none is ever removed.
TYPES = (
    *_family("payment_intent", "created processing requires_action amount_capturable_updated"),
    *_family("payment_intent", "succeeded payment_failed canceled"),
    *_family("setup_intent", "created requires_action succeeded setup_failed canceled"),
    *_family("charge", "pending succeeded failed captured expired refunded updated"),
    *_family("refund", "created updated failed"),
    *_family("charge.dispute", "created updated closed"),
    *_family("customer", "created updated deleted"),
    *_family("payment_method", "attached updated detached"),
    *_family("payout", "created updated paid failed canceled"),
    *("payment_intent.updated", "setup_intent.updated", ENDPOINT_DISABLED),
    *_family("charge", "refund.updated dispute.funds_withdrawn dispute.funds_reinstated"),
    *(PAYOUT_RECONCILED, BALANCE_AVAILABLE),
    *_family("checkout.session", "completed async_payment_succeeded async_payment_failed expired"),
    *_family("product", "created updated deleted"),
    *_family("price", "created updated"),
)
CODES = {name: code for code, name in enumerate(TYPES)}
MAX_TYPES = 256  # `log_events.list` is a merchant's number times this, plus a type's code
SUBSCRIBABLE = STRIPE_TYPES.union(TYPES)


def type_in(event_list: int) -> str:
    return TYPES[event_list % MAX_TYPES]


def matching(patterns: Iterable[str], among: Collection[str] = TYPES) -> frozenset[str]:
    """Only `*` is special in a pattern."""
    names = set(patterns)
    globs = [name.replace("[", "[[]").replace("?", "[?]") for name in names if "*" in name]
    return frozenset(names.intersection(among)).union(*(fnmatch.filter(among, glob) for glob in globs))


@lru_cache(maxsize=1_024)
def subscribed(enabled_events: tuple[str, ...]) -> frozenset[str]:
    return matching(enabled_events)


def types_sent_to(endpoint: Endpoint) -> frozenset[str]:
    """An endpoint for Connect takes only connected accounts' events, and there are none."""
    return frozenset() if endpoint.connect else subscribed(endpoint.enabled_events)
