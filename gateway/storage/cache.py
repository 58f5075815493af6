"""A Redis client that fails quickly. Nothing in Redis is the only copy of a fact about money."""

import time
from typing import Any

from redis.asyncio import Redis
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff
from redis.exceptions import RedisError

from gateway.core.errors import Unavailable

TIMEOUT_S = 0.5
REST_AFTER_FAULT_S = 1.0  # a hung Redis then delays one batch a second, not every one


class Cache:
    def __init__(self, url: str) -> None:
        # One immediate retry replaces a connection that a restart has closed, so commands must be repeatable.
        self._redis = Redis.from_url(
            url, socket_timeout=TIMEOUT_S, socket_connect_timeout=TIMEOUT_S, retry=Retry(NoBackoff(), 1)
        )
        self._resting_until = 0.0

    async def __aenter__(self) -> "Cache":
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._redis.aclose()

    async def call(self, *command: bytes | str | int) -> Any:
        if time.monotonic() < self._resting_until:
            raise Unavailable("Redis failed a moment ago")
        try:
            return await self._redis.execute_command(*command)  # type: ignore[no-untyped-call]
        except (RedisError, OSError) as error:
            self._resting_until = time.monotonic() + REST_AFTER_FAULT_S
            raise Unavailable(f"Redis: {error}") from error

    async def ping(self) -> None:
        await self.call("PING")
