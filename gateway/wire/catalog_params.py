"""The parameters of requests about products and prices."""

from typing import Annotated, Literal

from msgspec import UNSET, Meta, UnsetType

from gateway.wire.params import Annotating, Descriptor, Id, Line, Paging, Params

MAX_IMAGES = 8  # this and the next two are Stripe's own limits
MAX_FEATURES = 15
MAX_LOOKUP_KEYS = 10

Decimal = Annotated[str, Meta(max_length=40, pattern=r"^(0|[1-9][0-9]*)(\.[0-9]+)?$")]
Link = Annotated[str, Meta(max_length=2_048)]
Images = Annotated[tuple[Link, ...], Meta(max_length=MAX_IMAGES)]
LookupKey = Annotated[str, Meta(max_length=200)]
Prose = Annotated[str, Meta(max_length=40_000)]  # shops send a product's whole page
ProductType = Literal["good", "service"]
TaxBehavior = Literal["exclusive", "inclusive", "unspecified"]


class Feature(Params, frozen=True, kw_only=True):
    name: Line


class TaxDetails(Params, frozen=True, kw_only=True):
    performance_location: Line | None = None
    tax_code: Line | None = None


class Dimensions(Params, frozen=True, kw_only=True):
    height: Decimal
    length: Decimal
    weight: Decimal
    width: Decimal


class ProductFields(Annotating, frozen=True, kw_only=True):
    active: bool | UnsetType = UNSET
    description: Prose | UnsetType | None = UNSET
    images: Images | UnsetType | None = UNSET
    marketing_features: Annotated[tuple[Feature, ...], Meta(max_length=MAX_FEATURES)] | UnsetType | None = UNSET
    package_dimensions: Dimensions | UnsetType | None = UNSET
    shippable: bool | UnsetType = UNSET
    statement_descriptor: Descriptor | UnsetType | None = UNSET
    tax_code: Line | UnsetType | None = UNSET
    tax_details: TaxDetails | UnsetType | None = UNSET
    unit_label: Line | UnsetType | None = UNSET
    url: Link | UnsetType | None = UNSET


class ProductData(ProductFields, frozen=True, kw_only=True):
    name: Line


class PriceTerms(Annotating, frozen=True, kw_only=True):
    currency: Line
    unit_amount: Annotated[int, Meta(ge=0)] | None = None
    unit_amount_decimal: Decimal | None = None
    tax_behavior: TaxBehavior = "unspecified"


class PriceData(PriceTerms, frozen=True, kw_only=True):
    product: Id | None = None
    product_data: ProductData | None = None


class ProductCreate(ProductData, frozen=True, kw_only=True):
    default_price_data: PriceTerms | None = None
    type: ProductType | UnsetType = UNSET


class ProductUpdate(ProductFields, frozen=True, kw_only=True):
    name: Line | UnsetType = UNSET
    default_price: Id | UnsetType | None = UNSET


class ProductList(Paging, frozen=True, kw_only=True):
    active: bool | None = None
    ids: tuple[Id, ...] | None = None
    shippable: bool | None = None
    type: ProductType | None = None
    url: Link | None = None


class PriceUpdate(Annotating, frozen=True, kw_only=True):
    active: bool | UnsetType = UNSET
    lookup_key: LookupKey | UnsetType | None = UNSET
    nickname: Line | UnsetType | None = UNSET
    tax_behavior: TaxBehavior | UnsetType = UNSET
    transfer_lookup_key: bool = False


class PriceCreate(PriceData, frozen=True, kw_only=True):
    active: bool | UnsetType = UNSET
    billing_scheme: Literal["per_unit"] = "per_unit"
    lookup_key: LookupKey | UnsetType | None = UNSET
    nickname: Line | UnsetType | None = UNSET
    transfer_lookup_key: bool = False


class PriceList(Paging, frozen=True, kw_only=True):
    active: bool | None = None
    currency: Line | None = None
    lookup_keys: Annotated[tuple[LookupKey, ...], Meta(max_length=MAX_LOOKUP_KEYS)] | None = None
    product: Id | None = None
    type: Literal["one_time", "recurring"] | None = None
