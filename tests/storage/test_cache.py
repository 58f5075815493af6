"""Pipelines against a real Redis: every reply reaches its own command, whatever its size or kind."""

import random

import hiredis
import pytest

from gateway.core.errors import Unavailable
from gateway.storage import cache as cache_module
from gateway.storage.cache import Cache, command_template

SWAP = command_template(b"SET", b"?", b"?", b"GET")


def swap(key, value):
    return SWAP % (len(key), key, len(value), value)


def test_a_filled_template_is_the_packed_command():
    draw, template = random.Random(0), command_template(b"EVAL", b"return 7 % 2", 1, b"?", b"a?", b"?")
    for _ in range(200):
        key, value = (bytes(draw.choices(b"%?$1\r\n\0b", k=draw.randrange(12))) for _ in range(2))
        packed = hiredis.pack_command((b"EVAL", b"return 7 % 2", 1, key, b"a?", value))
        assert template % (len(key), key, len(value), value) == packed


async def test_replies_come_in_order_however_many_reads_they_take(redis_url):
    draw = random.Random(0)
    values = [draw.randbytes(draw.choice((0, 1, 40, 100_000))) for _ in range(200)]
    async with Cache(redis_url) as cache:
        assert await cache.pipeline([swap(b"order", value) for value in values]) == [None, *values[:-1]]


@pytest.mark.parametrize("place", range(3))
async def test_a_refused_command_fails_its_pipeline_and_leaves_no_reply_behind(redis_url, monkeypatch, place):
    monkeypatch.setattr(cache_module, "BACKOFF_AFTER_FAULT_S", 0)
    commands = [swap(b"refused", b"1"), swap(b"refused", b"2")]
    commands.insert(place, hiredis.pack_command((b"GET",)))
    async with Cache(redis_url) as cache:
        with pytest.raises(Unavailable, match="wrong number of arguments"):
            await cache.pipeline(commands)
        assert await cache.call("ECHO", "mine") == b"mine"


async def test_an_address_cannot_change_the_shape_of_replies(redis_url):
    async with Cache(f"{redis_url}?protocol=3&decode_responses=true&client_name=named") as cache:
        await cache.call("HSET", "shaped", "a", b"\xff")
        assert await cache.call("HGETALL", "shaped") == [b"a", b"\xff"]
        assert await cache.call("CLIENT", "GETNAME") == b"named"
