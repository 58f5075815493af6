"""Copies a store's recorded changes to other stores and to a file, and reads the copies back after a restore."""

import asyncio
import contextlib
import os
from collections.abc import Sequence
from pathlib import Path

import msgspec
from msgspec import Raw, Struct

from gateway.core.errors import Unavailable
from gateway.core.settings import Settings
from gateway.storage.connection import Connection
from gateway.storage.database import Database
from gateway.storage.restores.losses import StoreLoss, has_loss_since, intact_until_ms, read_store_run

PAGE_CHANGES = 1_000
CHANGE_MARGIN_MS = 3_600_000  # a change is timed before its commit, and by a clock that may have been set since

_UNCOPIED = """
SELECT id::text, at_us, kind, subject, state, filed FROM changes WHERE NOT copied ORDER BY filed LIMIT $1
"""
_MARK_COPIED = "UPDATE changes SET filed = true, copied = copied OR $2 WHERE id = ANY($1::text[]::uuid[])"
_INSERT_COPIES = """
INSERT INTO changes (id, store, at_us, kind, subject, state, filed, copied)
SELECT (given->>'id')::uuid, $1, (given->>'at_us')::bigint, given->>'kind', given->>'subject', given->'state',
       true, true
FROM json_array_elements($2) AS given ORDER BY 1 ON CONFLICT DO NOTHING
"""
_COPIES_SINCE = "SELECT id::text, at_us, kind, subject, state FROM changes WHERE store = $1 AND at_us >= $2"


class RecordedChange(Struct, frozen=True):
    id: str
    at_us: int
    kind: str
    subject: str
    state: Raw


class ChangeCopies(Struct, frozen=True):
    changes: list[RecordedChange]  # oldest first
    doubts: list[str]  # reasons why some changes may be missing


async def copy_changes(settings: Settings, origin: Database, holders: Sequence[Database]) -> bool:
    """Copies a page to `holders`, and returns whether more may be waiting. Raises Unavailable if none takes it."""
    if not (rows := await origin.fetch(_UNCOPIED, PAGE_CHANGES)):
        return False
    changes = [_change(*row[:-1]) for row in rows]
    unfiled = [each for each, row in zip(changes, rows, strict=True) if not row["filed"]]
    if unfiled and (path := await _file_of(settings, origin)):
        with contextlib.suppress(OSError):  # the settings' folder may be read-only
            await asyncio.to_thread(_append, path, unfiled)

    async def copy_to(holder: Database) -> bool:
        try:
            await holder.fetch(_INSERT_COPIES, origin.name, changes)
        except Unavailable:
            return False
        return True

    copied = any(await asyncio.gather(*map(copy_to, holders)))
    if copied or unfiled:
        await origin.fetch(_MARK_COPIED, [each.id for each in changes], copied)
    if not copied:
        raise Unavailable(f"no other store has taken a copy of the latest changes to {origin.name}")
    return len(rows) == PAGE_CHANGES


async def find_copies(
    settings: Settings, origin: Database, holders: Sequence[Database], losses: Sequence[StoreLoss]
) -> ChangeCopies:
    """The copies of every change that `origin` may have lost. It may still have the earliest of them."""
    kept_ms = intact_until_ms(losses)
    since_us = (kept_ms - CHANGE_MARGIN_MS) * 1_000
    found: list[RecordedChange] = []
    doubts = [] if holders else ["these settings name no store that keeps copies"]
    if not kept_ms:
        doubts.append("the backup is from before copies were kept")
    for holder in holders:
        try:
            found += [_change(*row) for row in await holder.fetch(_COPIES_SINCE, origin.name, since_us)]
            if await has_loss_since(holder, kept_ms):
                doubts.append(f"{holder.name}, which keeps the copies, has gone back too")
        except Unavailable:
            doubts.append(f"{holder.name}, which keeps the copies, does not answer")
    if path := await _file_of(settings, origin):
        with contextlib.suppress(OSError):
            found += await asyncio.to_thread(_read, path, since_us)
    return ChangeCopies(sorted({each.id: each for each in found}.values(), key=lambda each: each.at_us), doubts)


async def adopt_copies(origin: Database | Connection, changes: Sequence[RecordedChange]) -> None:
    """Records these copies as the store's own changes again. It does not apply them."""
    await origin.fetch(_INSERT_COPIES, "", changes)


def _change(change_id: str, at_us: int, kind: str, subject: str, state: bytes) -> RecordedChange:
    return RecordedChange(change_id, at_us, kind, subject, Raw(state))


async def _file_of(settings: Settings, origin: Database) -> Path | None:
    """Named after the store's first run, since a folder may serve several installations."""
    if not settings.watermarks_file:
        return None
    return Path(settings.watermarks_file).with_name(f"changes-{(await read_store_run(origin)).lineage}.jsonl")


def _append(path: Path, changes: Sequence[RecordedChange]) -> None:
    """Uses one write and no lock, so that a frozen process cannot block the others."""
    with os.fdopen(os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o660), "ab") as file:
        file.write(b"".join(b"\n" + msgspec.json.encode(each) for each in changes))  # so a torn line spoils no other
        file.flush()
        os.fsync(file.fileno())


def _read(path: Path, since_us: int) -> list[RecordedChange]:
    changes = []
    with path.open("rb") as file:
        for line in file:
            with contextlib.suppress(msgspec.DecodeError):
                if (change := msgspec.json.decode(line, type=RecordedChange)).at_us >= since_us:
                    changes.append(change)
    return changes
