"""The notes that two operators read before they reopen the control store: what was repaired, and what is lost."""

from collections.abc import AsyncIterator, Sequence

from gateway.backoffice.recovery.lost_changes import open_shards, reapply_if_closed
from gateway.core.errors import Unavailable
from gateway.core.settings import Settings
from gateway.operators import roster
from gateway.storage.changes.copies import CHANGE_MARGIN_MS
from gateway.storage.database import Database
from gateway.storage.restores.losses import StoreLoss, intact_until_ms
from gateway.storage.stores import books_database, control_database

_LOST_KEYS = """
SELECT subject, min(state->>'merchant') FROM changes
WHERE store = '' AND kind = 'key' AND NOT EXISTS (SELECT FROM credentials WHERE credentials.id = subject)
  AND at_us >= $1 GROUP BY subject HAVING NOT bool_or(state->>'revoked' = 'true') ORDER BY subject
"""
_LOST_ACTIVATION = """
SELECT policy FROM (
    SELECT subject, state->>'policy' AS policy FROM changes WHERE store = '' AND kind = 'activation' AND at_us >= $1
    ORDER BY at_us DESC LIMIT 1
) AS latest WHERE NOT EXISTS (SELECT FROM routing_activations WHERE proposal = subject)
"""
_KEYS_IN_FORCE = """
SELECT id, merchant, kind, last4 FROM credentials
WHERE NOT revoked AND coalesce(expires_ms > business_now_ms(), true) ORDER BY merchant, id
"""
# One index look-up for each merchant, however many payments it has.
_SHARDS_MERCHANTS = """
WITH RECURSIVE found (merchant) AS (
    SELECT min(merchant) FROM intents
    UNION ALL SELECT (SELECT min(merchant) FROM intents WHERE merchant > found.merchant) FROM found
    WHERE merchant IS NOT NULL
) SELECT merchant FROM found WHERE merchant IS NOT NULL
"""
_BOOKS_MERCHANTS = "SELECT DISTINCT merchant FROM merchant_balances"
_UNKNOWN_MERCHANTS = "SELECT unnest($1::text[]) EXCEPT SELECT id FROM merchants ORDER BY 1"
_EXECUTED_APPROVALS = "SELECT proposal, kind FROM approvals WHERE done AND at_ms >= $1 ORDER BY proposal"
_APPROVED = "SELECT proposal FROM verdicts WHERE proposal = ANY($1::text[])"


async def recover_control(settings: Settings, _name: str, losses: Sequence[StoreLoss]) -> list[str]:
    if (reapplied := await reapply_if_closed(settings)) is None:
        return []
    since_ms = intact_until_ms(losses) - CHANGE_MARGIN_MS
    lines = list(reapplied.done)
    async with control_database(settings, bulk=True) as control:
        for key, merchant in await control.fetch(_LOST_KEYS, since_ms * 1_000):
            lines.append(f"The key {key} of {merchant} is lost. After reopening, issue another.")
        if policy := await control.value(_LOST_ACTIVATION, since_ms * 1_000):
            lines.append(f"The routing policy {policy} was active, and is not now. After reopening, propose it again.")
        lines += [line async for line in _describe_missing_from_control(settings, control, since_ms)]
        if doubts := reapplied.copies.doubts:
            why = " and ".join(doubts)
            lines.append(f"Revocations may be lost, because {why}. Revoke any of these that should not be in force:")
            lines += [line async for line in _list_active_credentials(control)]
    return [*lines, "The audit trail, proposals, passkeys and raw callbacks that came after the backup are lost."]


async def _describe_missing_from_control(settings: Settings, control: Database, since_ms: int) -> AsyncIterator[str]:
    merchants: set[str] = set()
    async with open_shards(settings) as shards:
        for shard in shards:
            try:
                merchants.update(merchant for (merchant,) in await shard.fetch(_SHARDS_MERCHANTS))
            except Unavailable:
                yield f"{shard.name} does not answer, so it may have merchants that are not listed here."
    executed = []
    if settings.books:
        try:
            async with books_database(settings) as books:
                merchants.update(merchant for (merchant,) in await books.fetch(_BOOKS_MERCHANTS))
                executed = await books.fetch(_EXECUTED_APPROVALS, since_ms)
        except Unavailable:
            yield "The books do not answer, so they may have merchants and approvals that are not listed here."
    for (merchant,) in await control.fetch(_UNKNOWN_MERCHANTS, list(merchants)):
        yield f"The merchant {merchant} is lost. After reopening, run `merchants create NAME --id {merchant}`."
    approved = {proposal for (proposal,) in await control.fetch(_APPROVED, [row[0] for row in executed])}
    for proposal, kind in executed:
        if proposal not in approved:
            yield f"The approval of {proposal} ({kind}) is lost, but the books have its effect. Do not repeat it."


async def _list_active_credentials(control: Database) -> AsyncIterator[str]:
    async with control.connection() as connection:
        members = await roster.list_members(connection)
    for member in members:
        if member.status == "active":
            yield f"  the operator {member.name}, with the roles {', '.join(member.roles)}"
    for key, merchant, kind, last4 in await control.fetch(_KEYS_IN_FORCE):
        yield f"  the {kind} key {key} of {merchant}, which ends in {last4}"
