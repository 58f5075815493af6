"""Creating, editing and removing customers and their payment methods. Each rule returns the record to commit."""

from typing import Any, Literal

from msgspec import UNSET
from msgspec.structs import replace

from adapters.link import CardFacts
from adapters.vocabulary import Rail
from gateway.core.card_expiry import check_expiry
from gateway.core.clock import DAY_MS
from gateway.core.errors import Refusal
from gateway.core.ids import created_ms
from gateway.core.params import invalid
from gateway.events.objects import Customer, Operation, PaymentMethod, State
from gateway.events.records import CustomerRecord, MethodRecord, Payment
from gateway.payments.lifecycle import Cause
from gateway.wire import params as wire

UNSAVED_CARD_DAYS = 30  # longer than a checkout stays open, or an attempt unknown

_CUSTOMER_FIELDS = (
    *("email", "name", "phone", "description", "address", "shipping", "preferred_locales"),
    *("business_name", "individual_name", "invoice_prefix", "next_invoice_sequence", "tax_exempt"),
)


def _customer_record(
    change: Literal["created", "updated", "deleted"], customer: Customer, cause: Cause, **changes: Any
) -> CustomerRecord:
    return CustomerRecord(change, replace(customer, seq=customer.seq + 1, **changes), **cause.record_fields())


def _method_record(
    change: Literal["created", "updated", "attached", "detached"], method: PaymentMethod, cause: Cause, **changes: Any
) -> MethodRecord:
    return MethodRecord(change, replace(method, seq=method.seq + 1, **changes), **cause.record_fields())


def edit_customer(
    customer: Customer, params: wire.CustomerUpdate, default: PaymentMethod | None, cause: Cause
) -> CustomerRecord:
    """`default` is the method that `invoice_settings` names. A customer with no version yet is created."""
    changes = wire.given(params, _CUSTOMER_FIELDS)
    if params.invoice_settings is not UNSET and params.invoice_settings.default_payment_method is not UNSET:
        if default is not None and default.customer != customer.id:
            param = "invoice_settings[default_payment_method]"
            raise Refusal("payment_method_unexpected_state", "Attach it to this customer first.", param=param)
        changes["default_payment_method"] = default and default.id
    metadata = wire.merge_metadata(customer.metadata, params.metadata)
    return _customer_record("updated" if customer.seq else "created", customer, cause, metadata=metadata, **changes)


def delete_customer(customer: Customer, cause: Cause) -> CustomerRecord:
    return _customer_record("deleted", Customer(customer.id, customer.merchant, customer.seq), cause, deleted=True)


def create_method(
    method_id: str, merchant: str, rail: Rail, card: CardFacts | None, params: wire.MethodUpdate, cause: Cause
) -> MethodRecord:
    return edit_method(PaymentMethod(method_id, merchant, 0, rail, card), params, cause)


def edit_method(method: PaymentMethod, params: wire.MethodUpdate, cause: Cause) -> MethodRecord:
    changes = wire.given(params, ("billing_details", "allow_redisplay"))
    if changes.get("billing_details"):
        changes["billing_details"] = (method.billing_details or {}) | changes["billing_details"]
    if isinstance(params, wire.CardMethodUpdate) and params.card is not None:
        changes |= _card_changes(method.card, params.card, cause.at_ms)
    metadata = wire.merge_metadata(method.metadata, params.metadata)
    return _method_record("updated" if method.seq else "created", method, cause, metadata=metadata, **changes)


def _card_changes(card: CardFacts | None, params: wire.CardUpdate, now_ms: int) -> dict[str, Any]:
    """The vault keeps the expiry that was entered, and each later attempt tells the CDE the new one."""
    if card is None:
        raise invalid("card", "left out, because this payment method is not a card")
    changes: dict[str, Any] = {}
    if expiry := wire.given(params, ("exp_month", "exp_year")):
        card = replace(card, **expiry)
        if card.exp_year < 100:
            card = replace(card, exp_year=2000 + card.exp_year)
        check_expiry(card.exp_month, card.exp_year, now_ms)
        changes |= {"card": card, "expiry_updated": True}
    if params.networks and params.networks.preferred is not UNSET:
        changes["preferred_network"] = params.networks.preferred
    return changes


def why_retired(method: PaymentMethod, at_ms: int) -> str | None:
    """Why a method can never be used or saved again, if so. Its card is then erased from the vault."""
    if method.detached:
        return "was detached from its customer, and cannot be used again"
    if method.card and method.customer is None and at_ms > created_ms(method.id) + UNSAVED_CARD_DAYS * DAY_MS:
        return f"was not saved for a customer within {UNSAVED_CARD_DAYS} days. Have the buyer enter the card again"
    return None


def attach(method: PaymentMethod, customer_id: str, cause: Cause) -> MethodRecord:
    problem = None
    if method.type != "card":
        problem = "Only a card can be saved."
    elif retired := why_retired(method, cause.at_ms):
        problem = f"This payment method {retired}."
    elif method.customer not in (None, customer_id):
        problem = "This payment method is already attached to another customer."
    if problem:
        raise Refusal("payment_method_unexpected_state", problem)
    return _method_record("updated" if method.customer else "attached", method, cause, customer=customer_id)


def retire(method: PaymentMethod, cause: Cause) -> MethodRecord:
    return _method_record("detached", method, cause, customer=None, detached=True)


def detach(
    method: PaymentMethod, customer: Customer | None, cause: Cause
) -> tuple[*tuple[CustomerRecord, ...], MethodRecord]:
    if customer is None:
        raise Refusal("payment_method_unexpected_state", "This payment method is not attached to a customer.")
    detached = retire(method, cause)
    if customer.default_payment_method != method.id:
        return (detached,)
    return _customer_record("updated", customer, cause, default_payment_method=None), detached


def has_new_card_approval(before: Payment, after: Payment) -> bool:
    """Whether an attempt has just been approved, or has since been given the scheme's id for it."""
    was, now = (
        [each.network_ref for each in payment.operations if each.card and each.state is State.SUCCEEDED]
        for payment in (before, after)
    )
    return was != now


def save_card(method: PaymentMethod, attempt: Operation, cause: Cause) -> tuple[MethodRecord, ...]:
    """Saves the card of an approved attempt with `setup_future_usage`, unless it is retired or another's by now."""
    if why_retired(method, cause.at_ms) or method.customer not in (None, attempt.customer):
        return ()
    change: Literal["attached", "updated"] = "updated" if method.customer == attempt.customer else "attached"
    network_ref = attempt.network_ref or method.network_ref
    return (_method_record(change, method, cause, customer=attempt.customer, network_ref=network_ref),)
