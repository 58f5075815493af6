"""Events and webhook endpoints as Stripe's SDKs expect them, and delivery attempts, which Stripe's API lacks."""

from typing import Any, Literal

from msgspec import UNSET, Struct, UnsetType

from gateway.wire.shapes import Object, Shape

DisabledReason = Literal["requested", "deliveries_failing"]
Fault = Literal[
    "http_status",
    "redirect",
    "timeout",
    "name_not_resolved",
    "connection_failed",
    "tls_failed",
    "invalid_response",
    "destination_refused",
]


class EventData(Struct, gc=False):
    object: Any
    previous_attributes: Object | UnsetType = UNSET


class EventRequest(Struct, gc=False):
    id: str | None
    idempotency_key: str | None


class Event(Struct, kw_only=True, tag_field="object", tag="event", gc=False):
    id: str
    type: str
    created: int
    livemode: bool
    object_id: str
    seq: int
    data: EventData
    request: EventRequest
    pending_webhooks: int  # the endpoints for which it was queued
    api_version: str
    account: None = None
    context: None = None


class WebhookEndpoint(Shape, kw_only=True, tag="webhook_endpoint"):
    url: str
    enabled_events: tuple[str, ...]
    status: Literal["enabled", "disabled"]
    disabled_reason: DisabledReason | None
    description: str | None
    api_version: str | None
    previous_secrets_expire_at: int | None
    secret: str | UnsetType = UNSET  # only on creation and rotation
    application: None = None


class DeletedWebhookEndpoint(Struct, tag_field="object", tag="webhook_endpoint"):
    id: str
    deleted: Literal[True] = True


class WebhookAttempt(Struct, kw_only=True, tag_field="object", tag="webhook_attempt", gc=False):
    id: str
    created: int
    livemode: bool
    event: str
    webhook_endpoint: str
    url: str
    number: int  # from 1; a resend starts again
    resent: bool
    status: Literal["succeeded", "failed"]
    failure_reason: Fault | None
    response_status: int | None
    response_body: str | None  # the start of it, for a failure
    duration_ms: int
    next_attempt_at: int | None
