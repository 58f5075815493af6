"""A replay's memory of the whole ledger, in a temporary SQLite file, since it may be too large for RAM."""

import sqlite3
from collections.abc import Iterable, Iterator
from itertools import groupby


class ReplayScratch:
    def __init__(self) -> None:
        self._file = sqlite3.connect("")
        self._file.executescript(
            """PRAGMA journal_mode = OFF;
               CREATE TABLE events (id TEXT PRIMARY KEY) WITHOUT ROWID;
               CREATE TABLE lost (id TEXT PRIMARY KEY) WITHOUT ROWID;
               CREATE TABLE journalled (log TEXT, first INTEGER, last INTEGER,
                                        PRIMARY KEY (log, first, last)) WITHOUT ROWID"""
        )

    def close(self) -> None:
        self._file.close()

    def add_event(self, event_id: str) -> bool:
        """Remembers the event id. Returns True only the first time."""
        return self._file.execute("INSERT OR IGNORE INTO events VALUES (?)", (event_id,)).rowcount == 1

    def note_lost(self, event_id: str) -> None:
        """Remembers a posted fact whose record a restore lost. A later record may report it again."""
        self._file.execute("INSERT OR IGNORE INTO lost VALUES (?)", (event_id,))

    def take_lost(self, event_id: str) -> bool:
        return self._file.execute("DELETE FROM lost WHERE id = ?", (event_id,)).rowcount == 1

    def take_all_lost(self) -> Iterator[str]:
        yield from (event_id for (event_id,) in self._file.execute("SELECT id FROM lost ORDER BY id"))
        self._file.execute("DELETE FROM lost")

    def note_journalled(self, log: str, positions: Iterable[int]) -> None:
        for _, unbroken in groupby(enumerate(sorted(positions)), lambda pair: pair[1] - pair[0]):
            span = [position for _, position in unbroken]
            self._file.execute("INSERT OR IGNORE INTO journalled VALUES (?, ?, ?)", (log, span[0], span[-1]))

    def gaps(self, log: str, end: int) -> Iterator[tuple[int, int]]:
        """The first and last position of each range, up to `end`, that no run of the journal includes."""
        reached = 0
        sql = "SELECT first, last FROM journalled WHERE log = ? AND first <= ? ORDER BY first"
        for first, last in self._file.execute(sql, (log, end)):
            if first > reached + 1:
                yield reached + 1, first - 1
            reached = max(reached, last)
        if reached < end:
            yield reached + 1, end
