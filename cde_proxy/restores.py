"""Keeps the CDE from using the cards of a vault that has been restored from a backup.

The CDE reaches no other store. So the api is its witness, and keeps the vault's watermarks in the gateway's stores.
"""

from pathlib import Path
from uuid import UUID

import msgspec

from adapters.link import WATERMARKS_PATH, VaultState, VaultWatermarks
from cde_proxy.api_client import ApiClient
from gateway.core.batcher import Batcher
from gateway.core.errors import Unavailable
from gateway.core.logs import log
from gateway.storage.connection import Connection
from gateway.storage.database import Database
from gateway.storage.restores.detection import FILE, Peers, RestoreDetector
from gateway.storage.restores.losses import StoreClosed, open_losses, read_store_run, reopen_store
from gateway.storage.restores.witnesses import FileWitness, Lineages, Watermarks, Witness

EVERY_S = 2.0  # between reports to the witnesses

_API = "the api"
_CREDENTIALS = "SELECT provider, (extract(epoch FROM set_at) * 1000)::bigint FROM provider_credentials"
_LACKING = "SELECT * FROM unnest($1::text[]) AS wanted WHERE NOT EXISTS (SELECT FROM cards WHERE token = wanted)"


class _ApiWitness:
    def __init__(self, api: ApiClient, store: str) -> None:
        self._api = api
        self._store = store

    async def exchange(self, known: Watermarks, lineages: Lineages) -> Watermarks:
        reply = await self._api.ask(
            WATERMARKS_PATH, VaultWatermarks({UUID(run): ms for run, ms in known.get(self._store, {}).items()})
        )
        if reply.status != 200:
            raise Unavailable(f"the api: HTTP {reply.status}")
        runs = msgspec.json.decode(reply.body, type=VaultWatermarks).runs
        return {self._store: {str(run): reached_ms for run, reached_ms in runs.items()}}


class VaultGuard:
    def __init__(self, vault: Database, api: ApiClient, watermarks_file: str | None) -> None:
        witnesses: dict[str, Witness] = {_API: _ApiWitness(api, vault.name)}
        if watermarks_file:
            witnesses[FILE] = FileWitness(Path(watermarks_file))
        self._vault = vault
        self._peers = Peers({vault.name: vault}, witnesses)
        self._detector = RestoreDetector()
        self._detections = Batcher(self._detect)
        self._verified = False  # from then on, this process is a witness itself
        self._reported = False
        vault.guard = self

    async def admit(self, store: str, connection: Connection) -> None:
        """A closed vault stays in use for erasing cards, and for the credentials that refunds need."""
        await self._detector.check(store, connection)

    def require_open(self, store: str) -> None:
        if store in self._detector.closed:
            raise StoreClosed(store)

    def note_write(self, store: str) -> None:
        self._detections.submit_unawaited(None)

    async def check_open(self) -> None:
        """Call it after a read and before using what was read, since a restore is found by a new connection."""
        if not self._verified:
            await self.detect()
        self.require_open(self._vault.name)
        if not self._verified:
            raise Unavailable("the vault may have gone back, and the api does not answer")

    async def check_not_closed(self) -> None:
        self.require_open(self._vault.name)

    async def drain(self) -> None:
        await self._detections.drain()

    async def detect(self) -> None:
        await self._detections.submit(None)

    async def describe(self, tokens: tuple[str, ...] = ()) -> VaultState:
        await self.detect()
        vault = self._vault
        credentials = {row[0]: row[1] for row in await vault.fetch(_CREDENTIALS)}
        generation = await vault.value("SELECT max(generation) FROM key_generations")
        lacking = tuple(token for (token,) in await vault.fetch(_LACKING, tokens)) if tokens else ()
        return VaultState(msgspec.json.encode(await open_losses(vault)), credentials, generation, lacking)

    async def reopen(self, losses: list[UUID], approval: bytes) -> VaultState:
        await reopen_store(self._vault, list(map(str, losses)), msgspec.Raw(approval))
        return await self.describe()

    async def _detect(self, askers: list[None]) -> list[None]:
        detector, peers, name = self._detector, self._peers, self._vault.name
        if _API not in detector.witnesses_reached:  # the watermark must not rise before it has been compared
            await detector.check(name, self._vault)
            await detector.publish(peers, (), peers.witnesses)
            await detector.check(name, self._vault)
        if _API in detector.witnesses_reached:
            self._verified = True
            await detector.publish(peers, peers.stores, peers.witnesses)
        else:
            run = await read_store_run(self._vault)
            self._verified = run.id == run.lineage  # it has never been restarted or copied
        if name in detector.closed and not self._reported:
            log.error("a store has gone back, and is closed; see `tillgate restores status`", store=name)
        self._reported = name in detector.closed
        return askers
