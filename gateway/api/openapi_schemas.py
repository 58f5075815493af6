"""The OpenAPI document's schemas: what msgspec derives from the wire types, and what those types cannot say."""

from collections.abc import Iterable
from typing import Any

import msgspec
from msgspec import UNSET, Struct

from gateway.api.expansions import EMPTY_LISTS, EXPANDABLE, SOURCES
from gateway.core.params import MAX_LIST_ITEMS
from gateway.webhooks.event_types import TYPES
from gateway.wire import catalog_shapes, shapes
from gateway.wire.accounts import BankAccount
from gateway.wire.balance_shapes import BalanceTransaction
from gateway.wire.checkout_params import Echoed
from gateway.wire.checkout_shapes import CheckoutSession
from gateway.wire.params import EVIDENCE_FIELDS, MAX_METADATA_KEYS, URL_PATTERN
from gateway.wire.payouts import Payout
from gateway.wire.render import UNUSED_EVIDENCE

Schema = dict[str, Any]

_AT = "#/components/schemas/"
_TEXT: Schema = {"type": "string"}
_NULL: Schema = {"type": "null"}
_AMOUNT = "In the currency's smallest unit, as at Stripe: 1099 is $10.99, or ¥1099."
_ANSWERS: tuple[type[Struct], ...] = (
    *(shapes.PaymentIntent, shapes.SetupIntent, shapes.BrowserPaymentIntent, shapes.BrowserSetupIntent),
    *(BalanceTransaction, Payout, BankAccount, shapes.SetupAttempt),
    *(CheckoutSession, catalog_shapes.LineItem, catalog_shapes.Price),
    *(catalog_shapes.Product, catalog_shapes.DeletedProduct),
    *(shapes.Charge, shapes.Refund, shapes.Dispute, shapes.Customer, shapes.DeletedCustomer, shapes.PaymentMethod),
)

# For the fields whose name does not say enough. A name means the same in every request and object.
_MEANINGS = {
    "amount": _AMOUNT,
    "amount_to_capture": f"{_AMOUNT} The default is all. The rest is released.",
    "currency": "An ISO 4217 code, such as usd.",
    "created": "Unix time, in seconds.",
    "client_secret": "Lets a browser read and confirm this intent with the publishable key. Null in events.",
    "order_reference": "Your own id for the order. Only one intent with it can be paid, or waiting, at a time.",
    "collections": "The instalment that this pays. Only for a merchant that is enabled for collections.",
    "expand": "Fields to answer with as objects instead of ids. On a list, each starts with `data.`.",
    "starting_after": "The last id of a page, to get the older objects that follow it.",
    "ending_before": "The first id of a page, to get the newer objects that precede it.",
    "return_url": "Where the buyer comes back to after 3-D Secure.",
    "success_url": "Where the buyer goes when done. `{CHECKOUT_SESSION_ID}` in it becomes the session's id.",
    "payment_status": "`paid` only while the money is captured. Ship on this, and not on `status`.",
    "unit_amount": _AMOUNT,
    "confirmation_method": "With `manual`, only a secret key confirms, and may confirm once more after 3-D Secure.",
    "off_session": "The buyer is absent, so a payment that needs them is declined.",
    "object_id": "The id of `data.object`.",
    "seq": "Counts the events of one object from 1, without gaps.",
    "secret": "Verifies deliveries. Shown only on creation and rotation.",
    "available_on": "When it became available or, while it is pending, when its hold ends.",
    "net": "The amount less the fee: what the balance gained.",
    "expires_in": "Seconds for which the older secrets go on signing.",
}


def ref(name: str) -> Schema:
    return {"$ref": _AT + name}


def any_of(*options: Schema) -> Schema:
    return options[0] if len(options) == 1 else {"anyOf": list(options)}


def name_of(kind: str) -> str:
    return kind.title().replace("_", "")


def retrieved(kind: str) -> list[Schema]:
    """What an id of this kind can stand for. Only a customer or a product is still found once it is deleted."""
    if kind == "source":
        return [ref(name_of(each)) for each in SOURCES]
    return [ref(name_of(kind)), *([ref(f"Deleted{name_of(kind)}")] if kind in ("customer", "product") else [])]


def list_of(kind: str) -> Schema:
    order = "In the order in which they were sent." if kind == "line_item" else "Newest first."
    fields: dict[str, Schema] = {
        "object": {"enum": ["list"]},
        "data": {"type": "array", "items": ref(name_of(kind)), "description": order},
        "has_more": {"type": "boolean"},
        "url": _TEXT,
    }
    total = {"type": "integer", "description": "Only in a list that is a field of an object."}
    return _object(fields | {"total_count": total}, fields)


