"""Freezes a process at a moment when it has work in flight, and counts that work from outside it."""

import asyncio
import contextlib
import signal
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from pathlib import Path
from urllib.parse import urlsplit

import asyncpg
import psutil
from msgspec import Struct

from loadtests.faults.pool import Pool

AIM_S = 10  # after which a fault goes ahead, and is counted as having missed
LOOK_AGAIN_S = 0.03
ARRIVAL_S = 0.06  # for what was on its way to a frozen process to get there

_WRITING = "SELECT client_port FROM pg_stat_activity WHERE usename = current_user AND backend_xid IS NOT NULL"
_ESTABLISHED = "01"

Count = Callable[[int], Awaitable[int]]  # the work that the frozen process with this id has in hand


class Socket(Struct, frozen=True):
    port: int
    peer: int
    has_unread: bool


class Frozen(Struct, frozen=True):
    family: list[psutil.Process]  # PostgreSQL's backends go with it, as they would with its machine
    caught: int

    def send(self, number: int) -> None:
        send(self.family, number)


def send(processes: Iterable[psutil.Process], number: int) -> None:
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.send_signal(number)


def freeze(pid: int, *, family: bool) -> list[psutil.Process]:
    (head := psutil.Process(pid)).suspend()  # first, so that it starts no more children
    send(children := head.children() if family else [], signal.SIGSTOP)
    return [head, *children]


@contextlib.asynccontextmanager
async def frozen(choose: Callable[[], int], count: Count, *, family: bool = False) -> AsyncIterator[Frozen]:
    """Whatever is left of it goes on when the block ends. `choose` gives a process id, and is asked at each try."""
    give_up_at = time.monotonic() + AIM_S
    while True:
        stopped = []
        try:
            with contextlib.suppress(psutil.NoSuchProcess):  # an earlier fault's, and not restarted yet
                stopped = freeze(choose(), family=family)
            if stopped and ((caught := await count(stopped[0].pid)) or time.monotonic() > give_up_at):
                yield Frozen(stopped, caught)
                return
        finally:
            send(stopped, signal.SIGCONT)
        await asyncio.sleep(LOOK_AGAIN_S)


def sockets_of(pid: int) -> list[Socket]:
    """Its TCP connections, as the kernel has them."""
    try:
        inodes = {str(each.readlink()) for each in Path(f"/proc/{pid}/fd").iterdir()}
    except FileNotFoundError:
        return []
    rows = (line.split() for line in Path("/proc/net/tcp").read_text().splitlines()[1:] if f" {_ESTABLISHED} " in line)
    return [
        Socket(int(row[1][-4:], 16), int(row[2][-4:], 16), int(row[4][-8:], 16) > 0)
        for row in rows
        if row[3] == _ESTABLISHED and f"socket:[{row[9]}]" in inodes
    ]


def requests_on(api: Pool) -> Count:
    """The client's requests that this api process has yet to answer."""

    async def count(pid: int) -> int:
        await asyncio.sleep(ARRIVAL_S)
        return sum(each.peer in api.awaited for each in sockets_of(pid))

    return count


def requests_to_shard(api: Pool, shard: int) -> Count:
    async def count(_pid: int) -> int:
        await asyncio.sleep(ARRIVAL_S)
        return sum(label == shard for label in api.awaited.values())

    return count


def unread(url: str) -> Count:
    """Messages that have reached the process and that it has not read, on connections to or from this address."""
    port = urlsplit(url).port

    async def count(pid: int) -> int:
        await asyncio.sleep(ARRIVAL_S)
        return sum(each.has_unread and port in (each.port, each.peer) for each in sockets_of(pid))

    return count


def uncommitted(url: str) -> Count:
    """The process's transactions in this database that have written and not committed."""

    async def count(pid: int) -> int:
        try:
            connection = await asyncpg.connect(url, timeout=1)
            try:
                writing = {port for (port,) in await connection.fetch(_WRITING)}
            finally:
                connection.terminate()
        except (OSError, asyncpg.PostgresError):  # an earlier fault's
            return 0
        return sum(each.port in writing for each in sockets_of(pid)) if writing else 0

    return count
