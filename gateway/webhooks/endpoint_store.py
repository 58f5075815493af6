"""Reads and writes webhook endpoints. A change is made inside the caller's transaction."""

from collections.abc import Callable, Iterable

import msgspec

from gateway.core.errors import Refusal, no_such
from gateway.storage.connection import Connection
from gateway.storage.database import Database
from gateway.storage.locks import Lock, lock_until_commit
from gateway.webhooks.endpoint_rules import MAX_ENDPOINTS
from gateway.webhooks.event_types import types_sent_to
from gateway.webhooks.objects import Endpoint

decode_endpoint: Callable[[bytes], Endpoint] = msgspec.json.Decoder(Endpoint).decode


async def endpoints_of(store: Database | Connection, merchants: Iterable[str]) -> dict[str, list[Endpoint]]:
    found: dict[str, list[Endpoint]] = {}
    for (body,) in await store.fetch(
        "SELECT body FROM webhook_endpoints WHERE merchant = ANY($1::text[])", list(merchants)
    ):
        endpoint = decode_endpoint(body)
        found.setdefault(endpoint.merchant, []).append(endpoint)
    return found


async def find(store: Database | Connection, merchant: str, endpoint_id: str, param: str | None = None) -> Endpoint:
    rows = await store.fetch("SELECT body FROM webhook_endpoints WHERE id = $1", endpoint_id)
    endpoint = decode_endpoint(rows[0][0]) if rows else None
    if endpoint is None or endpoint.merchant != merchant or endpoint.deleted:
        raise no_such("webhook_endpoint", endpoint_id, param)
    return endpoint


async def add(connection: Connection, endpoint: Endpoint, request: str, now_ms: int) -> Endpoint:
    await lock_until_commit(connection, Lock.WEBHOOK_ENDPOINTS, per=endpoint.merchant)
    count = await connection.fetchval("SELECT count(*) FROM webhook_endpoints WHERE merchant = $1", endpoint.merchant)
    if count >= MAX_ENDPOINTS:
        message = f"This account has {MAX_ENDPOINTS} webhook endpoints, which is the limit. Delete one first."
        raise Refusal("webhook_endpoint_limit", message)
    await connection.execute(
        "INSERT INTO webhook_endpoints (id, merchant, body, well_ms) VALUES ($1, $2, $3, $4)",
        *(endpoint.id, endpoint.merchant, endpoint, now_ms),
    )
    return await _store_version(connection, endpoint, request)


async def change(
    connection: Connection,
    merchant: str,
    endpoint_id: str,
    decide: Callable[[Endpoint], Endpoint],
    request: str,
    now_ms: int,
) -> Endpoint:
    await connection.execute("SELECT FROM webhook_endpoints WHERE id = $1 FOR UPDATE", endpoint_id)
    before = await find(connection, merchant, endpoint_id)
    after = decide(before)
    moved = (after.url, after.credentials) != (before.url, before.credentials)
    fresh_start = moved or (before.disabled and not after.disabled)
    await connection.execute(
        "UPDATE webhook_endpoints SET merchant = $2, body = $3, well_ms = greatest(well_ms, $4) WHERE id = $1",
        *(endpoint_id, None if after.deleted else merchant, after, now_ms if fresh_start else 0),
    )
    return await _store_version(connection, after, request)


async def version_made_by(connection: Connection, endpoint_id: str, request: str) -> Endpoint:
    sql = "SELECT body FROM webhook_endpoint_versions WHERE id = $1 AND request = $2"
    return decode_endpoint(await connection.fetchval(sql, endpoint_id, request))


async def queue_resend(
    connection: Connection, merchant: str, event_id: str, event_type: str, endpoint_id: str | None, now_ms: int
) -> None:
    """For one endpoint, whatever its filter, or else for each that now asks for this type."""
    if endpoint_id is None:
        endpoints = (await endpoints_of(connection, [merchant])).get(merchant, [])
        endpoints = [each for each in endpoints if event_type in types_sent_to(each)]
        problem = f"No enabled webhook endpoint asks for {event_type}. Name one with webhook_endpoint."
    else:
        endpoints = [await find(connection, merchant, endpoint_id, "webhook_endpoint")]
        problem = "This webhook endpoint is disabled. Update it with disabled=false first."
    if not (enabled := [each.id for each in endpoints if not each.disabled]):
        raise Refusal("webhook_endpoint_unavailable", problem, param="webhook_endpoint")
    await connection.execute(
        "INSERT INTO deliveries (endpoint, event, due_ms, resent) SELECT unnest($1::text[]), $2, $3, true",
        *(enabled, event_id, now_ms),
    )


async def _store_version(connection: Connection, endpoint: Endpoint, request: str) -> Endpoint:
    await connection.execute(
        "INSERT INTO webhook_endpoint_versions VALUES ($1, $2, $3)", endpoint.id, request, endpoint
    )
    return endpoint
