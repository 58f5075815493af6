"""Reads a whole file into a scratch table, so that one which turns out unreadable has changed nothing."""

import asyncio
from collections import Counter
from collections.abc import Callable
from hashlib import blake2b
from itertools import islice

import msgspec
from msgspec import Struct

from adapters.settlement import Batch, LineType, Report
from gateway.storage.connection import Connection

CHUNK_LINES = 5_000  # a few MB in memory, and a transaction short enough not to hold the poster up

_COLUMNS = (
    *("key", "gross", "cost", "at_ms", "number", "type", "provider_ref", "reference", "payment_ref"),
    *("label", "currency", "batch"),
)
_KEY_BYTES = 16
_pack = msgspec.msgpack.Encoder().encode


class StagedFile(Struct, frozen=True):
    lines: int
    batches: list[Batch]
    digests: dict[str, bytes]  # the sum of a batch's lines' keys, which no order or way of saving changes
    carried: Counter[tuple[str, str]]  # by batch and currency


async def stage_file(connection: Connection, report: Report, tell: Callable[[], None]) -> StagedFile:
    sums: dict[str, int] = {}
    carried: Counter[tuple[str, str]] = Counter()
    lines, count = iter(report), 0

    def read_chunk() -> list[tuple[object, ...]]:
        rows: list[tuple[object, ...]] = []
        for line in islice(lines, CHUNK_LINES):
            says = line.type, line.provider_ref, line.reference, line.payment_ref
            key = blake2b(_pack((line.batch, line.currency, line.gross, line.cost, says)), digest_size=_KEY_BYTES)
            name = key.hexdigest()
            sums[line.batch] = sums.get(line.batch, 0) + int(name, 16)
            if line.type is LineType.CARRY and not line.cost:
                carried[line.batch, line.currency] += line.net
            rows.append(
                (name, line.gross, line.cost, line.at_ms, line.number, *says, line.label, line.currency, line.batch)
            )
        return rows

    await _clear_staged_lines(connection)
    while rows := await asyncio.to_thread(read_chunk):
        await connection.copy_records_to_table("settlement_staged", records=rows, columns=_COLUMNS)
        count += len(rows)
        tell()
    digests = {each.id: (sums.get(each.id, 0) % 256**_KEY_BYTES).to_bytes(_KEY_BYTES) for each in report.batches}
    return StagedFile(count, report.batches, digests, carried)


async def _clear_staged_lines(connection: Connection) -> None:
    await connection.execute("DELETE FROM settlement_staged")  # TRUNCATE would wait for a backup to end
