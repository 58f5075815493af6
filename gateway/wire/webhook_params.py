"""The parameters of requests about events, webhook endpoints and delivery attempts."""

from typing import Annotated

from msgspec import UNSET, Meta, UnsetType

from gateway.wire.params import Annotating, Description, Expanding, Id, Paging

MAX_OVERLAP_S = 7 * 86_400
MAX_URL_CHARS = 2_048
MAX_ENABLED_EVENTS = 500  # a shop may list every type that Stripe has, which is about 300

Url = Annotated[str, Meta(max_length=MAX_URL_CHARS)]
TypePattern = Annotated[str, Meta(max_length=100)]  # an event type, in which * stands for any text
EnabledEvents = Annotated[tuple[TypePattern, ...], Meta(max_length=MAX_ENABLED_EVENTS)]


class EventList(Paging, frozen=True, kw_only=True):
    delivery_success: bool | None = None  # true is refused, with what to use instead
    type: TypePattern | None = None
    types: Annotated[tuple[TypePattern, ...], Meta(max_length=20)] | None = None


class EventResend(Expanding, frozen=True, kw_only=True):
    webhook_endpoint: Id | UnsetType = UNSET


class EndpointCreate(Annotating, frozen=True, kw_only=True):
    url: Url
    enabled_events: EnabledEvents
    description: Description | None = None
    api_version: Id | None = None
    connect: bool = False


class EndpointUpdate(Annotating, frozen=True, kw_only=True):
    url: Url | UnsetType = UNSET
    enabled_events: EnabledEvents | UnsetType = UNSET
    description: Description | UnsetType | None = UNSET
    disabled: bool | UnsetType = UNSET


class SecretRotation(Expanding, frozen=True, kw_only=True):
    expires_in: Annotated[int, Meta(ge=0, le=MAX_OVERLAP_S)] = 86_400  # seconds for which older secrets still sign


class AttemptList(Paging, frozen=True, kw_only=True):
    event: Id | None = None
    webhook_endpoint: Id | None = None
