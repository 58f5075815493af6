"""Holds all that a recovery has gathered in a temporary SQLite file, which is deleted when the process ends."""

import sqlite3
from collections.abc import Iterable, Iterator

import msgspec
from msgspec import Struct

from adapters.vocabulary import Notice
from gateway.payments.idempotency_records import IdempotencyRecord
from gateway.payments.recovery.traces import Trace
from gateway.payments.store.tables import KeyRow

PAGE_ITEMS = 500  # worked on at once, which fills a batch of commits

_TABLES = """
PRAGMA journal_mode = OFF;
CREATE TABLE payments (intent TEXT PRIMARY KEY) WITHOUT ROWID;
CREATE TABLE traces (intent TEXT, body BLOB);
CREATE INDEX traces_intent ON traces (intent);
CREATE TABLE key_records (body BLOB);
CREATE TABLE digests (body BLOB);
CREATE TABLE notices (provider TEXT, reference TEXT, handle TEXT, ref TEXT, body BLOB, waits INTEGER DEFAULT 1);
CREATE INDEX notices_reference ON notices (reference);
CREATE INDEX notices_handle ON notices (handle);
CREATE INDEX notices_ref ON notices (ref);
"""
_ABOUT = """
SELECT body FROM notices
WHERE provider = ?1 AND (reference = ?2 OR (reference IS NULL AND (handle IN (?3, ?4) OR ref = ?3))) ORDER BY rowid
"""
_PAYMENTS = f"SELECT intent FROM payments WHERE intent > ? ORDER BY intent LIMIT {PAGE_ITEMS}"
_NOTICES = f"SELECT rowid, body FROM notices WHERE waits AND rowid > ? ORDER BY rowid LIMIT {PAGE_ITEMS}"
_KEY_RECORDS = f"SELECT rowid, body FROM key_records WHERE rowid > ? ORDER BY rowid LIMIT {PAGE_ITEMS}"
_DIGESTS = f"SELECT rowid, body FROM digests WHERE rowid > ? ORDER BY rowid LIMIT {PAGE_ITEMS}"


class StoredNotice(Struct, frozen=True):
    notice: Notice
    provider: str
    hash: str  # of its callback
    received_ms: int
    was_applied: bool


_encode = msgspec.msgpack.Encoder().encode
_decode_trace = msgspec.msgpack.Decoder(Trace).decode
_decode_key = msgspec.msgpack.Decoder(KeyRow).decode
_decode_key_record = msgspec.msgpack.Decoder(tuple[KeyRow, IdempotencyRecord]).decode
_decode_notice = msgspec.msgpack.Decoder(StoredNotice).decode


class RecoveryScratch:
    def __init__(self) -> None:
        self._file = sqlite3.connect("")
        self._file.executescript(_TABLES)

    def close(self) -> None:
        self._file.close()

    def add_payment(self, intent_id: str) -> None:
        self._file.execute("INSERT OR IGNORE INTO payments VALUES (?)", (intent_id,))

    def add_trace(self, trace: Trace) -> None:
        """Add the most reliable store's traces first, since `merge` prefers the earlier of two."""
        self.add_payment(trace.intent)
        self._file.execute("INSERT INTO traces VALUES (?, ?)", (trace.intent, _encode(trace)))

    def add_key_record(self, key: KeyRow, key_record: IdempotencyRecord) -> None:
        self._file.execute("INSERT INTO key_records VALUES (?)", (_encode((key, key_record)),))

    def add_digest(self, digest: bytes, intent_id: str) -> None:
        self._file.execute("INSERT INTO digests VALUES (?)", (_encode(KeyRow(digest, b"", intent_id, "")),))

    def add_notice(self, stored: StoredNotice) -> None:
        notice = stored.notice
        names = notice.reference, notice.prepared, notice.result and notice.result.provider_ref
        self._file.execute("INSERT INTO notices VALUES (?, ?, ?, ?, ?, 1)", (stored.provider, *names, _encode(stored)))

    def payments(self) -> Iterator[list[str]]:
        """Pages of the intents that are not done yet, oldest first."""
        after = ""
        while ids := [intent_id for (intent_id,) in self._file.execute(_PAYMENTS, (after,))]:
            yield ids
            after = ids[-1]

    def payment_done(self, intent_id: str) -> None:
        self._file.execute("DELETE FROM payments WHERE intent = ?", (intent_id,))

    def traces(self, intent_id: str) -> list[Trace]:
        rows = self._file.execute("SELECT body FROM traces WHERE intent = ? ORDER BY rowid", (intent_id,))
        return [_decode_trace(body) for (body,) in rows]

    def notices_about(self, trace: Trace) -> list[Notice]:
        rows = self._file.execute(_ABOUT, (trace.provider, trace.id, trace.provider_ref, trace.prepared))
        return [_decode_notice(body).notice for (body,) in rows]

    def notices(self) -> Iterator[dict[int, StoredNotice]]:
        """Pages of the notices that are not done yet, by number, in order of arrival."""
        for page in self._pages(_NOTICES):
            yield {number: _decode_notice(body) for number, body in page}

    def notices_done(self, numbers: Iterable[int]) -> None:
        self._file.executemany("UPDATE notices SET waits = 0 WHERE rowid = ?", [(each,) for each in numbers])

    def key_records(self) -> Iterator[list[tuple[KeyRow, IdempotencyRecord]]]:
        for page in self._pages(_KEY_RECORDS):
            yield [_decode_key_record(body) for _, body in page]

    def digests(self) -> Iterator[list[KeyRow]]:
        for page in self._pages(_DIGESTS):
            yield [_decode_key(body) for _, body in page]

    def _pages(self, sql: str) -> Iterator[list[tuple[int, bytes]]]:
        after = 0
        while page := self._file.execute(sql, (after,)).fetchall():
            yield page
            after = page[-1][0]
