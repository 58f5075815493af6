"""Audit checks of resegmentation's store: the invariants I1 to I9, and that every decision can be reproduced.

I1 to I7 are in `model/invariants.py`. I8 is that versions never change, and I9 that every synchronised account is
allocated under the active rule version.
"""

from collections.abc import AsyncIterator

import msgspec

from gateway.collections.segmentation import model
from gateway.collections.segmentation.model import SCHEMAS, Record, broken_invariants, decode_record
from gateway.collections.segmentation.replay import Reproduction, RuleVersionCache, find_differences, stream_rows
from gateway.collections.segmentation.writer import CURRENT_COLUMNS
from gateway.core.findings import Finding
from gateway.storage.database import Database

_HISTORIES = """
SELECT account_id, seq, segment, queue, rank_minor, rank_months, moved, record FROM decisions ORDER BY account_id, seq
"""
_STALE_ACCOUNTS = f"""
SELECT account_id
FROM (SELECT account_id, row({CURRENT_COLUMNS})::text AS current FROM accounts) a
FULL JOIN (
    SELECT DISTINCT ON (account_id) account_id, row({CURRENT_COLUMNS})::text AS latest FROM decisions
    ORDER BY account_id DESC, seq DESC
) d USING (account_id)
WHERE current IS DISTINCT FROM latest
"""
_MISMATCHED_PULLS = """
SELECT account_id FROM (SELECT account_id, record FROM account_records WHERE segment = 'HOLD') held
FULL JOIN pulls USING (account_id)
WHERE request_id IS NULL OR request_id IS DISTINCT FROM record -> 'openRequests' ->> 0
"""
_VERSIONS_USED = "SELECT DISTINCT rule_version, schema_version FROM decisions"
_UNGUARDED = """
SELECT name FROM unnest(ARRAY['rule_versions', 'rule_activations', 'decisions', 'ingestion']) AS name
WHERE NOT EXISTS (
    SELECT FROM pg_trigger WHERE tgrelid = name::regclass AND tgname = 'append_only' AND tgenabled IN ('O', 'A')
)
"""
_UNDER_INACTIVE_VERSION = """
SELECT account_id, seq, rule_version, version
FROM (SELECT *, lead(after_decision) OVER (ORDER BY number) AS through FROM rule_activations) term
JOIN decisions ON position > after_decision AND position <= coalesce(through, 9223372036854775807)
WHERE rule_version <> version
"""
# While a sweep runs, I9 holds for the accounts that it has passed.
_SWEPT = """
SELECT account_id, rule_version, record, version
FROM account_records, segmentation_head JOIN rule_activations ON number = activation
WHERE swept_through IS NULL OR account_id <= swept_through
"""


async def records_keep_the_invariants(store: Database) -> AsyncIterator[Finding]:
    """I1 to I7, after every step that was ever taken."""
    account, count = "", 0
    before: Record | None = None
    async for account_id, seq, segment, queue, minor, months, moved, stored in stream_rows(store, _HISTORIES):
        if account_id != account:
            account, count, before = account_id, 0, None
        subject = f"{account_id} decision {seq}"
        if seq != count + 1:
            yield Finding("I4", subject, f"it follows decision {count}, so the history has a gap")
        count = seq
        try:
            record = decode_record(stored)
        except msgspec.DecodeError as error:
            yield Finding("I1", subject, f"it is no record with one allocation: {error}")
            continue
        for broken in broken_invariants(record, before):
            yield Finding(broken.rule, subject, broken.detail)
        has_moved = before is None or before.A != record.A
        if (segment, queue, minor, months, moved) != (record.A.segment, record.A.queue, *record.A.ranks, has_moved):
            yield Finding("I1", subject, "it is filed under another allocation than its record has")
        before = record


async def accounts_are_their_latest_decisions(store: Database) -> AsyncIterator[Finding]:
    async for (account_id,) in stream_rows(store, _STALE_ACCOUNTS):
        yield Finding("I1", account_id, "its current record and allocation are not those of its latest decision")
    async for (account_id,) in stream_rows(store, _MISMATCHED_PULLS):
        yield Finding("I3", account_id, "it must have a pull, for its open request, exactly when it is in HOLD")


async def versions_are_kept(store: Database) -> AsyncIterator[Finding]:
    versions = RuleVersionCache(store)
    for rule_version, schema_version in await store.fetch(_VERSIONS_USED):
        if await versions.get(rule_version) is None:
            yield Finding("I8", f"rule version {rule_version}", "decisions name it, but it is missing or damaged")
        if schema_version is not None and schema_version not in SCHEMAS:
            yield Finding("I8", f"schema version {schema_version}", "decisions name it, but it is not published")
    for (table,) in await store.fetch(_UNGUARDED):
        yield Finding("I8", table, "the trigger that keeps it from being changed is missing or disabled")


async def decisions_use_the_active_version(store: Database) -> AsyncIterator[Finding]:
    async for account_id, seq, used, active in stream_rows(store, _UNDER_INACTIVE_VERSION):
        yield Finding("P5", f"{account_id} decision {seq}", f"it was made under {used} while {active} was active")
    versions = RuleVersionCache(store)
    async for account_id, used, stored, active in stream_rows(store, _SWEPT):
        rules = await versions.get(active)
        try:
            record = decode_record(stored or b"")
            due = model.activate(record, account_id, rules).record if rules else None
        except ValueError:  # no record, or a state that no row matches: I1 or I6 reports it
            continue
        if record.ing == "Synchronised" and (used != active or record.S is None or due != record):
            detail = f"it is {record.A.segment} under {used}, which is not a decision of the active version, {active}"
            yield Finding("I9", account_id, detail)


async def decisions_are_reproduced(store: Database) -> AsyncIterator[Finding]:
    async for difference in find_differences(store, Reproduction(), None):
        yield Finding("reproduction", difference.subject, difference.detail)


CHECKS = {
    "account records": records_keep_the_invariants,
    "current allocations": accounts_are_their_latest_decisions,
    "versions": versions_are_kept,
    "rule activations": decisions_use_the_active_version,
    "allocation decisions": decisions_are_reproduced,
}
