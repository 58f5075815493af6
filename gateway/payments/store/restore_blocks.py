"""Refuses an attempt, a capture or a refund that might duplicate one which a restore lost and recovery did not find."""

import time

from adapters.vocabulary import Step
from gateway.core.batcher import Batcher
from gateway.core.ids import created_ms
from gateway.events.objects import Intent, Operation
from gateway.payments.lifecycle import IntentRefusal
from gateway.storage.database import Database

FRESH_S = 1.0  # lost items are added only while the shard is closed, and reopening it takes longer than this

_LATEST = "SELECT coalesce(max(at_ms), 0) FROM lost_items WHERE blocks"
# A lost item with no known intent could belong to any intent that existed then, so it is matched by its amount.
_BLOCKING_ITEM = """
SELECT id FROM lost_items WHERE moves_money AND blocks AND intent = $1
UNION ALL
SELECT id FROM lost_items
WHERE moves_money AND blocks AND intent IS NULL AND amount = $2 AND currency = $3 AND kind = $4
  AND at_ms >= $5 AND (kind = 'authorize' OR provider = $6)
LIMIT 1
"""


class RestoreBlocks:
    """Caches the time of the latest blocking item, so a shard with none costs one query a second."""

    def __init__(self, shard: Database) -> None:
        self._shard = shard
        self._reads = Batcher(self._read_latest)
        self._latest_ms = 0
        self._fresh_until = 0.0

    async def require_none(self, intent: Intent, operation: Operation) -> None:
        if time.monotonic() > self._fresh_until:
            await self._reads.submit(None)
        if not self._latest_ms or operation.kind not in (Step.AUTHORIZE, Step.CAPTURE, Step.REFUND):
            return
        if (since_ms := created_ms(intent.id)) > self._latest_ms:
            return
        like = operation.amount, operation.currency, operation.kind, since_ms, operation.provider
        if await self._shard.value(_BLOCKING_ITEM, intent.id, *like):
            message = (
                f"This may repeat an operation on {intent.id} that was lost in a restore, so it has not been done. "
                "Ask the gateway's operator what became of it. Do not take or return the money another way."
            )
            raise IntentRefusal(intent, message, "blocked_after_restore")

    async def _read_latest(self, askers: list[None]) -> list[None]:
        asked_at = time.monotonic()
        if asked_at > self._fresh_until:
            self._latest_ms = await self._shard.value(_LATEST)
            self._fresh_until = asked_at + FRESH_S
        return askers
