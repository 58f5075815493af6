"""The limits against card testing, on a real Redis."""

import asyncio
import secrets

import pytest

from cde_proxy.card_entry_limits import EntryLimits
from gateway.storage.cache import Cache


@pytest.mark.parametrize(("failed", "limit"), [(True, 10), (False, 1_000)])
async def test_entries_sent_together_to_two_cdes_stop_exactly_at_the_limit(redis_url, failed, limit):
    intent = f"pi_{secrets.token_hex(8)}"
    async with Cache(redis_url) as cache:
        cdes = EntryLimits(cache), EntryLimits(cache)
        entries = (cdes[number % 2].count(intent, failed=failed) for number in range(limit + 20))
        refusals = [outcome for outcome in await asyncio.gather(*entries, return_exceptions=True) if outcome]
        assert [(refusal.status, refusal.retry) for refusal in refusals] == [(429, False)] * 20
        await cdes[0].count(f"{intent}_other", failed=failed)
        assert all([await cache.call("TTL", key) > 0 for key in await cache.call("KEYS", f"*{intent}*")])
