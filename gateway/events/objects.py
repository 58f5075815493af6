"""The payment objects (intents, operations, disputes, customers and methods), as a shard's log stores them.

These are a stored format: a field is only ever added, with a default. Amounts are ISO 4217 minor units, times are
business time unless they say otherwise, and an object's time of creation is in its id.
"""

from enum import StrEnum
from typing import Any, Literal

from msgspec import Struct

from adapters.link import CardFacts
from adapters.vocabulary import DisputeNews, Outcome, Rail, Reason, Step, Usage


class StoredStruct(Struct, frozen=True, omit_defaults=True, gc=False):
    """The base of every stored format. A field that has its default value is left out."""


class Status(StrEnum):
    """An intent's status, as the API shows it."""

    REQUIRES_PAYMENT_METHOD = "requires_payment_method"
    REQUIRES_CONFIRMATION = "requires_confirmation"
    PROCESSING = "processing"
    REQUIRES_ACTION = "requires_action"
    REQUIRES_CAPTURE = "requires_capture"
    SUCCEEDED = "succeeded"
    CANCELED = "canceled"


class State(StrEnum):
    """An operation's state. The first three are open."""

    SENDING = "sending"  # committed, and the request that made it is calling the provider
    UNKNOWN = "unknown"
    WAITING = "waiting"  # the provider has it, and will decide later
    SUCCEEDED = "succeeded"
    FAILED = "failed"


OPEN_STATES = frozenset({State.SENDING, State.UNKNOWN, State.WAITING})


class FeeTerms(StoredStruct, frozen=True, array_like=True):
    """The merchant's terms when an attempt was made. They govern its capture and refunds too."""

    rate_bps: int
    fixed: int
    tax_bps: int
    refund_returns_fee: bool
    hold_days: int


class Availability(StrEnum):
    """Whether routing could give a provider the attempt. Only the first two allow it."""

    OK = "ok"
    PROBE = "probe"  # its circuit breaker is half open
    OPEN = "open"  # its circuit breaker is open
    DRAINED = "drained"
    BARRED = "barred"  # by the merchant's constraints
    TRIED = "tried"  # this attempt is the failover from it


class RoutingBasis(StrEnum):
    """What decided the choice among a routing rule's providers."""

    WEIGHT = "weight"
    FALLBACK = "fallback"
    PREFERENCE = "preference"
    APPROVAL = "approval"
    COST = "cost"
    NONE = "none"  # none was available, so nothing was sent


class Candidate(StoredStruct, frozen=True, array_like=True):
    """A provider that supports the payment, as routing saw it. None means that a figure was not measured yet."""

    provider: str
    standing: Availability = Availability.OK
    approval_bps: int | None = None
    latency_ms: int | None = None


class Routing(StoredStruct, frozen=True, array_like=True):
    """A routing decision, with those of its inputs that are not the attempt's own amount, currency and card."""

    evaluator: int
    policy: str
    rule: int  # counted from 0
    basis: RoutingBasis
    method: Rail
    draw: int
    candidates: tuple[Candidate, ...]
    preferred: tuple[str, ...] = ()  # by the merchant


class Operation(StoredStruct, frozen=True):
    """One request to a provider. An `authorize` is an attempt, and a capture, void or refund belongs to one."""

    id: str
    kind: Step
    state: State
    amount: int
    currency: str
    provider: str
    deadline_real_ms: int  # the CDE sends nothing after it
    since_ms: int  # the time from which inquiries to the provider are scheduled
    request: str | None = None  # the API request that made it, and alone may send it
    outcome: Outcome | None = None
    reason: Reason | None = None
    raw_code: str | None = None
    provider_ref: str | None = None
    doubted: bool = False  # its outcome was in doubt at some time
    moved_ms: int | None = None  # when an attempt was captured, or a refund failed
    # Only on an attempt:
    method: str | None = None
    customer: str | None = None
    card: CardFacts | None = None
    billing_details: dict[str, Any] | None = None
    usage: Usage = Usage.ONCE
    unattended: bool = False  # off session: the buyer is not there to authenticate
    buyers_choice: bool = False  # the browser chose its method, and so may choose another
    terms: FeeTerms | None = None
    fee_unit: int = 1  # the minor units to which its fee and tax are rounded
    routing: Routing | None = None
    prepared: str | None = None
    network_ref: str | None = None
    captured: int = 0
    refunded: int = 0  # pending refunds count
    disputed: bool = False
    # Only on an operation that belongs to an attempt:
    attempt: str | None = None
    dispute: str | None = None
    motive: str | None = None  # the reason given for a refund or a cancellation
    replaces: bool = False  # a void that makes way for another attempt, and so leaves the intent open
    metadata: dict[str, str] = {}
    fee_returned: int = 0  # to the merchant, by a refund
    tax_returned: int = 0
    # Only on an operation that moves money:
    resubmitting: bool = False  # it had succeeded, was rejected by the card scheme, and has not succeeded since
    event_ms: int | None = None  # the provider's own time of its latest submission or rejection
    recovered: bool = False  # a restore lost it, and with it an attempt's card and routing decision
    latest_dispute: str | None = None  # of an attempt. The first release did not store it


class NextAction(StoredStruct, frozen=True):
    kind: Literal["redirect", "upi"]
    url: str
    page: str | None = None  # ours, showing a UPI link as a QR code
    in_page: bool = False  # a challenge that the page's script is to show, without leaving the page


class AttemptFailure(StoredStruct, frozen=True):
    """Why the intent's last attempt failed."""

    attempt: str
    reason: Reason
    soft: bool
    method: str
    card: CardFacts | None = None


class InstalmentRef(StoredStruct, frozen=True):
    """The instalment that an intent pays, in the lender's terms."""

    account: str
    period: str


