"""A store's known losses. The store is closed while any is open, and an approval reopens it."""

import contextlib
from collections.abc import Iterable
from uuid import UUID

from msgspec import Raw, Struct

from gateway.core.errors import Unavailable
from gateway.storage.connection import Connection
from gateway.storage.database import Database

MARGIN_MS = 120_000  # a request is timed up to half a minute before its last commit, and by another host's clock

_LOSSES = """
SELECT run::text, cause, kept_ms, seen_ms, noticed_ms FROM lost_runs WHERE approval IS NULL ORDER BY noticed_ms, run
"""
_NOTICED_SINCE = "SELECT EXISTS (SELECT FROM lost_runs WHERE noticed_ms >= $1)"
_ACCEPTED_SINCE = "SELECT EXISTS (SELECT FROM lost_runs WHERE noticed_ms >= $1 AND approval IS NOT NULL)"
_ACCEPTED = "SELECT kept_ms, noticed_ms FROM lost_runs WHERE approval IS NOT NULL"
_RUN = "SELECT lineage, present, closed_ms FROM check_runs('{}', '{}')"
_REOPEN = "UPDATE lost_runs SET approval = $2 WHERE run = ANY($1::text[]::uuid[]) AND approval IS NULL"


class StoreClosed(Unavailable):
    def __init__(self, store: str) -> None:
        super().__init__(f"{store} has gone back, and is closed until it is reopened. See `tillgate restores status`")


class StoreLoss(Struct, frozen=True):
    """A span of commits that a restore has lost. Its times are real time, not business time."""

    id: str
    cause: str
    kept_ms: int  # the store has all that was committed before this
    seen_ms: int  # the last time at which a witness saw what it lacks
    noticed_ms: int


class Reopening(Struct, frozen=True):
    """The content of a proposal to reopen a store."""

    store: str
    losses: list[StoreLoss]  # with their times, so that an approval cannot be reused for another restore
    notes: list[str] = []


class StoreRun(Struct, frozen=True):
    lineage: str  # the store's first run
    id: str
    closed_ms: int | None


async def read_store_run(store: Database | Connection) -> StoreRun:
    """When the run changes, drop whatever was cached from the store: it may be newer than the store now is."""
    [row] = await store.fetch(_RUN)
    return StoreRun(*row)


async def open_losses(store: Database | Connection) -> list[StoreLoss]:
    """The store is closed while there are any."""
    return [StoreLoss(*row) for row in await store.fetch(_LOSSES)]


def intact_until_ms(losses: Iterable[StoreLoss]) -> int:
    """A store with these losses has all that was committed before this real time. It is 0 if that is not known."""
    return min((each.kept_ms for each in losses), default=0)


async def close_store(store: Database | Connection, loss: UUID, cause: str) -> None:
    """For a loss that the watermarks have not shown. Passing the same `loss` again does nothing."""
    await store.fetch("SELECT close_store($1, $2)", loss, cause)


async def close_and_disconnect(store: Database, loss: UUID, cause: str) -> None:
    """For a role, whose connections would otherwise stay open until the next check."""
    async with store.connection() as connection:
        await close_store(connection, loss, cause)
        try:
            if store.guard:
                with contextlib.suppress(StoreClosed):
                    await store.guard.admit(store.name, connection)
        finally:
            connection.terminate()


async def has_loss_since(store: Database, real_ms: int) -> bool:
    """Whether the store has been closed since then, reopened or not. If so, copies that it held may be lost."""
    return bool(await store.value(_NOTICED_SINCE, real_ms))


async def has_accepted_loss_since(store: Database, real_ms: int) -> bool:
    """Whether the store has been closed since then and reopened, so that operators have accepted the loss."""
    return bool(await store.value(_ACCEPTED_SINCE, real_ms))


async def accepted_gaps(store: Database, offset_ms: int) -> list[range]:
    """The spans of business time whose loss operators have accepted.

    `offset_ms` is how far business time is ahead now, which is at least as far as it was then.
    """
    return [range(kept - MARGIN_MS, noticed + offset_ms + MARGIN_MS) for kept, noticed in await store.fetch(_ACCEPTED)]


async def reopen_store(store: Database | Connection, losses: list[str], approval: Struct | Raw) -> None:
    await store.fetch(_REOPEN, losses, approval)
