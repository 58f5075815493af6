"""Takes an action from its proposal to its effect, across two stores.

The signed approval commits in the control store first, and waits there until the books have a row for it. The
approver's own command carries it over. If that dies, the scheduler does. The books' row commits with the effect.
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

_RECORD = "INSERT INTO approvals VALUES ($1, $2, $3, $4, $5, $6)"


class ExecutionResult(Struct, frozen=True):
    done: bool
    message: str  # what was done, or why the approval is void


class ApprovalExecutor:
    def __init__(self, control: Database, books: Database, signer: Notary) -> None:
        self.control = control
        self.books = books
        self._signer = signer
        self._copies = ReceiptStore(signer.settings, control, books)
        self._stuck: set[str] = set()

    async def propose(
        self, proposer: Operator, action: BooksAction[Content], content: Content, reason: str
    ) -> Proposal:
        proposer.require(action.role)
        await self._check(action, content)
        async with self.control.transaction() as connection:
            return await proposals.propose(
                connection, proposer, proposal_kind_of(action, self._signer), content, reason
            )

    async def approve(
        self, approver: Operator, proposal_id: str, action: BooksAction[Any]
    ) -> tuple[Proposal, ExecutionResult]:
        kind = proposal_kind_of(action, self._signer)
        async with self.control.transaction() as connection:
            proposal, _ = await proposals.check_approvable(connection, approver, proposal_id, [kind])
        await self._check(action, proposal.read(action.content_type))
        proposal, _ = await proposals.approve(self.control, approver, proposal_id, [kind])
        try:
            return proposal, await self._carry_over(proposal, action)
        except Unavailable as fault:
            raise Unavailable(f"{proposal.id} is approved, and the scheduler will carry it out. {fault}") from fault

    async def execute_pending(self, actions: Iterable[BooksAction[Any]]) -> int:
        """Carries out what was approved and then left. Returns how many approvals still wait."""
        by_name, left = {action.name: action for action in actions}, set()
        for proposal in await proposals.list_awaiting_effect(self.control):
            try:
                if proposal.kind not in by_name:
                    raise Refusal(None, f"This version cannot carry out a proposal of the kind {proposal.kind}.")
                if not (outcome := await self._carry_over(proposal, by_name[proposal.kind])).done:
                    log.error("approval void", id=proposal.id, cause=outcome.message)
            except Refusal as refusal:
                left.add(proposal.id)
                if proposal.id not in self._stuck:
                    log.error("approval not carried out", id=proposal.id, cause=str(refusal))
        self._stuck = left
        return len(left)

    async def redo(self, approval: Approval, action: BooksAction[Any]) -> None:
        """For a verified approval that a restore has lost, as of its own time. A Refusal leaves nothing of it."""
        async with self.books.transaction() as connection:
            await _take_turn(connection)
            if await execution_result(connection, approval.proposal):
                return
            if not (outcome := await _execute_or_void(connection, action, approval, approval.approved_ms)).done:
                raise Refusal(None, outcome.message)

    async def void(self, approval: Approval, why: str) -> None:
        """For one that a restore has lost, and that must stay without effect."""
        async with self.books.transaction() as connection:
            await _take_turn(connection)
            if await execution_result(connection, approval.proposal) is None:
                await record_void(connection, approval, why, approval.approved_ms)

    async def _check(self, action: BooksAction[Content], content: Content) -> None:
        async with self.books.transaction() as connection:
            await _take_turn(connection)
            await action.check(connection, content)

    async def _carry_over(self, proposal: Proposal, action: BooksAction[Any]) -> ExecutionResult:
        approval = proposal.approval
        # One that cannot be verified is left waiting and not made void: this host may lack a new public key.
        if flaw := approval_error(approval, self._signer.public_keys, approval.approved_ms):
            raise Refusal(None, f"The approval of {proposal.id} cannot be trusted: {flaw}.")
        now_ms = self._signer.now_ms(await self.control.value("SELECT business_now_ms()"))
        async with self.books.transaction() as connection:
            await _take_turn(connection)
            outcome = await execution_result(connection, proposal.id) or await _execute_or_void(
                connection, action, approval, now_ms
            )
        await self._copies.save(ApprovalReceipt(proposal.id, approval, outcome.done))
        await proposals.mark_effect_done(self.control, proposal.id)
        return outcome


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
    await connection.execute(_RECORD, approval.proposal, approval.kind, approval, False, why, now_ms)


def _describe(action: BooksAction[Any], proposal: Proposal) -> str:
    return action.describe(proposal.read(action.content_type))


async def _take_turn(connection: Connection) -> None:
    await lock_until_commit(connection, Lock.APPROVALS)


async def _execute_or_void(
    connection: Connection, action: BooksAction[Any], approval: Approval, now_ms: int
) -> ExecutionResult:
    content = msgspec.json.decode(approval.content, type=action.content_type)
    await connection.execute("SAVEPOINT effect")
    try:
        if now_ms >= approval.expires_ms:
            raise Refusal(None, "The approval expired before it reached the books.")
        await action.check(connection, content)
        await connection.execute(_RECORD, approval.proposal, approval.kind, approval, True, "", now_ms)
        return ExecutionResult(True, await action.execute(connection, content, approval, now_ms))
    except (Refusal, asyncpg.IntegrityConstraintViolationError) as refusal:
        why = str(refusal.args[0])
    await connection.execute("ROLLBACK TO effect")
    await record_void(connection, approval, why, now_ms)
    return ExecutionResult(False, why)
