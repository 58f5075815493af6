"""After a shard's restore, disables or deletes the webhook endpoints whose later changes it has lost."""

from collections.abc import Sequence
from functools import partial

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from gateway.storage.changes.copies import RecordedChange, adopt_copies
from gateway.storage.database import Database
from gateway.webhooks import endpoint_store
from gateway.webhooks.objects import Endpoint

_IS_LOST = """
SELECT NOT EXISTS (SELECT FROM changes WHERE id = $1::text::uuid)
       AND EXISTS (SELECT FROM webhook_endpoints WHERE id = $2 AND merchant IS NOT NULL)
"""


class _EndpointChange(Struct, frozen=True):
    merchant: str
    deleted: bool
    key_id: str
    generation: int


async def stop_changed_endpoints(
    shard: Database, changes: Sequence[RecordedChange], kept_ms: int, now_ms: int
) -> list[str]:
    """Deletes again each endpoint that was deleted, and disables any other, giving it its latest secret.

    Returns a line about each, for the operator.
    """
    lines = {}
    for change in (each for each in changes if each.kind == "endpoint"):
        changed = msgspec.json.decode(change.state, type=_EndpointChange)
        async with shard.transaction() as connection:
            if is_lost := await connection.fetchval(_IS_LOST, change.id, change.subject):
                stop = partial(_stopped, changed)
                await endpoint_store.change(connection, changed.merchant, change.subject, stop, change.id, now_ms)
                await adopt_copies(connection, [change])
        if is_lost or change.at_us >= kept_ms * 1_000:
            what = "is deleted again" if changed.deleted else "had been changed. Have it checked and enabled again"
            lines[change.subject] = f"The webhook endpoint {change.subject} of {changed.merchant} {what}."
    return list(lines.values())


def _stopped(changed: _EndpointChange, endpoint: Endpoint) -> Endpoint:
    if changed.generation > endpoint.generation:
        endpoint = replace(endpoint, generation=changed.generation, key_id=changed.key_id, old_secrets=())
    return replace(endpoint, deleted=changed.deleted, disabled="requested")
