"""The parameters of each request. UNSET is a parameter that was not sent, and None is one that was sent empty."""

from typing import Annotated, Any, Literal

import msgspec
from msgspec import UNSET, Meta, Struct, UnsetType

from adapters.vocabulary import Rail
from gateway.core.errors import Refusal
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
# An app's own scheme is allowed, and one that a browser would run is not.
ReturnUrl = Annotated[
    str, Meta(max_length=2_048, pattern=r"(?i)^(?!javascript|data|vbscript|file|blob)[a-z][a-z0-9+.-]*://[!-~]+$")
]
CaptureMethod = Literal["automatic", "automatic_async", "manual"]
FutureUsage = Literal["on_session", "off_session"]
Redisplay = Literal["always", "limited", "unspecified"]
Evidence = Annotated[str, Meta(max_length=20_000)] | None

# These would change where or how money moves, and Tillgate has nothing behind them.
UNHONOURED = frozenset(
    {"application_fee", "application_fee_amount", "on_behalf_of", "transfer_data", "transfer_group", "destination"}
    | {"reverse_transfer", "refund_application_fee", "origin", "customer_account", "source", "mandate", "single_use"}
    | {"confirmation_token", "payment_method_configuration", "hooks", "attach_to_self", "flow_directions", "balance"}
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


class MethodCreate(MethodUpdate, frozen=True, kw_only=True):
    type: Rail


class MethodAttach(Expanding, frozen=True, kw_only=True):
    customer: Id


class CustomerMethodList(Paging, frozen=True, kw_only=True):
    type: Rail | None = None


class MethodList(CustomerMethodList, frozen=True, kw_only=True):
    customer: Id


class InvoiceSettings(Params, frozen=True, kw_only=True):
    default_payment_method: Id | None = None


class CustomerUpdate(Annotating, frozen=True, kw_only=True):
    email: Line | UnsetType | None = UNSET
    name: Line | UnsetType | None = UNSET
    phone: Line | UnsetType | None = UNSET
    description: Description | UnsetType | None = UNSET
    address: Address | UnsetType | None = UNSET
    shipping: Shipping | UnsetType | None = UNSET
    preferred_locales: Annotated[tuple[Line, ...], Meta(max_length=20)] | UnsetType | None = UNSET
    invoice_settings: InvoiceSettings | UnsetType = UNSET


class CustomerCreate(CustomerUpdate, frozen=True, kw_only=True):
    payment_method: Id | None = None


class SourceList(Paging, frozen=True, kw_only=True):
    object: Line | None = None


class CustomerList(Paging, frozen=True, kw_only=True):
    email: Line | None = None


# Payment and setup intents


class AutomaticMethods(Params, frozen=True, kw_only=True):
    enabled: bool
    allow_redirects: Literal["always", "never"] = "always"


class CardOptions(Params, frozen=True, kw_only=True):
    request_three_d_secure: Literal["automatic"] = "automatic"


class MethodOptions(Params, frozen=True, kw_only=True):
    card: CardOptions | None = None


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
    payment_method_types: tuple[Rail, ...] | UnsetType = UNSET
    allowed_payment_method_types: tuple[Line, ...] | UnsetType = UNSET
    payment_method_options: MethodOptions | None = None


class PaymentFields(IntentFields, frozen=True, kw_only=True):
    capture_method: CaptureMethod | UnsetType = UNSET
    setup_future_usage: FutureUsage | UnsetType | None = UNSET
    receipt_email: Line | UnsetType | None = UNSET
    shipping: Shipping | UnsetType | None = UNSET
    collections: Collections | UnsetType | None = UNSET


class PaymentConfirm(PaymentFields, frozen=True, kw_only=True):
    return_url: ReturnUrl | None = None
    off_session: bool | Literal["one_off", "recurring"] = False
    error_on_requires_action: bool = False
    use_stripe_sdk: bool = False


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


class SetupList(Paging, frozen=True, kw_only=True):
    customer: Id | None = None


class PaymentList(SetupList, frozen=True, kw_only=True):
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

    # Sent empty, it is refused: an amount lost by the caller's bug must not become a refund of everything.
    amount: int | UnsetType = UNSET
    reason: Literal["duplicate", "fraudulent", "requested_by_customer"] | None = None


class RefundCreate(ChargeRefund, frozen=True, kw_only=True):
    charge: Id | UnsetType = UNSET
    payment_intent: Id | UnsetType = UNSET


class DisputeUpdate(Annotating, frozen=True, kw_only=True):
    evidence: dict[Line, Evidence] = {}
    submit: bool | None = None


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
