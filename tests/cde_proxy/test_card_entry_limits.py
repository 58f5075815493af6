"""The limits against card testing, on a real Redis."""

import asyncio
import secrets

import pytest

from adapters.link import CardEntryAllowed
from cde_proxy.card_entry_limits import EntryLimits
from gateway.storage.cache import Cache


@pytest.mark.parametrize(
    ("has_intent", "failed", "limit"), [(True, True, 10), (True, False, 1_000), (False, True, 30), (False, False, 30)]
)
async def test_entries_sent_together_to_two_cdes_stop_exactly_at_the_limit(redis_url, has_intent, failed, limit):
    name = secrets.token_hex(8)
    entry = CardEntryAllowed(f"acct_{name}", f"pi_{name}" if has_intent else None, 0, max_entries=30)
    async with Cache(redis_url) as cache:
        cdes = EntryLimits(cache), EntryLimits(cache)
        entries = (cdes[number % 2].count(entry, failed=failed) for number in range(limit + 20))
        refusals = [outcome for outcome in await asyncio.gather(*entries, return_exceptions=True) if outcome]
        assert [(refusal.status, refusal.retry) for refusal in refusals] == [(429, False)] * 20
        await cdes[0].count(CardEntryAllowed(entry.merchant, f"pi_{name}_other", 0), failed=failed)
        await cdes[0].count(CardEntryAllowed(f"acct_{name}_other", None, 0, max_entries=1), failed=failed)
        assert all([await cache.call("TTL", key) > 0 for key in await cache.call("KEYS", f"*{name}*")])
