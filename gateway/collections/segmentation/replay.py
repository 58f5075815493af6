"""Runs stored inputs through the model again. Nothing is written.

A reproduction uses the rule version of the time, and any difference is a fault. A re-evaluation uses another, and a
difference is only information.
"""

from collections import Counter
from collections.abc import AsyncIterator, Mapping
from typing import Literal

import asyncpg
import msgspec
from msgspec import Struct

from gateway.collections.segmentation import model
from gateway.collections.segmentation.model import RuleVersion, Step, Update, decode_record, encode_record
from gateway.collections.segmentation.sweep import SegmentMove, as_moves
from gateway.collections.segmentation.writer import decode_rules
from gateway.storage.database import Database

PREFETCH_ROWS = 200  # each may hold a megabyte
MAX_LISTED = 100  # differences in a report; the rest are counted

_DECISIONS_WITH_INPUTS = """
SELECT d.account_id, d.seq, d.segment, d.classification, d.schema_version, d.rule_version, d.matched_row, d.request_id,
       d.record, raw, earlier.record AS before
FROM decisions d
LEFT JOIN ingestion ON ingestion.position = d.entry
LEFT JOIN decisions earlier ON earlier.account_id = d.account_id AND earlier.seq = d.seq - 1
"""
_ALL_DECISIONS = f"{_DECISIONS_WITH_INPUTS} ORDER BY d.position"
_ACCOUNT_DECISIONS = f"{_DECISIONS_WITH_INPUTS} WHERE d.account_id = $1 ORDER BY d.position"
_ENTRIES_WITHOUT_DECISION = """
SELECT d.position, d.account_id, d.classification, d.rule_version, raw, earlier.record AS before FROM ingestion d
LEFT JOIN decisions earlier ON earlier.account_id = d.account_id AND earlier.seq = d.after_seq
WHERE NOT EXISTS (
    SELECT FROM decisions WHERE account_id = d.account_id AND seq = d.after_seq + 1 AND entry = d.position)
"""
_ALL_OTHER_ENTRIES = f"{_ENTRIES_WITHOUT_DECISION} ORDER BY d.position"
# `NOT decided` is the condition of the partial index by which an account's entries are found.
_ACCOUNT_OTHER_ENTRIES = f"{_ENTRIES_WITHOUT_DECISION} AND d.account_id = $1 AND NOT decided ORDER BY d.position"
_UNISSUED = "0" * 32  # for a step that opens a request where the stored one did not


class DecisionDifference(Struct, frozen=True, rename="camel"):
    subject: str
    detail: str


class Reproduction(Struct, rename="camel"):
    kind: Literal["reproduction"] = "reproduction"
    decisions: int = 0
    other_entries: int = 0  # updates that changed nothing, and must change nothing when replayed
    different: int = 0
    differences: list[DecisionDifference] = []


class ReEvaluation(Struct, rename="camel"):
    version: str
    kind: Literal["re-evaluation"] = "re-evaluation"
    decisions: int = 0
    different: int = 0
    moves: list[SegmentMove] = []
    differences: list[DecisionDifference] = []


async def stream_rows(database: Database, sql: str, *arguments: object) -> AsyncIterator[asyncpg.Record]:
    """Streams a statement's rows as they stood when it began."""
    async with database.connection() as connection:
        await connection.execute("BEGIN READ ONLY")
        async for row in connection.cursor(sql, *arguments, prefetch=PREFETCH_ROWS):
            yield row
        await connection.execute("COMMIT")


def _decisions(database: Database, account_id: str | None) -> AsyncIterator[asyncpg.Record]:
    if account_id is None:
        return stream_rows(database, _ALL_DECISIONS)
    return stream_rows(database, _ACCOUNT_DECISIONS, account_id)


def _other_entries(database: Database, account_id: str | None) -> AsyncIterator[asyncpg.Record]:
    if account_id is None:
        return stream_rows(database, _ALL_OTHER_ENTRIES)
    return stream_rows(database, _ACCOUNT_OTHER_ENTRIES, account_id)


