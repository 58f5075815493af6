"""The parameters of each request. UNSET is a parameter that was not sent, and None is one that was sent empty.

An idempotency key's fingerprint encodes the fields in order, so fields may be added but never reordered.
"""

import string
from typing import TYPE_CHECKING, Annotated, Any, Literal
from urllib.parse import quote

import msgspec
from msgspec import UNSET, Meta, Struct, UnsetType

from adapters.vocabulary import Rail
from gateway.core.errors import Refusal
from gateway.wire.method_types import OTHER_TYPES
from hotpath.params import attributes_set

MAX_METADATA_KEYS = 50
MAX_EVIDENCE_CHARS = 150_000
MAX_TIME_S = 10**10
ACCOUNT_PATTERN = r"^[A-Z0-9]{10}$"  # a lender's account
PERIOD_PATTERN = r"^[A-Za-z0-9][A-Za-z0-9._:-]{0,63}$"

Id = Annotated[str, Meta(max_length=255)]
Line = Annotated[str, Meta(max_length=512)]
Description = Annotated[str, Meta(max_length=1_000)]
Descriptor = Annotated[str, Meta(max_length=22)]
Time = Annotated[int, Meta(ge=0, le=MAX_TIME_S)]
Metadata = dict[Annotated[str, Meta(max_length=40)], Annotated[str, Meta(max_length=500)] | None]
# An app's own scheme is allowed, and one that a browser would run is not. Use `as_uri` to put one in a header.
URL_PATTERN = r"[A-Za-z][A-Za-z0-9+.-]*://[^\x00-\x20\x7f-\x9f]+"
ReturnUrl = Annotated[
    str, Meta(max_length=2_048, pattern=f"^(?!(?i:javascript|data|vbscript|file|blob)){URL_PATTERN}$")
]
Unused = dict[str, Any] | None  # an object that is accepted, and neither used nor stored
CaptureMethod = Literal["automatic", "automatic_async", "manual"]
FutureUsage = Literal["on_session", "off_session"]
IfAvailable = Literal["if_available", "never"]  # it never is
CredentialUsage = Literal["installment", "recurring", "unscheduled"]
RefundReason = Literal["duplicate", "fraudulent", "requested_by_customer"]
Redisplay = Literal["always", "limited", "unspecified"]
Evidence = Annotated[str, Meta(max_length=20_000)] | None

# These would change where or how money moves, and Tillgate has nothing behind them.
UNHONOURED = frozenset(
    {"application_fee", "application_fee_amount", "on_behalf_of", "transfer_data", "transfer_group", "destination"}
    | {"reverse_transfer", "refund_application_fee", "origin", "customer_account", "source", "mandate", "single_use"}
    | {"confirmation_token", "default_source", "hooks", "attach_to_self", "flow_directions", "balance"}
)

EVIDENCE_FIELDS = (
    *("access_activity_log", "billing_address", "cancellation_policy_disclosure", "cancellation_rebuttal"),
    *("customer_email_address", "customer_name", "customer_purchase_ip", "duplicate_charge_explanation"),
    *("duplicate_charge_id", "product_description", "refund_policy_disclosure", "refund_refusal_explanation"),
    *("service_date", "shipping_address", "shipping_carrier", "shipping_date", "shipping_tracking_number"),
    "uncategorized_text",
)


class Params(Struct, frozen=True, kw_only=True, omit_defaults=True, forbid_unknown_fields=True, gc=False):
    pass


class Address(Params, frozen=True, kw_only=True):
    city: Line | None = None
    country: Line | None = None
    line1: Line | None = None
    line2: Line | None = None
    postal_code: Line | None = None
    state: Line | None = None


class Shipping(Params, frozen=True, kw_only=True):
    name: Line
    address: Address
    carrier: Line | None = None
    phone: Line | None = None
    tracking_number: Line | None = None


class BillingDetails(Params, frozen=True, kw_only=True):
    address: Address | None = None
    email: Line | None = None
    name: Line | None = None
    phone: Line | None = None
    tax_id: Line | None = None


class Expanding(Params, frozen=True, kw_only=True):
    expand: Annotated[tuple[Line, ...], Meta(max_length=20)] = ()


class Unread(Expanding, frozen=True, kw_only=True):
    """For a route whose answer no parameter could change. It takes any, and reads none."""


