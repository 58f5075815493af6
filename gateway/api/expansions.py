"""Which fields can be expanded, and the plan of those that one request asks for. `presenter.py` carries it out."""

import re

from gateway.core.errors import Refusal
from gateway.core.params import invalid
from gateway.merchants.credentials import Credential
from gateway.wire import shapes

Expansion = dict[str, "Expansion"]

MAX_EXPAND_DEPTH = 4  # Stripe's own limit
EMBEDDED_LISTS = ("charges", "refunds")
EMPTY_LISTS = ("sources", "subscriptions", "tax_ids")  # of a customer

_ITEMS = re.compile(rf"\b({'|'.join(EMBEDDED_LISTS)}|line_items)\.data\b")

# What each field can be expanded to. None is a field that shops ask to expand and that has no more to show here, at any
# depth. It stays as it is, and if the object lacks it, it is null or an empty list.
EXPANDABLE: dict[str, dict[str, str | None]] = {
    "payment_intent": {"customer": "customer", "payment_method": "payment_method"}
    | {"latest_charge": "charge", "charges": "charge"}
    | dict.fromkeys(("review", "application", "on_behalf_of", "invoice", "source", "payment_record", "transfer_data"))
    | dict.fromkeys(("amount_details", "last_payment_error", "payment_method_options", "shipping")),
    "setup_intent": {"customer": "customer", "payment_method": "payment_method", "latest_attempt": "setup_attempt"}
    | dict.fromkeys(("mandate", "single_use_mandate", "application", "on_behalf_of", "last_setup_error")),
    "setup_attempt": {"customer": "customer", "payment_method": "payment_method", "setup_intent": "setup_intent"}
    | dict.fromkeys(("application", "on_behalf_of", "payment_method_details")),
    "charge": {"customer": "customer", "payment_intent": "payment_intent", "refunds": "refund", "dispute": "dispute"}
    | {"balance_transaction": "balance_transaction"}
    | dict.fromkeys(("review", "application", "application_fee", "on_behalf_of", "invoice", "source"))
    | dict.fromkeys(("transfer", "transfer_data", "source_transfer", "failure_balance_transaction"))
    | dict.fromkeys(("billing_details", "outcome", "payment_method_details")),
    "refund": {"charge": "charge", "payment_intent": "payment_intent"}
    | {"customer": "customer", "payment_method": "payment_method"}
    | dict.fromkeys(("balance_transaction", "failure_balance_transaction"), "balance_transaction")
    | dict.fromkeys(("application", "source_transfer_reversal", "transfer_reversal")),
    "account": {"external_accounts": None, "settings": None},
    "balance": {},
    "balance_transaction": {"source": "source", "fee_details": None},
    "payout": {"destination": "bank_account"}
    | dict.fromkeys(("balance_transaction", "failure_balance_transaction"), "balance_transaction")
    | dict.fromkeys(("application_fee", "original_payout", "reversed_by")),
    "bank_account": {},
    "dispute": {"charge": "charge", "payment_intent": "payment_intent", "balance_transactions": None, "evidence": None},
    "customer": {"invoice_settings": "invoice_settings"}
    | dict.fromkeys(("default_source", "discount", "test_clock", "tax", "cash_balance", "invoice_credit_balance"))
    | dict.fromkeys(EMPTY_LISTS),
    "invoice_settings": {"default_payment_method": "payment_method"},
    "payment_method": {"customer": "customer", "billing_details": None, "card": None},
    "checkout_session": {"customer": "customer", "payment_intent": "payment_intent", "setup_intent": "setup_intent"}
    | {"line_items": "line_item"}
    | dict.fromkeys(("subscription", "invoice", "payment_link", "discounts", "total_details", "customer_details"))
    | dict.fromkeys(("shipping_cost", "shipping_options", "collected_information")),
    "line_item": {"price": "price", "discounts": None, "taxes": None},
    "product": {"default_price": "price", "tax_code": None},
    "price": {"product": "product", "currency_options": None, "tiers": None},
    "event": {},
    "webhook_endpoint": {},
    "webhook_attempt": {},
}
# What a balance transaction's source can be. A path through it may name a field of any, which the others pass over.
SOURCES = ("charge", "refund", "dispute", "payout")
_FIELDS = EXPANDABLE | {"source": {name: to for kind in SOURCES for name, to in EXPANDABLE[kind].items()}}


def plan_expansion(kind: str, paths: tuple[str, ...], is_list: bool, credential: Credential) -> Expansion:
    """Validates `expand` before the request runs, so that no payment is followed by a 400."""
    plan: Expansion = {}
    for path in paths if kind in EXPANDABLE else ():  # any other kind has no objects here
        if is_list and not path.startswith("data."):
            raise invalid("expand", f"a path that starts with `data.` on a list, as in data.{path}")
        fields = _ITEMS.sub(r"\1", path.removeprefix("data.") if is_list else path).split(".")
        if len(fields) > MAX_EXPAND_DEPTH:
            raise invalid("expand", f"at most {MAX_EXPAND_DEPTH} levels deep")
        branch, owner = plan, EXPANDABLE[kind]
        for field in fields:
            if field not in owner:
                raise Refusal("parameter_invalid", f"This property cannot be expanded ({path}).", param="expand")
            branch, target = branch.setdefault(field, {}), owner[field]
            if target is None:
                break
            for shown in SOURCES if target == "source" else [target]:
                if shown in shapes.PREFIXES:
                    credential.require(f"{shown}s", write=False)
            owner = _FIELDS[target]
    return plan


def with_older_lists(kind: str, plan: Expansion, credential: Credential) -> Expansion:
    """Adds the lists that an older version has unasked, at every depth, as far as the key may read them."""
    fields = _FIELDS.get(kind, {})
    unasked: Expansion = {
        name: {} for name in EMBEDDED_LISTS if name in fields and credential.allows(name, write=False)
    }
    return {name: with_older_lists(fields[name] or "", inner, credential) for name, inner in (unasked | plan).items()}
