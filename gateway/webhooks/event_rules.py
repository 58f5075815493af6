"""Derives the webhook events of each log record.

A record's signals give the events that have a type of their own. Any other object that has changed since its last event
gets an `.updated`, so the event with the highest `seq` shows an object's final state. An object with a call in flight
gets no event until that call has ended, or has become unknown or pending.
"""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from adapters.vocabulary import Step
from gateway.events.objects import Dispute, Operation, State, Status
from gateway.events.records import (
    CartRecord,
    MethodRecord,
    PaymentRecord,
    PriceRecord,
    ProductRecord,
    Record,
    Signal,
    Source,
)
from gateway.webhooks.objects import NO_EXTRA
from gateway.webhooks.render import SESSION_EVENTS, ObjectView, object_of
from gateway.webhooks.seq_floors import SeqFloor
from gateway.wire.render import Renderer

_WAIT = ("charge.pending", "refund.created", "intent.processing")
_OLDER_REFUND_UPDATE = "charge.refund.updated"  # which Stripe sent before it had `refund.` events, and still does
_REFUND_LOST = ("refund.created", "refund.failed")

# In the order of emitting. A type is emitted only for the objects that it is true of. `intent` is either kind of
# intent.
EVENTS_BY_SIGNAL: Mapping[Signal, tuple[str, ...]] = {
    Signal.CREATED: ("intent.created",),
    Signal.CANCELED: ("intent.canceled",),
    Signal.FAILED_OVER: ("charge.failed",),
    Signal.ACCEPTED: _WAIT,
    Signal.UNKNOWN: _WAIT,
    Signal.ACTION_REQUIRED: ("charge.pending", "intent.requires_action"),
    Signal.AUTHORIZED: ("charge.succeeded", "intent.amount_capturable_updated"),
    Signal.PAID: ("charge.succeeded", "intent.succeeded"),
    Signal.DECLINED: ("charge.failed", "intent.payment_failed"),
    Signal.UNPAID: ("charge.failed", "intent.canceled"),
    Signal.EXPIRED: ("charge.failed", "charge.expired", "intent.canceled"),
    Signal.CAPTURED: ("charge.captured", "intent.succeeded"),
    Signal.CAPTURE_FAILED: ("intent.amount_capturable_updated",),
    Signal.CAPTURE_REOPENED: ("charge.pending", "intent.processing"),
    Signal.RECAPTURED: ("charge.succeeded", "intent.succeeded"),
    Signal.CAPTURE_REVERSED: ("charge.failed", "intent.canceled"),
    Signal.VOIDED: ("charge.failed", "charge.expired", "intent.canceled"),
    Signal.VOID_FAILED: ("intent.amount_capturable_updated",),
    Signal.VOIDED_FOR_REPLACEMENT: ("charge.failed",),
    Signal.ATTEMPT_VOID_FAILED: ("intent.requires_action",),
    Signal.REFUNDED: ("refund.created", "charge.refunded"),
    Signal.REFUND_FAILED: _REFUND_LOST,
    Signal.REFUND_REVERSED: _REFUND_LOST,
    Signal.DISPUTE_OPENED: ("charge.dispute.created",),
    Signal.DISPUTE_WON: ("charge.dispute.closed",),
    Signal.DISPUTE_LOST: ("charge.dispute.closed",),
    Signal.SESSION_CLOSED: ("intent.canceled",),
    Signal.SESSION_EXPIRED: ("checkout.session.expired",),
    Signal.SESSION_COMPLETED: ("checkout.session.completed",),
    Signal.SESSION_SUCCEEDED: ("checkout.session.async_payment_succeeded",),
    Signal.SESSION_FAILED: ("checkout.session.async_payment_failed",),
    # Edits, which `.updated` covers
    **dict.fromkeys((Signal.DESCRIBED, Signal.REVISED, Signal.METHOD_SET, Signal.METHOD_CLEARED), ()),
    **dict.fromkeys((Signal.REFUND_DESCRIBED, Signal.REFUND_REOPENED, Signal.DISPUTE_DESCRIBED), ()),
    **dict.fromkeys((Signal.DISPUTE_ANSWERED, Signal.DISPUTE_ANSWER_FAILED), ()),
    # Calls in flight
    **dict.fromkeys((Signal.CONFIRMED, Signal.PREPARED, Signal.CAPTURE_STARTED, Signal.VOID_STARTED), ()),
    **dict.fromkeys((Signal.REFUND_STARTED, Signal.DISPUTE_ANSWER_STARTED), ()),
    # Results that change nothing that a merchant sees
    **dict.fromkeys((Signal.PARKED, Signal.AGREED, Signal.IGNORED_TRANSITION), ()),
    **dict.fromkeys((Signal.AUTHORIZED_DURING_VOID, Signal.VOID_FAILED_UNDECIDED, Signal.RECONFIRMED), ()),
}

