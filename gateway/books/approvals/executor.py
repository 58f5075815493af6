"""Takes an action from its proposal to its execution, exactly once, across the control store and the books.

The signed approval commits in the control store first, marked as awaiting its effect. The approver's command then
executes it, or the scheduler does if that command dies. A row in the books' `approvals` table commits with the effect,
and its primary key prevents a second execution.
"""

import contextlib
from collections.abc import AsyncIterator, Iterable
from functools import partial
from typing import Any

import asyncpg
import msgspec
from msgspec import Struct

from gateway.books.approvals.action import BooksAction, Content
from gateway.books.recovery.receipt_store import ReceiptStore
from gateway.books.recovery.receipts import ApprovalReceipt
from gateway.core.errors import Refusal, Unavailable
from gateway.core.logs import log
from gateway.core.settings import Settings
from gateway.events.approvals import Approval
from gateway.operators import proposals
from gateway.operators.notary import Notary
from gateway.operators.operator import Operator
from gateway.operators.proposals import Proposal, ProposalKind
from gateway.operators.signatures import approval_error
from gateway.storage.connection import Connection
from gateway.storage.database import Database
from gateway.storage.locks import Lock, lock_until_commit
from gateway.storage.stores import books_database, control_database

_INSERT_APPROVAL = "INSERT INTO approvals VALUES ($1, $2, $3, $4, $5, $6)"


class ExecutionResult(Struct, frozen=True):
    done: bool
    message: str  # what was done, or why the approval is void


class ApprovalExecutor:
    def __init__(self, control: Database, books: Database, signer: Notary) -> None:
        self.control = control
        self.books = books
        self._signer = signer
        self._receipts = ReceiptStore(signer.settings, control, books)
        self._stuck: set[str] = set()

    async def propose(
        self, proposer: Operator, action: BooksAction[Content], content: Content, reason: str
    ) -> Proposal:
        proposer.require(action.role)
        await self._check(action, content)
        kind = proposal_kind_of(action, self._signer)
        async with self.control.transaction() as connection:
            return await proposals.propose(connection, proposer, kind, content, reason)

    async def approve(
        self, approver: Operator, proposal_id: str, action: BooksAction[Any]
    ) -> tuple[Proposal, ExecutionResult]:
        kind = proposal_kind_of(action, self._signer)
        async with self.control.transaction() as connection:
            proposal, _ = await proposals.check_approvable(connection, approver, proposal_id, [kind])
        await self._check(action, proposal.read(action.content_type))
        proposal, _ = await proposals.approve(self.control, approver, proposal_id, [kind])
        try:
            return proposal, await self._execute_once(proposal, action)
        except Unavailable as fault:
            raise Unavailable(f"{proposal.id} is approved, and the scheduler will carry it out. {fault}") from fault

    async def execute_pending(self, actions: Iterable[BooksAction[Any]]) -> int:
        """Executes the approvals that still await their effect. Returns how many it could not."""
        by_name, stuck = {action.name: action for action in actions}, set()
        for proposal in await proposals.list_awaiting_effect(self.control):
            try:
                if proposal.kind not in by_name:
                    raise Refusal(None, f"This version cannot carry out a proposal of the kind {proposal.kind}.")
                if not (result := await self._execute_once(proposal, by_name[proposal.kind])).done:
                    log.error("approval void", id=proposal.id, cause=result.message)
            except Refusal as refusal:
                stuck.add(proposal.id)
                if proposal.id not in self._stuck:
                    log.error("approval not carried out", id=proposal.id, cause=str(refusal))
        self._stuck = stuck
        return len(stuck)

    async def redo(self, approval: Approval, action: BooksAction[Any]) -> None:
        """Executes again, as of its own time, a verified approval that a restore lost. A Refusal stores nothing."""
        async with self.books.transaction() as connection:
            await lock_until_commit(connection, Lock.APPROVALS)
            if await execution_result(connection, approval.proposal):
                return
            if not (result := await _execute_or_void(connection, action, approval, approval.approved_ms)).done:
                raise Refusal(None, result.message)

    async def void(self, approval: Approval, why: str) -> None:
        """Marks as void an approval that a restore lost, and that must not take effect."""
        async with self.books.transaction() as connection:
            await lock_until_commit(connection, Lock.APPROVALS)
            if await execution_result(connection, approval.proposal) is None:
                await record_void(connection, approval, why, approval.approved_ms)

    async def _check(self, action: BooksAction[Content], content: Content) -> None:
        async with self.books.transaction() as connection:
            await lock_until_commit(connection, Lock.APPROVALS)
            await action.check(connection, content)

    async def _execute_once(self, proposal: Proposal, action: BooksAction[Any]) -> ExecutionResult:
        approval = proposal.approval
        # An approval that cannot be verified stays pending and is not voided, since this host may lack a new key.
        if flaw := approval_error(approval, self._signer.public_keys, approval.approved_ms):
            raise Refusal(None, f"The approval of {proposal.id} cannot be trusted: {flaw}.")
        now_ms = self._signer.now_ms(await self.control.value("SELECT business_now_ms()"))
        async with self.books.transaction() as connection:
            await lock_until_commit(connection, Lock.APPROVALS)
            earlier = await execution_result(connection, proposal.id)
            result = earlier or await _execute_or_void(connection, action, approval, now_ms)
        await self._receipts.save(ApprovalReceipt(proposal.id, approval, result.done))
        await proposals.mark_effect_done(self.control, proposal.id)
        return result


@contextlib.asynccontextmanager
async def open_executor(settings: Settings) -> AsyncIterator[ApprovalExecutor]:
    # A check may sum the ledger or wait behind an import, so it has no time limit.
    async with control_database(settings) as control, books_database(settings, bulk=True) as books:
        yield ApprovalExecutor(control, books, Notary(settings))


def proposal_kind_of(action: BooksAction[Any], signer: Notary) -> ProposalKind:
    return ProposalKind(
        action.name, action.role, proposals.defer_effect, signer=signer, describe=partial(_describe, action)
    )


async def execution_result(books: Database | Connection, proposal_id: str) -> ExecutionResult | None:
    rows = await books.fetch("SELECT done, why_void FROM approvals WHERE proposal = $1", proposal_id)
    return ExecutionResult(rows[0]["done"], rows[0]["why_void"] or "It has been carried out.") if rows else None


async def record_void(connection: Connection, approval: Approval, why: str, now_ms: int) -> None:
    await connection.execute(_INSERT_APPROVAL, approval.proposal, approval.kind, approval, False, why, now_ms)


def _describe(action: BooksAction[Any], proposal: Proposal) -> str:
    return action.describe(proposal.read(action.content_type))


async def _execute_or_void(
    connection: Connection, action: BooksAction[Any], approval: Approval, now_ms: int
) -> ExecutionResult:
    content = msgspec.json.decode(approval.content, type=action.content_type)
    await connection.execute("SAVEPOINT effect")
    try:
        if now_ms >= approval.expires_ms:
            raise Refusal(None, "The approval expired before it reached the books.")
        await action.check(connection, content)
        await connection.execute(_INSERT_APPROVAL, approval.proposal, approval.kind, approval, True, "", now_ms)
        return ExecutionResult(True, await action.execute(connection, content, approval, now_ms))
    except (Refusal, asyncpg.IntegrityConstraintViolationError) as refusal:
        why = str(refusal.args[0])
    await connection.execute("ROLLBACK TO effect")
    await record_void(connection, approval, why, now_ms)
    return ExecutionResult(False, why)
