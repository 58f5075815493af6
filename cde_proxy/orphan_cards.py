"""Erases each card whose entry failed before the api had made its payment method. Nothing else could ever name it.

A failed call does not show whether the api made the method, and a CDE may die mid-entry. So the api is asked later.
"""

import msgspec

from adapters.link import MISSING_METHODS_PATH, MethodIds
from cde_proxy.api_client import ApiClient
from cde_proxy.vault import Vault
from gateway.core.errors import Unavailable
from gateway.storage.database import Database

EVERY_S = 2
PAGE_ENTRIES = 1_000
MIN_AGE_S = 3_600  # an entry takes seconds, so by then none is still running, even in a process that had stalled

# Tokens sort by time, so the page is cut before its age is tested, and young entries are never scanned.
_OLD_ENTRIES = """
SELECT token, method FROM (SELECT * FROM recent_entries ORDER BY token LIMIT $1) AS oldest
WHERE entered_at < now() - make_interval(secs => $2)
"""
_DELETE_ENTRIES = "DELETE FROM recent_entries WHERE token = ANY($1::text[])"


async def erase_orphans(database: Database, vault: Vault, api: ApiClient) -> bool:
    """Says whether more may be waiting. It is safe to repeat, so every CDE runs it."""
    if not (entries := await database.fetch(_OLD_ENTRIES, PAGE_ENTRIES, MIN_AGE_S)):
        return False
    reply = await api.ask(MISSING_METHODS_PATH, MethodIds([method for _, method in entries]))
    if reply.status != 200:
        raise Unavailable(f"the api: status {reply.status}")
    if missing := set(msgspec.json.decode(reply.body, type=MethodIds).ids):
        await vault.erase([token for token, method in entries if method in missing])
    await forget_entries(database, [token for token, _ in entries])
    return len(entries) == PAGE_ENTRIES


async def forget_entries(database: Database, tokens: list[str]) -> None:
    """For cards that have been erased, or whose methods are known to exist."""
    await database.fetch(_DELETE_ENTRIES, tokens)
