"""Finds out whether a store's disk is full, which a server that still answers reads does not show.

The probe has PostgreSQL spill a result to a temporary file beside the store's tables. That needs no privilege, writes
no log and leaves nothing behind, and the file is gone before the kernel would flush it.
"""

import time

import asyncpg

from gateway.storage.connection import Connection

PROBE_EVERY_S = 1.0  # at most, however often readiness is asked for
PROBE_KB = 512  # the most by which PostgreSQL extends a table at once
# To count as recovered, a full disk must show far more space than that for a while, or readiness would flap.
RECOVERY_PROBE_KB = 4_096
RECOVERY_S = 3.0

# The settings last for this statement, and are in force before its rows are gathered.
_SPILL = """
SELECT count(*) FROM unnest(array_fill(
    rpad(set_config('work_mem', '64kB', true) || set_config('temp_tablespaces', '', true), 1024), ARRAY[$1::integer]))
"""
# PostgreSQL has no code for a quota that is used up, and calls a file system that went read-only a lack of privilege.
_CANNOT_WRITE = (asyncpg.DiskFullError, asyncpg.InternalServerError, asyncpg.InsufficientPrivilegeError)


class DiskSpace:
    def __init__(self) -> None:
        self.fault: str | None = None  # PostgreSQL's error, while the disk counts as full
        self._next_probe_at = 0.0
        self._free_since: float | None = None

    def is_probe_due(self) -> bool:
        return time.monotonic() >= self._next_probe_at

    async def probe(self, connection: Connection) -> None:
        now = time.monotonic()
        self._next_probe_at = now + PROBE_EVERY_S
        try:
            await connection.fetchval(_SPILL, RECOVERY_PROBE_KB if self.fault else PROBE_KB)
        except _CANNOT_WRITE as error:
            self.fault, self._free_since = str(error), None
            return
        except asyncpg.ConfigurationLimitExceededError:
            pass  # a small temp_file_limit, which says nothing against the disk
        self._free_since = self._free_since or now
        if now - self._free_since >= RECOVERY_S:
            self.fault = None
