"""Imports a settlement file: stages its lines, archives it, and updates each of its batches to agree with it.

The whole file is staged first, so an unreadable one changes nothing. The lines to add and remove are then worked out
afresh on every run, and committed in chunks. So a first import, a repeat, a restatement and the rest of an interrupted
run are all the same work.
"""

import asyncio
import hashlib
import os
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from hashlib import blake2b
from itertools import islice
from typing import BinaryIO

import msgspec
from msgspec import Struct

from adapters.readers import READERS
from adapters.settlement import Batch, LineType, Report, UnreadableFile, Window
from gateway.books.settlement.funding import deposits
from gateway.books.settlement.imports import file_archive
from gateway.books.settlement.imports.runs import ImportSummary, summarize_run
from gateway.books.settlement.lock import fetch_in_pages, lock_settlement
from gateway.books.settlement.reconciliation import operation_index
from gateway.books.settlement.reconciliation.matcher import (
    Matcher,
    dispute_unreversed_debits,
    match_new_lines,
    rematch_all,
    reverse_lines,
)
from gateway.books.settlement.reconciliation.rules import LINE_COLUMNS, SettlementLine
from gateway.core.errors import Refusal
from gateway.core.ids import new_id
from gateway.core.logs import scrub
from gateway.storage.connection import Connection

CHUNK_LINES = 5_000  # a few MB in memory, and a transaction short enough not to hold the poster up
SAMPLE_LINES = 200  # enough to tell whose file it is

Progress = Callable[[str, int, int], None]  # the step's name, how much of it is done, and its total

_SAMPLE_PROVIDERS = f"""
SELECT provider, count(DISTINCT id)
FROM (SELECT * FROM settlement_staged WHERE type = 'payment' LIMIT {SAMPLE_LINES}) s,
LATERAL (SELECT id, provider FROM settlement_items WHERE provider_ref = nullif(s.provider_ref, '')
         UNION ALL SELECT id, provider FROM settlement_items WHERE id = s.reference) AS named
GROUP BY 1 ORDER BY 2 DESC
"""
_BATCH_REVISIONS = """
SELECT name, b.id, importing, array_agg(digest ORDER BY revision)
FROM settlement_batches b JOIN settlement_revisions ON batch = b.id
WHERE provider = $1 AND name = ANY($2::text[]) GROUP BY b.id
"""
_EARLIER_RUN = (
    "SELECT id, finished_ms FROM settlement_runs WHERE sha256 = $1 AND provider = $2 ORDER BY id DESC LIMIT 1"
)
_BEGIN_BATCH = """
WITH begun AS (
    INSERT INTO settlement_batches (provider, name, importing) VALUES ($1, $2, $3)
    ON CONFLICT (provider, name) DO UPDATE SET importing = $3 RETURNING id
)
INSERT INTO settlement_revisions SELECT id, $4, $5, $3 FROM begun WHERE $4::integer IS NOT NULL
"""
_NEW_RUN = """
INSERT INTO settlement_runs (id, provider, file, sha256, lines, started_ms, batches) VALUES ($1, $2, $3, $4, $5, $6, $7)
"""
_HAS_LINES = "SELECT true FROM settlement_lines WHERE batch = ANY($1::bigint[]) AND state <> 'removed' LIMIT 1"
# Of several identical lines, the one that is matched is the last to be removed.
_LINES_TO_REMOVE = f"""
SELECT {LINE_COLUMNS}
FROM (SELECT *, row_number() OVER (PARTITION BY key ORDER BY state <> 'matched', id) AS occurrence
      FROM settlement_lines WHERE batch = ANY($1::bigint[]) AND state <> 'removed') AS live
LEFT JOIN (SELECT key, count(*) FROM settlement_staged GROUP BY 1) AS staged USING (key)
WHERE occurrence > coalesce(count, 0) ORDER BY id
"""
_LINES_TO_ADD = """
SELECT key, gross, cost, at_ms, 0, changed.id, number, 0, type, provider_ref, reference, payment_ref, label, currency,
       $3::text, $4::text, 'waiting', NULL
FROM (SELECT *, row_number() OVER (PARTITION BY key ORDER BY number) AS occurrence FROM settlement_staged) AS staged
JOIN unnest($1::bigint[], $2::text[]) AS changed (id, name) ON name = batch
LEFT JOIN (SELECT key, count(*) FROM settlement_lines
           WHERE batch = ANY($1::bigint[]) AND state <> 'removed' GROUP BY 1) AS live USING (key)
WHERE occurrence > coalesce(count, 0) ORDER BY number
"""
_RESTATED = "SELECT DISTINCT batch FROM settlement_revisions WHERE batch = ANY($1::bigint[]) AND revision > 1"
_FINISH_BATCH = """
UPDATE settlement_batches SET importing = NULL, covers = CASE WHEN $3::bigint IS NOT NULL THEN int8range($3, $4) END
WHERE provider = $1 AND name = $2 AND (importing IS NOT NULL OR covers IS NULL)
"""

