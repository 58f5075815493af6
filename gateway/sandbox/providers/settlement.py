"""Settles at the simulated providers: each closes a batch, pays the simulated bank, and writes its settlement file.

A batch is committed first, and marked as delivered last. Paying and writing can be repeated, so after a crash the
next run does both again, and its file holds that batch as well as the new one.
"""

import contextlib
import fcntl
import os
import sqlite3
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import msgspec
from msgspec import Struct

from adapters.sandbox import PROVIDERS
from adapters.sandbox.settlement import write_settlement
from adapters.settlement import Deposit, Line, LineType, Window
from adapters.vocabulary import Step
from gateway.core.clock import Clock, iso
from gateway.core.errors import Refusal, Unavailable
from gateway.core.settings import Settings, required
from gateway.sandbox.bank.store import pay_in
from gateway.sandbox.providers.operations import SimulatedOperation
from gateway.sandbox.providers.rules import EVIDENCE_WINDOW_S
from gateway.sandbox.providers.store import read_operations

FILE_NAME = "settlements.sqlite"
# In hundredths of a percent, rounded down. Together they stay under a sandbox merchant's fee.
PAYMENT_COSTS = {"sandbox_card": 120, "sandbox_upi": 30}
CHARGEBACK_COST = 50

_SCHEMA = """
CREATE TABLE IF NOT EXISTS batches (
    id TEXT PRIMARY KEY,
    provider TEXT NOT NULL,
    from_ms INTEGER NOT NULL,
    through_ms INTEGER NOT NULL,
    delivered INTEGER NOT NULL DEFAULT 0
);
CREATE TABLE IF NOT EXISTS lines (
    batch TEXT NOT NULL,
    type TEXT NOT NULL,
    provider_ref TEXT NOT NULL,
    body BLOB NOT NULL,
    UNIQUE (type, provider_ref)
);
CREATE INDEX IF NOT EXISTS lines_of_batch ON lines (batch);
"""

_encode = msgspec.json.Encoder().encode
_decode = msgspec.json.Decoder(Line).decode


class SettlementFile(Struct, frozen=True):
    provider: str
    file: str
    batches: list[str]
    lines: int  # without the payout rows
    deposits: list[Deposit]


def settle(settings: Settings, clock: Clock, out: Path, *, again: bool = False) -> list[SettlementFile]:
    """With `again`, each file also repeats all of its provider's earlier batches."""
    if settings.mode != "sandbox":
        raise Refusal(None, "The simulated providers exist only in sandbox mode.")
    directory = Path(required(settings.sandbox, "sandbox").directory)
    out.mkdir(parents=True, exist_ok=True)
    with _open_locked(directory) as db:
        with db:
            _close_batches(db, directory, clock.now_ms())
        written = [_deliver(db, settings, provider, out, again) for provider in PROVIDERS]
        with db:
            db.execute("UPDATE batches SET delivered = 1")
    return written


