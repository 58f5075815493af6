"""The objects that are nested in a Checkout Session, where they have more fields than its parameters do."""

from typing import Literal, TypedDict

from gateway.wire import checkout_params as sent
from gateway.wire import parts
from gateway.wire.checkout_params import Echoed
from gateway.wire.shapes import Object


class CustomerDetails(TypedDict):
    email: str | None
    name: str | None
    phone: str | None
    address: parts.Address | None
    business_name: None
    individual_name: None
    tax_exempt: Literal["none"]
    tax_ids: list[Object]


class Addressee(TypedDict):
    name: str
    address: parts.Address


class CollectedInformation(TypedDict):
    business_name: None
    individual_name: str | None
    shipping_details: Addressee | None


class Consent(TypedDict):
    promotions: None
    terms_of_service: Literal["accepted"] | None


class Breakdown(Echoed, frozen=True, kw_only=True):
    discounts: tuple[Object, ...] = ()
    taxes: tuple[Object, ...] = ()


class TotalDetails(Echoed, frozen=True, kw_only=True):
    amount_discount: int = 0
    amount_shipping: int = 0
    amount_tax: int = 0
    breakdown: Breakdown = Breakdown()


class AutomaticTax(sent.Switch, frozen=True, kw_only=True):
    address_collection_precision: None = None
    liability: None = None
    provider: None = None
    status: None = None


class BrandingSettings(Echoed, frozen=True, kw_only=True):
    background_color: str = "#ffffff"
    border_style: str = "rounded"
    button_color: str = "#2149d6"
    display_name: str = ""
    font_family: str = "default"
    icon: sent.Artwork | None = None
    logo: sent.Artwork | None = None


class RecoveryLink(sent.Recovery, frozen=True, kw_only=True):
    expires_at: None = None
    url: None = None


class ExpiredSession(Echoed, frozen=True, kw_only=True):
    recovery: RecoveryLink | None = None


class InvoiceDetails(sent.InvoiceData, frozen=True, kw_only=True):
    issuer: None = None


class InvoiceRequest(sent.Switch, frozen=True, kw_only=True):
    invoice_data: InvoiceDetails = InvoiceDetails()


class InputAnswer(sent.FieldInput, frozen=True, kw_only=True):
    value: None = None


class DropdownAnswer(sent.FieldDropdown, frozen=True, kw_only=True):
    value: None = None


class CustomAnswer(sent.CustomField, frozen=True, kw_only=True):
    """The page asks no custom question, so its value is null."""

    dropdown: DropdownAnswer | None = None
    numeric: InputAnswer | None = None
    text: InputAnswer | None = None
