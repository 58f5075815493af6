"""Dual control, or maker-checker: one operator proposes exact content, and another approves it before it expires.

The tables' constraints enforce the same rules, and the checks here come first to give a clear message. A kind that has
a signer does not rely on the tables at all, because its proposal and its approval are signed.
"""

import hashlib
from collections.abc import Awaitable, Callable, Iterable, Mapping
from typing import Literal, TypeVar

import asyncpg
import msgspec
from msgspec import Struct
from msgspec.structs import replace

from gateway.core.errors import Refusal, no_such
from gateway.core.ids import id_at
from gateway.events.approvals import Approval
from gateway.operators import audit_trail
from gateway.operators.notary import Notary
from gateway.operators.operator import Operator, OperatorRole, lock_operators
from gateway.operators.signatures import approval_statement, statement
from gateway.storage.connection import Connection
from gateway.storage.database import Database
from hotpath import canonical_json

LIFETIME_MS = 3 * 86_400_000  # longer than a weekend
APPROVAL_LIFETIME_MS = 86_400_000  # for its effect to reach another store. Longer than an outage, but not stale

Content = TypeVar("Content", bound=Struct)

# The columns are in the order of `Proposal`'s fields.
_PROPOSALS = """
SELECT id, kind, role, content, reason, p.proposer, expires_ms,
       CASE WHEN approved THEN 'approved' WHEN NOT approved THEN 'rejected'
            WHEN business_now_ms() >= expires_ms THEN 'expired' ELSE 'pending' END,
       operator, at_ms, p.signature, coalesce(v.signature, ''), coalesce(signed_ms, 0), coalesce(lapses_ms, 0)
FROM proposals p LEFT JOIN verdicts v ON proposal = id
"""
_IS_PENDING = """
approved IS NULL AND id = ANY(ARRAY(SELECT id FROM proposals WHERE expires_ms > (SELECT business_now_ms())))
"""
_BY_ID = f"{_PROPOSALS} WHERE id = $1"
_ALL = f"{_PROPOSALS} ORDER BY id"
_PENDING = f"{_PROPOSALS} WHERE {_IS_PENDING} ORDER BY id"
_PENDING_OF_PROPOSER = f"{_PROPOSALS} WHERE {_IS_PENDING} AND p.proposer = $1"
_PENDING_PAGE = f"{_PROPOSALS} WHERE {_IS_PENDING} AND role = ANY($1::text[]) AND id < $2 ORDER BY id DESC LIMIT $3"
_CLOSED_PAGE = f"""
{_PROPOSALS} WHERE NOT (approved IS NULL AND expires_ms > (SELECT business_now_ms()))
  AND role = ANY($1::text[]) AND id < $2 ORDER BY id DESC LIMIT $3
"""
_AWAITING_EFFECT = f"{_PROPOSALS} WHERE approved AND id = ANY(ARRAY(TABLE awaiting_effect)) ORDER BY id"


class Proposal(Struct, frozen=True):
    id: str
    kind: str
    role: str
    content: str  # canonical JSON
    reason: str
    proposer: str
    expires_ms: int
    status: Literal["pending", "approved", "rejected", "expired"]
    decided_by: str | None
    decided_ms: int | None
    signature: str = ""
    approval_signature: str = ""
    signed_ms: int = 0
    lapses_ms: int = 0

    @property
    def statement(self) -> bytes:
        parts = (self.id, self.kind, self.role, self.content, self.reason, self.proposer, self.expires_ms)
        return statement("proposal", *parts)

    @property
    def approval(self) -> Approval:
        """As the rows have it. Do not trust it until `signatures.approval_error` has found nothing wrong."""
        parts = (self.id, self.kind, self.content, self.reason, self.proposer, self.decided_by or "")
        return Approval(*parts, self.signed_ms, self.lapses_ms, self.approval_signature)

    @property
    def digest(self) -> str:
        return hashlib.sha256(self.content.encode()).hexdigest()

    def read(self, shape: type[Content]) -> Content:
        return msgspec.json.decode(self.content, type=shape)


