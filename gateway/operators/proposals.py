"""Dual control. One operator proposes exact content, and a different one approves it, once, before it expires.

The tables enforce the same rules. The checks here come first in order to say what went wrong.
"""

import hashlib
from collections.abc import Awaitable, Callable, Iterable, Mapping
from typing import Literal, TypeVar

import asyncpg
import msgspec
from msgspec import Struct

from gateway.core.errors import Refusal, no_such
from gateway.core.ids import id_at
from gateway.operators import trail
from gateway.operators.operator import Operator, Role, take_turn
from gateway.storage.database import Database
from gateway.storage.schema import Connection
from hotpath import canonical_json

LIFETIME_MS = 3 * 86_400_000  # outlasts a weekend, but not the proposer's memory of why

Content = TypeVar("Content", bound=Struct)

_PROPOSALS = """
SELECT row_to_json(found) FROM (
    SELECT id, kind, role, content, reason, p.proposer, expires_ms, operator AS decided_by, at_ms AS decided_ms,
           CASE WHEN approved THEN 'approved' WHEN NOT approved THEN 'rejected'
                WHEN business_now_ms() >= expires_ms THEN 'expired' ELSE 'pending' END AS status
    FROM proposals p LEFT JOIN verdicts ON proposal = id
) found
"""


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

    @property
    def digest(self) -> str:
        return hashlib.sha256(self.content.encode()).hexdigest()

    def read(self, shape: type[Content]) -> Content:
        return msgspec.json.decode(self.content, type=shape)


class Effect(Struct, frozen=True):
    """What the approver is told. It is stored nowhere, so it may hold a secret."""

    message: str
    values: Mapping[str, str] = {}


class Kind(Struct, frozen=True):
    """`carry_out` runs in the approval's transaction. If it raises, the proposal stays pending."""

    name: str
    role: Role  # which both operators need
    carry_out: Callable[[Connection, Proposal], Awaitable[Effect]]
    lifetime_ms: int = LIFETIME_MS


async def propose(connection: Connection, proposer: Operator, kind: Kind, content: Struct, reason: str) -> Proposal:
    """Call it in a transaction, with whatever else the proposal needs stored."""
    proposer.require(kind.role)
    reason = trail.checked_reason(reason)
    now_ms = await connection.fetchval("SELECT business_now_ms()")
    proposal_id = id_at("prop_", now_ms * 1_000, 0)
    await connection.execute(
        "INSERT INTO proposals VALUES ($1, $2, $3, $4, $5, $6, $7)",
        proposal_id,
        kind.name,
        kind.role,
        canonical_json(msgspec.json.decode(msgspec.json.encode(content))).decode(),
        reason,
        proposer.name,
        now_ms + kind.lifetime_ms,
    )
    proposal = await find(connection, proposal_id)
    detail = {"kind": kind.name, "digest": proposal.digest, "reason": reason}
    await trail.record(proposer, connection, "proposal.make", proposal_id, detail)
    return proposal


async def approve(
    control: Database, approver: Operator, proposal_id: str, kinds: Iterable[Kind]
) -> tuple[Proposal, Effect]:
    async with control.transaction() as connection:
        proposal = await _pending(connection, proposal_id)
        kind = next((each for each in kinds if (each.name, each.role) == (proposal.kind, proposal.role)), None)
        if kind is None:
            raise Refusal(None, f"This version cannot carry out a proposal of the kind {proposal.kind}.")
        if approver.name == proposal.proposer:
            raise Refusal(None, f"{approver.name} made this proposal, so a different operator must approve it.")
        approver.require(kind.role)
        try:
            proposal = await _decide(connection, approver, proposal, "", approved=True)
        except asyncpg.CheckViolationError as error:
            raise Refusal(None, f"{proposal.id} cannot be approved: {error}.") from None
        return proposal, await kind.carry_out(connection, proposal)


async def reject(control: Database, operator: Operator, proposal_id: str, reason: str) -> Proposal:
    """Its own proposer may, too."""
    async with control.transaction() as connection:
        proposal = await _pending(connection, proposal_id)
        if operator.name != proposal.proposer:
            operator.require(proposal.role)
        return await _decide(connection, operator, proposal, trail.checked_reason(reason), approved=False)


async def reject_all_of(connection: Connection, operator: Operator, proposer: str, reason: str) -> None:
    for (body,) in await connection.fetch(f"{_PROPOSALS} WHERE status = 'pending' AND proposer = $1", proposer):
        await _decide(connection, operator, msgspec.json.decode(body, type=Proposal), reason, approved=False)


async def find(connection: Connection, proposal_id: str) -> Proposal:
    body = await connection.fetchval(f"{_PROPOSALS} WHERE id = $1", proposal_id)
    if body is None:
        raise no_such("proposal", proposal_id)
    return msgspec.json.decode(body, type=Proposal)


async def list_proposals(control: Database, *, pending_only: bool) -> list[Proposal]:
    rows = await control.fetch(f"{_PROPOSALS} WHERE status = 'pending' OR NOT $1 ORDER BY id", pending_only)
    return [msgspec.json.decode(body, type=Proposal) for (body,) in rows]


async def _pending(connection: Connection, proposal_id: str) -> Proposal:
    await take_turn(connection)
    proposal = await find(connection, proposal_id)
    if proposal.status == "expired":
        raise Refusal(None, f"{proposal.id} has expired. Propose it again.")
    if proposal.status != "pending":
        raise Refusal(None, f"{proposal.id} was already {proposal.status} by {proposal.decided_by}.")
    return proposal


async def _decide(
    connection: Connection, operator: Operator, proposal: Proposal, reason: str, *, approved: bool
) -> Proposal:
    await connection.execute(
        "INSERT INTO verdicts (proposal, proposer, operator, approved) VALUES ($1, $2, $3, $4)",
        proposal.id,
        proposal.proposer,
        operator.name,
        approved,
    )
    detail = {"kind": proposal.kind, "digest": proposal.digest, "proposer": proposal.proposer, "reason": reason}
    await trail.record(operator, connection, f"proposal.{'approve' if approved else 'reject'}", proposal.id, detail)
    return await find(connection, proposal.id)
