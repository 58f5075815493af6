"""The three kinds of receipt (instruction file, approval and sanctions list), and how each is built from the books."""

from datetime import date

import msgspec
from msgspec import Struct

from gateway.books.corrections.history import cash_moves
from gateway.core.clock import iso
from gateway.core.money import format_money
from gateway.events.approvals import Approval
from gateway.events.books_records import Payout
from gateway.storage.connection import Connection
from gateway.storage.database import Database

Books = Database | Connection

_FILES = """
SELECT id FROM instruction_files WHERE state <> 'stored' AND EXISTS (SELECT FROM instructions WHERE file = id)
UNION SELECT file FROM recovered_files
"""
_LISTS = """
SELECT format('list_%s_%s', imported_ms, left(digest, 16)) AS id, digest, imported_ms FROM sanctions_lists
WHERE NOT made_up
"""
_IDS = f"{_FILES} UNION ALL SELECT proposal FROM approvals UNION ALL SELECT id FROM ({_LISTS}) AS lists"
_LIST_BY_ID = f"SELECT * FROM ({_LISTS}) AS lists WHERE id = $1"
_FILE = """
SELECT made_ms, file.currency, key, subject, payouts.body FROM instruction_files file
JOIN instructions ON instructions.file = file.id LEFT JOIN payouts USING (key) WHERE file.id = $1 ORDER BY key
"""
_IS_REPLACED = "SELECT true FROM sanctions_lists WHERE NOT made_up AND (digest = $1 OR imported_ms > $2)"


class SentInstruction(Struct, frozen=True, gc=False):
    key: str
    subject: str  # the payout or the sweep
    amount: int
    payout: Payout | None


class FileReceipt(Struct, frozen=True, tag="file"):
    id: str
    made_ms: int
    currency: str
    instructions: list[SentInstruction]


class ApprovalReceipt(Struct, frozen=True, tag="approval"):
    id: str  # the proposal's
    approval: Approval
    done: bool  # otherwise it was void
    migrated: bool = False  # made by the upgrade that brought receipts, from the control store's proposals


class ListReceipt(Struct, frozen=True, tag="list"):
    id: str
    digest: str
    imported_ms: int


Receipt = FileReceipt | ApprovalReceipt | ListReceipt
_decoder: msgspec.json.Decoder[Receipt] = msgspec.json.Decoder(Receipt)


def decode_receipt(stored: bytes) -> Receipt | None:
    """None for a receipt that a crash left half written."""
    try:
        return _decoder.decode(stored)
    except msgspec.DecodeError:
        return None


async def receipt_ids_in(books: Books) -> set[str]:
    return {each for (each,) in await books.fetch(_IDS)}


async def build_receipt(books: Books, receipt_id: str) -> Receipt | None:
    """None if the books have no such record, or only a forged row."""
    if rows := await books.fetch("SELECT evidence, done FROM approvals WHERE proposal = $1", receipt_id):
        try:
            return ApprovalReceipt(receipt_id, msgspec.json.decode(rows[0][0], type=Approval), rows[0][1])
        except msgspec.DecodeError:
            return None
    if rows := await books.fetch("SELECT receipt FROM recovered_files WHERE file = $1", receipt_id):
        return decode_receipt(rows[0][0])
    if rows := await books.fetch(_LIST_BY_ID, receipt_id):
        return ListReceipt(*rows[0])
    return await build_file_receipt(books, receipt_id)


async def build_file_receipt(books: Books, file_id: str) -> FileReceipt | None:
    if not (rows := await books.fetch(_FILE, file_id)):
        return None
    has_sweeps = any(row["body"] is None for row in rows)
    sweeps = {each.id: -each.amount for each in await cash_moves(books)} if has_sweeps else {}
    instructions = []
    for _, _, key, subject, body in rows:
        payout = msgspec.json.decode(body, type=Payout) if body else None
        instructions.append(SentInstruction(key, subject, payout.amount if payout else sweeps.get(subject, 0), payout))
    return FileReceipt(file_id, rows[0]["made_ms"], rows[0]["currency"], instructions)


async def is_replaced(books: Books, lost: ListReceipt) -> bool:
    """Whether the books have this list or a later one. Either makes up for its loss."""
    return bool(await books.fetch(_IS_REPLACED, lost.digest, lost.imported_ms))


def is_consistent(file: FileReceipt) -> bool:
    """Rejects a forged receipt that would reinstate a payout as unsent, or other than approvers are shown it."""
    for each in file.instructions:
        if (payout := each.payout) is None:
            continue
        try:
            date.fromisoformat(payout.period)
        except ValueError:
            return False
        instructed = each.key, each.subject, each.amount, file.currency
        if each.amount <= 0 or instructed != (payout.key, payout.id, payout.amount, payout.currency):
            return False
    return True


def describe_instruction(file: FileReceipt, instruction: SentInstruction) -> str:
    money, payout = format_money(instruction.amount, file.currency), instruction.payout
    what = f"the payout {payout.id} of {money} to {payout.merchant}" if payout else f"a sweep of {money}"
    return f"{what}, sent in {file.id} at {iso(file.made_ms)} with the key {instruction.key}"
