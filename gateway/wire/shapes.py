"""The objects as Stripe's SDKs expect them. The Python SDK raises on a missing field, so unused ones are null."""

from typing import Any, Literal

from msgspec import UNSET, Struct, UnsetType

from gateway.events.objects import Status
from gateway.wire import parts
from gateway.wire.balance_shapes import BalanceTransaction

Object = dict[str, Any]
Progress = Literal["pending", "succeeded", "failed"]

PREFIXES = {
    "account": "acct_",
    "payment_intent": "pi_",
    "setup_intent": "seti_",
    "charge": "ch_",
    "refund": "re_",
    "dispute": "du_",
    "customer": "cus_",
    "payment_method": "pm_",
    "balance_transaction": "txn_",
    "payout": "po_",
    "checkout_session": "cs_",
    "product": "prod_",
    "price": "price_",
    "event": "evt_",
    "webhook_endpoint": "we_",
    "webhook_attempt": "wa_",
}


class Shape(Struct, kw_only=True, tag_field="object", gc=False):
    id: str
    created: int
    livemode: bool
    metadata: dict[str, str]


class IntentShape(Shape, kw_only=True):
    status: Status
    client_secret: str | None = None
    customer: str | None = None
    description: str | None = None
    payment_method: str | None = None
    payment_method_types: tuple[str, ...]
    automatic_payment_methods: parts.AutomaticMethods | None = None
    next_action: parts.NextAction | None = None
    cancellation_reason: str | None = None
    payment_method_options: Object = {}
    allowed_payment_method_types: None = None
    application: None = None
    customer_account: None = None
    excluded_payment_method_types: tuple[str, ...] | None = None
    managed_payments: None = None
    on_behalf_of: None = None
    payment_method_configuration_details: None = None


class PaymentIntent(IntentShape, kw_only=True, tag="payment_intent"):
    amount: int
    amount_capturable: int
    amount_received: int
    currency: str
    capture_method: str
    canceled_at: int | None = None
    last_payment_error: parts.Decline | None = None
    latest_charge: str | None
    order_reference: str | None
    collections: parts.Debt | None = None
    processing: parts.Processing | None = None
    receipt_email: str | None
    setup_future_usage: str | None
    shipping: parts.Shipping | None = None
    statement_descriptor: str | None = None
    statement_descriptor_suffix: str | None = None
    confirmation_method: Literal["automatic", "manual"] = "automatic"
    amount_details: Object = {}
    application_fee_amount: None = None
    payment_record: None = None
    review: None = None
    source: None = None
    transfer_data: None = None
    transfer_group: None = None


class SetupIntent(IntentShape, kw_only=True, tag="setup_intent"):
    last_setup_error: parts.Decline | None
    latest_attempt: str | None
    usage: str
    flow_directions: None = None
    mandate: None = None
    single_use_mandate: None = None


class SetupAttempt(Struct, kw_only=True, tag_field="object", tag="setup_attempt", gc=False):
    id: str
    created: int
    livemode: bool
    status: Literal["requires_action", "processing", "succeeded", "failed"]
    setup_intent: str
    customer: str | None
    payment_method: str
    payment_method_details: parts.ChargedMethod
    setup_error: parts.Decline | None
    usage: str
    application: None = None
    customer_account: None = None
    flow_directions: None = None
    on_behalf_of: None = None


class BrowserPaymentIntent(Struct, tag_field="object", tag="payment_intent", gc=False):
    """What a publishable key is shown of a payment intent that it confirms."""

    id: str
    status: Status
    next_action: parts.NextAction | None
    last_payment_error: parts.Decline | None


class BrowserSetupIntent(Struct, tag_field="object", tag="setup_intent", gc=False):
    """What a publishable key is shown of a setup intent that it confirms."""

    id: str
    status: Status
    next_action: parts.NextAction | None
    last_setup_error: parts.Decline | None


class PaymentIntentStatus(BrowserPaymentIntent, kw_only=True, tag="payment_intent"):
    """All that a publishable key may read of a payment intent. It says nothing of the buyer or the order."""

    created: int
    livemode: bool
    payment_method: str | None
    payment_method_types: tuple[str, ...]
    amount: int
    currency: str
    capture_method: str
    confirmation_method: Literal["automatic", "manual"]
    setup_future_usage: str | None


