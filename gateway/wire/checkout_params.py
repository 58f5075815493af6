"""The parameters of requests about Checkout Sessions, and why some of Stripe's are refused."""

from typing import Annotated, Literal

from msgspec import UNSET, Meta, UnsetType

from gateway.core.errors import Refusal
from gateway.wire.catalog_params import Link, PriceData
from gateway.wire.params import (
    UNHONOURED,
    Annotating,
    CaptureMethod,
    Description,
    Descriptor,
    FutureUsage,
    Id,
    Line,
    Metadata,
    MethodOptions,
    Paging,
    Params,
    Redisplay,
    ReturnUrl,
    Shipping,
    Time,
    unsupported,
)

MAX_LINE_ITEMS = 100  # these are all Stripe's own limits
MAX_QUANTITY = 999_999
MAX_MESSAGE_CHARS = 1_200
MAX_CUSTOM_FIELDS = 3

Word = Annotated[str, Meta(max_length=64)]
Words = tuple[Word, ...]
Automatic = Literal["auto", "never"]

SUBSCRIPTIONS = "Tillgate takes one-off payments, and has no subscriptions. Save the card, and charge it when it is due"
TAX = "Tillgate does not calculate tax. Include it in the prices, or add it as a line item"
DISCOUNTS = "Tillgate has no coupons or promotion codes. Take the discount off the prices"
FIXED_TOTAL = "A session's total is fixed when it is made. Let the buyer choose first, and send line items for that"
_UNIT_PRICES = "A price is one amount for each unit, in one currency"
MOVES_MONEY = "It would change where or how money moves, which Tillgate cannot honour"
_NOT_OFFERED = {
    **dict.fromkeys(("subscription_data", "recurring"), SUBSCRIPTIONS),
    **dict.fromkeys(("tax_rates", "dynamic_tax_rates", "liability"), TAX),
    "discounts": DISCOUNTS,
    **dict.fromkeys(("shipping_options", "shipping_rates", "optional_items", "custom_unit_amount"), FIXED_TOTAL),
    **dict.fromkeys(("tiers", "tiers_mode", "transform_quantity", "currency_options"), _UNIT_PRICES),
}


def explain_unknown(refusal: Refusal) -> Refusal:
    """Says why, if an unknown parameter at any depth is one of Stripe's that would change what is paid, or to whom."""
    if refusal.code != "parameter_unknown" or refusal.param is None:
        return refusal
    name = refusal.param.rpartition("[")[2].removesuffix("]")
    why = MOVES_MONEY if name in UNHONOURED else _NOT_OFFERED.get(name)
    return unsupported(refusal.param, why) if why else refusal


class Echoed(Params, frozen=True, kw_only=True, omit_defaults=False):
    """An option that the session returns as it was sent, with its defaults filled in."""


class Switch(Echoed, frozen=True, kw_only=True):
    enabled: bool = False


class Message(Echoed, frozen=True, kw_only=True):
    message: Annotated[str, Meta(max_length=MAX_MESSAGE_CHARS)]


class CustomText(Echoed, frozen=True, kw_only=True):
    after_submit: Message | None = None
    shipping_address: Message | None = None
    submit: Message | None = None
    terms_of_service_acceptance: Message | None = None


class ReuseAgreement(Echoed, frozen=True, kw_only=True):
    position: Literal["auto", "hidden"]


class ConsentCollection(Echoed, frozen=True, kw_only=True):
    payment_method_reuse_agreement: ReuseAgreement | None = None
    promotions: Literal["auto", "none"] | None = None
    terms_of_service: Literal["none", "required"] | None = None


class NameField(Switch, frozen=True, kw_only=True):
    optional: bool = False


class NameCollection(Echoed, frozen=True, kw_only=True):
    business: NameField | None = None
    individual: NameField | None = None


class TaxIdCollection(Switch, frozen=True, kw_only=True):
    required: Literal["if_supported", "never"] = "never"


class ShippingAddressCollection(Echoed, frozen=True, kw_only=True):
    allowed_countries: tuple[Annotated[str, Meta(pattern="^[A-Z]{2}$")], ...]


class Artwork(Echoed, frozen=True, kw_only=True):
    type: Literal["file", "url"]
    file: Id | None = None
    url: Link | None = None


class Branding(Params, frozen=True, kw_only=True):
    background_color: Word | None = None
    border_style: Word | None = None
    button_color: Word | None = None
    display_name: Line | None = None
    font_family: Word | None = None
    icon: Artwork | None = None
    logo: Artwork | None = None


class SavedMethodOptions(Echoed, frozen=True, kw_only=True):
    allow_redisplay_filters: tuple[Redisplay, ...] | None = None
    payment_method_remove: Literal["disabled", "enabled"] | None = None
    payment_method_save: Literal["disabled", "enabled"] | None = None


class Wallet(Echoed, frozen=True, kw_only=True):
    display: Automatic = "auto"


class WalletOptions(Echoed, frozen=True, kw_only=True):
    link: Wallet | None = None


class CustomerChanges(Echoed, frozen=True, kw_only=True):
    address: Automatic = "never"
    name: Automatic = "never"
    shipping: Automatic = "never"


class Recovery(Switch, frozen=True, kw_only=True):
    allow_promotion_codes: bool = False


class AfterExpiration(Echoed, frozen=True, kw_only=True):
    recovery: Recovery | None = None


class InvoiceField(Echoed, frozen=True, kw_only=True):
    name: Line
    value: Line