_STAGED_COLUMNS = (
    *("key", "gross", "cost", "at_ms", "number", "type", "provider_ref", "reference", "payment_ref"),
    *("label", "currency", "batch"),
)
_KEY_BYTES = 16
_pack = msgspec.msgpack.Encoder().encode


class SettlementImportResult(Struct, frozen=True):
    summary: ImportSummary
    added: int  # by this call, so 0 for a file that was imported before
    removed: int
    delay: str | None  # why some pending payments could not be closed yet


class OlderRevision(Refusal):
    """The file has a batch as it was before a restatement."""


class StagedFile(Struct, frozen=True):
    lines: int
    batches: list[Batch]
    digests: dict[str, bytes]  # by batch: the sum of its lines' keys, so the order of the lines does not matter
    carried: Counter[tuple[str, str]]  # the sum of the carry lines, by batch and currency


class _BatchRevisions(Struct, frozen=True):
    id: int
    importing: str | None
    digests: list[bytes]


async def import_settlement_file(
    matcher: Matcher,
    provider: str,
    file: BinaryIO,
    name: str,
    *,
    revert: bool = False,
    covers: Window | None = None,
    progress: Progress = lambda *_: None,
) -> SettlementImportResult:
    """`file` must be seekable. If it raises UnreadableFile or a Refusal, nothing was imported.

    `revert` allows an older revision. `covers` is the period that an operator gives for batches that state none.
    """
    read, size = READERS[matcher.providers[provider].settings.adapter], file.seek(0, os.SEEK_END)
    async with lock_settlement(matcher.books) as connection:
        sha256 = await asyncio.to_thread(_hash_file, file)
        staged = await stage_file(connection, read(file), lambda: progress("Reading", file.tell(), size))
        await operation_index.catch_up(
            connection, matcher.logs, matcher.clock.now_ms(), lambda *at: progress("Indexing", *at)
        )
        await _check_provider(connection, provider)
        async with connection.transaction():
            await file_archive.archive_file(connection, sha256, file)
            if await asyncio.to_thread(_hash_file, file) != sha256:
                raise UnreadableFile("The file changed while it was being read. Import it once it is whole.")
            run, changed = await _begin_run(connection, matcher, provider, staged, scrub(name), sha256, revert)
        added, removed = await apply_batches(connection, matcher, provider, run, changed, staged, covers, progress)
        delay = await rematch_all(matcher, connection, provider)
        return SettlementImportResult(await summarize_run(connection, run), added, removed, delay)


