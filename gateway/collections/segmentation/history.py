"""What is stored of an account: its record, its decisions and every update that came for it. Also the dead letters."""

from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from typing import Literal, TypeVar

from msgspec import Struct

from gateway.collections.instants import format_instant
from gateway.collections.segmentation.model import Allocation, Record, decode_record
from gateway.collections.segmentation.model.schema import ACCOUNT_ID
from gateway.core.errors import no_such
from gateway.storage.database import Database

SHOWN_RAW_BYTES = 4_096  # of each update in a list; `raw_update` gives the whole of one
PAGE_ITEMS = 1_000

_DECISIONS = f"""
SELECT seq, decided_at_us, d.classification, schema_version, d.rule_version, matched_row, request_id, record, entry,
       reason, substring(raw FOR {SHOWN_RAW_BYTES})
FROM decisions d LEFT JOIN ingestion ON ingestion.position = entry
WHERE d.account_id = $1 AND seq > $2::bigint ORDER BY seq LIMIT $3
"""
_ENTRY_COLUMNS = "position, received_at_us, classification, host_seq, rule_version, reason, length(raw)"
_DEAD_LETTERS = f"""
SELECT {_ENTRY_COLUMNS}, substring(raw FOR {SHOWN_RAW_BYTES}) FROM ingestion
WHERE position = ANY(ARRAY(
    SELECT position FROM ingestion WHERE account_id IS NULL AND NOT decided AND position > $1
    ORDER BY account_id, position LIMIT $2))
ORDER BY position LIMIT $2
"""
# Only the entries that led to no decision are indexed by account. The others are found through their decisions.
_ACCOUNT_ENTRIES = f"""
SELECT {_ENTRY_COLUMNS}, substring(raw FOR {SHOWN_RAW_BYTES}) FROM ingestion
WHERE position = ANY(ARRAY(
    (SELECT position FROM ingestion WHERE account_id = $3 AND NOT decided AND position > $1
     ORDER BY account_id, position LIMIT $2)
    UNION ALL
    (SELECT entry FROM decisions WHERE account_id = $3 AND entry > $1 ORDER BY seq LIMIT $2)))
ORDER BY position LIMIT $2
"""


class Decision(Struct, frozen=True, rename="camel"):
    seq: int
    decided_at: str
    trigger: Literal["HostUpdate", "RuleActivation"]
    classification: str
    reason: str | None
    schema_version: str | None
    rule_version: str
    matched_row: str | None
    reconciliation_request_id: str | None  # the one that it issued
    entry: int | None
    raw_update: str | None
    record: Record
    allocation: Allocation


class IngestionEntry(Struct, frozen=True, rename="camel"):
    entry: int
    received_at: str
    classification: str
    host_seq: int | None
    rule_version: str
    reason: str | None
    size: int
    raw: str


Item = TypeVar("Item", Decision, IngestionEntry)


async def record_of(database: Database, account_id: str) -> Record:
    sql = "SELECT record FROM account_records WHERE account_id = $1"
    if not (ACCOUNT_ID.match(account_id) and (stored := await database.value(sql, account_id))):
        raise no_such("account", account_id)
    return decode_record(stored)


async def decisions_of(database: Database, account_id: str, after: int, limit: int) -> list[Decision]:
    return [
        Decision(
            seq,
            format_instant(at_us),
            "RuleActivation" if entry is None else "HostUpdate",
            classification,
            reason,
            schema,
            rules,
            row,
            request_id,
            entry,
            None if raw is None else _text(raw),
            record := decode_record(stored),
            record.A,
        )
        for seq, at_us, classification, schema, rules, row, request_id, stored, entry, reason, raw in (
            await database.fetch(_DECISIONS, account_id, after, limit)
        )
    ]


async def entries_of(database: Database, account_id: str | None, after: int, limit: int) -> list[IngestionEntry]:
    """Those of no account are the dead letters."""
    if account_id is None:
        rows = await database.fetch(_DEAD_LETTERS, after, limit)
    else:
        rows = await database.fetch(_ACCOUNT_ENTRIES, after, limit, account_id)
    return [
        IngestionEntry(position, format_instant(at_us), classification, host_seq, rules, reason, size, _text(raw))
        for position, at_us, classification, host_seq, rules, reason, size, raw in rows
    ]


async def raw_update(database: Database, entry: int) -> bytes:
    raw: bytes | None = await database.value("SELECT raw FROM ingestion WHERE position = $1", entry)
    if raw is None:
        raise no_such("ingestion entry", str(entry))
    return raw


def cursor_of(item: Decision | IngestionEntry) -> int:
    return item.seq if isinstance(item, Decision) else item.entry


async def read_all(page: Callable[[int, int], Awaitable[Sequence[Item]]], after: int = 0) -> AsyncIterator[Item]:
    while items := await page(after, PAGE_ITEMS):
        for item in items:
            yield item
        after = cursor_of(items[-1])


def _text(raw: bytes) -> str:
    return raw.decode(errors="backslashreplace")
