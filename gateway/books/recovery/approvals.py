"""Executes again the approvals that a restore lost.

One that can no longer be executed is waived, and a break then holds the payouts that it would have affected.
"""

from collections.abc import Iterable, Sequence
from typing import Any

import msgspec
from msgspec import Struct

from gateway.books.approvals.action import BooksAction
from gateway.books.approvals.executor import ApprovalExecutor, record_void
from gateway.books.approvals.signed_approvals import signed_content
from gateway.books.breaks.register import open_breaks
from gateway.books.ledger.chart_of_accounts import CHART
from gateway.books.ledger.rules import corrections
from gateway.books.payouts.settlement_accounts import SET_ACCOUNT, AccountChange
from gateway.books.recovery import holding_breaks
from gateway.books.recovery.receipts import ApprovalReceipt
from gateway.core.errors import Refusal
from gateway.events.approvals import Approval, Correction
from gateway.operators.signatures import PublicKeys
from gateway.storage.connection import Connection
from gateway.storage.database import Database

_LOST = "A restore lost this approval, and it could not be carried out again. Propose it again if it is still wanted."


class Waiver(Struct, frozen=True):
    """A lost approval that cannot be executed again. The operators who resume payouts agree to do without it."""

    approval: Approval
    words: str  # what it did
    why: str  # it cannot be executed


async def execute_again(
    executor: ApprovalExecutor, lost: Sequence[ApprovalReceipt], actions: Iterable[BooksAction[Any]], keys: PublicKeys
) -> list[Waiver]:
    """Executes them in order, each after its own check. Returns waivers for the rest, which may be retried."""
    by_name, waivers = {each.name: each for each in actions}, []
    for each in lost:
        approval, action = each.approval, by_name.get(each.approval.kind)
        if action is None:
            waivers.append(Waiver(approval, approval.kind, "This version does not know its kind."))
            continue
        content = msgspec.json.decode(approval.content, type=action.content_type)
        if not each.done:
            await executor.void(approval, "It was void before the books were restored.")
        elif not action.outlives_restore or await _is_superseded(executor.books, approval, action, content, keys):
            await executor.void(approval, "A restore lost it, and it has been overtaken since.")
        else:
            try:
                await executor.redo(approval, action)
            except Refusal as refusal:
                waivers.append(Waiver(approval, action.describe(content), str(refusal)))
    return waivers


async def waive(connection: Connection, waivers: Sequence[Waiver], currency: str, now_ms: int) -> None:
    """Makes each approval void, and opens its holding breaks in `currency`."""
    for each in waivers:
        await record_void(connection, each.approval, f"A restore lost it. {each.why}", now_ms)
        line = f"{each.approval.proposal}: {each.words}"
        breaks = [
            holding_breaks.new_holding_break(each.approval.proposal, payee, currency, _LOST, line)
            for payee in affected_payees(each.approval)
        ]
        await open_breaks(connection, breaks, now_ms)


def affected_payees(approval: Approval) -> list[str]:
    """The merchants, or SWEEPS, that could be paid wrongly without this approval. Other kinds only delay money."""
    if approval.kind == SET_ACCOUNT.name:
        return [msgspec.json.decode(approval.content, type=AccountChange).merchant]
    if approval.kind not in corrections.KINDS:
        return []
    debits = [each for each in msgspec.json.decode(approval.content, type=Correction).lines if each.amount > 0]
    merchants = sorted({each.holder for each in debits if CHART[each.account].kept_for == "merchant"})
    return [holding_breaks.SWEEPS] if approval.kind == corrections.SWEEP else merchants


async def _is_superseded(
    books: Database, approval: Approval, action: BooksAction[Any], content: Struct, keys: PublicKeys
) -> bool:
    """Whether a later approval has the same content, or sets another account for the same merchant."""
    sql = "SELECT evidence FROM approvals WHERE done AND kind = $1 AND at_ms > $2"
    rows = await books.fetch(sql, approval.kind, approval.approved_ms)
    later = [signed[1] for (stored,) in rows if (signed := signed_content(stored, action, keys))]
    if isinstance(content, AccountChange):
        return any(each.merchant == content.merchant for each in later)
    return content in later