async def stage_file(connection: Connection, report: Report, on_chunk: Callable[[], None]) -> StagedFile:
    """Reads every line into the scratch table settlement_staged."""
    sums: dict[str, int] = {}
    carried: Counter[tuple[str, str]] = Counter()
    lines, count = iter(report), 0

    def read_chunk() -> list[tuple[object, ...]]:
        rows: list[tuple[object, ...]] = []
        for line in islice(lines, CHUNK_LINES):
            identity = line.type, line.provider_ref, line.reference, line.payment_ref
            key = blake2b(_pack((line.batch, line.currency, line.gross, line.cost, identity)), digest_size=_KEY_BYTES)
            name = key.hexdigest()
            sums[line.batch] = sums.get(line.batch, 0) + int(name, 16)
            if line.type is LineType.CARRY and not line.cost:
                carried[line.batch, line.currency] += line.net
            rows.append(
                (name, line.gross, line.cost, line.at_ms, line.number, *identity, line.label, line.currency, line.batch)
            )
        return rows

    await _clear_staged_lines(connection)
    while rows := await asyncio.to_thread(read_chunk):
        await connection.copy_records_to_table("settlement_staged", records=rows, columns=_STAGED_COLUMNS)
        count += len(rows)
        on_chunk()
    digests = {each.id: (sums.get(each.id, 0) % 256**_KEY_BYTES).to_bytes(_KEY_BYTES) for each in report.batches}
    return StagedFile(count, report.batches, digests, carried)


async def apply_batches(
    connection: Connection,
    matcher: Matcher,
    provider: str,
    run: str,
    changed: Mapping[str, int],
    staged: StagedFile,
    covers: Window | None = None,
    progress: Progress = lambda *_: None,
) -> tuple[int, int]:
    """Updates the `changed` batches (ids by name) to the staged file. Returns the lines added and removed."""
    removed = await _remove_lines(connection, matcher, run, changed)
    added = await _add_lines(
        connection, matcher, provider, run, changed, lambda at: progress("Matching", at, staged.lines)
    )
    await _finish_run(connection, matcher, provider, run, changed, staged, covers)
    return added, removed


def _hash_file(file: BinaryIO) -> str:
    digest = hashlib.sha256()
    file.seek(0)
    while part := file.read(file_archive.PART_BYTES):
        digest.update(part)
    file.seek(0)
    return digest.hexdigest()


async def _check_provider(connection: Connection, provider: str) -> None:
    """Under the wrong provider, every line would be a break, and that provider's own payments would seem absent."""
    providers = [name for name, _ in await connection.fetch(_SAMPLE_PROVIDERS)]
    if providers and provider not in providers:
        raise Refusal(None, f"This file's payments went through {providers[0]}, not {provider}. Nothing was imported.")


async def _batch_revisions(connection: Connection, provider: str, staged: StagedFile) -> dict[str, _BatchRevisions]:
    return {
        name: _BatchRevisions(*rest)
        for name, *rest in await connection.fetch(_BATCH_REVISIONS, provider, list(staged.digests))
    }


async def _begin_run(
    connection: Connection, matcher: Matcher, provider: str, staged: StagedFile, name: str, sha256: str, revert: bool
) -> tuple[str, dict[str, int]]:
    """Returns the run's id, and the ids, by name, of the batches that differ from the file."""
    stored = await _batch_revisions(connection, provider, staged)
    revisions: dict[str, int | None] = {}  # None continues a revision whose import was interrupted
    for batch, digest in staged.digests.items():
        past = stored.get(batch, _BatchRevisions(0, None, []))
        if past.digests[-1:] != [digest]:
            if digest in past.digests and not revert:
                raise OlderRevision(
                    None,
                    f"This is revision {past.digests.index(digest) + 1} of batch {batch}, which is now at revision "
                    f"{len(past.digests)}. Nothing was imported. To go back to it, import it with --revert.",
                )
            revisions[batch] = len(past.digests) + 1
        elif past.importing:
            revisions[batch] = None
    earlier = await connection.fetchrow(_EARLIER_RUN, sha256, provider)
    is_new = earlier is None or any(revisions.values()) or bool(revisions and earlier["finished_ms"])
    run = new_id("run_", matcher.clock) if earlier is None or is_new else earlier["id"]
    begun = [(provider, batch, run, revision, staged.digests[batch]) for batch, revision in revisions.items()]
    await connection.executemany(_BEGIN_BATCH, begun)
    ids = {batch: past.id for batch, past in (await _batch_revisions(connection, provider, staged)).items()}
    if is_new:
        now_ms = matcher.clock.now_ms()
        await connection.execute(_NEW_RUN, run, provider, name, sha256, staged.lines, now_ms, list(ids.values()))
    return run, {batch: ids[batch] for batch in revisions}


