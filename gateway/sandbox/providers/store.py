"""The simulators' record, in SQLite: operations, and the callbacks that are still owed.

A commit reaches the operating system before anyone is answered, so it outlives `kill -9`. Nothing waits for the
disk, since a checkpoint that did would stall every provider's replies under load.
"""

import asyncio
import contextlib
import sqlite3
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeVar

import msgspec
from msgspec import Struct

from gateway.core.batcher import Batcher
from gateway.core.errors import Refusal, Unavailable
from gateway.core.settings import SettingsError
from gateway.sandbox.providers.operations import JOURNALLED, Moment, Operation

T = TypeVar("T")

FILE_NAME = "providers.sqlite"
MAX_CALLBACKS = 200_000  # an unsent one is dropped once so many newer ones exist: about a minute at peak

_SCHEMA = """
PRAGMA journal_mode = WAL;
PRAGMA synchronous = OFF;
CREATE TABLE IF NOT EXISTS operations (
    seq INTEGER PRIMARY KEY,
    payment_intent TEXT NOT NULL,
    id TEXT NOT NULL,
    record BLOB NOT NULL,
    -- The rest repeats parts of the record, for the summary and the indexes. A time of 0 is none.
    provider TEXT NOT NULL,
    step TEXT NOT NULL,
    currency TEXT NOT NULL,
    amount INTEGER NOT NULL,
    visited INTEGER NOT NULL,
    approved INTEGER NOT NULL,
    live INTEGER NOT NULL,
    due_ms INTEGER NOT NULL,
    expires_ms INTEGER NOT NULL,
    UNIQUE (payment_intent, id)
);
CREATE INDEX IF NOT EXISTS operations_visited ON operations (id) WHERE visited;
CREATE INDEX IF NOT EXISTS operations_due ON operations (due_ms) WHERE due_ms > 0;
CREATE INDEX IF NOT EXISTS operations_expiring ON operations (expires_ms) WHERE expires_ms > 0;
CREATE TABLE IF NOT EXISTS callbacks (
    seq INTEGER PRIMARY KEY AUTOINCREMENT,
    payment_intent TEXT NOT NULL,
    provider TEXT NOT NULL,
    body BLOB NOT NULL,
    reversed INTEGER NOT NULL,
    tries INTEGER NOT NULL DEFAULT 0,
    due_ms INTEGER  -- real time; NULL while it is held
);
CREATE INDEX IF NOT EXISTS callbacks_due ON callbacks (due_ms);
CREATE INDEX IF NOT EXISTS callbacks_of_intent ON callbacks (payment_intent);
"""
_SAVE = """
INSERT INTO operations VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)
ON CONFLICT (payment_intent, id) DO UPDATE SET record = excluded.record, approved = excluded.approved,
    live = excluded.live, due_ms = excluded.due_ms, expires_ms = excluded.expires_ms
"""
_RIPE = """
SELECT payment_intent FROM operations WHERE due_ms > 0 AND due_ms <= ?
UNION ALL SELECT payment_intent FROM operations WHERE expires_ms > 0 AND expires_ms <= ? LIMIT ?
"""
_IN_JOURNAL = f"step IN ({', '.join(repr(step.value) for step in sorted(JOURNALLED))})"
_TOTALS = f"""
SELECT provider, step, currency, approved, count(*), sum(amount) FROM operations
WHERE {_IN_JOURNAL} GROUP BY 1, 2, 3, 4 ORDER BY 1, 2, 3, 4
"""
_DOUBLED = "SELECT count(*) FROM (SELECT 1 FROM operations WHERE live GROUP BY payment_intent HAVING count(*) > 1)"
_CALLBACK = "seq, payment_intent, provider, body, reversed, tries"

_encode = msgspec.json.Encoder().encode
_decode = msgspec.json.Decoder(Operation).decode


class Callback(Struct, frozen=True):
    seq: int
    payment_intent: str
    provider: str
    body: bytes
    reversed: bool
    tries: int


class Total(Struct, frozen=True):
    provider: str
    operation: str
    currency: str
    approved: bool
    count: int
    amount: int


class Summary(Struct, frozen=True):
    data: list[Total]
    double_charged_intents: int


def read_operations(directory: Path) -> Iterator[Operation]:
    """All of them as of one moment, oldest first, for another process. The simulators do not wait for it."""
    if (path := directory / FILE_NAME).exists():
        with contextlib.closing(sqlite3.connect(path)) as db:
            yield from (_decode(record) for (record,) in db.execute("SELECT record FROM operations ORDER BY seq"))


