"""Matches the bank's deposits with the settlement batches that announced them, whichever arrives first.

A deposit that differs from its batch's lines leaves the difference in the break account, as one break.
"""

import re
from collections.abc import Mapping, Sequence

from msgspec import Struct

from adapters.settlement import Deposit
from gateway.books.breaks.register import NewBreak, open_breaks, withdraw_breaks
from gateway.books.ledger.input import books_log
from gateway.core.logs import scrub
from gateway.core.money import format_money
from gateway.events.books_records import MovementRecord, RecordSubject
from gateway.storage.connection import Connection
from gateway.storage.database import Database
from gateway.storage.locks import Lock, lock_until_commit

MIN_REFERENCE_CHARS = 8  # a shorter one, such as a batch's number, can stand in a bank's text by chance

_EXPECTED_COLUMNS = "e.id, provider, name, currency, amount, reference, deposited, since_ms"
_AWAITED = f"""
SELECT {_EXPECTED_COLUMNS} FROM expected_deposits e JOIN settlement_batches b ON b.id = e.batch
WHERE deposited IS NULL AND amount <> 0 ORDER BY since_ms, e.id
"""
_OF_BATCHES = f"""
SELECT {_EXPECTED_COLUMNS} FROM expected_deposits e JOIN settlement_batches b ON b.id = e.batch
WHERE batch = ANY($1::bigint[]) ORDER BY e.id
"""
_CANDIDATES = f"""
SELECT {_EXPECTED_COLUMNS} FROM expected_deposits e JOIN settlement_batches b ON b.id = e.batch
WHERE currency = $1 AND (strpos($2, spelling) > 0 OR (deposited IS NULL AND amount = $3))
"""
_SET_EXPECTED = """
INSERT INTO expected_deposits (batch, currency, amount, owed, carried, reference, spelling, since_ms)
VALUES ($1, $2, $3, $3::bigint - $4, $5, $6, $7, $8)
ON CONFLICT (batch, currency)
DO UPDATE SET amount = $3, owed = excluded.owed, carried = $5, reference = $6, spelling = $7, release_at_ms = 0
"""
_UNMATCHED_BANK_LINES = """
SELECT d.id, d.currency, d.amount, text FROM breaks JOIN deposits d USING (id)
WHERE state = 'open' AND withdrawn_ms IS NULL AND expected IS NULL ORDER BY number FOR UPDATE OF breaks
"""
# Where a batch's lines and its payout disagree, the bank decides between them, unless no deposit is to come.
_CHANGED_DIFFERENCES = """
SELECT e.id, provider, name, currency, owed, paid, difference, seq
FROM expected_deposits e JOIN settlement_batches b ON b.id = e.batch,
     LATERAL (SELECT coalesce(deposited, CASE amount WHEN 0 THEN 0 ELSE owed END) AS paid) AS so_far
WHERE batch = ANY($1::bigint[]) AND paid - owed <> difference
"""


class ExpectedDeposit(Struct, frozen=True):
    id: int
    provider: str
    batch: str
    currency: str
    amount: int  # negative where the provider collects a debt
    reference: str
    deposited: int | None  # None until the bank shows any of it
    since_ms: int


class DepositLine(Struct, frozen=True):
    id: str  # unique, and without a colon
    currency: str
    amount: int  # money in is positive
    text: str  # all that the statement says of it: references, remittance text and the other party's name


async def list_awaited_deposits(books: Database | Connection) -> list[ExpectedDeposit]:
    """The expected deposits of which the bank has shown nothing yet, oldest first."""
    rows = await books.fetch(_AWAITED)
    return [ExpectedDeposit(*row) for row in rows]


async def deposits_of_batches(books: Database | Connection, batches: Sequence[int]) -> list[ExpectedDeposit]:
    rows = await books.fetch(_OF_BATCHES, batches)
    return [ExpectedDeposit(*row) for row in rows]


async def lock_deposits(connection: Connection) -> None:
    """Until commit. Take it before locking any of the bank's breaks, as an import does, or they can deadlock."""
    await lock_until_commit(connection, Lock.DEPOSITS)  # so that a deposit and its file cannot pass each other unseen


async def record_deposit(connection: Connection, line: DepositLine, now_ms: int) -> ExpectedDeposit | None:
    """Call it once, in the statement's transaction, for a line that nothing else explains.

    If the line is a batch's, it is posted here, and any difference from what the batch announced is a break.
    If not, the caller posts `bank_line_unexplained` for its whole amount and opens a break with the line's id.
    Should a file explain it while that break is open, the break is withdrawn and its amount reversed.
    """
    await lock_deposits(connection)
    sql = "INSERT INTO deposits (id, currency, amount, text) VALUES ($1, $2, $3, $4)"
    await connection.execute(sql, line.id, line.currency, line.amount, scrub(line.text))
    if found := await _find_expected_deposit(connection, line):
        await _post_deposit(connection, line, found, now_ms)
    return found


