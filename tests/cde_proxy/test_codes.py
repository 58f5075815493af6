from cde_proxy.codes import Codes
from gateway.storage.cache import Cache


async def test_a_forgotten_code_is_not_read_though_its_deletion_is_still_to_come(redis_url):
    async with Cache(redis_url) as cache:
        codes = Codes(cache)
        await codes.keep({"tok_1": b"one", "tok_2": b"two"})
        codes.forget("tok_1")
        assert await codes.read(["tok_1", "tok_2"]) == {"tok_1": None, "tok_2": b"two"}
        await codes.drain()
        assert await Codes(cache).read(["tok_1", "tok_2"]) == {"tok_1": None, "tok_2": b"two"}