class Annotating(Expanding, frozen=True, kw_only=True):
    metadata: Metadata | UnsetType | None = UNSET


class Span(Params, frozen=True, kw_only=True):
    gt: Time | None = None
    gte: Time | None = None
    lt: Time | None = None
    lte: Time | None = None


class Paging(Expanding, frozen=True, kw_only=True):
    limit: Annotated[int, Meta(ge=1, le=100)] = 10
    starting_after: Id | None = None
    ending_before: Id | None = None
    created: Time | Span | None = None


# Payment methods and customers


class MethodUpdate(Annotating, frozen=True, kw_only=True):
    billing_details: BillingDetails | UnsetType | None = UNSET
    allow_redisplay: Redisplay | UnsetType = UNSET


class Networks(Params, frozen=True, kw_only=True):
    preferred: Literal["cartes_bancaires", "mastercard", "visa"] | UnsetType | None = UNSET


class CardUpdate(Params, frozen=True, kw_only=True):
    exp_month: int | UnsetType = UNSET
    exp_year: int | UnsetType = UNSET
    networks: Networks | None = None


class CardMethodUpdate(MethodUpdate, frozen=True, kw_only=True):
    card: CardUpdate | None = None


class MethodCreate(MethodUpdate, frozen=True, kw_only=True):
    type: Rail
    radar_options: Unused = None


class MethodAttach(Expanding, frozen=True, kw_only=True):
    customer: Id


class CustomerMethodList(Paging, frozen=True, kw_only=True):
    type: Line | None = None
    allow_redisplay: Redisplay | None = None


class MethodList(CustomerMethodList, frozen=True, kw_only=True):
    customer: Id | None = None


class InvoiceField(Params, frozen=True, kw_only=True):
    name: Line
    value: Line


class InvoiceSettings(Params, frozen=True, kw_only=True):
    """There are no invoices, so only the default payment method is kept."""

    default_payment_method: Id | UnsetType | None = UNSET
    custom_fields: tuple[InvoiceField, ...] | None = None
    footer: str | None = None
    rendering_options: Unused = None


class TaxId(Params, frozen=True, kw_only=True):
    type: Line
    value: Line


class CustomerUpdate(Annotating, frozen=True, kw_only=True):
    email: Line | UnsetType | None = UNSET
    name: Line | UnsetType | None = UNSET
    phone: Line | UnsetType | None = UNSET
    description: Description | UnsetType | None = UNSET
    address: Address | UnsetType | None = UNSET
    shipping: Shipping | UnsetType | None = UNSET
    preferred_locales: Annotated[tuple[Line, ...], Meta(max_length=20)] | UnsetType | None = UNSET
    invoice_settings: InvoiceSettings | UnsetType = UNSET
    business_name: Line | UnsetType | None = UNSET
    individual_name: Line | UnsetType | None = UNSET
    invoice_prefix: Line | UnsetType | None = UNSET
    next_invoice_sequence: Annotated[int, Meta(ge=1)] | UnsetType = UNSET
    tax_exempt: Literal["none", "exempt", "reverse"] | UnsetType | None = UNSET
    cash_balance: Unused = None
    tax: Unused = None
    validate: bool | None = None  # of a source, and there are none


class CustomerCreate(CustomerUpdate, frozen=True, kw_only=True):
    payment_method: Id | None = None
    tax_id_data: tuple[TaxId, ...] | None = None  # for invoices, so it is not kept
    test_clock: Id | None = None


class SourceList(Paging, frozen=True, kw_only=True):
    object: Line | None = None


class CustomerList(Paging, frozen=True, kw_only=True):
    email: Line | None = None
    test_clock: Id | None = None


# Payment and setup intents


class AutomaticMethods(Params, frozen=True, kw_only=True):
    enabled: bool
    allow_redirects: Literal["always", "never"] = "always"


class Installments(Params, frozen=True, kw_only=True):
    enabled: bool | None = None  # no plan is ever available
    plan: dict[str, Any] | None = None


class RailOptions(Params, frozen=True, kw_only=True):
    setup_future_usage: FutureUsage | Literal["none"] | UnsetType | None = UNSET
    mandate_options: Unused = None