class InvoiceRendering(Echoed, frozen=True, kw_only=True):
    amount_tax_display: Word | None = None
    template: Id | None = None


class InvoiceData(Echoed, frozen=True, kw_only=True):
    account_tax_ids: Words | None = None
    custom_fields: Annotated[tuple[InvoiceField, ...], Meta(max_length=4)] | None = None
    description: Description | None = None
    footer: Description | None = None
    metadata: Metadata | None = None
    rendering_options: InvoiceRendering | None = None


class InvoiceCreation(Switch, frozen=True, kw_only=True):
    invoice_data: InvoiceData = InvoiceData()


class NewMethodData(Echoed, frozen=True, kw_only=True):
    allow_redisplay: Redisplay = "unspecified"


class FieldLabel(Echoed, frozen=True, kw_only=True):
    type: Literal["custom"]
    custom: Line


class FieldInput(Echoed, frozen=True, kw_only=True):
    default_value: Line | None = None
    maximum_length: int | None = None
    minimum_length: int | None = None


class FieldChoice(Echoed, frozen=True, kw_only=True):
    label: Line
    value: Line


class FieldDropdown(Echoed, frozen=True, kw_only=True):
    options: tuple[FieldChoice, ...] = ()
    default_value: Line | None = None


class CustomField(Echoed, frozen=True, kw_only=True):
    key: Line
    label: FieldLabel
    type: Literal["dropdown", "numeric", "text"]
    optional: bool = False
    dropdown: FieldDropdown | None = None
    numeric: FieldInput | None = None
    text: FieldInput | None = None


class AdjustableQuantity(Params, frozen=True, kw_only=True):
    enabled: bool
    maximum: int | None = None
    minimum: int | None = None


class LineItemData(Params, frozen=True, kw_only=True):
    quantity: Annotated[int, Meta(ge=1, le=MAX_QUANTITY)]
    price: Id | None = None
    price_data: PriceData | None = None
    adjustable_quantity: AdjustableQuantity | None = None
    metadata: Metadata | UnsetType | None = UNSET


class SetupIntentData(Params, frozen=True, kw_only=True):
    description: Description | UnsetType | None = UNSET
    metadata: Metadata | UnsetType | None = UNSET


class PaymentIntentData(SetupIntentData, frozen=True, kw_only=True):
    capture_method: CaptureMethod | UnsetType = UNSET
    order_reference: Id | UnsetType | None = UNSET
    receipt_email: Line | UnsetType | None = UNSET
    setup_future_usage: FutureUsage | UnsetType | None = UNSET
    shipping: Shipping | UnsetType | None = UNSET
    statement_descriptor: Descriptor | UnsetType | None = UNSET
    statement_descriptor_suffix: Descriptor | UnsetType | None = UNSET


class SessionCreate(Annotating, frozen=True, kw_only=True):
    mode: Literal["payment", "setup", "subscription"]
    line_items: Annotated[tuple[LineItemData, ...], Meta(max_length=MAX_LINE_ITEMS)] = ()
    currency: Line | None = None
    success_url: ReturnUrl | None = None
    cancel_url: ReturnUrl | None = None
    client_reference_id: Annotated[str, Meta(max_length=200)] | None = None
    customer: Id | None = None
    customer_email: Line | None = None
    expires_at: Time | None = None
    payment_intent_data: PaymentIntentData | None = None
    setup_intent_data: SetupIntentData | None = None
    payment_method_types: Words | None = None
    payment_method_options: MethodOptions | None = None
    # Accepted only where they ask for nothing:
    ui_mode: Word | None = None
    automatic_tax: Switch | None = None
    managed_payments: Switch | None = None
    # The session's `options`:
    adaptive_pricing: Switch | None = None
    after_expiration: AfterExpiration | None = None
    allow_promotion_codes: bool | None = None
    allowed_payment_method_types: Words | None = None
    billing_address_collection: Literal["auto", "required"] | None = None
    branding_settings: Branding | None = None
    consent_collection: ConsentCollection | None = None
    custom_fields: Annotated[tuple[CustomField, ...], Meta(max_length=MAX_CUSTOM_FIELDS)] | None = None
    custom_text: CustomText | None = None
    customer_creation: Literal["always", "if_required"] | None = None
    customer_update: CustomerChanges | None = None
    excluded_payment_method_types: Words | None = None
    integration_identifier: Line | None = None
    invoice_creation: InvoiceCreation | None = None
    locale: Word | None = None
    name_collection: NameCollection | None = None
    origin_context: Literal["mobile_app", "web"] | None = None
    payment_method_collection: Literal["always", "if_required"] | None = None
    payment_method_data: NewMethodData | None = None
    phone_number_collection: Switch | None = None
    saved_payment_method_options: SavedMethodOptions | None = None
    shipping_address_collection: ShippingAddressCollection | None = None
    submit_type: Literal["auto", "book", "donate", "pay"] | None = None
    tax_id_collection: TaxIdCollection | None = None
    wallet_options: WalletOptions | None = None


OPTIONS = SessionCreate.__struct_fields__[SessionCreate.__struct_fields__.index("adaptive_pricing") :]


class CustomerDetailsFilter(Params, frozen=True, kw_only=True):
    email: Line


class SessionList(Paging, frozen=True, kw_only=True):
    customer: Id | None = None
    customer_details: CustomerDetailsFilter | None = None
    payment_intent: Id | None = None
    payment_link: Id | None = None
    status: Literal["open", "complete", "expired"] | None = None
    subscription: Id | None = None
