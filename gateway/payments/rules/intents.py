"""Creating and editing an intent, and choosing how it will be paid."""

from typing import Any

from msgspec import UNSET
from msgspec.structs import replace

from gateway.core.errors import Refusal
from gateway.core.params import invalid, missing
from gateway.events.objects import InstalmentRef, Intent, PaymentMethod, Status
from gateway.events.records import Payment, Signal
from gateway.payments.lifecycle import Cause, move, require
from gateway.payments.rules.customers import why_retired
from gateway.wire import params as wire
from gateway.wire.amounts import read_amount, read_currency, render_amount
from gateway.wire.method_options import merge_options, terms_for
from gateway.wire.method_types import RAILS, rails_in
from gateway.wire.render import method_types

NO_CURRENCY = "xxx"  # ISO 4217's code for none, which is what a setup intent has

_DESCRIPTIVE = ("description", "receipt_email", "shipping")  # may change in any status
_TERMS = (
    *("capture_method", "customer", "order_reference", "setup_future_usage"),
    *("statement_descriptor", "statement_descriptor_suffix"),
)


def create(intent_id: str, merchant: str, params: wire.PaymentCreate | wire.SetupCreate, cause: Cause) -> Payment:
    fields = wire.given(params, _DESCRIPTIVE + _TERMS) | _method_types(params) | _debt(params)
    if isinstance(params, wire.PaymentCreate):
        currency = read_currency(params.currency)
        amount = read_amount(params.amount, currency)
        if params.amount_to_confirm is not UNSET:
            _check_whole(params.amount_to_confirm, params.amount)
        if params.confirmation_method == "manual":
            fields["manual_confirmation"] = True
    else:
        currency, amount, fields["setup_future_usage"] = NO_CURRENCY, 0, params.usage
    if params.payment_method_options is not None:
        is_setup = isinstance(params, wire.SetupCreate)
        fields["payment_method_options"] = merge_options(None, params.payment_method_options, is_setup=is_setup)
    if not params.confirm:
        for name in ("return_url", "off_session", "error_on_requires_action"):
            if getattr(params, name, None):
                raise invalid(name, "sent with confirm=true, or when confirming")
    if (automatic := params.automatic_payment_methods) is not None:
        if automatic.enabled and params.payment_method_types is not UNSET:
            raise invalid("payment_method_types", "left out when automatic_payment_methods is enabled")
        if not automatic.enabled:
            fields.setdefault("method_types", ("card",))
        fields["no_redirects"] = automatic.allow_redirects == "never"
    metadata = wire.merge_metadata({}, params.metadata)
    intent = Intent(
        intent_id, merchant, 0, Status.REQUIRES_PAYMENT_METHOD, amount, currency, metadata=metadata, **fields
    )
    return move(Payment(intent), Signal.CREATED, cause)


def edit(payment: Payment, params: wire.IntentFields, cause: Cause) -> Payment:
    """Always emits a signal, so that even an empty edit commits a version for an idempotent replay to show."""
    intent = payment.intent
    terms = wire.given(params, _TERMS) | _method_types(params) | _money(intent, params) | _debt(params)
    if (options := params.payment_method_options) is not None:
        terms["payment_method_options"] = merge_options(
            intent.payment_method_options, options, is_setup=intent.is_setup
        )
    if isinstance(params, wire.PaymentConfirm) and params.amount_to_confirm is not UNSET:
        _check_whole(params.amount_to_confirm, render_amount(intent.amount, intent.currency))
    own = intent.overridden or {}
    if changed := {name: value for name, value in terms.items() if own.get(name, getattr(intent, name)) != value}:
        require(payment, Signal.REVISED, f"change the {min(changed)} of")
        if "collections" in changed and intent.attempt is not None:
            raise invalid("collections", "left as it is once the intent has been confirmed. Create another intent")
        payment = move(payment, Signal.REVISED, cause, overridden=None, **(own | changed))
    if params.payment_method is None:
        require(payment, Signal.METHOD_CLEARED, "change the payment_method of")
        payment = move(payment, Signal.METHOD_CLEARED, cause, payment_method=None)
    metadata = wire.merge_metadata(intent.metadata, params.metadata)
    described = wire.given(params, _DESCRIPTIVE)
    if intent.buyers_fields:
        described["buyers_fields"] = tuple(name for name in intent.buyers_fields if name not in described)
    return move(payment, Signal.DESCRIBED, cause, metadata=metadata, **described)


