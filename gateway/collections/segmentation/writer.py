"""Resegmentation's one write path. A batch stores its ingestion entries, decisions and accounts in one commit.

Each batch first locks the single row of `segmentation_head`, so only one is written at a time. That gives decisions
one order with no gaps, and makes a rule version's activation atomic.
"""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Sequence
from typing import Any

import msgspec
from msgspec import Raw, Struct

from gateway.collections.segmentation.model import Record, RuleVersion, Step, broken_invariants, encode_record
from gateway.core.clock import Clock
from gateway.storage.connection import Connection
from gateway.storage.database import Database
from gateway.storage.locks import frozen_transaction_timeout

FROZEN_AFTER_S = 10  # PostgreSQL then ends a silent writer's transaction

_LOCK_HEAD = f"""
SELECT activation, last_entry, last_decision, at_us, swept_through, {frozen_transaction_timeout(FROZEN_AFTER_S)}
FROM segmentation_head FOR NO KEY UPDATE
"""
_ACTIVATION = "SELECT body, after_decision FROM rule_activations JOIN rule_versions USING (version) WHERE number = $1"
_ENTRY_COLUMNS = (
    *("position", "received_at_us", "rule_version", "account_id", "after_seq", "host_seq"),
    *("decided", "classification", "reason", "raw"),
)
_DECISION_COLUMNS = (
    *("position", "account_id", "seq", "segment", "queue", "rank_minor", "rank_months", "moved", "record"),
    *("decided_at_us", "entry", "classification", "schema_version", "rule_version", "matched_row", "request_id"),
)
# `accounts` holds these columns of each account's latest decision.
CURRENT_COLUMNS = "position, seq, segment, queue, rank_minor, rank_months, schema_version, rule_version"
# The inner query stands alone (OFFSET 0), or a plan made for a small table might walk the whole index of accounts.
_UPDATE_HEAD_AND_ACCOUNTS = f"""
WITH head AS (UPDATE segmentation_head SET at_us = $1, last_entry = $2, last_decision = $3)
INSERT INTO accounts (account_id, {CURRENT_COLUMNS})
SELECT DISTINCT ON (account_id) account_id, {CURRENT_COLUMNS}
FROM (SELECT account_id, {CURRENT_COLUMNS} FROM decisions WHERE position > $4 AND position <= $3 OFFSET 0) fresh
ORDER BY account_id, seq DESC
ON CONFLICT (account_id) DO UPDATE SET ({CURRENT_COLUMNS}) = (
    excluded.position, excluded.seq, excluded.segment, excluded.queue, excluded.rank_minor, excluded.rank_months,
    excluded.schema_version, excluded.rule_version)
"""

decode_rules = msgspec.json.Decoder(RuleVersion).decode


class WorkingAccount(Struct, gc=False):
    """An account as it stands part of the way through a batch."""

    id: str
    seq: int = 0  # how many decisions it has
    record: Record | None = None
    encoded: Raw = Raw(b"null")


class Activation(Struct, frozen=True):
    number: int
    rules: RuleVersion
    after_decision: int


class WriteBatch:
    def __init__(self, connection: Connection, head: Sequence[Any], active: Activation, now_us: int) -> None:
        self.connection = connection
        self.active = active
        _, self._last_entry, self.last_decision, last_at_us, self.swept_through, _ = head
        self.at_us: int = max(now_us, last_at_us + 1)  # unique to this batch, even if the clock steps back
        self._entries: list[tuple[object, ...]] = []
        self._decisions: list[tuple[object, ...]] = []

    def add_entry(self, raw: bytes, account: WorkingAccount | None, host_seq: int | None, step: Step) -> int:
        """Adds an ingestion entry, and returns its position."""
        self._last_entry += 1
        account_id, seq = (account.id, account.seq) if account else (None, None)
        identity = self._last_entry, self.at_us, self.active.rules.version, account_id, seq, host_seq
        self._entries.append((*identity, step.decided, step.classification, step.reason, raw))
        return int(self._last_entry)

    def add_decision(
        self, account: WorkingAccount, step: Step, schema_version: str | None, entry: int | None = None
    ) -> None:
        """Adds a decision record, and updates `account` to match."""
        before, after = account.record, step.record
        assert after is not None
        if broken := broken_invariants(after, before):
            raise AssertionError(f"Nothing was stored, because {account.id} would break {broken}")
        self.last_decision += 1
        account.seq, account.record, account.encoded = account.seq + 1, after, Raw(encode_record(after))
        a, moved = after.A, before is None or after.A != before.A
        outcome = self.last_decision, account.id, account.seq, a.segment, a.queue, *a.ranks, moved, account.encoded
        cause = self.at_us, entry, step.classification, schema_version, self.active.rules.version
        self._decisions.append((*outcome, *cause, step.matched_row, step.issued))

    async def store(self) -> None:
        copy = self.connection.copy_records_to_table
        if self._entries:
            await copy("ingestion", records=self._entries, columns=_ENTRY_COLUMNS)
        if self._decisions:
            await copy("decisions", records=self._decisions, columns=_DECISION_COLUMNS)
        if self._entries or self._decisions:
            earlier = self.last_decision - len(self._decisions)
            await self.connection.execute(
                _UPDATE_HEAD_AND_ACCOUNTS, self.at_us, self._last_entry, self.last_decision, earlier
            )


class SegmentationWriter:
    def __init__(self, database: Database, clock: Clock) -> None:
        self.database = database
        self._clock = clock
        self._queue = asyncio.Lock()  # this process's writers wait here, holding no connection
        self._active: Activation | None = None

    @contextlib.asynccontextmanager
    async def begin(self) -> AsyncIterator[WriteBatch]:
        """Waits for the lock, and commits what the block has added to the batch."""
        async with self._queue, self.database.transaction() as connection:
            [head] = await connection.fetch(_LOCK_HEAD)
            if self._active is None or self._active.number != head["activation"]:
                [(body, after_decision)] = await connection.fetch(_ACTIVATION, head["activation"])
                self._active = Activation(head["activation"], decode_rules(body), after_decision)
            batch = WriteBatch(connection, tuple(head), self._active, self._clock.now_us())
            yield batch
            await batch.store()