class SessionStage(StrEnum):
    """How far a Checkout Session has got. It only ever moves down this list, and the last two are final."""

    OPEN = "open"
    AWAITING = "awaiting"  # the buyer has finished, and the outcome is not known. The API shows it as `complete`
    COMPLETE = "complete"
    EXPIRED = "expired"


class CheckoutSession(StoredStruct, frozen=True):
    """A Checkout Session. It is kept on its intent, which has its total, its currency and its customer."""

    id: str
    expires_ms: int
    stage: SessionStage = SessionStage.OPEN
    success_url: str | None = None
    cancel_url: str | None = None
    client_reference_id: str | None = None
    email: str | None = None  # the merchant's `customer_email`, or its customer's. The buyer cannot change it
    metadata: dict[str, str] = {}
    options: dict[str, Any] = {}  # the other parameters as they were sent, such as `submit_type` and `custom_text`
    buyer: dict[str, Any] | None = None  # the billing details of the attempt that completed it

    @property
    def status(self) -> Literal["open", "complete", "expired"]:
        if self.stage is SessionStage.OPEN:
            return "open"
        return "expired" if self.stage is SessionStage.EXPIRED else "complete"

    @property
    def buyers_email(self) -> str | None:
        return self.email or (self.buyer or {}).get("email")

    def takes_attempts(self, at_ms: int) -> bool:
        """Past its time it starts no attempt, though it stays open until one that has begun is over."""
        return self.stage is SessionStage.OPEN and at_ms < self.expires_ms


class Intent(StoredStruct, frozen=True):
    """A payment intent or, with an id in `seti_` and no amount, a setup intent."""

    id: str
    merchant: str
    seq: int
    status: Status
    amount: int
    currency: str
    capture_method: str = "automatic"
    method_types: tuple[Rail, ...] | None = None  # None is every type that suits the currency
    no_redirects: bool = False
    payment_method: str | None = None
    customer: str | None = None
    setup_future_usage: str | None = None
    order_reference: str | None = None
    collections: InstalmentRef | None = None  # fixed from the first attempt on
    return_url: str | None = None
    description: str | None = None
    metadata: dict[str, str] = {}
    receipt_email: str | None = None
    shipping: dict[str, Any] | None = None
    statement_descriptor: str | None = None
    statement_descriptor_suffix: str | None = None
    attempt: str | None = None  # the latest
    failure: AttemptFailure | None = None
    failed_confirms: int = 0
    action: NextAction | None = None
    amount_received: int = 0
    canceled_ms: int | None = None
    cancellation_reason: str | None = None
    pending_since_ms: int | None = None  # the earliest `since_ms` among its open operations
    expires_ms: int | None = None  # of the action or the authorization
    refused_voids: int = 0  # how many of the voids that expiry started were refused
    next_void_ms: int | None = None  # expiry starts no other void before this
    contradicted: str | None = None  # an attempt that the provider approved after it had said it was unpaid
    doubly_answered: tuple[str, ...] = ()  # the operations that the provider has both approved and declined
    parked: tuple[DisputeNews, ...] = ()  # dispute notices that arrived before the payment was captured
    session: CheckoutSession | None = None
    buyers_fields: tuple[str, ...] = ()  # those that a browser set last, and so may set again
    manual_confirmation: bool = False
    unconfirmed_attempt: str | None = None  # it needed the buyer, and the server has not confirmed since its approval
    uses_sdk: bool = False  # the latest confirm asked that the page's script handle any action
    excluded_types: tuple[str, ...] | None = None
    payment_method_options: dict[str, dict[str, Any]] | None = None
    overridden: dict[str, Any] | None = None  # its own values of the terms that its method's options have replaced

    @property
    def is_setup(self) -> bool:
        return self.id.startswith("seti_")

    @property
    def kind(self) -> str:
        return "setup_intent" if self.is_setup else "payment_intent"


class Dispute(StoredStruct, frozen=True):
    """A dispute (chargeback) of one attempt."""

    id: str
    attempt: str
    provider_ref: str
    status: Literal["needs_response", "under_review", "won", "lost"]
    amount: int
    reason: str
    due_by_s: int | None = None
    evidence: dict[str, str] = {}
    submissions: int = 0
    metadata: dict[str, str] = {}
    provider: str = ""
    won_ms: int | None = None
    from_file: bool = False  # opened by a settlement line, and no callback has described it yet
    ordinal: int = 1  # among its payment's disputes of the same amount
    stage: int = 1  # the latest that the provider has reported. A further stage after a win is a new dispute

    def is_past_due(self, now_ms: int) -> bool:
        return self.due_by_s is not None and now_ms > self.due_by_s * 1_000


class Customer(StoredStruct, frozen=True):
    id: str
    merchant: str
    seq: int
    email: str | None = None
    name: str | None = None
    phone: str | None = None
    description: str | None = None
    address: dict[str, Any] | None = None
    shipping: dict[str, Any] | None = None
    preferred_locales: tuple[str, ...] | None = None
    default_payment_method: str | None = None
    metadata: dict[str, str] = {}
    deleted: bool = False
    business_name: str | None = None
    individual_name: str | None = None
    invoice_prefix: str | None = None
    next_invoice_sequence: int = 1
    tax_exempt: str | None = None


class PaymentMethod(StoredStruct, frozen=True):
    id: str
    merchant: str
    seq: int
    type: Rail
    card: CardFacts | None = None
    customer: str | None = None
    detached: bool = False
    network_ref: str | None = None  # of the payment that saved it
    billing_details: dict[str, Any] | None = None
    allow_redisplay: str = "unspecified"
    metadata: dict[str, str] = {}
    expiry_updated: bool = False  # so `card` has a later word on it than the vault has
    preferred_network: str | None = None
