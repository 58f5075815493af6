"""Creating and editing products and prices. Each rule returns the record to commit."""

from typing import Any

import msgspec
from msgspec.structs import replace

from gateway.core.errors import Refusal
from gateway.core.params import invalid, missing
from gateway.events.catalog import Price, Product
from gateway.events.records import PriceRecord, ProductRecord
from gateway.payments.lifecycle import Cause
from gateway.wire import params as wire
from gateway.wire.amounts import read_amount, read_currency
from gateway.wire.catalog_params import PriceTerms, PriceUpdate, ProductFields

_PRODUCT_FIELDS = ("name", "active", "description", "images", "default_price")
_PRODUCT_DETAILS = (
    *("marketing_features", "package_dimensions", "shippable", "statement_descriptor", "tax_code", "tax_details"),
    *("type", "unit_label", "url"),
)
_PRICE_FIELDS = ("active", "lookup_key", "nickname", "tax_behavior")


def nested_param(owner: str, name: str) -> str:
    return f"{owner}[{name}]" if owner else name


def edit_product(product: Product, params: ProductFields, cause: Cause) -> ProductRecord:
    """A product with no version yet is created."""
    _check_editable(product)
    changes: dict[str, Any] = wire.given(params, _PRODUCT_FIELDS)
    if "images" in changes:
        changes["images"] = changes["images"] or ()
    details = product.details | msgspec.to_builtins(wire.given(params, _PRODUCT_DETAILS))
    edited = replace(
        product,
        seq=product.seq + 1,
        metadata=wire.merge_metadata(product.metadata, params.metadata),
        details={name: value for name, value in details.items() if value is not None},
        updated_ms=cause.at_ms,
        **changes,
    )
    return ProductRecord("updated" if product.seq else "created", edited, **cause.record_fields())


def delete_product(product: Product, cause: Cause) -> ProductRecord:
    """The record keeps what the product was, for its event."""
    _check_editable(product)
    return ProductRecord("deleted", replace(product, seq=product.seq + 1, deleted=True), **cause.record_fields())


def blank_price(price_id: str, product: Product, terms: PriceTerms, param: str, *, inline: bool = False) -> Price:
    """What `edit_price` makes the first version from. `param` is the parameter that holds `terms`, if one does."""
    currency = read_currency(terms.currency)
    if (amount := terms.unit_amount) is not None:
        name = nested_param(param, "unit_amount")
        if terms.unit_amount_decimal is not None:
            raise invalid(name, "left out when unit_amount_decimal is given")
    elif terms.unit_amount_decimal is None:
        raise missing(nested_param(param, "unit_amount"))
    else:
        name, (whole, _, fraction) = (
            nested_param(param, "unit_amount_decimal"),
            terms.unit_amount_decimal.partition("."),
        )
        if fraction.strip("0"):
            raise invalid(name, "a whole number of the currency's smallest unit")
        amount = int(whole)
    unit_amount = amount and read_amount(amount, currency, name)  # a line may be free
    return Price(price_id, product.merchant, 0, product.id, unit_amount, currency, active=not inline, inline=inline)


def edit_price(price: Price, params: PriceTerms | PriceUpdate, cause: Cause) -> PriceRecord:
    _check_editable(price)
    metadata = wire.merge_metadata(price.metadata, params.metadata)
    edited = replace(price, seq=price.seq + 1, metadata=metadata, **wire.given(params, _PRICE_FIELDS))
    return PriceRecord("updated" if price.seq else "created", edited, **cause.record_fields())


def release_lookup_key(holder: Price, cause: Cause) -> PriceRecord:
    return edit_price(holder, PriceUpdate(lookup_key=None), cause)


def _check_editable(subject: Product | Price) -> None:
    if subject.inline and subject.seq:
        raise Refusal(None, f"{subject.id} was made for one line item, and cannot be changed.")
