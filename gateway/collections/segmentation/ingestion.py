"""Ingests the host's updates: each is stored as it came, classified by the model, and answered once it is durable."""

import asyncio
import secrets
from collections import Counter
from collections.abc import Iterator, Sequence

import asyncpg
from msgspec import Raw, Struct
from msgspec.structs import replace

from gateway.collections.segmentation import metrics, pulls
from gateway.collections.segmentation.model import Unreadable, Update, decode_record, process, read_update
from gateway.collections.segmentation.writer import SegmentationWriter, WorkingAccount
from gateway.core.batcher import Batcher
from gateway.core.logs import log
from hotpath import mask_card_numbers

BATCH_UPDATES = 1_000  # under a tenth of a second, for which other writers wait
BATCH_BYTES = 1024 * 1024  # reading malformed updates is slow, and holds up every other request
READ_UPDATES = 50  # read at one go, in about the time of a round trip to the store

_ACCOUNTS = "SELECT account_id, seq, record FROM account_records WHERE account_id = ANY($1::text[])"

ParsedUpdate = tuple[bytes, Update | Unreadable]


class IngestionResult(Struct, frozen=True, gc=False, omit_defaults=True):
    classification: str
    record: Raw
    reason: str | None = None


class Ingestion:
    def __init__(self, writer: SegmentationWriter, max_attempts: int) -> None:
        self._writer = writer
        self._max_attempts = max_attempts
        self._singles = Batcher(self.ingest_many)

    async def ingest(self, raw: bytes) -> IngestionResult:
        return await self._singles.submit(raw)

    async def ingest_many(self, raws: Sequence[bytes]) -> list[IngestionResult]:
        """In order, over as many commits as it takes. If it fails part of the way, all can be sent again."""
        results: list[IngestionResult] = []
        for part in _split_into_batches(raws):
            results += await self._store(await _parse_all(part))
        return results

    async def _store(self, parsed: list[ParsedUpdate]) -> list[IngestionResult]:
        ids = sorted({update.account_id for _, update in parsed if isinstance(update, Update)})
        results, pull_changes, request_id = [], pulls.PullChanges(), secrets.token_hex(16)
        async with self._writer.begin() as batch:
            rules, accounts = batch.active.rules, _accounts(await batch.connection.fetch(_ACCOUNTS, ids))
            for raw, update in parsed:
                if isinstance(update, Unreadable):
                    step = process(None, update, rules, request_id)
                    batch.add_entry(raw, None, None, step)
                    results.append(IngestionResult(step.classification, Raw(b"null"), step.reason))
                    continue
                if (account := accounts.get(update.account_id)) is None:
                    account = accounts[update.account_id] = WorkingAccount(update.account_id)
                before = account.record
                step = process(before, update, rules, request_id)
                entry = batch.add_entry(raw, account, update.host_seq, step)
                if step.decided:
                    batch.add_decision(account, step, update.schema_version, entry)
                if step.issued or (before is not None and before.open_requests):
                    pull_changes.add(account.id, step)
                    request_id = secrets.token_hex(16)
                results.append(IngestionResult(step.classification, account.encoded, step.reason))
            breaches = await pull_changes.store(batch, self._max_attempts)
        pulls.report_breaches(breaches)
        _count(results)
        return results


def _split_into_batches(raws: Sequence[bytes]) -> Iterator[Sequence[bytes]]:
    first, size = 0, 0
    for index, raw in enumerate(raws):
        if index - first == BATCH_UPDATES or size >= BATCH_BYTES:
            yield raws[first:index]
            first, size = index, 0
        size += len(raw)
    yield raws[first:]


def _accounts(rows: list[asyncpg.Record]) -> dict[str, WorkingAccount]:
    return {name: WorkingAccount(name, seq, decode_record(record), Raw(record)) for name, seq, record in rows}


def _count(results: list[IngestionResult]) -> None:
    counts = Counter(result.classification for result in results)
    for classification, count in counts.items():
        metrics.UPDATES.labels(classification).inc(count)
    if counts["DeadLetter"]:
        log.warning("dead letters", count=counts["DeadLetter"])


async def _parse_all(raws: Sequence[bytes]) -> list[ParsedUpdate]:
    """Yields to the event loop often, so that another request's batch keeps the store busy meanwhile."""
    parsed: list[ParsedUpdate] = []
    for first in range(0, len(raws), READ_UPDATES):
        await asyncio.sleep(0)
        parsed += map(_parse_one, raws[first : first + READ_UPDATES])
    return parsed


def _parse_one(raw: bytes) -> ParsedUpdate:
    update = read_update(raw)
    if isinstance(update, Update) and update.state is not None:
        return raw, update
    # What breaks the schema can hold anything. It is stored with card numbers masked, if it still parses the same.
    if (starred := mask_card_numbers(raw)) != raw:
        for masked in (starred, starred.replace(b"*", b"1")):  # a bare number cannot hold stars
            if replace(again := read_update(masked), problem="") == replace(update, problem=""):
                return masked, again
    return raw, update
