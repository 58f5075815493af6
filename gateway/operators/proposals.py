"""Dual control. One operator proposes exact content, and a different one approves it, once, before it expires.

The tables enforce the same rules. The checks here come first in order to say what went wrong. A kind that has a
notary does not rest on the tables at all: its proposal and its approval are signed.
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
from gateway.operators.notary import ApprovalSigner
from gateway.operators.operator import Operator, OperatorRole, lock_operators
from gateway.operators.signatures import approval_statement, statement
from gateway.storage.connection import Connection
from gateway.storage.database import Database
from hotpath import canonical_json

LIFETIME_MS = 3 * 86_400_000  # outlasts a weekend, but not the proposer's memory of why
APPROVAL_LIFETIME_MS = 86_400_000  # for its effect to reach another store: outlasts an outage, but is never a surprise

Content = TypeVar("Content", bound=Struct)

_PROPOSALS = """
SELECT row_to_json(found) FROM (
    SELECT id, kind, role, content, reason, p.proposer, expires_ms, operator AS decided_by, at_ms AS decided_ms,
           p.signature, coalesce(v.signature, '') AS approval_signature,
           coalesce(signed_ms, 0) AS signed_ms, coalesce(lapses_ms, 0) AS lapses_ms,
           CASE WHEN approved THEN 'approved' WHEN NOT approved THEN 'rejected'
                WHEN business_now_ms() >= expires_ms THEN 'expired' ELSE 'pending' END AS status
    FROM proposals p LEFT JOIN verdicts v ON proposal = id WHERE {}
) found
"""
_UNEXPIRED = "expires_ms > (SELECT business_now_ms())"
_PENDING = f"approved IS NULL AND id = ANY(ARRAY(SELECT id FROM proposals WHERE {_UNEXPIRED}))"
_OVER = f"NOT (approved IS NULL AND {_UNEXPIRED})"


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
        """What the rows say, which is worth nothing until `signatures.verify` accepts it."""
        parts = (self.id, self.kind, self.content, self.reason, self.proposer, self.decided_by or "")
        return Approval(*parts, self.signed_ms, self.lapses_ms, self.approval_signature)

    @property
    def digest(self) -> str:
        return hashlib.sha256(self.content.encode()).hexdigest()

    def read(self, shape: type[Content]) -> Content:
        return msgspec.json.decode(self.content, type=shape)


class ApprovalEffect(Struct, frozen=True):
    """What the approver is told. It is stored nowhere, so it may hold a secret."""

    message: str
    values: Mapping[str, str] = {}


class ProposalKind(Struct, frozen=True):
    """`carry_out` runs in the approval's transaction. If it raises, the proposal stays pending."""

    name: str
    role: OperatorRole  # which both operators need
    execute: Callable[[Connection, Proposal], Awaitable[ApprovalEffect]]
    signer: ApprovalSigner | None = None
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
    """The `carry_out` of a kind whose effect is in another store, and so must follow the approval's commit."""
    await connection.execute("INSERT INTO awaiting_effect VALUES ($1)", proposal.id)
    return ApprovalEffect("The scheduler will carry it out.")


async def list_awaiting_effect(control: Database) -> list[Proposal]:
    return await _select(control, "approved AND id = ANY(ARRAY(TABLE awaiting_effect)) ORDER BY id")


async def mark_effect_done(control: Database, proposal_id: str) -> None:
    await control.fetch("DELETE FROM awaiting_effect WHERE proposal = $1", proposal_id)


async def reject(control: Database, operator: Operator, proposal_id: str, reason: str) -> Proposal:
    """Its own proposer may, too."""
    async with control.transaction() as connection:
        proposal = await _lock_pending(connection, proposal_id)
        if operator.name != proposal.proposer:
            operator.require(proposal.role)
        return await record_verdict(connection, operator, proposal, audit_trail.clean_reason(reason), approved=False)


async def reject_all_of(connection: Connection, operator: Operator, proposer: str, reason: str) -> None:
    for proposal in await _select(connection, f"{_PENDING} AND p.proposer = $1", proposer):
        await record_verdict(connection, operator, proposal, reason, approved=False)


async def find(connection: Connection, proposal_id: str) -> Proposal:
    if not (found := await _select(connection, "id = $1", proposal_id)):
        raise no_such("proposal", proposal_id)
    return found[0]


async def list_proposals(control: Database, *, pending_only: bool) -> list[Proposal]:
    return await _select(control, f"{_PENDING if pending_only else 'true'} ORDER BY id")


async def page_of_proposals(
    control: Database, roles: Iterable[str], pending: bool, before: str, limit: int
) -> list[Proposal]:
    """A page of those that need one of these roles: either the pending ones, or the rest."""
    page = f"{_PENDING if pending else _OVER} AND role = ANY($1::text[]) AND id < $2 ORDER BY id DESC LIMIT $3"
    return await _select(control, page, list(roles), before, limit)


async def _select(control: Database | Connection, condition: str, *arguments: object) -> list[Proposal]:
    rows = await control.fetch(_PROPOSALS.format(condition), *arguments)
    return [msgspec.json.decode(body, type=Proposal) for (body,) in rows]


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
