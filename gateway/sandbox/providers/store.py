"""The simulators' journal, in SQLite: operations, and the callbacks that are still to be delivered.

A commit reaches the operating system before anyone is answered, so it outlives `kill -9`. No reply waits for the
disk, since a checkpoint that did would stall every provider's replies under load.

An operation is a row of `entries`. A file may also have a table `operations`, whose records are JSON. Those are
read where they are, through the view `records`, and each moves to `entries` if it ever changes.
"""

import asyncio
import contextlib
import os
import sqlite3
from collections import Counter
from collections.abc import Callable, Iterator
from itertools import groupby
from operator import attrgetter
from pathlib import Path
from typing import Any, TypeVar

import msgspec
from msgspec import Struct, structs

from gateway.core.batcher import Batcher
from gateway.core.errors import Refusal, Unavailable
from gateway.core.settings import SettingsError
from gateway.sandbox.providers.operations import JOURNALLED, Moment, SimulatedOperation

T = TypeVar("T")

FILE_NAME = "providers.sqlite"
MAX_CALLBACKS = 200_000  # an unsent one is dropped once so many newer ones exist: about a minute at peak
FLUSH_S = 0.5  # left to itself the kernel writes half a minute's pages at once, and PostgreSQL's commits wait for them

_SCHEMA = """
PRAGMA journal_mode = WAL;
PRAGMA synchronous = OFF;
CREATE TABLE IF NOT EXISTS entries (
    seq INTEGER PRIMARY KEY,
    payment_intent TEXT NOT NULL,
    record BLOB NOT NULL,  -- an Operation, as a MessagePack array
    -- The rest repeats parts of the few records that wait for a buyer or for a time. In the others it is 0 or empty.
    visited INTEGER NOT NULL,
    id TEXT NOT NULL,
    due_ms INTEGER NOT NULL,
    expires_ms INTEGER NOT NULL
);
CREATE INDEX IF NOT EXISTS entries_of_intent ON entries (payment_intent);
CREATE INDEX IF NOT EXISTS entries_visited ON entries (id) WHERE visited;
CREATE INDEX IF NOT EXISTS entries_due ON entries (due_ms) WHERE due_ms > 0;
CREATE INDEX IF NOT EXISTS entries_expiring ON entries (expires_ms) WHERE expires_ms > 0;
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
_COLUMNS = "seq, payment_intent, record, visited, id, due_ms, expires_ms"
_ADD = "INSERT INTO entries VALUES (?, ?, ?, ?, ?, ?, ?)"
_SAVE = f"""{_ADD}
ON CONFLICT (seq) DO UPDATE SET record = excluded.record, due_ms = excluded.due_ms, expires_ms = excluded.expires_ms
"""
_DUE_INTENTS = """
SELECT payment_intent FROM records WHERE due_ms > 0 AND due_ms <= ?
UNION ALL SELECT payment_intent FROM records WHERE expires_ms > 0 AND expires_ms <= ? LIMIT ?
"""
_UNPAID = (
    "SELECT record, expires_ms FROM records WHERE expires_ms > 0 AND expires_ms > ? AND visited ORDER BY 2 DESC LIMIT ?"
)
_CALLBACK = "seq, payment_intent, provider, body, reversed, tries"
_JSON_OBJECT = ord("{")


class _JsonOperation(SimulatedOperation, frozen=True, array_like=False):
    pass


_encode = msgspec.msgpack.Encoder().encode
_decode_array = msgspec.msgpack.Decoder(SimulatedOperation).decode
_decode_json = msgspec.json.Decoder(_JsonOperation).decode


def _decode(record: bytes) -> SimulatedOperation:
    return (
        SimulatedOperation(*structs.astuple(_decode_json(record)))
        if record[0] == _JSON_OBJECT
        else _decode_array(record)
    )


class QueuedCallback(Struct, frozen=True):
    seq: int
    payment_intent: str
    provider: str
    body: bytes
    reversed: bool
    tries: int


class JournalTotal(Struct, frozen=True):
    provider: str
    operation: str
    currency: str
    approved: bool
    count: int
    amount: int


class JournalSummary(Struct, frozen=True):
    data: list[JournalTotal]
    double_charged_intents: int


def read_operations(directory: Path) -> Iterator[SimulatedOperation]:
    """All of them as of one moment, oldest first, for another process. The simulators do not wait for it."""
    if (path := directory / FILE_NAME).exists():
        yield from _scan(path, "seq")


def _scan(path: Path, order: str) -> Iterator[SimulatedOperation]:
    with contextlib.closing(sqlite3.connect(path, isolation_level=None)) as db:
        _prepare(db)
        for record, _ in db.execute(f"SELECT record, {order} FROM records ORDER BY 2"):
            yield _decode(record)


def _prepare(db: sqlite3.Connection) -> list[str]:
    """Makes what the file lacks, and the view `records`. Returns the tables under the view."""
    db.executescript(_SCHEMA)
    tables = [name for (name,) in db.execute("SELECT name FROM sqlite_schema WHERE name IN ('entries', 'operations')")]
    db.execute("CREATE TEMP VIEW records AS " + " UNION ALL ".join(f"SELECT {_COLUMNS} FROM {t}" for t in tables))
    return tables


class JournalStore:
    """Read at any time, and write only within `commit`. It runs on the event loop: a thread would cost more."""

    def __init__(self, directory: Path) -> None:
        self._path = directory / FILE_NAME
        try:
            directory.mkdir(parents=True, exist_ok=True)
            self._db = sqlite3.connect(self._path, isolation_level=None)
            ends = {t: self._db.execute(f"SELECT max(seq) FROM {t}").fetchone()[0] or 0 for t in _prepare(self._db)}
            self._file = os.open(self._path, os.O_RDONLY)
        except (OSError, sqlite3.DatabaseError) as error:
            advice = "Check the [sandbox] directory or, if the file is damaged, remove it to start an empty journal."
            raise SettingsError(f"Cannot keep the journal in {self._path}: {error}. {advice}") from None
        self._execute = self._db.cursor().execute  # for statements whose rows are all read at once
        self._last_seq = max(ends.values())
        self._last_json_seq = ends.get("operations", 0)
        self._seqs: dict[str, int] = {}  # of the operations that this transaction has read or added
        self._flushed_changes = 0
        self._batcher = Batcher[Callable[[], Any], Any](self._run, item_faults=(Refusal,))

    async def close(self) -> None:
        await self._batcher.drain()
        self._db.close()
        os.close(self._file)  # last, because closing any descriptor of a file gives up SQLite's locks on it

    async def flush(self) -> None:
        """Sends the file's new pages to the disk. The write-ahead log is left, being small and soon overwritten."""
        if self._flushed_changes != self._db.total_changes:
            self._flushed_changes = self._db.total_changes
            try:
                await asyncio.to_thread(os.fsync, self._file)
            except OSError as error:
                raise Unavailable(f"the sandbox's journal: {error}") from error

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
        finally:
            self._seqs.clear()

    def history(self, payment_intent: str) -> dict[str, SimulatedOperation]:
        """Call it within `commit`, and before saving a change to any of these."""
        history = {}
        rows = self._execute("SELECT seq, record FROM records WHERE payment_intent = ?", (payment_intent,))
        for seq, record in sorted(rows):
            operation = _decode(record)
            history[operation.id], self._seqs[operation.id] = operation, seq
        return history

    def save(self, operation: SimulatedOperation) -> None:
        sql, seq = _SAVE, self._seqs.get(operation.id)
        if seq is None:
            sql = _ADD
            seq = self._seqs[operation.id] = self._last_seq = self._last_seq + 1
        elif seq <= self._last_json_seq:
            self._execute("DELETE FROM operations WHERE seq = ?", (seq,))
        # sqlite3 binds None, bool and bytes several times more slowly than these types.
        record = bytearray(_encode(operation))
        visited, visited_id = (1, operation.id) if operation.visit else (0, "")
        due_ms, expires_ms = operation.due_ms or 0, operation.expires_ms or 0
        self._execute(sql, (seq, operation.payment_intent, record, visited, visited_id, due_ms, expires_ms))

    def find_buyer_attempt(self, attempt_id: str) -> SimulatedOperation | None:
        rows = self._execute("SELECT record FROM records WHERE visited AND id = ?", (attempt_id,)).fetchall()
        return _decode(rows[0][0]) if rows else None

    def unpaid_links(self, now: Moment, limit: int) -> list[SimulatedOperation]:
        return [_decode(record) for record, _ in self._execute(_UNPAID, (now.business_ms, limit))]

    def due_intents(self, now: Moment, limit: int) -> list[str]:
        return [intent for (intent,) in self._execute(_DUE_INTENTS, (now.real_ms, now.business_ms, limit))]

    def journal(self, page_size: int) -> Iterator[list[SimulatedOperation]]:
        """The entries that exist now, oldest first, a page at a time."""
        last, sql = self._last_seq, "SELECT record, seq FROM records WHERE seq > ? AND seq <= ? ORDER BY seq"
        for after in range(0, last, page_size):
            operations = [_decode(record) for record, _ in self._execute(sql, (after, min(after + page_size, last)))]
            if page := [operation for operation in operations if operation.step in JOURNALLED]:
                yield page

    def summary(self) -> JournalSummary:
        """Reads every row, on a connection of its own so that a thread can call it."""
        counts, amounts = Counter[tuple[str, str, str, bool]](), Counter[tuple[str, str, str, bool]]()
        doubled = 0
        for _, history in groupby(_scan(self._path, "payment_intent"), attrgetter("payment_intent")):
            live = 0
            for operation in history:
                if operation.step in JOURNALLED:
                    kind = operation.provider, operation.step, operation.currency, operation.status == "approved"
                    counts[kind] += 1
                    amounts[kind] += operation.amount
                    live += operation.live
            doubled += live > 1
        return JournalSummary([JournalTotal(*kind, counts[kind], amounts[kind]) for kind in sorted(counts)], doubled)

    def enqueue(
        self, operation: SimulatedOperation, body: bytes, due_ms: int | None, *, reverse: bool
    ) -> QueuedCallback:
        intent = operation.payment_intent
        if reverse:  # those that it is to overtake wait for it
            self._db.execute("UPDATE callbacks SET due_ms = ? WHERE payment_intent = ? AND reversed", (due_ms, intent))
        sql = f"INSERT INTO callbacks VALUES (NULL, ?, ?, ?, ?, 0, ?) RETURNING {_CALLBACK}"
        [row] = self._db.execute(sql, (intent, operation.provider, body, reverse, due_ms))
        callback = QueuedCallback(*row)
        self._db.execute("DELETE FROM callbacks WHERE seq <= ?", (callback.seq - MAX_CALLBACKS,))
        return callback

    def due_callbacks(self, real_ms: int, limit: int) -> list[QueuedCallback]:
        sql = f"SELECT {_CALLBACK} FROM callbacks WHERE due_ms <= ? ORDER BY due_ms LIMIT ?"
        return [QueuedCallback(*row) for row in self._db.execute(sql, (real_ms, limit))]

    def release_held(self, payment_intent: str, due_ms: int) -> list[QueuedCallback]:
        sql = f"UPDATE callbacks SET due_ms = ? WHERE payment_intent = ? AND due_ms IS NULL RETURNING {_CALLBACK}"
        return [QueuedCallback(*row) for row in sorted(self._db.execute(sql, (due_ms, payment_intent)))]

    def postpone(self, callback: QueuedCallback, due_ms: int) -> None:
        self._db.execute("UPDATE callbacks SET due_ms = ?, tries = tries + 1 WHERE seq = ?", (due_ms, callback.seq))

    def delete_callback(self, callback: QueuedCallback) -> None:
        self._db.execute("DELETE FROM callbacks WHERE seq = ?", (callback.seq,))
