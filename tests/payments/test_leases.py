"""What taking, marking and releasing a lease do in a real Redis."""

from gateway.core.clock import Clock
from gateway.payments.idempotency import KEY_LIFETIME_MS, LEASE_MS, Idempotency
from gateway.storage.cache import Cache


async def test_a_lease_is_held_until_its_own_request_releases_or_answers_it(redis_url):
    async with Cache(redis_url) as cache:

        async def send(*values):
            return await Idempotency(cache, Clock())._send_leases([(b"key", value) for value in values])

        assert await send(b"r1", b"r2", b"x2", b"r3") == [None, b"r1", None, b"r1"]
        assert 0 < await cache.call("PTTL", "key") <= LEASE_MS
        assert await send(b"x1", b"r2") == [None, None]
        assert (await send(b"c2", b"x2", b"r3"))[-1] == b"c2"
        assert LEASE_MS < await cache.call("PTTL", "key") <= KEY_LIFETIME_MS
