"""Delivers the simulators' callbacks to the gateway, and tries again until each is accepted."""

import asyncio
import secrets
from collections.abc import Iterable

import aiohttp
import msgspec
from msgspec import Struct

from adapters.sandbox.protocol import Event, signed_headers
from gateway.core.clock import real_ms
from gateway.core.logs import log
from gateway.sandbox.providers.operations import CallbackMode, SimulatedOperation
from gateway.sandbox.providers.store import JournalStore, QueuedCallback

TIMEOUT_S = 5  # what real providers allow a callback
FIRST_RETRY_MS = 250
MAX_RETRY_MS = 8_000  # a gateway that has come back soon gets what it missed
MAX_TRIES = 450  # about an hour
MAX_ROUND_CALLBACKS = 100  # sent at once; it is also the client's limit of connections
LATE_MS = 5_000  # after the first inquiry that `tillgate dev` makes
REORDER_MS = 2_000  # longer than anything stays pending by itself, so that there is something to overtake
RESERVED_MS = 15_000  # how long `deliver_due` leaves a callback to the request that is sending it

_WAITS_MS = {"prompt": 0, "twice": 0, "early": RESERVED_MS, "late": LATE_MS, "reversed": REORDER_MS}


class CallbackDelivery(Struct, frozen=True):
    event: str
    status: int | None  # None if the gateway did not answer


class CallbackSender:
    def __init__(self, store: JournalStore, session: aiohttp.ClientSession, gateway_url: str, secret: str) -> None:
        self._store = store
        self._session = session
        self._gateway_url = gateway_url
        self._secret = secret

    def enqueue(self, operation: SimulatedOperation, event: Event, mode: CallbackMode) -> list[QueuedCallback]:
        """Call it within the commit that made the event true. Returns any that the caller must deliver."""
        if mode in ("none", "never"):
            return []
        due_ms = None if mode == "held" else real_ms() + _WAITS_MS[mode]
        queued = [
            self._store.enqueue(operation, msgspec.json.encode(event), due_ms, reverse=mode == "reversed")
            for _ in range(2 if mode == "twice" else 1)
        ]
        return queued if mode == "early" else []

    async def deliver_due(self) -> bool:
        """Each intent's callbacks go in order, and different intents' go concurrently."""
        due = self._store.due_callbacks(real_ms(), MAX_ROUND_CALLBACKS)
        by_intent: dict[str, list[QueuedCallback]] = {}
        for callback in sorted(due, key=lambda callback: -callback.seq if callback.reversed else callback.seq):
            by_intent.setdefault(callback.payment_intent, []).append(callback)
        await asyncio.gather(*map(self.deliver, by_intent.values()))
        return bool(due)

    async def release(self, payment_intent: str, *, reverse: bool, times: int) -> list[CallbackDelivery]:
        held = await self._store.commit(lambda: self._store.release_held(payment_intent, real_ms() + RESERVED_MS))
        return await self.deliver((held[::-1] if reverse else held) * times)

    async def deliver(self, callbacks: Iterable[QueuedCallback]) -> list[CallbackDelivery]:
        return [await self._try(callback) for callback in callbacks]

    async def _try(self, callback: QueuedCallback) -> CallbackDelivery:
        event_id = msgspec.json.decode(callback.body, type=Event).id
        status = await self._post(callback)
        if status is not None and 200 <= status < 300:
            await self._store.commit(lambda: self._store.delete_callback(callback))
        elif callback.tries + 1 >= MAX_TRIES:
            log.warning("callback given up", callback=event_id, status=status)
            await self._store.commit(lambda: self._store.delete_callback(callback))
        else:
            due_ms = real_ms() + min(FIRST_RETRY_MS << callback.tries, MAX_RETRY_MS)
            await self._store.commit(lambda: self._store.postpone(callback, due_ms))
        return CallbackDelivery(event_id, status)

    async def _post(self, callback: QueuedCallback) -> int | None:
        headers = signed_headers(self._secret, real_ms() // 1_000, secrets.token_hex(16), callback.body)
        try:
            async with self._session.post(
                f"{self._gateway_url}/callbacks/{callback.provider}",
                data=callback.body,
                headers=headers | {"Content-Type": "application/json"},
                allow_redirects=False,
                timeout=aiohttp.ClientTimeout(total=TIMEOUT_S),
            ) as response:
                return response.status
        except (aiohttp.ClientError, TimeoutError):
            return None