class CardOptions(RailOptions, frozen=True, kw_only=True):
    capture_method: Literal["manual"] | UnsetType | None = UNSET
    request_three_d_secure: Literal["automatic", "any", "challenge"] | UnsetType = UNSET
    network: Line | UnsetType | None = UNSET
    request_extended_authorization: IfAvailable | UnsetType = UNSET
    request_incremental_authorization: IfAvailable | UnsetType = UNSET
    request_multicapture: IfAvailable | UnsetType = UNSET
    request_overcapture: IfAvailable | UnsetType = UNSET
    statement_descriptor_suffix_kana: Descriptor | UnsetType | None = UNSET
    statement_descriptor_suffix_kanji: Descriptor | UnsetType | None = UNSET
    setup_credential_usage: CredentialUsage | None = None
    stored_credential_usage: CredentialUsage | None = None
    installments: Installments | None = None
    # These are refused unless they are false or empty.
    moto: bool | None = None
    require_cvc_recollection: bool | None = None
    cvc_token: Id | None = None
    three_d_secure: dict[str, Any] | None = None


if TYPE_CHECKING:
    OtherTypesOptions = Params
else:
    OtherTypesOptions = msgspec.defstruct(
        "OtherTypesOptions", [(name, Unused, None) for name in OTHER_TYPES], bases=(Params,), kw_only=True
    )


class MethodOptions(OtherTypesOptions, frozen=True, kw_only=True):
    card: CardOptions | UnsetType | None = UNSET
    upi: RailOptions | UnsetType | None = UNSET


class Collections(Params, frozen=True, kw_only=True):
    account: Annotated[str, Meta(pattern=ACCOUNT_PATTERN)]
    period: Annotated[str, Meta(pattern=PERIOD_PATTERN)]


class ChoosingMethod(Expanding, frozen=True, kw_only=True):
    payment_method: Id | UnsetType | None = UNSET
    payment_method_data: MethodCreate | None = None


class StatusRead(Expanding, frozen=True, kw_only=True):
    client_secret: Id


class BrowserConfirm(ChoosingMethod, frozen=True, kw_only=True):
    client_secret: Id
    return_url: ReturnUrl | None = None
    receipt_email: Line | UnsetType | None = UNSET
    shipping: Shipping | UnsetType | None = UNSET


class IntentFields(ChoosingMethod, frozen=True, kw_only=True):
    """What both kinds of intent take, whether being created, updated or confirmed."""

    description: Description | UnsetType | None = UNSET
    metadata: Metadata | UnsetType | None = UNSET
    payment_method_types: tuple[Line, ...] | UnsetType = UNSET
    allowed_payment_method_types: tuple[Line, ...] | UnsetType = UNSET
    excluded_payment_method_types: tuple[Line, ...] | UnsetType | None = UNSET
    payment_method_options: MethodOptions | None = None
    payment_method_configuration: Id | None = None  # of a Stripe account, where it chooses among many types
    mandate_data: Unused = None
    radar_options: Unused = None


class PaymentFields(IntentFields, frozen=True, kw_only=True):
    capture_method: CaptureMethod | UnsetType = UNSET
    setup_future_usage: FutureUsage | UnsetType | None = UNSET
    receipt_email: Line | UnsetType | None = UNSET
    shipping: Shipping | UnsetType | None = UNSET
    collections: Collections | UnsetType | None = UNSET
    amount_details: Unused = None
    payment_details: Unused = None


class PaymentConfirm(PaymentFields, frozen=True, kw_only=True):
    return_url: ReturnUrl | None = None
    off_session: bool | Literal["one_off", "recurring"] = False
    error_on_requires_action: bool = False
    use_stripe_sdk: bool = False
    amount_to_confirm: int | UnsetType = UNSET


class PaymentUpdate(PaymentFields, frozen=True, kw_only=True):
    amount: int | UnsetType = UNSET
    currency: Line | UnsetType = UNSET
    customer: Id | UnsetType | None = UNSET
    order_reference: Id | UnsetType | None = UNSET
    statement_descriptor: Descriptor | UnsetType | None = UNSET
    statement_descriptor_suffix: Descriptor | UnsetType | None = UNSET


