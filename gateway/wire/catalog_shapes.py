"""Products, prices and line items as Stripe's SDKs expect them."""

from typing import Literal, TypedDict

import msgspec
from msgspec import Struct

from gateway.core.ids import created_ms
from gateway.events import catalog
from gateway.wire.amounts import render_amount
from gateway.wire.shapes import Object, Shape

_NESTED_DETAILS = ("marketing_features", "package_dimensions", "tax_details")


class MarketingFeature(TypedDict):
    name: str
    loss_message: None


class PackageDimensions(TypedDict):
    height: float
    length: float
    weight: float
    width: float


class ProductTax(TypedDict):
    performance_location: str | None
    tax_code: str | None


class Product(Shape, kw_only=True, tag="product"):
    name: str
    active: bool
    description: str | None
    images: tuple[str, ...]
    default_price: str | None
    updated: int
    marketing_features: list[MarketingFeature]
    package_dimensions: PackageDimensions | None
    tax_details: ProductTax | None
    type: str = "service"
    shippable: bool | None = None
    statement_descriptor: str | None = None
    tax_code: str | None = None
    unit_label: str | None = None
    url: str | None = None


class DeletedProduct(Struct, tag_field="object", tag="product"):
    id: str
    deleted: Literal[True] = True


class Price(Shape, kw_only=True, tag="price"):
    product: str
    active: bool
    currency: str
    unit_amount: int
    unit_amount_decimal: str
    nickname: str | None
    lookup_key: str | None
    tax_behavior: str
    type: Literal["one_time"] = "one_time"
    billing_scheme: Literal["per_unit"] = "per_unit"
    currency_options: None = None
    custom_unit_amount: None = None
    recurring: None = None
    tiers: None = None
    tiers_mode: None = None
    transform_quantity: None = None


class LineItem(Struct, kw_only=True, tag_field="object", tag="item"):
    id: str
    description: str
    price: Price
    quantity: int
    currency: str
    amount_subtotal: int
    amount_total: int
    metadata: dict[str, str]
    amount_discount: int = 0
    amount_tax: int = 0
    discounts: tuple[Object, ...] = ()
    taxes: tuple[Object, ...] = ()
    adjustable_quantity: None = None


def render_product(product: catalog.Product, livemode: bool) -> Product | DeletedProduct:
    if product.deleted:
        return DeletedProduct(product.id)
    details = dict(product.details)
    features, dimensions, tax = (details.pop(name, None) for name in _NESTED_DETAILS)
    return Product(
        id=product.id,
        created=created_ms(product.id) // 1_000,
        livemode=livemode,
        metadata=product.metadata,
        name=product.name,
        active=product.active,
        description=product.description,
        images=product.images,
        default_price=product.default_price,
        updated=product.updated_ms // 1_000,
        marketing_features=[{"name": each["name"], "loss_message": None} for each in features or ()],
        package_dimensions=msgspec.convert(dimensions, PackageDimensions | None, strict=False),
        tax_details=None if tax is None else {"performance_location": None, "tax_code": None} | tax,
        **details,
    )


def render_price(price: catalog.Price, livemode: bool) -> Price:
    amount = render_amount(price.unit_amount, price.currency)
    return Price(
        id=price.id,
        created=created_ms(price.id) // 1_000,
        livemode=livemode,
        metadata=price.metadata,
        product=price.product,
        active=price.active,
        currency=price.currency,
        unit_amount=amount,
        unit_amount_decimal=str(amount),
        nickname=price.nickname,
        lookup_key=price.lookup_key,
        tax_behavior=price.tax_behavior,
    )


def render_line_item(item: catalog.LineItem, livemode: bool) -> LineItem:
    amount = render_amount(item.amount, item.price.currency)
    return LineItem(
        id=item.id,
        description=item.name,
        price=render_price(item.price, livemode),
        quantity=item.quantity,
        currency=item.price.currency,
        amount_subtotal=amount,
        amount_total=amount,
        metadata=item.metadata,
    )