class SetupIntentStatus(BrowserSetupIntent, kw_only=True, tag="setup_intent"):
    """All that a publishable key may read of a setup intent."""

    created: int
    livemode: bool
    payment_method: str | None
    payment_method_types: tuple[str, ...]
    usage: str


class Charge(Shape, kw_only=True, tag="charge"):
    status: Progress
    amount: int
    amount_captured: int
    amount_refunded: int
    currency: str
    paid: bool
    captured: bool
    refunded: bool
    disputed: bool = False
    dispute: str | None = None  # the latest
    billing_details: parts.BillingDetails
    customer: str | None = None
    description: str | None = None
    failure_code: str | None = None
    failure_message: str | None = None
    outcome: parts.ChargeOutcome | None = None
    payment_intent: str
    payment_method: str | None = None
    payment_method_details: parts.ChargedMethod | None  # null if a restore lost it
    receipt_email: str | None = None
    shipping: parts.Shipping | None = None
    statement_descriptor: str | None = None
    statement_descriptor_suffix: str | None = None
    balance_transaction: str | None = None
    refunds: None = None  # a list when expanded
    fraud_details: Object = {}
    application: None = None
    application_fee: None = None
    application_fee_amount: None = None
    calculated_statement_descriptor: None = None
    failure_balance_transaction: None = None
    on_behalf_of: None = None
    receipt_number: None = None
    receipt_url: None = None
    review: None = None
    source: None = None
    source_transfer: None = None
    transfer_data: None = None
    transfer_group: None = None


class Refund(Shape, kw_only=True, tag="refund"):
    status: Progress
    amount: int
    currency: str
    charge: str | None
    payment_intent: str
    customer: str | None
    payment_method: str | None
    reason: str | None
    failure_reason: str | None = None
    destination_details: parts.RefundDestination | None
    balance_transaction: str
    failure_balance_transaction: str | None = None
    application: None = None
    customer_account: None = None
    receipt_number: None = None
    source_transfer_reversal: None = None
    transfer_reversal: None = None


class Dispute(Shape, kw_only=True, tag="dispute"):
    status: Literal["needs_response", "under_review", "won", "lost"]
    amount: int
    currency: str
    charge: str
    payment_intent: str
    reason: str
    evidence: Object
    evidence_details: parts.EvidenceDetails
    is_charge_refundable: bool
    payment_method_details: parts.DisputedMethod | None
    balance_transactions: list[BalanceTransaction]
    enhanced_eligibility_types: tuple[str, ...] = ()
    intended_submission_method: None = None


class Customer(Shape, kw_only=True, tag="customer"):
    email: str | None
    name: str | None
    phone: str | None
    description: str | None
    address: parts.Address | None
    shipping: parts.Shipping | None
    preferred_locales: tuple[str, ...]
    invoice_settings: parts.InvoiceSettings
    balance: int = 0
    delinquent: bool = False
    tax_exempt: str
    next_invoice_sequence: int
    invoice_prefix: str | None
    business_name: str | UnsetType = UNSET  # as at Stripe, these two are there only if they are set
    individual_name: str | UnsetType = UNSET
    currency: None = None
    customer_account: None = None
    default_source: None = None
    discount: None = None
    test_clock: None = None


class DeletedCustomer(Struct, tag_field="object", tag="customer"):
    id: str
    deleted: Literal[True] = True


class PaymentMethod(Shape, kw_only=True, tag="payment_method"):
    type: Literal["card", "upi"]
    card: parts.Card | None
    upi: parts.Upi | None
    customer: str | None
    billing_details: parts.BillingDetails
    allow_redisplay: str
    customer_account: None = None


class List(Struct, tag_field="object", tag="list"):
    data: list[Any]
    has_more: bool
    url: str
    total_count: int | UnsetType = UNSET  # only in a list that is a field of an object


class EmptyList(Struct, tag_field="object", tag="list"):
    """A list of something that Stripe has and Tillgate does not."""

    url: str
    data: tuple[()] = ()
    has_more: Literal[False] = False
