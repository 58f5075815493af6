"""Lists the corrections that have been executed, and the cash that they move at the bank."""

import msgspec
from msgspec import Struct

from gateway.books.ledger import event_ids
from gateway.books.ledger.rules import corrections
from gateway.core.logs import log
from gateway.events.approvals import Approval, Correction
from gateway.operators.signatures import PublicKeys, approval_error
from gateway.storage.connection import Connection
from gateway.storage.database import Database

_EXECUTED = """
SELECT proposal, kind, evidence, at_ms FROM approvals WHERE done AND kind = ANY($1::text[]) ORDER BY at_ms, proposal
"""


class ExecutedCorrection(Struct, frozen=True):
    approval: Approval
    correction: Correction
    at_ms: int


class CashMove(Struct, frozen=True):
    """An opening balance, top-up or sweep. The bank may book it before or after the ledger's `at_ms`."""

    id: str  # the proposal's
    kind: str  # one of `corrections.CASH_KINDS`
    currency: str
    amount: int  # into the client account, so a sweep's is negative
    at_ms: int


async def executed_corrections(books: Database | Connection, *kinds: str) -> list[ExecutedCorrection]:
    """Oldest first, of the given kinds or else of all."""
    executed = []
    for proposal, kind, evidence, at_ms in await books.fetch(_EXECUTED, kinds or corrections.KINDS):
        try:
            approval = msgspec.json.decode(evidence, type=Approval)
            correction = msgspec.json.decode(approval.content, type=Correction)
        except msgspec.DecodeError:
            continue  # forged, which `audit` reports
        if (approval.proposal, approval.kind) == (proposal, kind) and not corrections.find_problems(kind, correction):
            executed.append(ExecutedCorrection(approval, correction, at_ms))
    return executed


async def cash_moves(books: Database | Connection) -> list[CashMove]:
    """All of them, for matching with bank statements. Their signatures are not verified, so never pay from this."""
    return [_cash_move(each) for each in await executed_corrections(books, *corrections.CASH_KINDS)]


async def sweeps_to_send(books: Database | Connection, keys: PublicKeys) -> list[CashMove]:
    """Every correctly signed sweep that has been posted, including those that were sent already."""
    executed = {each.approval.proposal: each for each in await executed_corrections(books, corrections.SWEEP)}
    sql = "SELECT subject FROM transactions WHERE event_id = ANY($1::text[]) ORDER BY number + 0"
    sweeps = []
    for (proposal,) in await books.fetch(sql, [proposal + event_ids.CORRECTION for proposal in executed]):
        each = executed[proposal]
        if flaw := approval_error(each.approval, keys, each.at_ms):
            log.error("sweep not sent", id=proposal, cause=flaw)
        else:
            sweeps.append(_cash_move(each))
    return sweeps


def _cash_move(executed: ExecutedCorrection) -> CashMove:
    amount = sum(line.amount for line in executed.correction.lines if line.account == "client_bank")
    return CashMove(
        executed.approval.proposal, executed.approval.kind, executed.correction.currency, amount, executed.at_ms
    )