class RuleVersionCache:
    """Reads each when it is first met, since one can be published while a replay runs."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._known: dict[str, RuleVersion | None] = {}

    async def get(self, version: str) -> RuleVersion | None:
        """None if it is missing, or fails the preconditions for activation."""
        if version not in self._known:
            rows = await self._database.fetch("SELECT body FROM rule_versions WHERE version = $1", version)
            try:
                rules = decode_rules(rows[0][0]) if rows else None
            except msgspec.DecodeError:
                rules = None
            sound = rules and rules.version == version and not model.failed_preconditions(rules)
            self._known[version] = rules if sound else None
        return self._known[version]


async def find_differences(
    database: Database, counts: Reproduction, account_id: str | None
) -> AsyncIterator[DecisionDifference]:
    versions = RuleVersionCache(database)
    async for row in _decisions(database, account_id):
        counts.decisions += 1
        if detail := _differs(row, await versions.get(row["rule_version"]), is_decision=True):
            yield DecisionDifference(_subject(row), detail)
    async for row in _other_entries(database, account_id):
        counts.other_entries += 1
        if detail := _differs(row, await versions.get(row["rule_version"]), is_decision=False):
            yield DecisionDifference(f"{row['account_id'] or 'dead letter'} entry {row['position']}", detail)


async def reproduce(database: Database, account_id: str | None = None) -> Reproduction:
    found = Reproduction()
    async for difference in find_differences(database, found, account_id):
        found.different += 1
        if found.different <= MAX_LISTED:
            found.differences.append(difference)
    return found


async def re_evaluate(database: Database, rules: RuleVersion, account_id: str | None = None) -> ReEvaluation:
    """What each stored decision would have been, from the same record and update, had `rules` been active."""
    found, moves = ReEvaluation(rules.version), Counter[tuple[str, str]]()
    async for row in _decisions(database, account_id):
        found.decisions += 1
        step, _ = _replay_step(row, rules)
        if step.record and (was := row["segment"]) != (would_be := step.record.A.segment):
            found.different += 1
            moves[was, would_be] += 1
            if found.different <= MAX_LISTED:
                detail = f"{was} under {row['rule_version']}, and would be {would_be} under {rules.version}"
                found.differences.append(DecisionDifference(_subject(row), detail))
    found.moves = as_moves(moves)
    return found


def _replay_step(row: asyncpg.Record, rules: RuleVersion) -> tuple[Step, Update | None]:
    before = None if row["before"] is None else decode_record(row["before"])
    if row["raw"] is None:
        return model.activate(before, row["account_id"], rules) if before else Step("RuleActivation", None), None
    update = model.read_update(row["raw"])
    step = model.process(before, update, rules, row.get("request_id") or _UNISSUED)
    return step, update if isinstance(update, Update) else None


def _differs(row: asyncpg.Record, rules: RuleVersion | None, *, is_decision: bool) -> str | None:
    if rules is None:
        return f"its rule version, {row['rule_version']}, cannot be retrieved"
    try:
        step, update = _replay_step(row, rules)
        stored = decode_record(row["record"]) if is_decision else None
    except ValueError as error:  # msgspec's errors are among these, as is a state that no row matches
        return f"its records cannot be used: {error}"
    pairs: dict[str, tuple[object, object]] = {
        "classification": (row["classification"], step.classification),
        "whether it changed the record": (is_decision, step.decided),
    }
    if row["raw"] is not None:
        pairs["account"] = row["account_id"], update and update.account_id
    if is_decision:
        pairs |= {"record": (stored, step.record), "matched row": (row["matched_row"], step.matched_row)}
        pairs["request id"] = row["request_id"], step.issued
        if update:
            pairs["schema version"] = row["schema_version"], update.schema_version
    return _first_difference(pairs)


def _first_difference(pairs: Mapping[str, tuple[object, object]]) -> str | None:
    for name, (stored, again) in pairs.items():
        if stored != again:
            return f"{name}: stored as {encode_record(stored).decode()}, reproduced as {encode_record(again).decode()}"
    return None


def _subject(row: asyncpg.Record) -> str:
    return f"{row['account_id']} decision {row['seq']}"
