"""Turns a batch of an import into log records. Each object is created whole, by one record that has its old id."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any, TypeVar

from msgspec.structs import replace

from adapters.card_import import BatchCommitted, CommitBatch, NewCard, NewCustomer
from gateway.core.card_numbers import holds_card
from gateway.core.errors import Refusal
from gateway.core.params import parse_params
from gateway.events.objects import Customer, PaymentMethod
from gateway.events.records import CustomerRecord, MethodRecord, Source
from gateway.payments.imports.old_ids import is_old_id
from gateway.payments.lifecycle import Cause
from gateway.payments.rules import customers
from gateway.wire import params as wire
from hotpath import holds_card_number

P = TypeVar("P", bound=wire.Annotating)

_AMBIGUOUS = "Its id has the form of one of this merchant's own, and could not be told from them."
_DELETED = "Its customer has been deleted since an earlier import."
_NO_CUSTOMER = "Its customer was not imported."


def records_of(
    batch: CommitBatch, shard: int, earlier: Mapping[str, Customer], cause: Cause
) -> tuple[list[CustomerRecord | MethodRecord], BatchCommitted]:
    """`earlier` has the customers that the cards name and that were imported before, by their old ids."""
    assert cause.source is Source.IMPORT
    outcome = BatchCommitted({}, defaultdict(list))
    owners = {old_id: each.id for old_id, each in earlier.items() if not each.deleted}
    for new in batch.customers:
        if is_old_id(new.old_id, shard):
            owners[new.old_id] = new.id
        else:
            outcome.refused[new.old_id] = _AMBIGUOUS

    methods, defaults = [], dict[str, str]()
    for card in batch.cards:
        if not is_old_id(card.old_id, shard):
            outcome.refused[card.old_id] = _AMBIGUOUS
        elif card.old_customer not in owners:
            outcome.refused[card.old_id] = _DELETED if card.old_customer in earlier else _NO_CUSTOMER
        else:
            methods.append(_method(card, batch.merchant, owners[card.old_customer], cause, outcome))
            if card.is_default:
                defaults.setdefault(card.old_customer, card.id)

    created = [
        _customer(new, batch.merchant, defaults.get(new.old_id), cause, outcome)
        for new in batch.customers
        if new.old_id in owners
    ]
    updated = [  # a default that the customer already has may be the merchant's own choice
        customers.edit_customer(
            replace(each, default_payment_method=defaults[old_id]), wire.CustomerUpdate(), None, cause
        )
        for old_id, each in earlier.items()
        if old_id in defaults and each.default_payment_method is None
    ]
    return [*created, *methods, *updated], outcome


def _customer(
    new: NewCustomer, merchant: str, default: str | None, cause: Cause, outcome: BatchCommitted
) -> CustomerRecord:
    params = _parse_what_fits(new.old_id, new.fields, wire.CustomerUpdate, outcome)
    customer = Customer(new.id, merchant, 0, default_payment_method=default)
    return customers.edit_customer(customer, params, None, replace(cause, evidence=new.old_id))


def _method(new: NewCard, merchant: str, customer: str, cause: Cause, outcome: BatchCommitted) -> MethodRecord:
    params = _parse_what_fits(new.old_id, new.fields, wire.MethodUpdate, outcome)
    method = PaymentMethod(new.id, merchant, 0, "card", new.card, customer, network_ref=new.network_ref)
    return customers.edit_method(method, params, replace(cause, evidence=new.old_id))


def _parse_what_fits(old_id: str, fields: dict[str, Any], schema: type[P], outcome: BatchCommitted) -> P:
    """A field that the API would refuse is left out, because the card matters more than the words around it."""
    try:
        return _parse(fields, schema)
    except Refusal:
        fitting = {}
    for name, value in fields.items():
        try:
            _parse({name: value}, schema)
            fitting[name] = value
        except Refusal:
            outcome.left_out[old_id].append(name)
    return _parse(fitting, schema)


def _parse(fields: dict[str, Any], schema: type[P]) -> P:
    if holds_card_number(fields) and any(holds_card(name, value) for name, value in fields.items()):
        raise Refusal("card_data_refused", "It holds a card number.")
    params = parse_params(fields, schema)
    wire.merge_metadata({}, params.metadata)  # which limits the number of keys
    return params
