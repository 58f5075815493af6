"""The event types, and the patterns that choose among them."""

from collections.abc import Iterable
from fnmatch import fnmatchcase
from functools import lru_cache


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
)
CODES = {name: code for code, name in enumerate(TYPES)}
MAX_TYPES = 256  # `log_events.list` is a merchant's number times this, plus a type's code
# An integration that was written for Stripe may ask for these, and is not refused. Their occasions never arise here:
# no intent is funded from a customer's cash balance, and no card network updates a saved card.
NEVER_SENT = ("payment_intent.partially_funded", "payment_method.automatically_updated")


def type_in(event_list: int) -> str:
    return TYPES[event_list % MAX_TYPES]


def matching(patterns: Iterable[str], among: Iterable[str] = TYPES) -> frozenset[str]:
    """Only `*` is special in a pattern."""
    globs = [pattern.replace("[", "[[]").replace("?", "[?]") for pattern in patterns]
    return frozenset(name for name in among if any(fnmatchcase(name, glob) for glob in globs))


@lru_cache(maxsize=1_024)
def subscribed(enabled_events: tuple[str, ...]) -> frozenset[str]:
    return matching(enabled_events)
