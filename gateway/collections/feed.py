"""The feed of `GET /v1/changes`, which merges two kinds of change: allocations, and attempts' knowledge states.

Each kind is numbered in commit order, so a cursor that holds the last number of each can never skip one.
"""

import heapq
import itertools
import re
from typing import Any, Self

import msgspec
import orjson
from msgspec import Raw, Struct

from gateway.collections.instants import format_instant
from gateway.core.params import invalid
from gateway.storage.database import Database

SCAN_DECISIONS = 50_000  # scanned by one query, since a sweep may write a million that move no account

_ENDS = """
SELECT (SELECT coalesce(max(position), 0) FROM decisions), (SELECT coalesce(max(position), 0) FROM knowledge_changes)
"""
_KNOWLEDGE = "SELECT position, recorded_ms, body FROM knowledge_changes WHERE position > $1 ORDER BY position LIMIT $2"
_ALLOCATIONS = """
SELECT position, decided_at_us, account_id, seq, rule_version, record,
       (SELECT record FROM decisions earlier WHERE earlier.account_id = d.account_id AND earlier.seq = d.seq - 1)
FROM decisions d WHERE position > $1 AND position <= $2 AND moved ORDER BY position LIMIT $3
"""


class FeedCursor(Struct, frozen=True):
    allocation: int = 0
    knowledge: int = 0

    def __str__(self) -> str:
        return f"{self.allocation}-{self.knowledge}"

    @classmethod
    def parse(cls, text: str) -> Self:
        if text in ("", "0"):
            return cls()
        if match := re.fullmatch(r"([0-9]{1,18})-([0-9]{1,18})", text):
            return cls(*map(int, match.groups()))
        raise invalid("after", "the `next` of a page, or a change's `cursor`")


class ChangePage(Struct, frozen=True, rename="camel"):
    data: list[dict[str, Any]]
    next: str  # the cursor to continue from, now or later
    has_more: bool


class _Record(Struct, frozen=True):
    A: Raw


_Numbered = tuple[int, int, dict[str, Any]]  # time, position, change


async def read_changes(database: Database, after: FeedCursor, limit: int) -> ChangePage:
    [(last_decision, last_change)] = await database.fetch(_ENDS)
    if after.allocation > last_decision or after.knowledge > last_change:
        raise invalid("after", "from this feed, but it is past the end")
    allocations: list[_Numbered] = []
    scanned = after.allocation
    while scanned < last_decision and len(allocations) <= limit:
        through = min(scanned + SCAN_DECISIONS, last_decision)
        allocations += [_allocation(*row) for row in await database.fetch(_ALLOCATIONS, scanned, through, limit + 1)]
        scanned = through
    rows = await database.fetch(_KNOWLEDGE, after.knowledge, limit + 1)
    knowledge = [(at_ms, position, orjson.loads(body)) for position, at_ms, body in rows]

    reached, data = {"allocation": after.allocation, "knowledge": after.knowledge}, []
    for _, position, change in itertools.islice(heapq.merge(allocations, knowledge, key=lambda each: each[0]), limit):
        reached[change["type"]] = position
        data.append(change | {"cursor": str(FeedCursor(**reached))})
    if not allocations or reached["allocation"] == allocations[-1][1]:
        reached["allocation"] = last_decision  # the rest moved no account, and need not be scanned again
    return ChangePage(data, str(FeedCursor(**reached)), len(allocations) + len(knowledge) > limit)


def _allocation(
    position: int, at_us: int, account: str, seq: int, rule_version: str, record: bytes, earlier: bytes | None
) -> _Numbered:
    before, after = (each and msgspec.json.decode(each, type=_Record).A for each in (earlier, record))
    change = {"type": "allocation", "accountId": account, "from": before, "to": after, "at": format_instant(at_us)}
    return at_us // 1_000, position, change | {"decision": seq, "ruleVersion": rule_version}
