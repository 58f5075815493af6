"""An intent's `payment_method_options`: which are kept, which are refused, and the terms that they override.

An option can give one type of method a `capture_method` or a `setup_future_usage` of its own. The intent's fields
always hold the terms in force, so no other rule need know of options. While an option has displaced the intent's own
value, that value waits in `overridden`.
"""

from typing import Any

from msgspec import UNSET

from adapters.vocabulary import Rail
from gateway.core.errors import Refusal
from gateway.events.objects import Intent
from gateway.wire import params as wire
from gateway.wire.method_types import RAILS

Options = dict[str, dict[str, Any]]  # by type of method

_OVERRIDABLE = ("capture_method", "setup_future_usage")
_KEPT = (
    *(*_OVERRIDABLE, "request_three_d_secure", "network"),
    *("request_extended_authorization", "request_incremental_authorization"),
    *("request_multicapture", "request_overcapture"),
    *("statement_descriptor_suffix_kana", "statement_descriptor_suffix_kanji"),
)
_NO_RECOLLECTION = "A saved card's security code cannot be asked for again. Have the buyer enter the card"
_REFUSED = {
    "moto": "The payment would go to the bank as one that the buyer made online",
    "three_d_secure": "Only the provider's own 3-D Secure can authenticate a payment",
    "cvc_token": _NO_RECOLLECTION,
    "require_cvc_recollection": _NO_RECOLLECTION,
}


def merge_options(current: Options | None, sent: wire.MethodOptions, *, is_setup: bool) -> Options | None:
    """As at Stripe, an option that is left out stays, and one that is sent empty is removed."""
    if sent.card:
        _check_card_options(sent.card)
    merged = dict(current or {})
    for rail in RAILS:
        if (options := getattr(sent, rail)) is UNSET:
            continue
        given = merged.get(rail, {}) | wire.given(options, _KEPT) if options else {}
        if is_setup and (terms := given.keys() & _OVERRIDABLE):
            param = f"payment_method_options[{rail}][{min(terms)}]"
            raise Refusal("parameter_unknown", f"Received unknown parameter: {param}", param=param)
        merged[rail] = {name: value for name, value in given.items() if value is not None}
    return {rail: options for rail, options in merged.items() if options} or None


def _check_card_options(card: wire.CardOptions) -> None:
    for name, reason in _REFUSED.items():
        if getattr(card, name):
            raise wire.unsupported(f"payment_method_options[card][{name}]", reason)
    if card.installments and card.installments.plan:
        raise wire.unsupported("payment_method_options[card][installments][plan]", "The whole amount is taken at once")


def option_of(intent: Intent, rail: Rail, name: str) -> Any:
    return (intent.payment_method_options or {}).get(rail, {}).get(name)


def card_usage(intent: Intent) -> str | None:
    """How a card that pays this is kept for later, which the buyer must be told before giving one."""
    usage: str | None = terms_for(intent, "card")["setup_future_usage"]
    return usage


def own_terms(intent: Intent) -> dict[str, Any]:
    return {name: getattr(intent, name) for name in _OVERRIDABLE} | (intent.overridden or {})


def terms_for(intent: Intent, rail: Rail) -> dict[str, Any]:
    """The intent's fields as they are when it is paid with this type of method."""
    own = own_terms(intent)
    given = {name: value for name in _OVERRIDABLE if (value := option_of(intent, rail, name))}
    overrides = {name: None if value == "none" else value for name, value in given.items()}
    return own | overrides | {"overridden": {name: own[name] for name in overrides} or None}
