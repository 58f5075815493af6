"""What Razorpay can do, the parts of its entities that we read, and what each one's status means."""

from typing import Generic, TypeVar

from msgspec import Struct

from adapters.conventions import UnixTime, hard_decline, unclear
from adapters.interface import Capabilities
from adapters.units import Units
from adapters.vocabulary import Outcome, Reason, Result, Step

T = TypeVar("T")

FINALITY_S = 5 * 86_400  # for how long a bank may authorize a failed payment; Razorpay's pages give 3 days and 5
PAGE_ITEMS = 1_000  # the most of a settlement report that Razorpay gives at a time
PAGE_REFUNDS = 100  # the most that Razorpay lists at once

UNITS = Units({"inr": 2})

CAPABILITIES = Capabilities(
    rail="upi",
    # Contesting a dispute needs uploaded documents, and our evidence is text.
    steps=frozenset({Step.PREPARE, Step.AUTHORIZE, Step.REFUND, Step.CONCEDE}),
    inquiry=True,
    finality_s=FINALITY_S,
    currencies=UNITS.currencies,
    credentials=("key_id", "key_secret", "webhook_secret"),
    options=("email", "contact"),  # Razorpay wants both on every payment, and a buyer need give us neither
)


class Entity(Struct, frozen=True):
    id: str
    amount: int
    currency: str
    status: str

    @property
    def money(self) -> tuple[int, str] | None:
        return UNITS.ours(self.amount, self.currency)


class Order(Entity, frozen=True):
    receipt: str | None = None


class Payment(Entity, frozen=True):
    order_id: str | None = None
    captured: bool | None = None
    error_reason: str | None = None

    @property
    def is_paid(self) -> bool:
        """Not so while merely `authorized`: unless it is then captured, Razorpay gives the money back."""
        return self.status == "captured" or (self.status == "refunded" and bool(self.captured))

    @property
    def is_unpaid(self) -> bool:
        return self.status in ("failed", "refunded") and not self.is_paid

    def result(self) -> Result:
        """Never a decline. The buyer can try the same link again, and a bank can answer days late."""
        if self.is_paid:
            return Result(Outcome.APPROVED, provider_ref=self.id)
        if self.is_unpaid or self.status in ("created", "authorized"):
            return Result(Outcome.PENDING, raw_code=self.error_reason or self.status, provider_ref=self.id)
        return unclear(self.status)


class Refund(Entity, frozen=True):
    receipt: str | None = None

    def result(self) -> Result:
        match self.status:
            case "processed":
                return Result(Outcome.APPROVED, provider_ref=self.id)
            case "pending":
                return Result(Outcome.PENDING, provider_ref=self.id)
            case "failed":
                return hard_decline(Reason.GENERIC_DECLINE, self.status, self.id)
        return unclear(self.status)


class Dispute(Entity, frozen=True):
    phase: str | None = None
    respond_by: UnixTime | None = None


class Collection(Struct, Generic[T], frozen=True):
    items: list[T]


class CreatedPayment(Struct, frozen=True):
    razorpay_payment_id: str
    link: str


class ErrorSubject(Struct, frozen=True):
    payment_id: str | None = None


class Error(Struct, frozen=True):
    code: str
    reason: str | None = None
    metadata: ErrorSubject | list[str] | None = None  # Razorpay writes an empty object as []


class ErrorReply(Struct, frozen=True):
    error: Error


class EntityWrapper(Struct, Generic[T], frozen=True):
    entity: T


class Payload(Struct, frozen=True):
    payment: EntityWrapper[Payment] | None = None
    refund: EntityWrapper[Refund] | None = None
    dispute: EntityWrapper[Dispute] | None = None


class Event(Struct, frozen=True):
    event: str
    payload: Payload
