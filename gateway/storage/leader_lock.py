"""Leader election by an advisory lock: one process does a store's work, while the others stand by.

It is not fencing. For a moment two processes can both believe that they lead, so the work must be safe to do twice.
"""

import asyncio
import contextlib
from collections.abc import Callable, Mapping
from typing import Any

from gateway.core.errors import Unavailable
from gateway.storage.connection import Connection
from gateway.storage.database import STATEMENT_TIMEOUT_S, Database
from gateway.storage.locks import Lock, end_session_if_frozen, try_lock_session

HEARTBEAT_S = 0.5

Listeners = Mapping[str, Callable[[str], None]]  # by NOTIFY channel. Each is called with the payload


class LeaderLock:
    """A leader that sends no heartbeat for `frozen_after_s` loses its session, and another process takes over."""

    def __init__(self, database: Database, lock: Lock, frozen_after_s: int) -> None:
        self._database = database
        self._lock = lock
        self._frozen_after_s = frozen_after_s
        self._held = False

    def is_held(self) -> bool:
        return self._held

    async def run(self, on_elected: Callable[[], None], listeners: Listeners) -> None:
        """Competes for the lock until cancelled. While it is held after `on_elected`, no notification is missed."""
        while True:
            with contextlib.suppress(Unavailable):
                async with self._database.connection() as connection:
                    try:
                        await self._compete(connection, on_elected, listeners)
                    finally:
                        self._held = False
            await asyncio.sleep(HEARTBEAT_S)

    async def _compete(self, connection: Connection, on_elected: Callable[[], None], listeners: Listeners) -> None:
        def on_notification(_connection: Any, _pid: int, channel: str, payload: object) -> None:
            listeners[channel](str(payload))

        while True:
            async with asyncio.timeout(STATEMENT_TIMEOUT_S):
                await end_session_if_frozen(connection, self._frozen_after_s)  # this is also the heartbeat
                if not self._held and await try_lock_session(connection, self._lock):
                    for channel in listeners:
                        await connection.add_listener(channel, on_notification)
                    self._held = True
                    on_elected()
            await asyncio.sleep(HEARTBEAT_S)
