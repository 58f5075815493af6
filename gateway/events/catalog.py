"""Products, prices and the line items of Checkout Sessions, as a shard's log stores them. See `objects.py`."""

from typing import Any

from msgspec import field

from gateway.events.objects import StoredStruct


class Product(StoredStruct, frozen=True):
    id: str
    merchant: str
    seq: int
    name: str = ""
    active: bool = True
    description: str | None = None
    images: tuple[str, ...] = ()
    default_price: str | None = None
    metadata: dict[str, str] = field(default_factory=dict)
    details: dict[str, Any] = field(default_factory=dict)  # the parameters that are only returned, such as `unit_label`
    updated_ms: int = 0
    inline: bool = False  # made for one line item, so it is in no list and has no events
    deleted: bool = False


class Price(StoredStruct, frozen=True):
    """A one-time price. Its product, amount and currency never change."""

    id: str
    merchant: str
    seq: int
    product: str
    unit_amount: int
    currency: str
    active: bool = True
    nickname: str | None = None
    lookup_key: str | None = None
    tax_behavior: str = "unspecified"
    metadata: dict[str, str] = field(default_factory=dict)
    inline: bool = False  # as a product's


class LineItem(StoredStruct, frozen=True):
    """One line of a Checkout Session, with its price and its product's words as they were when it was made."""

    id: str
    price: Price
    quantity: int
    name: str
    description: str | None = None
    image: str | None = None  # the address of its product's first
    metadata: dict[str, str] = field(default_factory=dict)

    @property
    def amount(self) -> int:
        return self.price.unit_amount * self.quantity


class Cart(StoredStruct, frozen=True):
    """A session's line items, under its id. They are written once, so the payment's records need not repeat them."""

    id: str
    merchant: str
    seq: int
    intent: str
    items: tuple[LineItem, ...] = ()  # none in setup mode
