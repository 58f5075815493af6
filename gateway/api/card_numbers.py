"""Refuses card numbers in the api's parameters, but accepts order references that only look like one."""

from collections.abc import Iterable
from typing import Any

from adapters.link import CardFacts
from gateway.core.card_numbers import SuspectNumber, find_suspect_numbers
from gateway.core.errors import Refusal
from gateway.events.objects import Customer, PaymentMethod
from gateway.events.records import Payment
from gateway.payments.engine import Caller
from gateway.wire.shapes import PREFIXES

Lookalikes = tuple[tuple[str, SuspectNumber], ...]  # references that read as card numbers, each with its parameter

_NAMING = ("payment_method", "payment_intent", "charge")
_PARTS = tuple(PREFIXES[kind] for kind in ("charge", "refund", "dispute"))


def refuse_card_numbers(fields: dict[str, Any]) -> Lookalikes:
    lookalikes = []
    for name, value in fields.items():
        for suspect in find_suspect_numbers(name, value):
            if suspect.is_card:
                message = (
                    f"{name} holds what looks like a card number, which cannot be stored here. If it is an id of "
                    "your own, send it unbroken in order_reference or metadata, away from any word for a card."
                )
                raise Refusal("card_data_refused", message, param=name)
            lookalikes.append((name, suspect))
    return tuple(lookalikes)


async def refuse_own_cards(caller: Caller, path_id: str, params: object, lookalikes: Lookalikes) -> None:
    """Refuses a lookalike that matches the card of any object that the request names."""
    for object_id in (path_id, *(getattr(params, name, None) for name in _NAMING)):
        if object_id and isinstance(object_id, str):
            for card in await _cards_of(caller, object_id):
                for name, suspect in lookalikes:
                    if suspect.matches(card.bin, card.last4):
                        message = f"{name} holds the number of this payment's own card, which cannot be stored here."
                        raise Refusal("card_data_refused", message, param=name)


async def _cards_of(caller: Caller, object_id: str | None) -> Iterable[CardFacts]:
    if object_id and object_id.startswith(_PARTS):
        owner = await caller.shard.owner_of(object_id)
        object_id = owner and owner[1]
    match await caller.shard.current(object_id) if object_id else None:
        case PaymentMethod(merchant=caller.merchant.id, card=CardFacts() as card):
            return [card]
        case Customer(merchant=caller.merchant.id) as customer:
            return await _cards_of(caller, customer.default_payment_method)
        case Payment(intent=intent, operations=operations) if intent.merchant == caller.merchant.id:
            return [*(each.card for each in operations if each.card), *await _cards_of(caller, intent.payment_method)]
    return []
