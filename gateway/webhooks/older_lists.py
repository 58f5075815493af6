"""The `charges` and `refunds` that an event has for an endpoint on an older version of the API.

An event is rendered from its own record alone. So these lists hold what changed with it, such as the charge that
succeeded or the refund that was made, and not a payment's whole history.
"""

from typing import Any

import msgspec

from adapters.vocabulary import Step
from gateway.events.objects import Operation, State
from gateway.events.records import PaymentRecord
from gateway.wire import shapes
from gateway.wire.render import Renderer


def with_lists(shown: Any, record: PaymentRecord, attempt: Operation | None, render: Renderer) -> Any:
    """`attempt` is the one that a charge was rendered from."""
    intent = record.intent
    if isinstance(shown, shapes.PaymentIntent):
        latest = [each for each in record.operations if each.id == shown.latest_charge]
        charges = [with_lists(render.charge(intent, each), record, each, render) for each in latest]
        has_more = shown.latest_charge is not None and not latest
        return _with_list(shown, "charges", charges, has_more, f"payment_intent={intent.id}")
    if isinstance(shown, shapes.Charge) and attempt is not None:
        own = [each for each in record.operations if each.kind is Step.REFUND and each.attempt == attempt.id]
        has_more = attempt.refunded > sum(each.amount for each in own if each.state is not State.FAILED)
        refunds = [render.refund(intent, attempt, each) for each in reversed(own)]
        return _with_list(shown, "refunds", refunds, has_more, f"charge={attempt.id}")
    return shown


def _with_list(shown: object, name: str, items: list[Any], has_more: bool, query: str) -> shapes.Object:
    fields: shapes.Object = msgspec.to_builtins(shown)
    return fields | {name: shapes.List(items, has_more, f"/v1/{name}?{query}", len(items))}
