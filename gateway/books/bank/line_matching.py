"""Reconciles each new line of a client account's statement with the books, and posts it.

A line is a bank charge, a payout or its return, a provider's deposit, or an approved top-up or sweep (a `correction`).
Any other line is a break, which is withdrawn if what explains it turns up later.
"""

from collections import Counter
from collections.abc import Sequence

import asyncpg
import msgspec
from msgspec import Struct
from msgspec.structs import replace

from gateway.books.bank import outstanding_items
from gateway.books.bank.formats.model import BookedLine
from gateway.books.breaks.register import NewBreak, open_breaks, withdraw_breaks
from gateway.books.ledger.input import books_log
from gateway.books.payouts import bank_status
from gateway.books.payouts.lifecycle import BankDebit, BankReturn, BankUpdate
from gateway.books.settlement.funding.deposits import DepositLine, lock_deposits, record_deposit
from gateway.core.money import format_money
from gateway.events.books_records import MovementRecord, RecordSubject
from gateway.storage.connection import Connection

OPENING = "OPENING"  # the code of the line that stands for an account's first balance
WITHDRAWN = "WITHDRAWN"  # and of one that reverses an entry which a corrected statement no longer has

# ISO 20022's sub-families for charges, fees, commission and interest, and SWIFT's codes for the same.
_CHARGE_CODES = {"CHRG", "FEES", "COMM", "COME", "COMT", "INTR", "NCHG", "FCHG", "NCOM", "FCOM", "NINT", "FINT"}
_COLUMNS = ("id", "statement", "place", "currency", "amount", "meaning", "about", "seq", "body")
# The row's lock decides a race with a resolution, or with a provider's file that explains the same line.
_LOCK_UNEXPLAINED = """
SELECT line.id, line.currency, body, seq, statement, place FROM breaks JOIN bank_lines line USING (id)
WHERE state = 'open' AND meaning = 'break' ORDER BY number FOR UPDATE OF breaks
"""


class LocatedLine(Struct, frozen=True, gc=False):
    line: BookedLine
    position: int  # of its entry in the statement
    where: str  # for the person who must explain it


def is_charge(line: BookedLine, own_codes: Sequence[str]) -> bool:
    return line.code.rpartition("/")[2] in _CHARGE_CODES or line.code in own_codes


def description_of(line: BookedLine) -> str:
    return " ".join(filter(None, (line.party, line.end_to_end, line.text)))


def _payout_update(line: BookedLine, currency: str) -> BankUpdate:
    key = line.end_to_end.upper()
    if line.amount < 0:
        return BankDebit(key, -line.amount, currency)
    return BankReturn(key, line.amount, currency, line.return_code, line.text)


async def post_lines(
    connection: Connection,
    charge_codes: Sequence[str],
    statement: int,
    currency: str,
    located: Sequence[LocatedLine],
    now_ms: int,
    parts_of: str = "",
) -> Counter[str]:
    """Returns how many lines had each meaning. `parts_of` is the id of a batched line that these replace."""
    outstanding = await outstanding_items.list_outstanding(connection, currency)
    located = [
        part
        for each in located
        if each.line.amount
        for part in await _split_batched_debit(connection, each, currency, outstanding)
    ]
    ids = [f"{parts_of or f'bank_{statement}'}_{number}" for number in range(1, len(located) + 1)]
    charges = {index for index, each in enumerate(located) if is_charge(each.line, charge_codes)}
    named = [index for index, each in enumerate(located) if each.line.end_to_end and index not in charges]
    applied = await bank_status.apply_bank_updates(
        connection, [_payout_update(located[index].line, currency) for index in named], now_ms
    )
    payouts = {index for index, recognised in zip(named, applied, strict=True) if recognised}
    rows, records, breaks = [], [], []
    for index, (line_id, each) in enumerate(zip(ids, located, strict=True)):
        line, about, kind = each.line, "", None
        as_deposit = DepositLine(line_id, currency, line.amount, description_of(line))
        if index in charges:
            meaning, kind = "charge", "bank_charged"
        elif index in payouts:
            meaning, about = "payout" if line.amount < 0 else "return", line.end_to_end.upper()
        elif about := outstanding_items.claim_item(
            outstanding, currency, line.amount, description_of(line), by_amount=line.code == OPENING
        ):
            meaning = "correction"
        elif line.code != WITHDRAWN and (batch := await record_deposit(connection, as_deposit, now_ms)):
            meaning, about = "deposit", batch.batch
        elif about := outstanding_items.claim_item(
            outstanding, currency, line.amount, "", by_amount=line.code != WITHDRAWN
        ):
            meaning = "correction"
        else:
            meaning, kind = "break", "bank_line_unexplained"
            text = f"{each.where}: {format_money(line.amount, currency)} {description_of(line)}".strip()
            breaks.append(NewBreak(line_id, "bank", "", currency, line.amount, _break_cause(line), text))
        if kind:
            amount = -line.amount if meaning == "charge" else line.amount
            records.append(_movement(line_id, 1, kind, currency, amount, now_ms))
        rows.append((line_id, statement, each.position, currency, line.amount, meaning, about, int(bool(kind)), line))
    await connection.copy_records_to_table("bank_lines", records=rows, columns=_COLUMNS)
    await books_log.append(connection, records)
    await open_breaks(connection, breaks, now_ms)
    return Counter(row[5] for row in rows)