@contextlib.contextmanager
def _open_locked(directory: Path) -> Iterator[sqlite3.Connection]:
    directory.mkdir(parents=True, exist_ok=True)
    with (directory / "settlements.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        try:
            with contextlib.closing(sqlite3.connect(directory / FILE_NAME)) as db:
                db.executescript(_SCHEMA)
                yield db
        except sqlite3.DatabaseError as error:
            raise Unavailable(f"Cannot use the simulators' records in {directory}: {error}.") from error


def _close_batches(db: sqlite3.Connection, directory: Path, now_ms: int) -> None:
    [(from_ms, count)] = db.execute("SELECT coalesce(max(through_ms), 0), count(*) FROM batches")
    now_ms = max(now_ms, from_ms)
    serial = f"{iso(now_ms)[:10].replace('-', '')}-{count // len(PROVIDERS) + 1:04}"
    batches = {provider: f"{provider}-{serial}" for provider in PROVIDERS}
    for provider, batch in batches.items():
        db.execute("INSERT INTO batches VALUES (?, ?, ?, ?, 0)", (batch, provider, from_ms, now_ms))

    def was_settled(kind: LineType, ref: str) -> bool:
        return bool(db.execute("SELECT 1 FROM lines WHERE type = ? AND provider_ref = ?", (kind, ref)).fetchone())

    def add(line: Line, repeats: int = 0) -> bool:
        row = line.batch, line.type, line.provider_ref + "+" * repeats, _encode(line)
        return bool(db.execute("INSERT OR IGNORE INTO lines VALUES (?, ?, ?, ?)", row).rowcount)

    owed = Counter[tuple[str, str]]()
    for operation in read_operations(directory):
        types: list[LineType] = []
        for line in _settlement_lines(operation, batches[operation.provider], now_ms, was_settled):
            if add(line, types.count(line.type)):
                owed[line.batch, line.currency] += line.net
            types.append(line.type)
    for (batch, currency), amount in sorted(owed.items()):
        reference = f"{batch.replace('_', '')}-{currency}".upper()  # in the characters that banks pass on
        add(Line(0, batch, LineType.PAYOUT, reference, "", currency, -amount, 0, -amount, now_ms))


def _deliver(db: sqlite3.Connection, settings: Settings, provider: str, out: Path, again: bool) -> SettlementFile:
    sql = "SELECT id, from_ms, through_ms FROM batches WHERE provider = ? AND (? OR NOT delivered) ORDER BY rowid"
    windows = {batch: Window(from_ms, through_ms) for batch, from_ms, through_ms in db.execute(sql, (provider, again))}
    deposits, count = list[Deposit](), 0

    def lines() -> Iterator[Line]:
        nonlocal count
        for batch in windows:
            for (body,) in db.execute("SELECT body FROM lines WHERE batch = ? ORDER BY rowid", (batch,)):
                line = _decode(body)
                if line.type is LineType.PAYOUT:
                    pay_in(settings, provider, line.provider_ref, -line.net, line.currency, line.at_ms)
                    deposits.append(Deposit(line.currency, -line.net, line.provider_ref))
                else:
                    count += 1
                yield line

    path = out / f"{provider}.csv"
    _write_atomically(path, write_settlement(windows, lines()))
    return SettlementFile(provider, str(path), list(windows), count, deposits)


def _write_atomically(path: Path, rows: Iterable[str]) -> None:
    unfinished = path.with_name(f".{path.name}.part")
    with unfinished.open("w", encoding="utf-8", newline="") as file:
        file.writelines(rows)
        file.flush()
        os.fsync(file.fileno())
    unfinished.replace(path)


def _settlement_lines(
    operation: SimulatedOperation, batch: str, now_ms: int, was_settled: Callable[[LineType, str], bool]
) -> Iterator[Line]:
    """Every movement of money that the operation has caused. Only a dispute's stages repeat a type and reference."""

    def line(kind: LineType, ref: str, gross: int, at_ms: int, rate: int = 0, of: str = "") -> Line:
        cost = abs(gross) * rate // 10_000
        return Line(0, batch, kind, ref, operation.reference, operation.currency, gross, cost, gross - cost, at_ms, of)

    rate, attempt = PAYMENT_COSTS[PROVIDERS[operation.provider]], operation.parent or ""
    if operation.resubmission:
        return
    if operation.step is Step.AUTHORIZE:
        if operation.capture and operation.captured:
            yield line(LineType.PAYMENT, operation.id, operation.captured, operation.created_ms, rate)
        if dispute := operation.dispute:
            opened_ms = (dispute.due_by_s - EVIDENCE_WINDOW_S) * 1_000
            debit = line(LineType.CHARGEBACK, dispute.id, -dispute.amount, opened_ms, CHARGEBACK_COST, operation.id)
            for status in (*["won"] * (dispute.stage - 1), dispute.status):
                if status == "lost" or not operation.deducts_when_lost:
                    yield debit
                    if status == "won":
                        yield line(LineType.CHARGEBACK_REVERSAL, dispute.id, dispute.amount, now_ms, of=operation.id)
    elif operation.step is Step.CAPTURE and operation.status == "approved":
        yield line(LineType.PAYMENT, attempt, operation.amount, operation.created_ms, rate)
    elif operation.step is Step.REFUND and operation.status == "approved":
        yield line(LineType.REFUND, operation.id, -operation.amount, operation.created_ms, of=attempt)
    elif operation.step is Step.REFUND and was_settled(LineType.REFUND, operation.id):
        yield line(LineType.REFUND_REVERSAL, operation.id, operation.amount, now_ms, of=attempt)
