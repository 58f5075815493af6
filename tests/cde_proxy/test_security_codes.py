"""Security codes are deleted on request, and never reach a disk."""

import pytest
from msgspec.structs import replace

from cde_proxy.security_codes import SecurityCodes, refuse_persistent_redis
from cde_proxy.service import serve
from gateway.cli.config_check import reachability_problems
from gateway.core.runner import Role
from gateway.core.settings import Cde, KeyFile, Link, Settings, SettingsError
from gateway.storage.cache import Cache
from loadtests.harness.servers import running_redis


async def test_a_code_that_is_queued_for_deletion_is_not_read(redis_url):
    async with Cache(redis_url) as cache:
        codes = SecurityCodes(cache)
        await codes.store({"tok_1": b"one", "tok_2": b"two"})
        codes.delete("tok_1")
        assert await codes.read(["tok_1", "tok_2"]) == {"tok_1": None, "tok_2": b"two"}
        await codes.drain()
        assert await SecurityCodes(cache).read(["tok_1", "tok_2"]) == {"tok_1": None, "tok_2": b"two"}


@pytest.fixture
def own_redis():
    with running_redis() as server:
        yield server.url


@pytest.mark.parametrize("setting", [("save", "3600 1"), ("appendonly", "yes")])
async def test_a_live_cde_refuses_a_redis_that_saves_to_disk(own_redis, setting):
    live = Settings("live", link=Link("s" * 32), cde=Cde(own_redis, KeyFile("never opened")))
    assert await reachability_problems(live) == []
    async with Cache(own_redis) as cache:
        await cache.call("CONFIG", "SET", *setting)
        [problem] = await reachability_problems(live)
        assert "would write security codes to disk" in problem
        with pytest.raises(SettingsError, match="would write security codes to disk"):
            await serve(live, Role("cde")).__aenter__()
        await refuse_persistent_redis(replace(live, mode="sandbox"))
        await cache.call("ACL", "SETUSER", "default", "-config")
        assert await reachability_problems(live) == []  # it cannot be known