async def match_late_corrections(connection: Connection, now_ms: int) -> int:
    """Withdraws the break of a line that came before its correction was approved, since both have posted it."""
    if not (outstanding := await outstanding_items.list_outstanding(connection)):
        return 0
    matched = 0
    rows = await lock_unexplained_lines(connection)
    for allow_amount_alone in (False, True):
        for row in list(rows):
            line = msgspec.json.decode(row["body"], type=BookedLine)
            by_amount = allow_amount_alone and line.code != WITHDRAWN
            if about := outstanding_items.claim_item(
                outstanding, row["currency"], line.amount, description_of(line), by_amount=by_amount
            ):
                await _withdraw_break(connection, row["id"], row["currency"], line.amount, "correction", about, now_ms)
                rows.remove(row)
                matched += 1
    return matched


async def match_late_instructions(connection: Connection, now_ms: int) -> None:
    """Matches lines that the bank showed before the books knew of their payout or sweep, as after a restore."""
    for row in await lock_unexplained_lines(connection):
        line, currency = msgspec.json.decode(row["body"], type=BookedLine), row["currency"]
        if line.group and not line.end_to_end:
            whole = LocatedLine(line, row["place"], row["id"])
            outstanding = await outstanding_items.list_outstanding(connection, currency)
            if await _split_batched_debit(connection, whole, currency, outstanding) != [whole]:
                await _withdraw_break(connection, row["id"], currency, line.amount, "withdrawn", "", now_ms)
                await post_lines(connection, (), row["statement"], currency, [whole], now_ms, parts_of=row["id"])
    rows = await lock_unexplained_lines(connection)
    named = [(row, line) for row in rows if (line := msgspec.json.decode(row["body"], type=BookedLine)).end_to_end]
    applied = await bank_status.apply_bank_updates(
        connection, [_payout_update(line, row["currency"]) for row, line in named], now_ms
    )
    for (row, line), recognised in zip(named, applied, strict=True):
        if recognised:
            meaning, key = "payout" if line.amount < 0 else "return", line.end_to_end.upper()
            await _withdraw_break(connection, row["id"], row["currency"], line.amount, meaning, key, now_ms)


async def withdraw_lines(connection: Connection, statement: int, position: int, now_ms: int) -> list[BookedLine]:
    """For an entry that the bank has taken back. Withdraws its open breaks, and returns reversals of the rest."""
    still_open = {row["id"] for row in await lock_unexplained_lines(connection)}
    sql = "SELECT id, currency, meaning, body FROM bank_lines WHERE statement = $1 AND place = $2"
    reversals = []
    for line_id, currency, meaning, body in await connection.fetch(sql, statement, position):
        line = msgspec.json.decode(body, type=BookedLine)
        if line_id in still_open:
            await _withdraw_break(connection, line_id, currency, line.amount, "withdrawn", "", now_ms)
        elif meaning != "withdrawn":  # otherwise its parts have replaced it
            reversals.append(
                BookedLine(
                    -line.amount, text=description_of(line), code=line.code if meaning == "charge" else WITHDRAWN
                )
            )
    return reversals


async def lock_unexplained_lines(connection: Connection) -> list[asyncpg.Record]:
    await lock_deposits(connection)
    return await connection.fetch(_LOCK_UNEXPLAINED)


async def _withdraw_break(
    connection: Connection, line_id: str, currency: str, amount: int, meaning: str, about: str, now_ms: int
) -> None:
    sql = "UPDATE bank_lines SET meaning = $2, about = $3, seq = seq + 1 WHERE id = $1 RETURNING seq"
    seq = await connection.fetchval(sql, line_id, meaning, about)
    await withdraw_breaks(connection, [line_id], now_ms)
    await books_log.append(connection, [_movement(line_id, seq, "bank_line_unexplained", currency, -amount, now_ms)])


async def _split_batched_debit(
    connection: Connection,
    located: LocatedLine,
    currency: str,
    outstanding: Sequence[outstanding_items.OutstandingItem],
) -> list[LocatedLine]:
    """A bank may book a whole instruction file as one debit, with no details, and with or without what it rejected."""
    line = located.line
    if line.group and not line.end_to_end and line.amount < 0:
        for pending_only in (True, False):
            paid = await bank_status.debits_in_file(connection, line.group, pending_only=pending_only)
            paid += [
                BankDebit(each.key, -each.amount, each.currency)
                for each in outstanding
                if each.file == line.group and not (pending_only and each.stopped)
            ]
            if sum(each.amount for each in paid if each.currency == currency) == -line.amount:
                return [replace(located, line=replace(line, amount=-each.amount, end_to_end=each.key)) for each in paid]
    return [located]


def _break_cause(line: BookedLine) -> str:
    if line.code == WITHDRAWN:
        return "The bank's corrected statement no longer has this line, which the books had acted on."
    if line.reverses:
        return "The bank returned or reversed something, and no payout or batch has that reference and amount."
    if line.amount < 0:
        return "Money left the client account, and no waiting payout, sweep or batch has that reference and amount."
    return "Money came into the client account, and no batch, payout or top-up explains it."


def _movement(line_id: str, seq: int, kind: str, currency: str, amount: int, now_ms: int) -> MovementRecord:
    subject = RecordSubject(line_id, seq)
    return MovementRecord(subject=subject, kind=kind, currency=currency, amount=amount, about=line_id, at_ms=now_ms)