_SETUP_NAMES = {"payment_failed": "setup_failed", "processing": "updated"}
_INTENT_TYPES = {  # for a payment intent, and for a setup intent
    name: (f"payment_intent.{change}", f"setup_intent.{_SETUP_NAMES.get(change, change)}")
    for names in EVENTS_BY_SIGNAL.values()
    for name in names
    if (change := name.removeprefix("intent.")) != name
}
_CHARGE_STATES = {
    "charge.pending": (State.UNKNOWN, State.WAITING),
    "charge.succeeded": (State.SUCCEEDED,),
    "charge.failed": (State.FAILED,),
}
# Emitted again only if the intent has changed
_RECURRING = frozenset({"intent.processing", "intent.requires_action", "intent.amount_capturable_updated"})
# Never emitted after `intent.succeeded`, since a shop ships on that. A later rejection is only an `.updated`.
_UNTIL_PAID = frozenset({"intent.processing", "intent.succeeded", "charge.pending", "charge.succeeded"})
# Looking up an enum's member costs several times as much as a global.
_SENDING, _PROCESSING, _AUTHORIZE, _REFUND = State.SENDING, Status.PROCESSING, Step.AUTHORIZE, Step.REFUND
_IMPORT = Source.IMPORT
_RENDER = Renderer(livemode=False)  # only for comparing


class DerivedEvent(Struct, frozen=True, gc=False):
    type: str
    object_id: str
    seq: int
    view: ObjectView
    previous: dict[str, Any] | None = None


