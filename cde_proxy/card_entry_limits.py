"""Limits against card testing: on the cards entered for one intent, and on those that a merchant takes with none."""

from msgspec import Struct

from adapters.link import CardEntryAllowed
from gateway.core.batcher import Batcher
from gateway.core.errors import Refusal
from gateway.storage.cache import Cache

MAX_FAILED_ENTRIES = 10  # more mistakes than a buyer makes
FAILURES_KEPT_S = 30 * 86_400  # longer than a checkout stays open
MAX_ENTRIES = 1_000
ENTRIES_WINDOW_S = 3_600
MERCHANT_WINDOW_S = 600  # short, because every buyer of that merchant waits for it to end

# It checks and counts in one step, so entries sent together cannot slip past. Each has two keys and three values.
_COUNT = f"""
local verdicts = {{}}
for i = 1, #KEYS / 2 do
    local failures, entries = KEYS[2 * i - 1], KEYS[2 * i]
    local failed, limit, window = ARGV[3 * i - 2], tonumber(ARGV[3 * i - 1]), ARGV[3 * i]
    if tonumber(redis.call('GET', failures) or 0) >= {MAX_FAILED_ENTRIES} then
        verdicts[i] = 1
    else
        local count = redis.call('INCR', entries)
        if count == 1 then redis.call('EXPIRE', entries, window) end
        verdicts[i] = count > limit and 2 or 0
        if failed == '1' then
            redis.call('INCR', failures)
            redis.call('EXPIRE', failures, {FAILURES_KEPT_S})
        end
    end
end
return verdicts
"""
_CAUSES = {
    1: f"{MAX_FAILED_ENTRIES} invalid cards have been entered.",
    2: f"{MAX_ENTRIES} cards have been entered within an hour.",
}


class _CountedEntry(Struct, frozen=True, gc=False):
    owner: str  # an intent or a merchant
    failed: bool
    limit: int
    window_s: int


class EntryLimits:
    def __init__(self, cache: Cache) -> None:
        self._cache = cache
        self._entries = Batcher(self._count)

    async def count(self, entry: CardEntryAllowed, *, failed: bool) -> None:
        """Past a limit it refuses good and bad cards alike, so the answer tells nothing about either."""
        if entry.intent is None:
            # A bad card counts as any other does. Otherwise ten of them would close the merchant's checkout.
            if await self._entries.submit(_CountedEntry(entry.merchant, False, entry.max_entries, MERCHANT_WINDOW_S)):
                message = (
                    f"This merchant may take {entry.max_entries} cards with no intent in {MERCHANT_WINDOW_S // 60} "
                    "minutes. Try again later. The operator raises that with `tillgate merchants set --card-entries`."
                )
                raise Refusal("card_entry_rate_limit", message, status=429, retry=False)
        elif verdict := await self._entries.submit(_CountedEntry(entry.intent, failed, MAX_ENTRIES, ENTRIES_WINDOW_S)):
            message = f"{_CAUSES[verdict]} Do not retry here. Go back to the shop and start again."  # for the buyer
            raise Refusal("card_entry_limit_exceeded", message, status=429, retry=False)

    async def _count(self, entries: list[_CountedEntry]) -> list[int]:
        keys = [f"{counter}:{entry.owner}" for entry in entries for counter in ("failures", "entries")]
        values = [value for entry in entries for value in (int(entry.failed), entry.limit, entry.window_s)]
        verdicts: list[int] = await self._cache.call("EVAL", _COUNT, len(keys), *keys, *values)
        return verdicts
