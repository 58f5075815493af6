"""Lets one dispatcher at a time work on a shard, while any others stand by.

This saves work and duplicates, and nothing more rests on it: two that both believe that they are on duty still
record each event once, and lose no delivery.
"""

import asyncio
import contextlib
from collections.abc import Callable, Mapping
from typing import Any

from gateway.core.errors import Unavailable
from gateway.storage.database import STATEMENT_TIMEOUT_S, Database
from gateway.storage.schema import Connection

PULSE_S = 0.5
FROZEN_AFTER_S = 10  # without a pulse for this long, PostgreSQL ends the session and another takes over

_LOCK = 7_411_011


class Duty:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._held = False

    def is_held(self) -> bool:
        return self._held

    async def keep(self, on_taken: Callable[[], None], channels: Mapping[str, Callable[[str], None]]) -> None:
        """Between one call of `on_taken` and the next, no notification on these channels is missed."""
        while True:
            with contextlib.suppress(Unavailable):
                async with self._database.connection() as connection:
                    try:
                        await self._serve(connection, on_taken, channels)
                    finally:
                        self._held = False
            await asyncio.sleep(PULSE_S)

    async def _serve(
        self, connection: Connection, on_taken: Callable[[], None], channels: Mapping[str, Callable[[str], None]]
    ) -> None:
        def notified(_connection: Any, _pid: int, channel: str, payload: object) -> None:
            channels[channel](str(payload))

        while True:
            async with asyncio.timeout(STATEMENT_TIMEOUT_S):
                await connection.execute(f"SET idle_session_timeout = '{FROZEN_AFTER_S}s'")
                if not self._held and await connection.fetchval("SELECT pg_try_advisory_lock($1)", _LOCK):
                    for channel in channels:
                        await connection.add_listener(channel, notified)
                    self._held = True
                    on_taken()
            await asyncio.sleep(PULSE_S)
