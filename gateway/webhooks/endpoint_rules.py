"""Validates and applies a merchant's changes to a webhook endpoint, including the rotation of its secret."""

from msgspec import UNSET
from msgspec.structs import replace
from yarl import URL

from gateway.core.errors import Refusal
from gateway.core.params import invalid, missing
from gateway.core.settings import Mode
from gateway.webhooks.event_types import NEVER_SENT, TYPES, matching
from gateway.webhooks.objects import Endpoint, OldSecret
from gateway.wire.params import given, merge_metadata
from gateway.wire.webhook_params import EndpointCreate, EndpointUpdate

MAX_ENDPOINTS = 16  # for each merchant, as at Stripe
MAX_OLD_SECRETS = 5  # each adds a signature to every delivery


def create(endpoint_id: str, merchant: str, params: EndpointCreate, key_id: str, mode: Mode) -> Endpoint:
    if params.connect:
        raise Refusal("parameter_unsupported", "There are no connected accounts. Leave connect out.", param="connect")
    return Endpoint(
        endpoint_id,
        merchant,
        _url(params.url, mode),
        _enabled_events(params.enabled_events),
        key_id,
        description=params.description,
        api_version=params.api_version,
        metadata=merge_metadata({}, params.metadata),
    )


def update(endpoint: Endpoint, params: EndpointUpdate, mode: Mode) -> Endpoint:
    changes = given(params, ("description",))
    if params.url is not UNSET:
        changes["url"] = _url(params.url, mode)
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


def _url(text: str, mode: Mode) -> str:
    text = text.strip()
    schemes = ("https",) if mode == "live" else ("https", "http")
    refusal = invalid("url", f"a whole address that starts with {':// or '.join(schemes)}://", "url_invalid")
    try:
        url = URL(text)
        host, port = url.host, url.port
        (url.raw_host or "").encode("idna")  # refuses an empty or overlong label
    except ValueError:
        raise refusal from None
    if url.scheme not in schemes or not host or not port or " " in text or not text.isprintable():
        raise refusal
    if url.user is not None or url.password is not None:
        raise invalid("url", "free of a user name and password. Check the signature instead", "url_invalid")
    return text


def _enabled_events(patterns: tuple[str, ...]) -> tuple[str, ...]:
    if not patterns:
        raise missing("enabled_events[0]")
    for place, pattern in enumerate(patterns):
        if not matching([pattern], TYPES + NEVER_SENT):
            message = f"No event here has the type {pattern}. Name one such as payment_intent.succeeded, or * for all."
            raise Refusal("parameter_invalid", message, param=f"enabled_events[{place}]")
    return tuple(dict.fromkeys(patterns))
