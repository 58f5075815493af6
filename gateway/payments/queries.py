"""Finds and lists a merchant's objects. A charge, refund or dispute is read through its payment."""

from collections.abc import Callable, Sequence
from typing import Any

from msgspec import Struct
from msgspec.structs import asdict, replace

from gateway.core.errors import no_such
from gateway.core.ids import shard_of
from gateway.core.params import invalid
from gateway.events.books_records import Payout
from gateway.events.catalog import LineItem, Price, Product
from gateway.events.objects import Dispute, Operation
from gateway.events.statement_line import StatementLine
from gateway.payments.engine import Caller
from gateway.payments.store.current import CurrentObject
from gateway.payments.store.pagination import Index, Table, read_page
from gateway.payments.store.tables import scoped
from gateway.wire import params as wire
from gateway.wire.method_types import rails_in
from gateway.wire.pagination import PageWindow, window_for
from gateway.wire.shapes import PREFIXES

ApiObject = CurrentObject | LineItem | StatementLine | Payout

SCAN_OBJECTS = 100  # read at a time for a filter with no index, which is as many as the largest page

_PARTS = ("charge", "refund", "dispute")
_TABLES: dict[str, Table] = {
    "payment_intent": "intents",
    "setup_intent": "intents",
    "charge": "operations",
    "refund": "operations",
    "dispute": "disputes",
    "customer": "customers",
    "payment_method": "payment_methods",
}


class ObjectPage(Struct, frozen=True):
    items: Sequence[tuple[str, ApiObject]]  # each id, with the object or the payment that holds it
    has_more: bool


async def find(caller: Caller, kind: str, object_id: str) -> ApiObject:
    owner_id = await intent_of(caller, kind, object_id) if kind in _PARTS else object_id
    found = await _read(caller, kind, owner_id)
    if found is None:
        raise no_such(kind, object_id)
    return found


async def intent_of(caller: Caller, kind: str, part_id: str, param: str | None = None) -> str:
    """Returns the id of the intent that owns one of this merchant's charges, refunds or disputes."""
    owner = await caller.shard.owner_of(part_id) if part_id.startswith(PREFIXES[kind]) else None
    if owner is None or owner[0] != caller.merchant.id:
        raise no_such(kind, part_id, param)
    return owner[1]


async def _read(caller: Caller, kind: str, owner_id: str) -> ApiObject | None:
    if kind == "customer":
        return await caller.shard.customer(caller.merchant.id, owner_id)
    if kind == "payment_method":
        return await caller.shard.method(caller.merchant.id, owner_id)
    if kind == "product":
        return await caller.shard.owned(Product, caller.merchant.id, owner_id)
    if kind == "price":
        return await caller.shard.owned(Price, caller.merchant.id, owner_id)
    return await caller.shard.payment(caller.merchant.id, owner_id)


async def list_page(caller: Caller, kind: str, params: wire.Paging, customer: str | None = None) -> ObjectPage:
    window = window_for(PREFIXES[kind], params)
    customer = customer or getattr(params, "customer", None)
    if customer is not None:
        owner = await caller.shard.customer(caller.merchant.id, customer)
        if owner is None or (owner.deleted and kind == "payment_method"):
            raise no_such("customer", customer, "customer")
    if isinstance(params, wire.CustomerMethodList):
        if customer is None or (params.type and rails_in([params.type], "type") != ("card",)):
            return ObjectPage([], False)  # only cards are ever saved, and only for a customer
        if wanted := params.allow_redisplay:
            return await _matching_page(caller, kind, customer, window, lambda each: each.allow_redisplay == wanted)
    if isinstance(params, wire.SetupList) and params.payment_method:
        return await _setups_of_method(caller, params.payment_method, customer, window)
    if isinstance(params, wire.CustomerList) and params.test_clock:
        return ObjectPage([], False)
    if getattr(params, "payment_intent", None) or getattr(params, "charge", None):
        return await _page_within_payment(caller, params, customer, window)
    index, value = _index_for(caller, params, customer)
    return ObjectPage(*await read_page(caller.shard, _TABLES[kind], index, value, window))


async def refunds_of_charge(caller: Caller, charge_id: str, params: wire.Paging) -> ObjectPage:
    await intent_of(caller, "charge", charge_id)  # a 404, since the path names it
    return await list_page(caller, "refund", wire.PartList(charge=charge_id, **asdict(params)))


async def _setups_of_method(caller: Caller, method_id: str, customer: str | None, window: PageWindow) -> ObjectPage:
    if (method := await caller.shard.method(caller.merchant.id, method_id)) is None:
        raise no_such("payment_method", method_id, "payment_method")
    if (customer := customer or method.customer) is None:
        raise invalid("payment_method", "one that is saved for a customer, or sent with customer")
    return await _matching_page(
        caller, "setup_intent", customer, window, lambda each: each.intent.payment_method == method.id
    )


async def _matching_page(
    caller: Caller, kind: str, customer: str, window: PageWindow, matches: Callable[[Any], bool]
) -> ObjectPage:
    """For a filter that has no index. It reads through one customer's objects, which are few."""
    found: dict[str, ApiObject] = {}
    rest, has_more = replace(window, limit=SCAN_OBJECTS), True
    while has_more and len(found) <= window.limit:
        items, has_more = await read_page(caller.shard, _TABLES[kind], "customer", customer, rest)
        found |= {object_id: each for object_id, each in items if matches(each)}
        if has_more:
            rest = replace(rest, above=items[0][0]) if window.from_oldest else replace(rest, below=items[-1][0])
    ids, has_more = window.select(found)
    return ObjectPage([(each, found[each]) for each in ids], has_more)


def _index_for(caller: Caller, params: wire.Paging, customer: str | None) -> tuple[Index, str | None]:
    if isinstance(params, wire.PaymentList) and params.order_reference:
        if customer:
            raise invalid("order_reference", "left out when customer is given")
        return "order_key", scoped(caller.merchant.id, params.order_reference)
    if isinstance(params, wire.CustomerList) and params.email:
        return "email_key", scoped(caller.merchant.id, params.email)
    return ("customer", customer) if customer else ("merchant", caller.merchant.id)


async def _page_within_payment(
    caller: Caller, params: wire.Paging, customer: str | None, window: PageWindow
) -> ObjectPage:
    charge: str | None = getattr(params, "charge", None)
    named: str | None = getattr(params, "payment_intent", None)
    intent_id = await intent_of(caller, "charge", charge, "charge") if charge else named or ""
    payment = await caller.shard.payment(caller.merchant.id, intent_id) if shard_of(intent_id) is not None else None
    if payment is None or named not in (None, intent_id):
        raise no_such("payment_intent", named or intent_id, "payment_intent")
    parts: list[Operation | Dispute] = [*payment.operations, *payment.disputes]
    ids, has_more = window.select(
        part.id
        for part in parts
        if charge in (None, part.attempt) and customer in (None, getattr(part, "customer", None))
    )
    return ObjectPage([(each, payment) for each in ids], has_more)
