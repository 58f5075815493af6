"""Recalls an instruction file that the bank will never act on, under dual control.

Its transfers then count as rejected, so the merchants get their balances back.
"""

from msgspec import Struct

from gateway.books.approvals.action import BooksAction
from gateway.books.bank import outstanding_items
from gateway.books.bank.formats.model import Rejection, StatusReport
from gateway.books.bank.rejections import apply_status_report
from gateway.books.file_transfer.transport import open_folder
from gateway.books.payouts import bank_status, store
from gateway.books.payouts.sending import outbox
from gateway.core.errors import Refusal, no_such
from gateway.core.money import format_money
from gateway.core.settings import Bank
from gateway.events.approvals import Approval
from gateway.storage.connection import Connection
from gateway.storage.database import Database

_REASON = "The instruction was withdrawn before the bank acted on it."
_FILE = "SELECT currency, state FROM instruction_files WHERE id = $1"


class Recall(Struct, frozen=True, forbid_unknown_fields=True):
    file: str
    currency: str
    keys: tuple[str, ...]
    total: int


async def build_recall(books: Database, bank: Bank, name: str) -> Recall:
    """Refuses while the file is in the outbox: the bank could say that it has none, and then collect it."""
    async with books.connection() as connection:
        recall = await _pending_transfers(connection, name)
    async with open_folder(bank.outbox) as files:
        if outbox.file_name(recall.file) in await files.names("."):
            advice = "Remove it, and then ask the bank whether it has read it."
            raise Refusal(None, f"{recall.file} is still in the outbox, where the bank may yet collect it. {advice}")
    return recall


async def _pending_transfers(connection: Connection, name: str) -> Recall:
    file_id = name.strip().upper().removesuffix(".XML")
    if not (row := await connection.fetchrow(_FILE, file_id)):
        raise no_such("instruction file", name)
    currency, state = row
    if state != "sent":
        raise Refusal(None, f"{file_id} has not been sent. Run `tillgate payouts run` first.")
    if await bank_status.is_on_a_statement(connection, file_id):
        raise Refusal(None, f"A statement shows that the bank has acted on {file_id}. Ask it to reject the rest.")
    amounts = {
        each.key: each.amount for each in await bank_status.debits_in_file(connection, file_id, pending_only=True)
    }
    sweeps = [
        each
        for each in await outstanding_items.list_outstanding(connection)
        if each.file == file_id and not each.stopped
    ]
    amounts |= {each.key: -each.amount for each in sweeps}
    if not amounts:
        raise Refusal(None, f"Nothing in {file_id} is waiting for the bank.")
    return Recall(file_id, currency, tuple(sorted(amounts)), sum(amounts.values()))


def _describe(recall: Recall) -> str:
    return (
        f"The bank has confirmed that it will never act on {recall.file}. Fail its {len(recall.keys)} transfers, of "
        f"{format_money(recall.total, recall.currency)}, so that the money is paid in a later period."
    )


async def _check(connection: Connection, recall: Recall) -> None:
    await store.lock_payouts(connection)
    if await _pending_transfers(connection, recall.file) != recall:
        raise Refusal(None, f"The bank has answered for part of {recall.file} since this was proposed.")


async def _execute(connection: Connection, recall: Recall, _approval: Approval, now_ms: int) -> str:
    rejections = tuple(Rejection(recall.file, key, "", _REASON) for key in recall.keys)
    payouts, sweeps = await apply_status_report(connection, StatusReport(recall.file, rejections), now_ms)
    return f"Payouts failed, with their balances restored: {payouts}. Sweeps, each with a break to resolve: {sweeps}."


RECALL = BooksAction("payout.recall", Recall, _describe, _check, _execute)
