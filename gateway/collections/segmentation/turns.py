"""The one write path. Writers take turns, and a turn stores its entries, decisions and accounts in one commit."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Sequence
from typing import Any

import msgspec
from msgspec import Raw, Struct

from gateway.collections.segmentation.model import Record, RuleVersion, Step, broken_invariants, encode_record
from gateway.core.clock import Clock
from gateway.storage.database import Database
from gateway.storage.schema import Connection

FROZEN_WRITER_TIMEOUT_S = 10  # PostgreSQL then ends its turn, so that other processes can go on

_BEGIN = f"""
SELECT activation, last_entry, last_decision, at_us, swept_through,
       set_config('idle_in_transaction_session_timeout', '{FROZEN_WRITER_TIMEOUT_S}s', true)
FROM segmentation_head FOR NO KEY UPDATE
"""
_ACTIVATION = "SELECT body, after_decision FROM rule_activations JOIN rule_versions USING (version) WHERE number = $1"
_DECIDED = """position, account_id, seq, entry, classification, schema_version, matched_row, request_id, moved,
              segment, queue, rank_minor, rank_months, record"""
_LATEST = ("position", "seq", "segment", "queue", "rank_minor", "rank_months", "schema_version", "record")
_WRITE = f"""
WITH head AS (
    UPDATE segmentation_head
    SET at_us = $1, last_entry = last_entry + cardinality($3::bytea[]),
        last_decision = last_decision + cardinality($10::bigint[])
), entries AS (
    INSERT INTO ingestion (raw, position, account_id, host_seq, after_seq, classification, reason,
                           received_at_us, rule_version)
    SELECT *, $1, $2::text
    FROM unnest($3::bytea[], $4::bigint[], $5::text[], $6::bigint[], $7::integer[], $8::text[], $9::text[])
), given ({_DECIDED}, is_latest) AS (
    SELECT * FROM unnest($10::bigint[], $11::text[], $12::integer[], $13::bigint[], $14::text[], $15::text[],
                         $16::text[], $17::text[], $18::boolean[], $19::text[], $20::text[], $21::bigint[],
                         $22::integer[], $23::json[], $24::boolean[])
), decided AS (
    INSERT INTO decisions ({_DECIDED}, decided_at_us, rule_version) SELECT {_DECIDED}, $1, $2::text FROM given
)
INSERT INTO accounts (account_id, {", ".join(_LATEST)}, rule_version)
SELECT account_id, {", ".join(_LATEST)}, $2::text FROM given WHERE is_latest
ON CONFLICT (account_id) DO UPDATE SET {", ".join(f"{name} = excluded.{name}" for name in _LATEST)}, rule_version = $2
"""
_ENTRY_COLUMNS, _DECISION_COLUMNS = 7, 14

decode_rules = msgspec.json.Decoder(RuleVersion).decode


class Account(Struct, gc=False):
    """An account as a turn has it."""

    id: str
    seq: int = 0  # how many decisions it has
    record: Record | None = None
    encoded: Raw = Raw(b"null")


class Activation(Struct, frozen=True):
    number: int
    rules: RuleVersion
    after_decision: int


class Turn:
    def __init__(self, connection: Connection, head: Sequence[Any], active: Activation, now_us: int) -> None:
        self.connection = connection
        self.active = active
        _, self._last_entry, self.last_decision, last_at_us, self.swept_through, _ = head
        self.at_us: int = max(now_us, last_at_us + 1)  # a time names a turn, even if the clock steps back
        self._entries: list[tuple[object, ...]] = []
        self._decisions: list[tuple[object, ...]] = []
        self._latest: dict[str, int] = {}  # the position of each account's last decision

    def enter(self, raw: bytes, account: Account | None, host_seq: int | None, step: Step) -> int:
        """Adds an ingestion entry, and returns its position."""
        self._last_entry += 1
        account_id, seq = (account.id, account.seq) if account else (None, None)
        self._entries.append((raw, self._last_entry, account_id, host_seq, seq, step.classification, step.reason))
        return int(self._last_entry)

    def decide(self, account: Account, step: Step, schema_version: str | None, entry: int | None = None) -> None:
        """Adds a decision record, and brings `account` up to it."""
        before, after = account.record, step.record
        assert after is not None
        if broken := broken_invariants(after, before):
            raise AssertionError(f"Nothing was stored, because {account.id} would break {broken}")
        self.last_decision = self._latest[account.id] = position = self.last_decision + 1
        account.seq, account.record, account.encoded = account.seq + 1, after, Raw(encode_record(after))
        allocation, key = after.A, after.A.priority_key
        self._decisions.append(
            (
                position,
                account.id,
                account.seq,
                entry,
                step.classification,
                schema_version,
                step.matched_row,
                step.issued,
                before is None or allocation != before.A,
                allocation.segment,
                allocation.queue,
                -key.pursuable_minor if key else 0,
                -key.months_in_arrears if key else 0,
                account.encoded,
            )
        )

    async def store(self) -> None:
        if self._entries or self._decisions:
            latest = set(self._latest.values())
            await self.connection.execute(
                _WRITE,
                self.at_us,
                self.active.rules.version,
                *_columns(self._entries, _ENTRY_COLUMNS),
                *_columns(self._decisions, _DECISION_COLUMNS),
                [row[0] in latest for row in self._decisions],
            )


def _columns(rows: list[tuple[object, ...]], count: int) -> list[tuple[object, ...]]:
    return list(zip(*rows, strict=True)) or [()] * count


class Turns:
    def __init__(self, database: Database, clock: Clock) -> None:
        self.database = database
        self._clock = clock
        self._queue = asyncio.Lock()  # this process's writers wait here, holding no connection
        self._active: Activation | None = None

    @contextlib.asynccontextmanager
    async def take(self) -> AsyncIterator[Turn]:
        async with self._queue, self.database.transaction() as connection:
            [head] = await connection.fetch(_BEGIN)
            if self._active is None or self._active.number != head["activation"]:
                [(body, after_decision)] = await connection.fetch(_ACTIVATION, head["activation"])
                self._active = Activation(head["activation"], decode_rules(body), after_decision)
            turn = Turn(connection, tuple(head), self._active, self._clock.now_us())
            yield turn
            await turn.store()