def add_buyers_details(payment: Payment, params: wire.BrowserConfirm, cause: Cause) -> Payment:
    """Takes the address and the email that a browser gives, except where the merchant's server has set its own."""
    intent, given = payment.intent, wire.given(params, _DESCRIPTIVE)
    if given and intent.is_setup:
        raise invalid(min(given), "left out of a setup intent")
    taken = {name: given[name] for name in given if getattr(intent, name) is None or name in intent.buyers_fields}
    if not taken:
        return payment
    return move(payment, Signal.DESCRIBED, cause, buyers_fields=tuple(sorted({*intent.buyers_fields, *taken})), **taken)


def set_method(payment: Payment, method: PaymentMethod, cause: Cause) -> Payment:
    require(payment, Signal.METHOD_SET, "change the payment_method of")
    intent = payment.intent
    if intent.payment_method_options is not None:
        intent = replace(intent, **terms_for(intent, method.type))
        payment = replace(payment, intent=intent)
    problem = None
    if retired := why_retired(method, cause.at_ms):
        problem = retired
    elif method.customer not in (None, intent.customer):
        problem = "is saved for a customer, who must be this intent's `customer`"
    elif method.type == "upi" and (intent.capture_method == "manual" or intent.setup_future_usage):
        problem = "is UPI, which is captured at once and cannot be saved"
    elif method.type not in method_types(intent):
        problem = f"is of type {method.type}, and this intent takes only {', '.join(method_types(intent)) or 'others'}"
    if problem:
        raise Refusal("payment_method_unexpected_state", f"The payment method {problem}.", param="payment_method")
    return move(payment, Signal.METHOD_SET, cause, payment_method=method.id)


def _check_whole(amount_to_confirm: int, amount: int) -> None:
    if amount_to_confirm != amount:
        raise invalid("amount_to_confirm", f"the intent's whole amount, {amount}. Update the amount to take less")


def _money(intent: Intent, params: wire.IntentFields) -> dict[str, Any]:
    if not isinstance(params, wire.PaymentUpdate) or params.amount is params.currency is UNSET:
        return {}
    currency = intent.currency if params.currency is UNSET else read_currency(params.currency)
    amount = render_amount(intent.amount, intent.currency) if params.amount is UNSET else params.amount
    return {"amount": read_amount(amount, currency), "currency": currency}


def _debt(params: wire.IntentFields) -> dict[str, Any]:
    if not isinstance(params, wire.PaymentFields) or (named := params.collections) is UNSET:
        return {}
    return {"collections": named and InstalmentRef(named.account, named.period)}


def _method_types(params: wire.IntentFields) -> dict[str, Any]:
    """A shop lists all that it takes at Stripe. The types that are not offered here are passed over."""
    fields: dict[str, Any] = {}
    if (excluded := params.excluded_payment_method_types) is not UNSET:
        if len(rails_in(excluded or (), "excluded_payment_method_types")) == len(RAILS):
            raise invalid("excluded_payment_method_types", "a list that leaves card or upi")
        fields["excluded_types"] = excluded
    if params.payment_method_types is not UNSET:
        if not params.payment_method_types:
            raise missing("payment_method_types[0]")
        param, offered = "payment_method_types", rails_in(params.payment_method_types, "payment_method_types")
    elif (allowed := params.allowed_payment_method_types) is not UNSET:
        param, offered = "allowed_payment_method_types", tuple(rail for rail in RAILS if rail in allowed)
    else:
        return fields
    if not offered:
        raise invalid(param, "a list that includes card or upi")
    return fields | {"method_types": offered}
