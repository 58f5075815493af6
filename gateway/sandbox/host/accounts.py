"""The simulated host's accounts, and its checkpoint in the collections feed, in SQLite."""

import sqlite3
from pathlib import Path
from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Struct

from gateway.core.clock import iso

FILE_NAME = "host.sqlite"

_SCHEMA = """
PRAGMA journal_mode = WAL;
PRAGMA synchronous = OFF;
CREATE TABLE IF NOT EXISTS accounts (id TEXT PRIMARY KEY, account BLOB NOT NULL);
CREATE TABLE IF NOT EXISTS feed (singleton INTEGER PRIMARY KEY, cursor TEXT NOT NULL);
"""


class HostAccount(Struct, frozen=True, rename="camel", forbid_unknown_fields=True):
    pursuable_minor: Annotated[int, Meta(ge=0, le=100_000_000_000)]
    months_in_arrears: Annotated[int, Meta(ge=0, le=600)]
    status: Literal["Active", "Complaint", "Fraud", "Dispute"] = "Active"
    host_seq: Annotated[int, Meta(ge=1, le=2**62)] | None = None  # left out, it counts the changes of state
    publishes: bool = True  # whether a change is sent to collections
    answers: Literal["at_once", "later", "never", "invalid"] = "at_once"  # a pull
    confirms: bool = True  # whether it confirms that it has applied a payment's outcome


def with_host_seq(before: HostAccount | None, given: HostAccount) -> HostAccount:
    """One hostSeq stands for one state, so the number rises just when the state changes."""
    if given.host_seq is not None:
        return given
    seq = 1 if before is None else (before.host_seq or 0) + (_state(before) != _state(given))
    return msgspec.structs.replace(given, host_seq=seq)


def snapshot(account_id: str, account: HostAccount, now_ms: int, request_id: str | None = None) -> dict[str, object]:
    head = {"schemaVersion": "2.0", "accountId": account_id, "hostSeq": account.host_seq, "observedAt": iso(now_ms)}
    return {**head, **_state(account), "reconciliationRequestId": request_id}


def _state(account: HostAccount) -> dict[str, object]:
    figures = {"pursuableMinor": account.pursuable_minor, "monthsInArrears": account.months_in_arrears}
    return {"currency": "GBP", **figures, "status": account.status}


class HostAccountStore:
    def __init__(self, directory: Path) -> None:
        directory.mkdir(0o700, parents=True, exist_ok=True)
        self._database = sqlite3.connect(directory / FILE_NAME, isolation_level=None)
        self._database.executescript(_SCHEMA)

    def close(self) -> None:
        self._database.close()

    def get(self, account_id: str | None) -> HostAccount | None:
        row = self._database.execute("SELECT account FROM accounts WHERE id = ?", (account_id,)).fetchone()
        return None if row is None else msgspec.json.decode(row[0], type=HostAccount)

    def put(self, account_id: str, account: HostAccount) -> None:
        self._database.execute("REPLACE INTO accounts VALUES (?, ?)", (account_id, msgspec.json.encode(account)))

    def is_empty(self) -> bool:
        return self._database.execute("SELECT 1 FROM accounts").fetchone() is None

    def cursor(self) -> str:
        return str(self._database.execute("SELECT coalesce(max(cursor), '') FROM feed").fetchone()[0])

    def move_cursor(self, cursor: str) -> None:
        self._database.execute("REPLACE INTO feed VALUES (1, ?)", (cursor,))