def request_schemas(types: Iterable[type[Struct]]) -> dict[str, Schema]:
    """Each is named after its type, with `Params` added."""
    _, schemas = msgspec.json.schema_components(list(types), ref_template=_AT + "{name}Params")
    for schema in schemas.values():
        for name, field in schema["properties"].items():
            if field.get("type") == "string":
                field["minLength"] = 1  # an empty string unsets, and this field cannot be unset
            if field.get("type") == "array":
                field.setdefault("maxItems", MAX_LIST_ITEMS)
            if name in ("return_url", "success_url", "cancel_url"):
                # the parser's pattern is partly case-blind, which JSON Schema cannot write
                field["anyOf"][0]["pattern"] = f"^{URL_PATTERN}$"
            if name == "metadata":
                field["description"] = f"Merged into what is there, up to {MAX_METADATA_KEYS} keys. Null removes."
    schemas["DisputeUpdate"]["properties"]["evidence"]["propertyNames"] = {"enum": list(EVIDENCE_FIELDS)}
    return {f"{name}Params": _explained(schema) for name, schema in schemas.items()}


def answer_schemas(others: Iterable[type[Struct]]) -> dict[str, Schema]:
    types = [*_ANSWERS, *others]
    _, schemas = msgspec.json.schema_components(types, ref_template=_AT + "{name}")
    for shape in types:
        # A default is what the renderer leaves alone. The field is sent all the same.
        always = [field.name for field in msgspec.structs.fields(shape) if field.default is not UNSET]
        schemas[shape.__name__]["required"] = ["object", *always]
        for field in schemas[shape.__name__]["properties"].values():
            field.pop("default", None)
    for name in schemas.keys() & _names_under(Echoed):
        schemas[name]["required"] = list(schemas[name]["properties"])
        del schemas[name]["additionalProperties"]  # which only their requests forbid
    for kind, targets in EXPANDABLE.items():
        fields = schemas[name_of(kind)]["properties"]
        for name, target in targets.items():
            if name not in fields:
                added = list_of(target) if target else ref("EmptyList") if name in EMPTY_LISTS else _NULL
                fields[name] = added | {"description": "There only when expanded."}
            elif target in (*shapes.PREFIXES, "source", "setup_attempt", "bank_account", "line_item"):
                expanded = [list_of(target)] if name == f"{target}s" else retrieved(target)
                plain = fields[name].get("anyOf", [fields[name]])
                fields[name] = any_of(*plain, *expanded) | {"description": "An object if `expand` names it."}
    evidence = {name: any_of(_TEXT, _NULL) for name in EVIDENCE_FIELDS} | dict.fromkeys(UNUSED_EVIDENCE, _NULL)
    evidence["enhanced_evidence"] = {"type": "object"}
    schemas["Dispute"]["properties"]["evidence"] = _object(evidence, evidence)
    schemas["Decline"]["properties"]["payment_method"] = ref("PaymentMethod")
    schemas["Event"]["properties"]["type"] = {"type": "string", "enum": sorted(TYPES)}
    families = {name.replace("checkout.", "checkout_").split(".")[-2] for name in TYPES}
    subjects = [kind for kind in shapes.PREFIXES if kind in families]
    schemas["EventData"]["properties"]["object"] = any_of(*(each for kind in subjects for each in retrieved(kind)))
    schemas["Error"] = _error(schemas["Decline"]["properties"])
    return {name: _explained(schema) for name, schema in schemas.items()}


def _names_under(base: type) -> set[str]:
    return {base.__name__}.union(*map(_names_under, base.__subclasses__()))


def _error(decline: dict[str, Schema]) -> Schema:
    fields = decline | {
        "type": {"enum": ["api_error", "card_error", "idempotency_error", "invalid_request_error"]},
        "code": any_of(_TEXT, _NULL),
        "param": any_of(_TEXT, _NULL),
        "payment_intent": any_of(ref("PaymentIntent"), ref("BrowserPaymentIntent")),
        "setup_intent": any_of(ref("SetupIntent"), ref("BrowserSetupIntent")),
    }
    return _object({"error": _object(fields, ("type", "code", "message", "param"))}, ["error"])


def _object(fields: dict[str, Schema], required: Iterable[str]) -> Schema:
    return {"type": "object", "properties": fields, "required": list(required)}


def _explained(schema: Schema) -> Schema:
    for name in schema.get("properties", {}).keys() & _MEANINGS:
        schema["properties"][name]["description"] = _MEANINGS[name]
    return schema
