"""Validates and applies a merchant's changes to a webhook endpoint, including the rotation of its secret."""

from msgspec import UNSET
from msgspec.structs import replace

from gateway.core.errors import Refusal
from gateway.core.params import invalid, missing
from gateway.core.settings import Mode
from gateway.webhooks.endpoint_urls import shown_url
from gateway.webhooks.event_types import SUBSCRIBABLE, matching
from gateway.webhooks.objects import Endpoint, OldSecret
from gateway.wire.api_versions import CURRENT_VERSION, version_in
from gateway.wire.params import given, merge_metadata
from gateway.wire.webhook_params import EndpointCreate, EndpointUpdate

MAX_ENDPOINTS = 16  # for each merchant, as at Stripe
MAX_OLD_SECRETS = 5  # each adds a signature to every delivery


def create(
    endpoint_id: str, merchant: str, params: EndpointCreate, key_id: str, mode: Mode, credentials: bytes | None = None
) -> Endpoint:
    """`credentials` are those of the URL in `params`, sealed."""
    return Endpoint(
        endpoint_id,
        merchant,
        shown_url(params.url, mode),
        _enabled_events(params.enabled_events),
        key_id,
        description=params.description,
        api_version=_api_version(params.api_version),
        metadata=merge_metadata({}, params.metadata),
        credentials=credentials,
        connect=params.connect,
    )


def update(endpoint: Endpoint, params: EndpointUpdate, mode: Mode, credentials: bytes | None = None) -> Endpoint:
    """The URL as it is shown changes nothing, so an endpoint that is read and saved again keeps its credentials."""
    changes = given(params, ("description",))
    if params.url is not UNSET and params.url.strip() != endpoint.url:
        changes |= {"url": shown_url(params.url, mode), "credentials": credentials}
    if params.enabled_events is not UNSET:
        changes["enabled_events"] = _enabled_events(params.enabled_events)
    if params.disabled is not UNSET:
        changes["disabled"] = (endpoint.disabled or "requested") if params.disabled else None
    return replace(endpoint, metadata=merge_metadata(endpoint.metadata, params.metadata), **changes)


def rotate(endpoint: Endpoint, overlap_s: int, key_id: str, now_ms: int) -> Endpoint:
    """Every older secret expires by the end of this overlap, so an overlap of 0 revokes all leaked ones."""
    until_ms = now_ms + overlap_s * 1_000
    older = (OldSecret(endpoint.generation, until_ms), *endpoint.old_secrets)
    kept = tuple(OldSecret(old.generation, end) for old in older if (end := min(old.until_ms, until_ms)) > now_ms)
    if len(kept) > MAX_OLD_SECRETS:
        raise invalid("expires_in", f"0 for now, because {MAX_OLD_SECRETS} older secrets are still in use")
    return replace(endpoint, generation=endpoint.generation + 1, old_secrets=kept, key_id=key_id)


def _api_version(text: str | None) -> str | None:
    if text is not None and version_in(text) is None:
        raise invalid("api_version", f"a version of Stripe's API, such as {CURRENT_VERSION}")
    return version_in(text)


def _enabled_events(patterns: tuple[str, ...]) -> tuple[str, ...]:
    if not patterns:
        raise missing("enabled_events[0]")
    for place, pattern in enumerate(patterns):
        if not matching([pattern], SUBSCRIBABLE):
            message = f"No event has the type {pattern}. Name one such as payment_intent.succeeded, or * for all."
            raise Refusal("parameter_invalid", message, param=f"enabled_events[{place}]")
    return tuple(dict.fromkeys(patterns))
