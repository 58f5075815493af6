"""Sealed card security codes (CVC, CVV), which are kept in the CDE's own Redis and nowhere else."""

import contextlib

from gateway.core.batcher import MAX_WAITING_ITEMS, Batcher
from gateway.core.errors import Unavailable
from gateway.core.settings import Settings, SettingsError
from gateway.storage.cache import Cache

CODE_LIFETIME_MS = 15 * 60_000  # time enough to finish a checkout

_key = "code:".__add__
_STORE = "for i, key in ipairs(KEYS) do redis.call('SET', key, ARGV[i + 1], 'PX', ARGV[1]) end"


async def refuse_persistent_redis(settings: Settings) -> None:
    """A security code may not be stored, even sealed, and Redis saves snapshots unless it is told not to."""
    if settings.mode != "live" or settings.cde is None:
        return
    async with Cache(settings.cde.redis) as cache:
        reply = await cache.call("CONFIG", "GET", "save", "appendonly")
    found = dict(zip(reply[::2], reply[1::2], strict=True))
    if found.get(b"save") or found.get(b"appendonly") == b"yes":
        raise SettingsError(
            "[cde] redis: live mode refuses a Redis that would write security codes to disk. "
            'Run it with --save "" --appendonly no, and delete the files that it has saved.'
        )


class SecurityCodes:
    def __init__(self, cache: Cache) -> None:
        self._cache = cache
        self._deletions = Batcher(self._delete_batch)
        self._deleting: set[str] = set()  # queued for deletion. A read must not return these meanwhile

    async def store(self, sealed: dict[str, bytes]) -> None:
        if sealed:
            await self._cache.call("EVAL", _STORE, len(sealed), *map(_key, sealed), CODE_LIFETIME_MS, *sealed.values())

    async def read(self, tokens: list[str]) -> dict[str, bytes | None]:
        """Returns no codes while Redis is down, since a card can pay without its code."""
        if tokens:
            deleting = dict.fromkeys(self._deleting.intersection(tokens))
            with contextlib.suppress(Unavailable):
                return dict(zip(tokens, await self._cache.call("MGET", *map(_key, tokens)), strict=True)) | deleting
        return {}

    def delete(self, token: str) -> None:
        if token not in self._deleting and len(self._deleting) < MAX_WAITING_ITEMS:  # otherwise it expires
            self._deleting.add(token)
            self._deletions.submit_unawaited(token)

    async def drain(self) -> None:
        await self._deletions.drain()

    async def _delete_batch(self, tokens: list[str]) -> list[None]:
        with contextlib.suppress(Unavailable):
            await self._cache.call("DEL", *map(_key, tokens))
        self._deleting.difference_update(tokens)
        return [None] * len(tokens)
