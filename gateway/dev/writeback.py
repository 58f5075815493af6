"""Sends what PostgreSQL's tables grow by to the disk, a little at a time.

PostgreSQL extends a file with zeros, and none of its settings flushes those. The kernel gathers hundreds of megabytes
of them, and every commit waits while they go out at once. A server of one's own would set `vm.dirty_background_bytes`.
"""

import contextlib
import os
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path

LOOK_EVERY_BYTES = 64 * 2**20  # of change in the disk's use. A look at every file takes some 10 ms


class Writeback:
    def __init__(self, clusters: Sequence[Path]) -> None:
        self._clusters = clusters
        self._disk_used = 0
        self._sizes: dict[str, int] = {}

    def keep_up(self) -> None:
        """Waits for no write. Unlike `fsync`, it also leaves any error for PostgreSQL to find."""
        if not self._clusters:
            return
        with contextlib.suppress(OSError):  # a table may be dropped meanwhile. What is missed is left to the kernel
            used = shutil.disk_usage(self._clusters[0]).used
            if abs(used - self._disk_used) > LOOK_EVERY_BYTES:
                self._disk_used = used
                self._flush_growth()

    def _flush_growth(self) -> None:
        sizes = dict(self._table_files())
        before, self._sizes = self._sizes or sizes, sizes
        for path, size in sizes.items():
            if size > (start := before.get(path, 0)):
                with Path(path).open("rb", buffering=0) as file:
                    os.posix_fadvise(file.fileno(), start, size - start, os.POSIX_FADV_DONTNEED)

    def _table_files(self) -> Iterator[tuple[str, int]]:
        for cluster in self._clusters:
            for database in (cluster / "base").iterdir():
                with os.scandir(database) as files:
                    yield from ((file.path, file.stat().st_size) for file in files)
