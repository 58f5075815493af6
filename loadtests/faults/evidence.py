"""What each party says happened, kept side by side in a scratch database so that memory stays level."""

import sqlite3
import sys
from collections import defaultdict
from pathlib import Path

from msgspec import Struct

BATCH_ROWS = 5_000
MAX_EXAMPLES = 5  # of each rule that is broken; all are counted

_SCHEMA = """
PRAGMA journal_mode = OFF;
PRAGMA synchronous = OFF;
PRAGMA cache_size = -64000;
-- The client's own: every intent, refund and declined charge that an answer showed. `amount` is the money moved.
CREATE TABLE told (id, status, amount INTEGER);
-- And each intent of which it was told that it is missing, or that an answer about it is lost.
CREATE TABLE refused (intent, code);
-- The operators' own: all that `restores recover` listed, and the business times between which a store was closed.
CREATE TABLE named (id, intent, outcome);
CREATE TABLE closed (store, since_ms INTEGER, until_ms INTEGER);
-- The bank's own: every transfer that it was told to make.
CREATE TABLE transfers (key, currency, amount INTEGER);
-- The webhook endpoint's own: every event that it accepted.
CREATE TABLE received (id, object, seq INTEGER, status, intent);
-- The providers' own.
CREATE TABLE journal (provider, operation, intent, reference, currency, amount INTEGER, approved INTEGER,
                      live INTEGER, captured INTEGER, dispute, disputed INTEGER, stage INTEGER, deducted,
                      rejected INTEGER);
-- When each of those operations was begun, and on which shard, as its reference tells.
CREATE TABLE begun (reference, store, at_ms INTEGER);
-- The gateway's, at the end: its lists of intents and refunds, its events, and the captures in its ledger.
CREATE TABLE listed (id, status, amount INTEGER);
CREATE TABLE payouts (id, key, merchant, currency, amount INTEGER);
CREATE TABLE seq_floors (seq INTEGER);
CREATE TABLE stored_events (id);
CREATE TABLE posted (intent, amount INTEGER);
"""
_INDEXES = """
CREATE INDEX told_id ON told (id);
CREATE INDEX received_id ON received (id);
CREATE INDEX received_object ON received (object, seq);
CREATE INDEX journal_intent ON journal (intent);
CREATE INDEX journal_reference ON journal (reference);
CREATE INDEX listed_id ON listed (id);
"""


class Violation(Struct):
    rule: str
    count: int = 0
    examples: list[str] = []


class Evidence:
    def __init__(self, path: Path | str) -> None:
        self.db = sqlite3.connect(path, isolation_level=None)
        self.db.executescript(_SCHEMA)
        self.broken: dict[str, dict[str, Violation]] = defaultdict(dict)  # by requirement, and then by rule
        self._waiting: dict[str, list[tuple[object, ...]]] = defaultdict(list)

    def add(self, table: str, *row: object) -> None:
        (rows := self._waiting[table]).append(row)
        if len(rows) >= BATCH_ROWS:
            self._write(table)

    def complete(self) -> None:
        for table in self._waiting:
            self._write(table)
        self.db.executescript(_INDEXES)

    def _write(self, table: str) -> None:
        if rows := self._waiting[table]:
            self.db.execute("BEGIN")
            self.db.executemany(f"INSERT INTO {table} VALUES ({', '.join('?' * len(rows[0]))})", rows)
            self.db.execute("COMMIT")
            rows.clear()

    def require(self, *requirements: str) -> None:
        """So that they are reported even if nothing breaks them."""
        for requirement in requirements:
            self.broken.setdefault(requirement, {})

    def find(self, requirement: str, rule: str, example: object) -> None:
        broken = self.broken[requirement].setdefault(rule, Violation(rule))
        broken.count += 1
        if broken.count == 1:  # at once, since the report of a long run may be an hour away
            print(f"Broken: {rule}: {example}", file=sys.stderr)
        if len(broken.examples) < MAX_EXAMPLES:
            broken.examples.append(str(example))