class PaymentCreate(PaymentConfirm, frozen=True, kw_only=True):
    amount: int
    currency: Line
    confirm: bool = False
    confirmation_method: Literal["automatic", "manual"] = "automatic"
    automatic_payment_methods: AutomaticMethods | None = None
    customer: Id | UnsetType | None = UNSET
    order_reference: Id | UnsetType | None = UNSET
    statement_descriptor: Descriptor | UnsetType | None = UNSET
    statement_descriptor_suffix: Descriptor | UnsetType | None = UNSET


class SetupConfirm(IntentFields, frozen=True, kw_only=True):
    return_url: ReturnUrl | None = None
    use_stripe_sdk: bool = False


class SetupUpdate(IntentFields, frozen=True, kw_only=True):
    customer: Id | UnsetType | None = UNSET


class SetupCreate(SetupConfirm, frozen=True, kw_only=True):
    confirm: bool = False
    automatic_payment_methods: AutomaticMethods | None = None
    customer: Id | UnsetType | None = UNSET
    usage: FutureUsage = "off_session"


class Cancel(Expanding, frozen=True, kw_only=True):
    cancellation_reason: Literal["duplicate", "fraudulent", "requested_by_customer", "abandoned"] | None = None


class Capture(Annotating, frozen=True, kw_only=True):
    amount_to_capture: int | UnsetType = UNSET
    final_capture: bool = True
    amount_details: Unused = None
    payment_details: Unused = None
    # The provider was given the descriptor with the authorization, so these are not used.
    statement_descriptor: Descriptor | None = None
    statement_descriptor_suffix: Descriptor | None = None


class IntentRead(Expanding, frozen=True, kw_only=True):
    client_secret: Id | None = None  # a secret key needs none


class SetupList(Paging, frozen=True, kw_only=True):
    customer: Id | None = None
    payment_method: Id | None = None


class PaymentList(Paging, frozen=True, kw_only=True):
    customer: Id | None = None
    order_reference: Id | None = None


# Charges, refunds and disputes


class ChargeList(Paging, frozen=True, kw_only=True):
    customer: Id | None = None
    payment_intent: Id | None = None


class PartList(Paging, frozen=True, kw_only=True):
    charge: Id | None = None
    payment_intent: Id | None = None


class ChargeRefund(Annotating, frozen=True, kw_only=True):
    """For the older routes, whose path names the charge."""

    amount: int | UnsetType = UNSET
    reason: RefundReason | None = None


class RefundCreate(Annotating, frozen=True, kw_only=True):
    # Sent empty, these are refused: an amount lost by the caller's bug must not become a refund of everything.
    charge: Id | UnsetType = UNSET
    payment_intent: Id | UnsetType = UNSET
    amount: int | UnsetType = UNSET
    reason: RefundReason | None = None
    # These two must be the charge's own.
    currency: Line | None = None
    customer: Id | None = None
    instructions_email: Line | None = None  # a refund here needs no instructions


class DisputeUpdate(Annotating, frozen=True, kw_only=True):
    evidence: dict[Line, Evidence] = {}
    submit: bool | None = None
    intended_submission_method: Line | None = None  # evidence is only ever the merchant's own


def unsupported(param: str, reason: str) -> Refusal:
    return Refusal("parameter_unsupported", f"{param} is not supported. {reason}.", param=param)


def as_uri(url: str) -> str:
    """Percent-encodes what is not ASCII. A browser decodes a host that is written so, and then applies IDNA itself."""
    return quote(url, safe=string.punctuation)


def plain(value: Any) -> Any:
    """A parameter as it is stored: a nested one becomes a dict of what was given."""
    return msgspec.to_builtins(value) if isinstance(value, Params) else value


def given(params: Params, names: tuple[str, ...]) -> dict[str, Any]:
    """Those of the named parameters that this request sent."""
    sent = attributes_set(params, names, UNSET)
    for name in sent:
        sent[name] = plain(sent[name])
    return sent


def merge_metadata(current: dict[str, str], sent: Metadata | UnsetType | None) -> dict[str, str]:
    if sent is UNSET:
        return current
    if sent is None:
        return {}
    merged = {key: value for key, value in (current | sent).items() if value is not None}
    if len(merged) > MAX_METADATA_KEYS:
        raise Refusal("parameter_invalid", f"metadata can have at most {MAX_METADATA_KEYS} keys.", param="metadata")
    return merged
