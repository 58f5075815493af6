"""The simulated bank's own books, in SQLite. Opening them takes an exclusive lock, for one transaction."""

import contextlib
import sqlite3
from collections.abc import Iterator
from pathlib import Path

import msgspec
from msgspec import Struct

from gateway.core.errors import Refusal, Unavailable
from gateway.core.settings import Settings, required

FILE_NAME = "bank.sqlite"
LOCK_WAIT_S = 30  # for another process that is writing a large statement

CREDIT_TRANSFER = "PMNT/RCDT/DMCT"
DEBIT_TRANSFER = "PMNT/ICDT/DMCT"

_SCHEMA = """
CREATE TABLE IF NOT EXISTS bookings (
    number INTEGER PRIMARY KEY,
    token TEXT UNIQUE,
    due INTEGER NOT NULL,  -- the first statement that may show it
    statement INTEGER,
    body BLOB NOT NULL
);
CREATE TABLE IF NOT EXISTS statements (number INTEGER PRIMARY KEY, until_ms INTEGER NOT NULL);
CREATE TABLE IF NOT EXISTS files_read (name TEXT PRIMARY KEY);
"""


class Booking(Struct, frozen=True):
    account: str
    currency: str
    amount: int  # money in is positive
    at_ms: int
    code: str  # ISO 20022's domain, family and sub-family
    end_to_end: str = ""
    text: str = ""
    party: str = ""
    return_code: str = ""


class StatementPeriod(Struct, frozen=True):
    """What one statement covers."""

    number: int
    since_ms: int
    until_ms: int
    earlier: list[Booking]
    bookings: dict[int, Booking]  # by number


class BankStore:
    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db

    def book(self, booking: Booking, token: str | None = None, *, statements_later: int = 0) -> None:
        self._db.execute(
            "INSERT OR IGNORE INTO bookings SELECT NULL, ?, count(*) + 1 + ?, NULL, ? FROM statements",
            (token, statements_later, msgspec.json.encode(booking)),
        )

    def mark_file_read(self, name: str) -> bool:
        """False if it has been read before."""
        return bool(self._db.execute("INSERT OR IGNORE INTO files_read VALUES (?)", (name,)).rowcount)

    def close_period(self, now_ms: int, *, from_opening: bool) -> StatementPeriod:
        """Ends a statement's period, and puts in it all that is due."""
        ends = [until_ms for (until_ms,) in self._db.execute("SELECT until_ms FROM statements ORDER BY number")]
        number, until_ms = len(ends) + 1, max([now_ms, *(end + 1 for end in ends[-1:])])
        self._db.execute("INSERT INTO statements VALUES (?, ?)", (number, until_ms))
        self._db.execute("UPDATE bookings SET statement = ?1 WHERE statement IS NULL AND due <= ?1", (number,))
        earlier, bookings = [], {}
        rows = self._db.execute("SELECT number, statement, body FROM bookings WHERE statement > 0 ORDER BY 2, 1")
        for key, statement, body in rows:
            booking = msgspec.json.decode(body, type=Booking)
            if statement < number and not from_opening:
                earlier.append(booking)
                continue
            # One that was held back for a later statement is booked when that statement's period begins.
            began_ms = ends[statement - 2] if statement > 1 else 0
            bookings[key] = msgspec.structs.replace(booking, at_ms=max(booking.at_ms, began_ms))
        first_ms = min([until_ms, *ends[:1], *(each.at_ms for each in bookings.values())])
        return StatementPeriod(number, ends[-1] if ends and not from_opening else first_ms, until_ms, earlier, bookings)


def bank_folder(settings: Settings) -> Path:
    if settings.mode != "sandbox":
        raise Refusal(None, "The simulated bank exists only in sandbox mode.")
    return Path(required(settings.sandbox, "sandbox").directory) / "bank"


@contextlib.contextmanager
def open_bank_store(settings: Settings) -> Iterator[BankStore]:
    path = bank_folder(settings) / FILE_NAME
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        with contextlib.closing(sqlite3.connect(path, timeout=LOCK_WAIT_S, isolation_level=None)) as db:
            db.executescript(f"BEGIN IMMEDIATE; {_SCHEMA}")
            with db:
                yield BankStore(db)
    except sqlite3.DatabaseError as error:
        raise Unavailable(f"Cannot use the simulated bank's record in {path}: {error}.") from error


def client_account(settings: Settings, currency: str) -> str:
    if (account := required(settings.bank, "bank").client_accounts.get(currency)) is None:
        raise Refusal(None, f"There is no client account for {currency!r}. Give a currency's code, as in usd.")
    return account


def pay_in(settings: Settings, payer: str, reference: str, amount: int, currency: str, at_ms: int) -> None:
    """A provider's deposit, or its debit if the amount is negative. Calling again with that reference adds nothing."""
    if amount:
        code = CREDIT_TRANSFER if amount > 0 else "PMNT/RDDT/PMDD"
        booking = Booking(client_account(settings, currency), currency, amount, at_ms, code, "", reference, payer)
        with open_bank_store(settings) as store:
            store.book(booking, f"{payer} {currency} {reference}")
