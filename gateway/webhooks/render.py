"""Renders events, endpoints and attempts. An event depends on nothing that changes, so it reads the same each time."""

from typing import Any

from msgspec import UNSET, Struct, UnsetType
from msgspec.structs import replace

from gateway.core.ids import created_ms
from gateway.events.objects import Dispute, Intent, Operation, Status
from gateway.events.records import CustomerRecord, MethodRecord, PaymentRecord, PriceRecord, ProductRecord, Record
from gateway.webhooks.objects import NO_EXTRA, DeliveryAttempt, Endpoint, EventExtra
from gateway.webhooks.older_lists import with_lists
from gateway.wire import webhook_shapes as shapes
from gateway.wire.api_versions import CURRENT_VERSION, embeds_lists, version_in
from gateway.wire.catalog_shapes import render_price, render_product
from gateway.wire.checkout_shapes import render_session
from gateway.wire.render import Renderer

SESSION_EVENTS = "checkout.session."


class ObjectView(Struct, frozen=True, gc=False):
    """One object at one moment: the record of that moment and, for a part of a payment, what it is rendered from."""

    record: Record
    attempt: Operation | None = None
    part: Operation | Dispute | None = None  # a refund or a dispute of that attempt
    as_created: bool = False
    as_session: bool = False

    def shape(self, render: Renderer) -> Any:
        record, attempt, part = self.record, self.attempt, self.part
        if not isinstance(record, PaymentRecord):
            return _subject_shape(record, render)
        if self.as_session:
            return render_session(record.intent, None, render.livemode)
        if attempt is None:
            return render.intent(_before_any_attempt(record.intent) if self.as_created else record.intent, None)
        if part is None:
            return render.charge(record.intent, attempt)
        if isinstance(part, Operation):
            return render.refund(record.intent, attempt, part)
        return render.dispute(record.intent, attempt, part, record.at_ms)

    def extra(self, event_type: str, previous: dict[str, Any] | None) -> EventExtra | None:
        """What must be stored for `object_of` and `view_of` to make this view again from the record."""
        record, attempt, part = self.record, self.attempt, self.part
        if attempt is None or not isinstance(record, PaymentRecord):
            return EventExtra(previous=previous) if previous else None
        object_id = (part or attempt).id
        unusual = None if object_id == object_of(record, event_type, NO_EXTRA) else object_id
        if not (part or previous or unusual) and attempt in record.operations:
            return None
        lacking = tuple(o for o in (attempt, part) if isinstance(o, Operation) and o not in record.operations)
        dispute = part if isinstance(part, Dispute) and part not in record.disputes else None
        extra = EventExtra(lacking, dispute, previous, object_id=unusual)
        return None if extra == NO_EXTRA else extra


def _subject_shape(record: Record, render: Renderer) -> Any:
    if isinstance(record, CustomerRecord):
        return render.customer(record.subject)
    if isinstance(record, MethodRecord):
        return render.payment_method(record.subject)
    if isinstance(record, ProductRecord):
        return render_product(replace(record.subject, deleted=False), render.livemode)  # as it was, as at Stripe
    assert isinstance(record, PriceRecord)  # a cart has no events
    return render_price(record.subject, render.livemode)


def object_of(record: Record, event_type: str, extra: EventExtra) -> str:
    """The id of the object that an event shows. Stored events rely on this rule, so it cannot change."""
    if extra.object_id:
        return extra.object_id
    if isinstance(record, PaymentRecord):
        if record.intent.session and event_type.startswith(SESSION_EVENTS):
            return record.intent.session.id
        if event_type.startswith("charge.dispute."):
            if record.disputes:
                return record.disputes[0].id
        elif record.operations and event_type.startswith(("charge.", "refund.")):
            return record.operations[-1 if "refund." in event_type else 0].id
    return record.subject.id


def view_of(record: Record, event_type: str, object_id: str, extra: EventExtra) -> ObjectView:
    if not isinstance(record, PaymentRecord) or object_id == record.intent.id:
        return ObjectView(record, as_created=event_type.endswith(".created"))
    if event_type.startswith(SESSION_EVENTS):
        return ObjectView(record, as_session=True)
    operations = {each.id: each for each in (*record.operations, *extra.operations)}
    part = operations.get(object_id) or extra.dispute or next(d for d in record.disputes if d.id == object_id)
    if isinstance(part, Operation) and part.attempt is None:
        return ObjectView(record, part)
    return ObjectView(record, operations[part.attempt or ""], part)


def _before_any_attempt(intent: Intent) -> Intent:
    """An intent that is confirmed as it is created has one record for both."""
    if intent.attempt is None:
        return intent
    return replace(intent, status=Status.REQUIRES_CONFIRMATION, attempt=None)


class StoredEvent(Struct, frozen=True, gc=False):
    id: str
    merchant: str
    type: str
    object_id: str
    seq: int
    endpoints: int
    extra: EventExtra
    record: Record | None


class WebhookRenderer:
    def __init__(self, livemode: bool) -> None:
        self._livemode = livemode
        self._render = Renderer(livemode)

    def event(self, event: StoredEvent, api_version: str | None = None) -> shapes.Event:
        """`api_version` is that of the endpoint that it goes to. An earlier release stored any text there."""
        record, extra, version = event.record, event.extra, version_in(api_version) or CURRENT_VERSION
        view = view_of(record, event.type, event.object_id, extra) if record else None
        shown = view.shape(self._render) if view else extra.shown
        if view and isinstance(record, PaymentRecord) and embeds_lists(version):
            shown = with_lists(shown, record, view.attempt, self._render)
        return shapes.Event(
            id=event.id,
            type=event.type,
            created=created_ms(event.id) // 1_000,
            livemode=self._livemode,
            object_id=event.object_id,
            seq=event.seq,
            data=shapes.EventData(shown, extra.previous or UNSET),
            request=shapes.EventRequest(*((record.request, record.idempotency_key) if record else (None, None))),
            pending_webhooks=event.endpoints,
            api_version=version,
        )

    def endpoint(
        self, endpoint: Endpoint, secret: str | UnsetType = UNSET
    ) -> shapes.WebhookEndpoint | shapes.DeletedWebhookEndpoint:
        if endpoint.deleted:
            return shapes.DeletedWebhookEndpoint(endpoint.id)
        return shapes.WebhookEndpoint(
            id=endpoint.id,
            created=created_ms(endpoint.id) // 1_000,
            livemode=self._livemode,
            metadata=endpoint.metadata,
            url=endpoint.url,
            enabled_events=endpoint.enabled_events,
            status="disabled" if endpoint.disabled else "enabled",
            disabled_reason=endpoint.disabled,
            description=endpoint.description,
            api_version=endpoint.api_version,
            previous_secrets_expire_at=max((old.until_ms // 1_000 for old in endpoint.old_secrets), default=None),
            secret=secret,
        )

    def attempt(
        self, attempt_id: str, endpoint_id: str, event_id: str, attempt: DeliveryAttempt
    ) -> shapes.WebhookAttempt:
        return shapes.WebhookAttempt(
            id=attempt_id,
            created=created_ms(attempt_id) // 1_000,
            livemode=self._livemode,
            event=event_id,
            webhook_endpoint=endpoint_id,
            url=attempt.url,
            number=attempt.number,
            resent=attempt.resent,
            status="failed" if attempt.reply.fault else "succeeded",
            failure_reason=attempt.reply.fault,
            response_status=attempt.reply.status,
            response_body=attempt.reply.text,
            duration_ms=attempt.reply.duration_ms,
            next_attempt_at=attempt.next_ms and attempt.next_ms // 1_000,
        )