class Store:
    """Read at any time, and write only within `commit`. It runs on the event loop: a thread would cost more."""

    def __init__(self, directory: Path) -> None:
        self._path = directory / FILE_NAME
        try:
            directory.mkdir(parents=True, exist_ok=True)
            self._db = sqlite3.connect(self._path, isolation_level=None)
            self._db.executescript(_SCHEMA)
        except (OSError, sqlite3.DatabaseError) as error:
            advice = "Check the [sandbox] directory or, if the file is damaged, remove it to start an empty journal."
            raise SettingsError(f"Cannot keep the journal in {self._path}: {error}. {advice}") from None
        self._batcher = Batcher[Callable[[], Any], Any](self._run, item_faults=(Refusal,))

    async def close(self) -> None:
        await self._batcher.drain()
        self._db.close()

    def commit(self, work: Callable[[], T]) -> asyncio.Future[T]:
        """Runs `work` in a shared transaction. It may be rolled back and run again, so it must change nothing else."""
        return self._batcher.submit(work)

    async def _run(self, batch: list[Callable[[], Any]]) -> list[Any]:
        try:
            with self._db:
                self._db.execute("BEGIN IMMEDIATE")
                return [work() for work in batch]
        except sqlite3.OperationalError as error:
            raise Unavailable(f"the sandbox's journal: {error}") from error

    def history(self, payment_intent: str) -> dict[str, Operation]:
        rows = self._db.execute("SELECT seq, record FROM operations WHERE payment_intent = ?", (payment_intent,))
        return {operation.id: operation for operation in (_decode(record) for _, record in sorted(rows))}

    def save(self, operation: Operation) -> None:
        # Plain str and int only: sqlite3 binds None, bool and enums several times more slowly.
        row = (
            operation.payment_intent,
            operation.id,
            _encode(operation),
            operation.provider,
            str(operation.step),
            operation.currency,
            operation.amount,
            int(operation.visit is not None),
            int(operation.status == "approved"),
            int(operation.live),
            operation.due_ms or 0,
            operation.expires_ms or 0,
        )
        self._db.execute(_SAVE, row)

    def visited(self, attempt_id: str) -> Operation | None:
        row = self._db.execute("SELECT record FROM operations WHERE visited AND id = ?", (attempt_id,)).fetchone()
        return _decode(row[0]) if row else None

    def unpaid_links(self, now: Moment, limit: int) -> list[Operation]:
        sql = "SELECT record FROM operations WHERE expires_ms > 0 AND expires_ms > ? ORDER BY expires_ms DESC LIMIT ?"
        return [_decode(record) for (record,) in self._db.execute(sql, (now.business_ms, limit))]

    def ripe_intents(self, now: Moment, limit: int) -> list[str]:
        return [intent for (intent,) in self._db.execute(_RIPE, (now.real_ms, now.business_ms, limit))]

    def journal(self, page_size: int) -> Iterator[list[Operation]]:
        """The entries that exist now, oldest first, a page at a time."""
        [(last,)] = self._db.execute("SELECT coalesce(max(seq), 0) FROM operations")
        sql = f"SELECT record FROM operations WHERE seq > ? AND seq <= ? AND {_IN_JOURNAL} ORDER BY seq"
        for after in range(0, last, page_size):
            if page := [_decode(record) for (record,) in self._db.execute(sql, (after, min(after + page_size, last)))]:
                yield page

    def summary(self) -> Summary:
        """Reads every row, on a connection of its own so that a thread can call it."""
        with contextlib.closing(sqlite3.connect(self._path, isolation_level=None)) as db:
            db.execute("BEGIN")
            totals = [Total(*row[:3], bool(row[3]), *row[4:]) for row in db.execute(_TOTALS)]  # type: ignore[call-arg]
            return Summary(totals, db.execute(_DOUBLED).fetchone()[0])

    def owe(self, operation: Operation, body: bytes, due_ms: int | None, *, reverse: bool) -> Callback:
        intent = operation.payment_intent
        if reverse:  # those that it is to overtake wait for it
            self._db.execute("UPDATE callbacks SET due_ms = ? WHERE payment_intent = ? AND reversed", (due_ms, intent))
        sql = f"INSERT INTO callbacks VALUES (NULL, ?, ?, ?, ?, 0, ?) RETURNING {_CALLBACK}"
        [row] = self._db.execute(sql, (intent, operation.provider, body, reverse, due_ms))
        callback = Callback(*row)
        self._db.execute("DELETE FROM callbacks WHERE seq <= ?", (callback.seq - MAX_CALLBACKS,))
        return callback

    def due_callbacks(self, real_ms: int, limit: int) -> list[Callback]:
        sql = f"SELECT {_CALLBACK} FROM callbacks WHERE due_ms <= ? ORDER BY due_ms LIMIT ?"
        return [Callback(*row) for row in self._db.execute(sql, (real_ms, limit))]

    def unhold(self, payment_intent: str, due_ms: int) -> list[Callback]:
        sql = f"UPDATE callbacks SET due_ms = ? WHERE payment_intent = ? AND due_ms IS NULL RETURNING {_CALLBACK}"
        return [Callback(*row) for row in sorted(self._db.execute(sql, (due_ms, payment_intent)))]

    def postpone(self, callback: Callback, due_ms: int) -> None:
        self._db.execute("UPDATE callbacks SET due_ms = ?, tries = tries + 1 WHERE seq = ?", (due_ms, callback.seq))

    def forget(self, callback: Callback) -> None:
        self._db.execute("DELETE FROM callbacks WHERE seq = ?", (callback.seq,))
