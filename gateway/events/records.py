"""The records of a shard's log. Each says what happened and why, and has the new version of all that it changed.

So a consumer needs no earlier record and no look-up, and an object's records alone rebuild each of its versions.
"""

from collections.abc import Iterable, Iterator
from enum import StrEnum
from typing import Literal, TypeVar

import msgspec
from msgspec import Struct

from gateway.events.catalog import Cart, Price, Product
from gateway.events.compression import unpack
from gateway.events.objects import Customer, Dispute, Intent, Operation, PaymentMethod, StoredStruct


class Source(StrEnum):
    """Where the information in a record came from."""

    REQUEST = "request"  # the merchant, or the buyer's browser
    RESPONSE = "response"  # the provider's reply to our call, or the lack of one
    CALLBACK = "callback"
    INQUIRY = "inquiry"
    RECONCILIATION = "reconciliation"
    EXPIRY = "expiry"
    RECOVERY = "recovery"  # rebuilt from other stores, after the shard lost it in a restore
    IMPORT = "import"  # another processor's export of customers and cards


class Signal(StrEnum):
    """What happened to a payment. The lifecycle table says in which states each signal is allowed."""

    CREATED = "created"
    DESCRIBED = "described"
    REVISED = "revised"
    METHOD_SET = "method_set"
    METHOD_CLEARED = "method_cleared"
    CANCELED = "canceled"
    CONFIRMED = "confirmed"
    RECONFIRMED = "reconfirmed"  # the second confirm of a manual confirmation was told of the approval
    PREPARED = "prepared"
    FAILED_OVER = "failed_over"
    ACCEPTED = "accepted"
    UNKNOWN = "unknown"
    ACTION_REQUIRED = "action_required"
    AUTHORIZED = "authorized"
    AUTHORIZED_DURING_VOID = "authorized_during_void"
    PAID = "paid"
    DECLINED = "declined"
    UNPAID = "unpaid"
    EXPIRED = "lapsed"  # time ran out on an authorization or a challenge, with no void confirmed
    CAPTURE_STARTED = "capture_started"
    CAPTURED = "captured"
    CAPTURE_FAILED = "capture_failed"
    CAPTURE_REOPENED = "capture_reopened"
    RECAPTURED = "recaptured"
    CAPTURE_REVERSED = "capture_reversed"
    VOID_STARTED = "void_started"
    VOIDED = "voided"
    VOID_FAILED = "void_failed"
    VOIDED_FOR_REPLACEMENT = "called_off"  # the attempt was voided, so another method may be tried
    ATTEMPT_VOID_FAILED = "call_off_failed"  # the attempt still waits for the buyer
    VOID_FAILED_UNDECIDED = "void_failed_undecided"
    REFUND_STARTED = "refund_started"
    REFUND_DESCRIBED = "refund_described"
    REFUNDED = "refunded"
    REFUND_FAILED = "refund_failed"
    REFUND_REVERSED = "refund_reversed"
    REFUND_REOPENED = "refund_reopened"
    DISPUTE_OPENED = "dispute_opened"
    DISPUTE_DESCRIBED = "dispute_described"
    DISPUTE_ANSWER_STARTED = "dispute_answer_started"
    DISPUTE_ANSWERED = "dispute_answered"
    DISPUTE_ANSWER_FAILED = "dispute_answer_failed"
    DISPUTE_WON = "dispute_won"
    DISPUTE_LOST = "dispute_lost"
    SESSION_CLOSED = "session_closed"  # its Checkout Session can take no more attempts, so the intent is canceled
    SESSION_EXPIRED = "session_expired"
    SESSION_COMPLETED = "session_completed"
    SESSION_SUCCEEDED = "session_succeeded"  # it had completed with no outcome
    SESSION_FAILED = "session_failed"
    PARKED = "parked"
    AGREED = "agreed"
    IGNORED_TRANSITION = "ignored_transition"


class BaseRecord(StoredStruct, frozen=True, kw_only=True, tag_field="type"):
    """The fields of every record: when it was written, and what caused it."""

    source: Source
    at_ms: int
    request: str | None = None
    idempotency_key: str | None = None
    evidence: str | None = None  # the callback's hash, the settlement line, or an imported object's old id


class PaymentRecord(BaseRecord, frozen=True, tag="payment"):
    signals: tuple[Signal, ...]
    intent: Intent
    operations: tuple[Operation, ...] = ()
    disputes: tuple[Dispute, ...] = ()
    note: str | None = None  # what was ignored, and why

    @property
    def subject(self) -> Intent:
        return self.intent


class CustomerRecord(BaseRecord, frozen=True, tag="customer"):
    change: Literal["created", "updated", "deleted"]
    subject: Customer


class MethodRecord(BaseRecord, frozen=True, tag="payment_method"):
    change: Literal["created", "updated", "attached", "detached"]
    subject: PaymentMethod


class ProductRecord(BaseRecord, frozen=True, tag="product"):
    change: Literal["created", "updated", "deleted"]
    subject: Product


class PriceRecord(BaseRecord, frozen=True, tag="price"):
    change: Literal["created", "updated"]
    subject: Price


class CartRecord(BaseRecord, frozen=True, tag="cart"):
    subject: Cart


Record = PaymentRecord | CustomerRecord | MethodRecord | ProductRecord | PriceRecord | CartRecord
_decoder: msgspec.json.Decoder[Record] = msgspec.json.Decoder(Record)


def decode_record(stored: bytes) -> Record:
    return _decoder.decode(unpack(stored))


Part = TypeVar("Part", bound=Operation | Dispute)


class Payment(Struct, frozen=True, gc=False):
    """An intent with its operations and disputes. It changes as a whole, under the intent's `seq`."""

    intent: Intent
    operations: tuple[Operation, ...] = ()
    disputes: tuple[Dispute, ...] = ()
    signals: tuple[Signal, ...] = ()  # those not committed yet
    note: str | None = None
    # The operations and disputes that are not in its last record, each with the `seq` of a record that has it.
    earlier_parts: tuple[tuple[str, int], ...] = ()

    def operation(self, operation_id: str | None) -> Operation:
        for operation in self.operations:
            if operation.id == operation_id:
                return operation
        raise KeyError(operation_id)

    def dispute(self, dispute_id: str | None) -> Dispute:
        return {dispute.id: dispute for dispute in self.disputes}[dispute_id or ""]


def with_part(parts: tuple[Part, ...], new: Part) -> tuple[Part, ...]:
    """`parts` with `new` in place of its earlier version, or else at the end."""
    if not parts or (len(parts) == 1 and parts[0].id == new.id):
        return (new,)
    for place, part in enumerate(parts):
        if part.id == new.id:
            return (*parts[:place], new, *parts[place + 1 :])
    return (*parts, new)


def payment_versions(records: Iterable[PaymentRecord], upon: Payment | None = None) -> Iterator[Payment]:
    """Every version of a payment, from its records in `seq` order. Parts that they never mention come from `upon`."""
    operations = {each.id: each for each in upon.operations} if upon else {}
    disputes = {each.id: each for each in upon.disputes} if upon else {}
    for record in records:
        operations |= {operation.id: operation for operation in record.operations}
        disputes |= {dispute.id: dispute for dispute in record.disputes}
        yield Payment(
            record.intent,
            tuple(operations[key] for key in sorted(operations)),
            tuple(disputes[key] for key in sorted(disputes)),
        )