class ApprovalEffect(Struct, frozen=True):
    """What the approver is shown. It is never stored, so it may hold a secret."""

    message: str
    values: Mapping[str, str] = {}


class ProposalKind(Struct, frozen=True):
    """`execute` runs in the approval's transaction. If it raises, the proposal stays pending."""

    name: str
    role: OperatorRole  # which both operators need
    execute: Callable[[Connection, Proposal], Awaitable[ApprovalEffect]]
    signer: Notary | None = None
    describe: Callable[[Proposal], str] | None = None  # the content in words, for the approver


async def propose(
    connection: Connection, proposer: Operator, kind: ProposalKind, content: Struct, reason: str
) -> Proposal:
    """Call it in a transaction, with whatever else the proposal needs stored."""
    proposer.require(kind.role)
    reason = audit_trail.clean_reason(reason)
    now_ms = await _now_ms(connection, kind)
    # orjson would round an integer beyond 64 bits, which must be refused.
    exact = canonical_json(msgspec.json.decode(msgspec.json.encode(content))).decode()
    row = (id_at("prop_", now_ms * 1_000, 0), kind.name, kind.role.value, exact, reason, proposer.name)
    proposal = Proposal(*row, now_ms + LIFETIME_MS, "pending", None, None)
    if kind.signer:
        await kind.signer.verify_credential(connection, proposer)
        await kind.signer.require_role(connection, proposer.name, kind.role)
        proposal = replace(proposal, signature=kind.signer.sign(proposal.statement))
    await connection.execute(
        "INSERT INTO proposals VALUES ($1, $2, $3, $4, $5, $6, $7, $8)", *row, proposal.expires_ms, proposal.signature
    )
    detail = {"kind": kind.name, "digest": proposal.digest, "reason": reason}
    await audit_trail.record(proposer, connection, "proposal.make", proposal.id, detail)
    return proposal


def verified_kind(proposal: Proposal, kinds: Iterable[ProposalKind]) -> ProposalKind:
    """Refuses a forged or edited proposal, so that what an approver is shown is what would be approved."""
    kind = next((each for each in kinds if (each.name, each.role) == (proposal.kind, proposal.role)), None)
    if kind is None:
        raise Refusal(None, f"This version cannot carry out a proposal of the kind {proposal.kind}.")
    if kind.signer:
        kind.signer.require_signature(f"The proposal {proposal.id}", proposal.signature, proposal.statement)
    return kind


async def check_approvable(
    connection: Connection, approver: Operator, proposal_id: str, kinds: Iterable[ProposalKind]
) -> tuple[Proposal, ProposalKind]:
    proposal = await _lock_pending(connection, proposal_id)
    kind = verified_kind(proposal, kinds)
    if approver.name == proposal.proposer:
        raise Refusal(None, f"{approver.name} made this proposal, so a different operator must approve it.")
    approver.require(kind.role)
    if kind.signer:
        if await _now_ms(connection, kind) >= proposal.expires_ms:
            raise Refusal(None, f"{proposal.id} has expired. Propose it again.")
        await kind.signer.verify_credential(connection, approver)
        for name in (approver.name, proposal.proposer):
            await kind.signer.require_role(connection, name, kind.role)
    return proposal, kind


async def approve(
    control: Database, approver: Operator, proposal_id: str, kinds: Iterable[ProposalKind]
) -> tuple[Proposal, ApprovalEffect]:
    async with control.transaction() as connection:
        proposal, kind = await check_approvable(connection, approver, proposal_id, kinds)
        if kind.signer:
            now_ms = await _now_ms(connection, kind)
            proposal = replace(
                proposal, decided_by=approver.name, signed_ms=now_ms, lapses_ms=now_ms + APPROVAL_LIFETIME_MS
            )
            proposal = replace(proposal, approval_signature=kind.signer.sign(approval_statement(proposal.approval)))
        try:
            proposal = await record_verdict(connection, approver, proposal, "", approved=True)
        except asyncpg.CheckViolationError as error:
            raise Refusal(None, f"{proposal.id} cannot be approved: {error}.") from None
        return proposal, await kind.execute(connection, proposal)


