"""Each process's cache of the merchants and their keys, so that payments survive an outage of the control store."""

from collections.abc import Callable

import msgspec

from gateway.core.batcher import Batcher
from gateway.core.clock import Clock
from gateway.core.errors import Refusal
from gateway.core.settings import Mode
from gateway.merchants.credentials import Credential, check_mode, digest_of
from gateway.merchants.merchant import Merchant
from gateway.storage.database import Database
from gateway.storage.restores.losses import StoreClosed, read_store_run

REFRESH_S = 1.0  # a revoked key must stop working within five seconds
PAGE_ROWS = 10_000

_CHANGES = """
(SELECT revision, true AS is_merchant, row_to_json(m) FROM merchants m WHERE revision > $1 ORDER BY 1 LIMIT $2)
UNION ALL
(SELECT revision, false, row_to_json(c) FROM credentials c WHERE revision > $1 ORDER BY 1 LIMIT $2)
ORDER BY 1 LIMIT $2
"""


class Directory:
    """`derived` recognises the keys that are not stored. It is asked only about a key that the cache lacks."""

    def __init__(
        self, control: Database, mode: Mode, clock: Clock, derived: Callable[[str], Credential | None] = lambda _: None
    ) -> None:
        self._derived = derived
        self._control = control
        self._mode: Mode = mode
        self._clock = clock
        self._merchants: dict[str, Merchant] = {}
        self._credentials: dict[str, Credential] = {}
        self._revision = 0
        self._run: str | None = None  # the control store's run that was cached, or None until all of it has been read
        self._closed = False
        self._refreshes = Batcher(self._catch_up)  # a flood of unknown keys shares one query at a time

    async def refresh(self) -> None:
        await self._refreshes.submit(None)

    async def check_loaded(self) -> None:
        if self._run is None:
            await self.refresh()
        self._require_open()

    async def authenticate(self, key: str) -> tuple[Merchant, Credential]:
        self._require_open()
        digest = digest_of(key)
        credential = self._credentials.get(digest)
        if credential is None or credential.merchant not in self._merchants:
            if credential := self._derived(key):
                return await self.merchant(credential.merchant), credential
            check_mode(key, self._mode)
            await self.refresh()  # so that a new key works at once
            self._require_open()
            credential = self._credentials.get(digest)
            if credential is None:
                raise Refusal(None, "Invalid API key. Check that it was copied whole.", status=401)
        if (credential.revoked or credential.expires_ms is not None) and not credential.works_at(self._clock.now_ms()):
            raise Refusal("api_key_expired", "This API key has expired or was revoked.", status=401)
        return self._merchants[credential.merchant], credential

    async def merchant(self, merchant_id: str) -> Merchant:
        if merchant_id not in self._merchants:
            await self.refresh()
        self._require_open()
        return self._merchants[merchant_id]

    def _require_open(self) -> None:
        if self._closed:
            raise StoreClosed(self._control.name)
        if guard := self._control.guard:  # which may know a second before the next refresh
            guard.require_open(self._control.name)

    async def _catch_up(self, requests: list[None]) -> list[None]:
        run = await read_store_run(self._control)
        if run.closed_ms is not None:
            self._closed, self._run = True, None
        elif run.id == self._run:
            self._revision = await self._read(self._revision, self._merchants, self._credentials)
        else:  # a restored store reuses revision numbers, so read it all. The old cache serves until that is done
            merchants: dict[str, Merchant] = {}
            credentials: dict[str, Credential] = {}
            self._revision = await self._read(0, merchants, credentials)
            self._merchants, self._credentials, self._run, self._closed = merchants, credentials, run.id, False
        return requests

    async def _read(self, after: int, merchants: dict[str, Merchant], credentials: dict[str, Credential]) -> int:
        """Adds what has changed since a revision, and returns the latest revision."""
        while True:
            rows = await self._control.fetch(_CHANGES, after, PAGE_ROWS)
            for revision, is_merchant, body in rows:
                if is_merchant:
                    merchant = msgspec.json.decode(body, type=Merchant)
                    merchants[merchant.id] = merchant
                else:
                    credential = msgspec.json.decode(body, type=Credential)
                    credentials[credential.digest] = credential
                after = revision
            if len(rows) < PAGE_ROWS:
                return after
