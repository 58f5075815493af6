"""The stored formats of endpoints, events and delivery attempts. A field is only ever added, with a default."""

from typing import Any

import msgspec
from msgspec import field

from gateway.events.objects import Dispute, Operation, StoredStruct
from gateway.wire.webhook_shapes import DisabledReason, Fault


class OldSecret(StoredStruct, frozen=True):
    generation: int
    until_ms: int


class Endpoint(StoredStruct, frozen=True):
    id: str
    merchant: str
    url: str  # with a mark in place of any credentials
    enabled_events: tuple[str, ...]
    key_id: str  # of the key from which its secret was derived
    generation: int = 1
    old_secrets: tuple[OldSecret, ...] = ()
    description: str | None = None
    api_version: str | None = None
    metadata: dict[str, str] = field(default_factory=dict)
    disabled: DisabledReason | None = None
    notices: int = 0  # the `seq` of its latest event
    deleted: bool = False
    credentials: bytes | None = None  # those of its URL, sealed
    connect: bool = False


class EventExtra(StoredStruct, frozen=True):
    """What an event needs beside its log record. These parts take the place of the record's own."""

    operations: tuple[Operation, ...] = ()
    dispute: Dispute | None = None
    previous: dict[str, Any] | None = None
    shown: dict[str, Any] | None = None  # the whole object, for an event that has no record in this shard's log
    object_id: str | None = None  # unless it is the one that the event's type and record suggest


NO_EXTRA = EventExtra()
_decode_extra = msgspec.json.Decoder(EventExtra).decode


def decode_extra(stored: bytes | str | None) -> EventExtra:
    return _decode_extra(stored) if stored else NO_EXTRA


class EndpointReply(StoredStruct, frozen=True):
    """How one POST to an endpoint ended. No fault means that it was delivered."""

    duration_ms: int
    fault: Fault | None = None
    status: int | None = None
    text: str | None = None


class DeliveryAttempt(StoredStruct, frozen=True):
    url: str
    number: int
    reply: EndpointReply
    resent: bool = False
    next_ms: int | None = None