async def defer_effect(connection: Connection, proposal: Proposal) -> ApprovalEffect:
    """The `execute` of a kind whose effect is in another store, and so must wait for the approval to commit."""
    await connection.execute("INSERT INTO awaiting_effect VALUES ($1)", proposal.id)
    return ApprovalEffect("The scheduler will carry it out.")


async def list_awaiting_effect(control: Database) -> list[Proposal]:
    return await _select(control, _AWAITING_EFFECT)


async def mark_effect_done(control: Database, proposal_id: str) -> None:
    await control.fetch("DELETE FROM awaiting_effect WHERE proposal = $1", proposal_id)


async def reject(control: Database, operator: Operator, proposal_id: str, reason: str) -> Proposal:
    """By any operator who has the proposal's role, or by its proposer."""
    async with control.transaction() as connection:
        proposal = await _lock_pending(connection, proposal_id)
        if operator.name != proposal.proposer:
            operator.require(proposal.role)
        return await record_verdict(connection, operator, proposal, audit_trail.clean_reason(reason), approved=False)


async def reject_all_of(connection: Connection, operator: Operator, proposer: str, reason: str) -> None:
    for proposal in await _select(connection, _PENDING_OF_PROPOSER, proposer):
        await record_verdict(connection, operator, proposal, reason, approved=False)


async def find(connection: Connection, proposal_id: str) -> Proposal:
    if not (found := await _select(connection, _BY_ID, proposal_id)):
        raise no_such("proposal", proposal_id)
    return found[0]


async def list_proposals(control: Database, *, pending_only: bool) -> list[Proposal]:
    return await _select(control, _PENDING if pending_only else _ALL)


async def page_of_proposals(
    control: Database, roles: Iterable[str], pending: bool, before: str, limit: int
) -> list[Proposal]:
    """Newest first, of the proposals that need one of these roles: either the pending ones, or all the others."""
    return await _select(control, _PENDING_PAGE if pending else _CLOSED_PAGE, list(roles), before, limit)


async def _select(control: Database | Connection, sql: str, *arguments: object) -> list[Proposal]:
    return [Proposal(*row) for row in await control.fetch(sql, *arguments)]


async def _now_ms(connection: Connection, kind: ProposalKind) -> int:
    now_ms: int = await connection.fetchval("SELECT business_now_ms()")
    return kind.signer.now_ms(now_ms) if kind.signer else now_ms


async def _lock_pending(connection: Connection, proposal_id: str) -> Proposal:
    await lock_operators(connection)
    proposal = await find(connection, proposal_id)
    if proposal.status == "expired":
        raise Refusal(None, f"{proposal.id} has expired. Propose it again.")
    if proposal.status != "pending":
        raise Refusal(None, f"{proposal.id} was already {proposal.status} by {proposal.decided_by}.")
    return proposal


async def record_verdict(
    connection: Connection, operator: Operator, proposal: Proposal, reason: str, *, approved: bool
) -> Proposal:
    decided_ms = await connection.fetchval(
        """INSERT INTO verdicts (proposal, proposer, operator, approved, signature, signed_ms, lapses_ms)
           VALUES ($1, $2, $3, $4, $5, $6, $7) RETURNING at_ms""",
        proposal.id,
        proposal.proposer,
        operator.name,
        approved,
        proposal.approval_signature,
        proposal.signed_ms,
        proposal.lapses_ms,
    )
    detail = {"kind": proposal.kind, "digest": proposal.digest, "proposer": proposal.proposer, "reason": reason}
    await audit_trail.record(
        operator, connection, f"proposal.{'approve' if approved else 'reject'}", proposal.id, detail
    )
    # Not read back, since the effect must follow from the very content that was checked.
    status: Literal["approved", "rejected"] = "approved" if approved else "rejected"
    return replace(proposal, status=status, decided_by=operator.name, decided_ms=decided_ms)