async def _remove_lines(connection: Connection, matcher: Matcher, run: str, changed: Mapping[str, int]) -> int:
    count, ids = 0, list(changed.values())
    if await connection.fetchval(_HAS_LINES, ids):
        async for rows in fetch_in_pages(connection, CHUNK_LINES, _LINES_TO_REMOVE, ids):
            async with connection.transaction():
                await reverse_lines(connection, [SettlementLine(*row) for row in rows], matcher.clock.now_ms())
                await connection.execute(
                    "UPDATE settlement_runs SET removed = removed + $2 WHERE id = $1", run, len(rows)
                )
            count += len(rows)
    return count


async def _add_lines(
    connection: Connection,
    matcher: Matcher,
    provider: str,
    run: str,
    changed: Mapping[str, int],
    on_chunk: Callable[[int], None],
) -> int:
    if not changed:
        return 0
    count, last = 0, await connection.fetchval("SELECT coalesce(max(id), 0) FROM settlement_lines")
    async for rows in fetch_in_pages(
        connection, CHUNK_LINES, _LINES_TO_ADD, list(changed.values()), list(changed), provider, run
    ):
        lines = [SettlementLine(*row) for row in rows]
        for line_id, line in enumerate(lines, last + count + 1):
            line.id = line_id
        await _insert_chunk(connection, matcher, run, lines)
        count += len(lines)
        on_chunk(count)
    return count


async def _insert_chunk(connection: Connection, matcher: Matcher, run: str, lines: Sequence[SettlementLine]) -> None:
    changes = await match_new_lines(connection, lines, matcher.clock.now_ms())
    async with connection.transaction():
        await changes.insert(connection)
        await connection.execute("UPDATE settlement_runs SET added = added + $2 WHERE id = $1", run, len(lines))


async def _finish_run(
    connection: Connection,
    matcher: Matcher,
    provider: str,
    run: str,
    changed: Mapping[str, int],
    staged: StagedFile,
    covers: Window | None,
) -> None:
    now_ms = matcher.clock.now_ms()
    expected = {
        changed[batch.id]: [(deposit, staged.carried[batch.id, deposit.currency]) for deposit in batch.deposits]
        for batch in staged.batches
        if batch.id in changed
    }
    windows = [(provider, batch.id, *_covered_period(batch, covers, now_ms)) for batch in staged.batches]
    async with connection.transaction():
        if expected:
            await deposits.set_expected_deposits(connection, expected, now_ms)
        if restated := [each for (each,) in await connection.fetch(_RESTATED, list(changed.values()))]:
            await dispute_unreversed_debits(connection, restated, now_ms)
        await connection.executemany(_FINISH_BATCH, windows)
        sql = "UPDATE settlement_runs SET finished_ms = $2 WHERE id = $1 AND finished_ms IS NULL"
        await connection.execute(sql, run, now_ms)
    await _clear_staged_lines(connection)


def _covered_period(batch: Batch, covers: Window | None, now_ms: int) -> tuple[int | None, int | None]:
    """In which absence from the batch counts. Never the future, and none if its lines do not sum to its payout."""
    window = batch.covers or covers
    if window is None or window.from_ms >= min(window.through_ms, now_ms) or any(d.unexplained for d in batch.deposits):
        return None, None
    return window.from_ms, min(window.through_ms, now_ms)


async def _clear_staged_lines(connection: Connection) -> None:
    await connection.execute("DELETE FROM settlement_staged")  # TRUNCATE would wait for a backup to end
