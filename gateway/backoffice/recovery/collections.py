"""The notes that two operators read before they reopen the collections store."""

from collections.abc import Sequence

from gateway.core.clock import iso
from gateway.core.settings import Settings
from gateway.storage.restores.losses import StoreLoss, intact_until_ms
from gateway.storage.stores import collections_database

_ACTIVE_RULES = "SELECT version FROM rule_activations ORDER BY number DESC LIMIT 1"


async def recover_collections(settings: Settings, _name: str, losses: Sequence[StoreLoss]) -> list[str]:
    """Payments made through Tillgate are not listed, since the role reads them from the log again by itself."""
    kept_ms = intact_until_ms(losses)
    since = iso(kept_ms) if kept_ms else "the backup"
    async with collections_database(settings) as store:
        version = await store.value(_ACTIVE_RULES)
    return [
        "After reopening, have the host do these, in this order:",
        f"  1. Send again every payment signal and due date that it sent after {since}.",
        "  2. Publish every account again, as it is now. No account is chased until it has been.",
        "  3. Read /v1/changes again from the start, since its cursors will be used again.",
        f"Answers and clearances from after {since} are lost, so the host must not ask again for what it has done.",
        f"The active rule version is {version}. If a later one was, publish and activate it again.",
    ]
