"""Queues with positions, as they are now or as they stood at an instant.

A cursor holds the instant of its first page. So later pages show the same instant, and none skips or repeats an
account, however the queue changes meanwhile.
"""

import re

import asyncpg
from msgspec import Struct

from gateway.collections.instants import format_instant
from gateway.collections.segmentation.model import QUEUES, Record, decode_record
from gateway.core.errors import Refusal
from gateway.core.params import invalid
from gateway.storage.database import Database
from hotpath import PriorityKey

HISTORY_TIMEOUT_S = 60  # a page of the past has to skip each decision that had been superseded by then

# Each queue has partial indexes of its own, which a plan can use only if the statement spells out the queue's name.
_CURRENT_PAGE = """
SELECT rank_minor, rank_months, account_id, rule_version, record, (SELECT at_us FROM segmentation_head)
FROM account_records WHERE queue = '{queue}' ORDER BY rank_minor, rank_months, account_id LIMIT $1
"""
_PAGE_AS_OF = """
SELECT rank_minor, rank_months, account_id, rule_version, record FROM decisions d
WHERE queue = '{queue}' AND decided_at_us <= $2 AND (rank_minor, rank_months, account_id) > ($3, $4, $5)
  AND coalesce((SELECT decided_at_us > $2 FROM decisions WHERE account_id = d.account_id AND seq = d.seq + 1), true)
ORDER BY rank_minor, rank_months, account_id LIMIT $1
"""
_COUNT_AHEAD = """
SELECT count(*) FROM accounts WHERE queue = '{queue}' AND (rank_minor, rank_months, account_id) < ($1, $2, $3)
"""
_CURSOR = re.compile(r"(\w+)\.(\d{1,17})\.(\d{1,18})\.(\d{1,18})\.(\d{1,3})\.([A-Z0-9]{10})", re.ASCII)
_BEFORE_ALL = (-(2**63), 0, "")


class QueueEntry(Struct, frozen=True, rename="camel"):
    account_id: str
    position: int
    segment: str
    priority_key: PriorityKey | None
    pursuable_minor: int | None  # the last state that was applied, which a Held account may lack
    months_in_arrears: int | None
    status: str | None
    host_seq: int
    rule_version: str


class QueuePage(Struct, frozen=True, rename="camel"):
    data: list[QueueEntry]
    next: str | None
    as_of: str | None


async def queue_page(
    database: Database, queue: str, limit: int, after: str | None = None, as_of_us: int | None = None
) -> QueuePage:
    """The queues that have no priority key are listed by account id."""
    if queue not in QUEUES:
        raise Refusal("resource_missing", f"There is no queue {queue}. Use one of {', '.join(QUEUES)}.", status=404)
    passed = 0
    if after is not None:
        if not (cursor := _CURSOR.fullmatch(after)) or cursor[1] != queue:
            raise invalid("after", f"the `next` of a page of {queue}")
        at_us, passed = int(cursor[2]), int(cursor[3])
        rows = await _rows_as_of(database, queue, limit + 1, at_us, (-int(cursor[4]), -int(cursor[5]), cursor[6]))
    elif as_of_us is not None:
        # This waits for a write batch in progress, which may be dated before the instant.
        at_us = max(0, min(as_of_us, await database.value("SELECT at_us FROM segmentation_head FOR SHARE")))
        rows = await _rows_as_of(database, queue, limit + 1, at_us, _BEFORE_ALL)
    else:
        rows = await database.fetch(_CURRENT_PAGE.format(queue=queue), limit + 1)
        at_us = rows[0]["at_us"] if rows else 0
    entries = [_entry(row, position) for position, row in enumerate(rows[:limit], passed + 1)]
    following = None
    if len(rows) > limit:
        minor, months, account_id = rows[limit - 1][:3]
        following = f"{queue}.{at_us}.{passed + limit}.{-minor}.{-months}.{account_id}"
    return QueuePage(entries, following, format_instant(at_us) if rows else None)


async def _rows_as_of(
    database: Database, queue: str, limit: int, at_us: int, key: tuple[int, int, str]
) -> list[asyncpg.Record]:
    async with database.connection() as connection:
        return await connection.fetch(_PAGE_AS_OF.format(queue=queue), limit, at_us, *key, timeout=HISTORY_TIMEOUT_S)


def _entry(row: asyncpg.Record, position: int) -> QueueEntry:
    r = decode_record(row["record"])
    minor, months, status = (r.S.pursuable_minor, r.S.months_in_arrears, r.S.status) if r.S else (None, None, None)
    return QueueEntry(
        row["account_id"], position, r.A.segment, r.A.priority_key, minor, months, status, r.last, row["rule_version"]
    )


async def position_of(database: Database, record: Record) -> int | None:
    if (key := record.A.priority_key) is None:
        return None
    return 1 + int(await database.value(_COUNT_AHEAD.format(queue=record.A.queue), *record.A.ranks, key.account_id))