async def set_expected_deposits(
    connection: Connection, by_batch: Mapping[int, Sequence[tuple[Deposit, int]]], now_ms: int
) -> None:
    """For batches that were just imported. Each deposit comes with the sum of its carry lines.

    A bank line that arrived before its file is matched now, and its break is withdrawn.
    """
    await lock_deposits(connection)
    sql = "UPDATE expected_deposits SET amount = 0, owed = 0, carried = 0 WHERE batch = ANY($1::bigint[])"
    await connection.execute(sql, list(by_batch))
    rows = [
        (
            batch,
            each.currency,
            each.amount,
            each.unexplained,
            carried,
            each.reference,
            _normalize(each.reference),
            now_ms,
        )
        for batch, deposits in by_batch.items()
        for each, carried in deposits
    ]
    await connection.executemany(_SET_EXPECTED, rows)
    await _post_differences(connection, list(by_batch), now_ms)
    for row in await connection.fetch(_UNMATCHED_BANK_LINES):
        if found := await _find_expected_deposit(connection, line := DepositLine(*row)):
            await withdraw_breaks(connection, [line.id], now_ms)
            await _post_deposit(connection, line, found, now_ms, was_unexplained=True)


def match_deposit(line: DepositLine, candidates: Sequence[ExpectedDeposit]) -> ExpectedDeposit | None:
    """A long reference is enough. Otherwise it takes two of these: the reference, the amount, the provider's name."""

    def score(each: ExpectedDeposit) -> tuple[bool, bool, bool, bool, int]:
        has_reference, names_provider = _mentions(line.text, each.reference), _mentions(line.text, each.provider)
        has_amount = line.amount == each.amount - (each.deposited or 0)
        is_conclusive = has_reference and len(_normalize(each.reference)) >= MIN_REFERENCE_CHARS
        return (
            is_conclusive or has_reference + names_provider + has_amount >= 2,
            has_reference,
            has_amount,
            names_provider,
            -each.id,
        )

    best = max(candidates, key=score, default=None)
    return best if best and score(best)[0] else None


def difference_id(expected: int) -> str:
    return f"deposit_{expected}"


def _normalize(text: str) -> str:
    return re.sub(r"[\W_]", "", text).lower()


def _mentions(text: str, words: str) -> bool:
    """Banks change the case of a reference, drop its punctuation and break it over lines."""
    pattern = r"[\W_]*".join(map(re.escape, _normalize(words)))
    return bool(pattern and re.search(rf"(?<![^\W_]){pattern}(?![^\W_])", text, re.IGNORECASE))


async def _find_expected_deposit(connection: Connection, line: DepositLine) -> ExpectedDeposit | None:
    rows = await connection.fetch(_CANDIDATES, line.currency, _normalize(line.text), line.amount)
    return match_deposit(line, [ExpectedDeposit(*row) for row in rows])


async def _post_deposit(
    connection: Connection, line: DepositLine, expected: ExpectedDeposit, now_ms: int, *, was_unexplained: bool = False
) -> None:
    await connection.execute("UPDATE deposits SET expected = $2 WHERE id = $1", line.id, expected.id)
    sql = "UPDATE expected_deposits SET deposited = coalesce(deposited, 0) + $2 WHERE id = $1 RETURNING batch"
    batch = await connection.fetchval(sql, expected.id, line.amount)
    postings = [("bank_line_unexplained", -line.amount, "", line.id)] if was_unexplained else []
    postings.append(("deposit_seen", line.amount, expected.provider, expected.batch))
    records = [
        MovementRecord(
            subject=RecordSubject(f"{line.id}_deposit", seq),
            kind=kind,
            currency=line.currency,
            amount=amount,
            provider=provider,
            about=about,
            at_ms=now_ms,
        )
        for seq, (kind, amount, provider, about) in enumerate(postings, 1)
        if amount
    ]
    await books_log.append(connection, records)
    await _post_differences(connection, [batch], now_ms)


async def _post_differences(connection: Connection, batches: Sequence[int], now_ms: int) -> None:
    """Keeps the difference between each batch's deposits and its lines in the break account, as one break."""
    for expected, provider, batch, currency, owed, paid, old, seq in await connection.fetch(
        _CHANGED_DIFFERENCES, batches
    ):
        name, new = difference_id(expected), paid - owed
        records = [
            MovementRecord(
                subject=RecordSubject(name, number),
                kind="line_unexplained",
                currency=currency,
                amount=change,
                provider=provider,
                about=batch,
                at_ms=now_ms,
            )
            for number, change in enumerate(filter(None, (-old, new)), seq + 1)
        ]
        await books_log.append(connection, records)
        sql = "UPDATE expected_deposits SET difference = $2, seq = $3 WHERE id = $1"
        await connection.execute(sql, expected, new, seq + len(records))
        await withdraw_breaks(connection, [name], now_ms)
        if new:
            cause = f"The bank shows {format_money(abs(new), currency)} {'more' if new > 0 else 'less'} than the batch."
            lines, shown = format_money(owed, currency), format_money(paid, currency)
            line = f"{provider} batch {batch}: its lines come to {lines}, and {shown} was deposited"
            await open_breaks(
                connection, [NewBreak(name, "settlement", provider, currency, new, cause, line, batch)], now_ms
            )