class EventTimeline:
    """What has been emitted so far for one payment or other object. Apply every record, in order."""

    __slots__ = ("_disputes", "_events", "_floor", "_operations", "_paid", "_refunded", "_seqs", "_shown", "in_flight")

    def __init__(self) -> None:
        self.in_flight: tuple[Operation, ...] = ()
        self._operations: dict[str, Operation] = {}
        self._disputes: dict[str, Dispute] = {}
        self._shown: dict[str, ObjectView] = {}  # each object as its last event had it
        self._seqs: dict[str, int] = {}  # and that event's `seq`
        self._events: list[DerivedEvent] = []
        self._floor: SeqFloor | None = None
        self._paid = False  # `intent.succeeded` has been emitted
        self._refunded: tuple[str, ...] = ()  # the refunds that have had their `charge.refunded`

    def resume(self, records: Iterable[Record], recorded: Iterable[tuple[str, int]]) -> None:
        """Rebuilds the state. Each `seq` continues from the stored events, which older rules may have derived."""
        for record in records:
            self.apply(record)
        self._seqs = dict(sorted(recorded))

    def apply(self, record: Record, floor: SeqFloor | None = None) -> list[DerivedEvent]:
        self._events, self._floor = [], floor
        if isinstance(record, PaymentRecord):
            self._apply_payment(record)
            return self._events
        if isinstance(record, CartRecord) or (
            isinstance(record, ProductRecord | PriceRecord) and record.subject.inline
        ):
            return self._events
        subject = record.subject
        if record.source is _IMPORT and not self._seqs:
            self._shown[subject.id] = ObjectView(record)  # the merchant has these already, and may have a million
        elif record.change == "updated":
            self._emit_if_changed(f"{record.__struct_config__.tag}.updated", subject.id, ObjectView(record))
        elif not isinstance(record, MethodRecord) or record.change != "created":
            self._emit(f"{record.__struct_config__.tag}.{record.change}", subject.id, ObjectView(record))
        else:
            self._shown[subject.id] = ObjectView(record)  # as at Stripe, entering a card is no event
        return self._events

    def _apply_payment(self, record: PaymentRecord) -> None:
        if record.operations:
            for operation in record.operations:
                self._operations[operation.id] = operation
            self.in_flight = tuple([each for each in self._operations.values() if each.state is _SENDING])
        for dispute in record.disputes:
            self._disputes[dispute.id] = dispute
        is_setup = record.intent.is_setup
        for signal in record.signals:
            for name in EVENTS_BY_SIGNAL[signal]:
                if self._paid and name in _UNTIL_PAID:
                    continue
                if name in _INTENT_TYPES:
                    self._emit_for_intent(name, _INTENT_TYPES[name][is_setup], record)
                elif name in _CHARGE_STATES:
                    if not is_setup:
                        self._emit_for_attempts(name, record)
                elif name.startswith(SESSION_EVENTS):
                    self._emit(name, object_of(record, name, NO_EXTRA), ObjectView(record, as_session=True))
                elif not is_setup:
                    for object_id, view in self._parts_for(name, record):
                        self._emit_for_part(name, object_id, view)
        self._emit_updates(record)

    def _emit_for_intent(self, name: str, event_type: str, record: PaymentRecord) -> None:
        intent = record.intent
        if name == "intent.succeeded":
            if intent.status is _PROCESSING:
                return  # the capture's rejection overtook its approval, and one record has both
            self._paid = True
        if name not in _RECURRING:
            self._emit(event_type, intent.id, ObjectView(record, None, None, name == "intent.created"))
        elif name != "intent.processing" or (intent.status is _PROCESSING and not self.in_flight):
            self._emit_if_changed(event_type, intent.id, ObjectView(record))

    def _emit_for_attempts(self, name: str, record: PaymentRecord) -> None:
        states = _CHARGE_STATES[name]
        for attempt in record.operations:
            if attempt.kind is _AUTHORIZE and attempt.state in states:
                shown = self._shown.get(attempt.id)
                if shown is None or shown.attempt is None or shown.attempt.state not in states:
                    self._emit(name, attempt.id, ObjectView(record, attempt))

    def _emit_for_part(self, name: str, object_id: str, view: ObjectView) -> None:
        """Also emits Stripe's companion events. A chargeback's money moves when it opens and when it is won."""
        shown = self._shown.get(object_id)
        if name == "charge.dispute.closed" and isinstance(view.part, Dispute) and view.part.status == "won":
            self._emit("charge.dispute.funds_reinstated", object_id, view)
        self._emit(name, object_id, view)
        if name == "charge.dispute.created":
            self._emit("charge.dispute.funds_withdrawn", object_id, view)
        elif name == "refund.failed" and shown:
            self._emit(_OLDER_REFUND_UPDATE, object_id, view, _previous_of(shown.shape(_RENDER), view.shape(_RENDER)))

    def _parts_for(self, name: str, record: PaymentRecord) -> Iterator[tuple[str, ObjectView]]:
        if name.startswith("charge.dispute."):
            for dispute in record.disputes:
                shown, attempt = self._shown.get(dispute.id), self._operations[dispute.attempt]
                if name == "charge.dispute.created" and shown is None:
                    # Its opening and its end may come in one record.
                    yield dispute.id, ObjectView(record, attempt, replace(dispute, status="needs_response"))
                elif name == "charge.dispute.closed" and _is_closed(dispute) and not _is_closed(shown and shown.part):
                    yield dispute.id, ObjectView(record, attempt, dispute)
        elif name.startswith("refund."):
            for refund in record.operations:
                if refund.kind is Step.REFUND and (name == "refund.failed" or refund.id not in self._shown):
                    yield refund.id, ObjectView(record, self._operations[refund.attempt or ""], refund)
        elif name == "charge.refunded":
            for refund in record.operations:
                if refund.kind is _REFUND and refund.state is State.SUCCEEDED and refund.id not in self._refunded:
                    self._refunded += (refund.id,)
                    attempt = self._operations[refund.attempt or ""]
                    yield attempt.id, ObjectView(record, attempt)
        else:
            attempt = self._operations[record.intent.attempt or ""]
            expired = attempt.state is State.SUCCEEDED and record.intent.cancellation_reason == "automatic"
            if expired or name != "charge.expired":
                yield attempt.id, ObjectView(record, attempt)

    def _emit_updates(self, record: PaymentRecord) -> None:
        intent, in_flight, shown = record.intent, self.in_flight, self._shown
        for refund in record.operations:
            if refund.kind is _REFUND and refund.id in shown:
                attempt = self._operations[refund.attempt or ""]
                self._emit_if_changed("refund.updated", refund.id, ObjectView(record, attempt, refund))
        if self._disputes:
            answering = {each.dispute for each in in_flight}
            for dispute in self._disputes.values():
                if dispute.id not in answering:
                    attempt = self._operations[dispute.attempt]
                    self._emit_if_changed("charge.dispute.updated", dispute.id, ObjectView(record, attempt, dispute))
        if in_flight and intent.status is _PROCESSING:
            return
        busy = {each.attempt for each in in_flight if each.dispute is None} if in_flight else ()
        for attempt in self._operations.values():
            last = shown.get(attempt.id)
            if last and last.record is not record and attempt.kind is _AUTHORIZE and attempt.id not in busy:
                self._emit_if_changed("charge.updated", attempt.id, ObjectView(record, attempt))
        if shown[intent.id].record is not record:
            self._emit_if_changed(f"{intent.kind}.updated", intent.id, ObjectView(record))

    def _emit(self, event_type: str, object_id: str, view: ObjectView, previous: dict[str, Any] | None = None) -> None:
        self._shown[object_id] = view
        seq = self._seqs[object_id] = self._seqs.get(object_id, 0) + 1
        if self._floor and seq <= self._floor.seq:
            seq = self._seqs[object_id] = max(seq, self._floor.for_object(object_id) + 1)
        self._events.append(DerivedEvent(event_type, object_id, seq, view, previous))

    def _emit_if_changed(self, event_type: str, object_id: str, view: ObjectView) -> None:
        shown = self._shown[object_id]
        if shown.record is view.record and shown.part == view.part:
            return
        before, after = shown.shape(_RENDER), view.shape(_RENDER)
        if before != after:
            is_edit = event_type.endswith(".updated")
            previous = _previous_of(before, after) if is_edit else None
            self._emit(event_type, object_id, view, previous)
            if event_type == "refund.updated":
                self._emit(_OLDER_REFUND_UPDATE, object_id, view, previous)


def _is_closed(dispute: object) -> bool:
    return isinstance(dispute, Dispute) and dispute.status in ("won", "lost")


def _previous_of(before: object, after: object) -> dict[str, Any]:
    return previous_attributes(msgspec.to_builtins(before), msgspec.to_builtins(after))


def previous_attributes(before: dict[str, Any], after: dict[str, Any]) -> dict[str, Any]:
    """Stripe's `previous_attributes`: what each changed field held, and null for a key that is new."""
    pairs = {name: (before.get(name), after.get(name)) for name in before | after}
    return {
        name: previous_attributes(old, new) if isinstance(old, dict) and isinstance(new, dict) else old
        for name, (old, new) in pairs.items()
        if old != new
    }
