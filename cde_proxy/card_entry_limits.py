"""Limits on the cards entered for one intent, so that its client secret cannot be used for card testing."""

from msgspec import Struct

from gateway.core.batcher import Batcher
from gateway.core.errors import Refusal
from gateway.storage.cache import Cache

MAX_FAILED_ENTRIES = 10  # more mistakes than a buyer makes
FAILURES_KEPT_S = 30 * 86_400  # longer than a checkout stays open
MAX_ENTRIES = 1_000
ENTRIES_WINDOW_S = 3_600

# It checks and counts in one step, so entries sent together cannot slip past. Each entry has two keys and a flag.
_COUNT = f"""
local verdicts = {{}}
for i = 1, #ARGV do
    local failures, entries = KEYS[2 * i - 1], KEYS[2 * i]
    if tonumber(redis.call('GET', failures) or 0) >= {MAX_FAILED_ENTRIES} then
        verdicts[i] = 1
    else
        local count = redis.call('INCR', entries)
        if count == 1 then redis.call('EXPIRE', entries, {ENTRIES_WINDOW_S}) end
        verdicts[i] = count > {MAX_ENTRIES} and 2 or 0
        if ARGV[i] == '1' then
            redis.call('INCR', failures)
            redis.call('EXPIRE', failures, {FAILURES_KEPT_S})
        end
    end
end
return verdicts
"""
_CAUSES = {
    1: f"{MAX_FAILED_ENTRIES} invalid cards have been entered for this intent.",
    2: f"{MAX_ENTRIES} cards have been entered for this intent within an hour.",
}


class _CountedEntry(Struct, frozen=True, gc=False):
    intent: str
    failed: bool


class EntryLimits:
    def __init__(self, cache: Cache) -> None:
        self._cache = cache
        self._entries = Batcher(self._count)

    async def count(self, intent: str, *, failed: bool) -> None:
        """Past a limit it refuses good and bad cards alike, so the answer tells nothing about either."""
        if verdict := await self._entries.submit(_CountedEntry(intent, failed)):
            message = f"{_CAUSES[verdict]} Do not retry. The merchant can start again with a new intent."
            raise Refusal("card_entry_limit_exceeded", message, status=429, retry=False)

    async def _count(self, entries: list[_CountedEntry]) -> list[int]:
        keys = [f"{counter}:{entry.intent}" for entry in entries for counter in ("failures", "entries")]
        verdicts: list[int] = await self._cache.call(
            "EVAL", _COUNT, len(keys), *keys, *(int(entry.failed) for entry in entries)
        )
        return verdicts
