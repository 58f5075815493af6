"""Adds, enrols and removes operators. Revoking access takes one admin, and granting it takes two.

A new operator gets one code from the proposer and another from the approver, and exchanges the pair for a credential.
So neither admin ever holds enough to act as a second person.
"""

from collections.abc import Awaitable, Callable, Sequence
from functools import partial

import msgspec
from msgspec import Struct

from gateway.core.errors import Refusal, no_such
from gateway.merchants.credentials import digest_of
from gateway.operators import audit_trail, proposals
from gateway.operators.notary import Notary, credential_statement, roles_statement
from gateway.operators.operator import Operator, OperatorRole, lock_operators, new_secret
from gateway.operators.proposals import ApprovalEffect, Proposal, ProposalKind
from gateway.operators.signatures import statement
from gateway.storage.connection import Connection
from gateway.storage.database import Database

FOUNDERS = 2  # the fewest who can approve each other's proposals
ENROLMENT_LIFETIME_MS = 7 * 86_400_000
ADD, RESET, SET_ROLES = "operator.add", "operator.reset", "operator.roles"

_MEMBERS = """
SELECT row_to_json(found) FROM (
    SELECT name, roles, CASE
        WHEN removed THEN 'removed'
        WHEN EXISTS (SELECT FROM operator_credentials WHERE operator = name AND NOT revoked) THEN 'active'
        WHEN EXISTS (SELECT FROM enrolments WHERE operator = name AND business_now_ms() < expires_ms) THEN 'enrolling'
        ELSE 'locked' END AS status
    FROM operators ORDER BY name
) found
"""
_INSERT = "INSERT INTO operators (name, roles, founder, proposal, signature) VALUES ($1, $2, $3, $4, $5)"
_USE_CODES = """
DELETE FROM enrolments WHERE ARRAY[proposer_code, approver_code] <@ $1 AND business_now_ms() < expires_ms
RETURNING operator, proposer_code, approver_code, expires_ms, signature, business_now_ms()
"""


class RosterEntry(Struct, frozen=True):
    name: str
    roles: tuple[str, ...]
    status: str


class AccessRequest(Struct, frozen=True, omit_defaults=True):
    """The content of a proposal about an operator."""

    name: str
    roles: tuple[str, ...] = ()
    code_digest: str = ""  # of the proposer's code


async def list_members(connection: Connection) -> list[RosterEntry]:
    return [msgspec.json.decode(body, type=RosterEntry) for (body,) in await connection.fetch(_MEMBERS)]


async def founders_missing(connection: Connection) -> int:
    return FOUNDERS - int(await connection.fetchval("SELECT count(founder) FROM operators"))


async def add_founder(control: Database, signer: Notary, name: str, credential: str) -> None:
    """Adds one of the first two operators. Both have every role, since any proposal needs two who hold one."""
    async with control.transaction() as connection:
        await lock_operators(connection)
        if not (missing := await founders_missing(connection)):
            raise Refusal(None, "The first two operators have been made. Propose another with `operators add`.")
        await _require_unused(connection, name)
        roles, number = sorted(role.value for role in OperatorRole), FOUNDERS + 1 - missing
        await connection.execute(_INSERT, name, roles, number, None, signer.sign(roles_statement(name, roles)))
        await _give_credential(connection, signer, name, credential)
        await audit_trail.record(None, connection, "operator.found", name, {"roles": roles})
        signer.mark_founder_created(number)


async def propose_adding(
    control: Database, signer: Notary, proposer: Operator, name: str, roles: tuple[str, ...], reason: str
) -> tuple[Proposal, str]:
    """Returns the proposal and the proposer's enrolment code."""
    code = new_secret("enrolment")
    async with control.transaction() as connection:
        await _require_unused(connection, name)
        access = AccessRequest(name, roles, digest_of(code))
        return await proposals.propose(connection, proposer, _kind(ADD, signer), access, reason), code


async def propose_reset(
    control: Database, signer: Notary, proposer: Operator, name: str, reason: str
) -> tuple[Proposal, str]:
    code = new_secret("enrolment")
    async with control.transaction() as connection:
        await _member(connection, name)
        access = AccessRequest(name, (), digest_of(code))
        return await proposals.propose(connection, proposer, _kind(RESET, signer), access, reason), code


async def propose_roles(
    control: Database, signer: Notary, proposer: Operator, name: str, roles: tuple[str, ...], reason: str
) -> Proposal:
    async with control.transaction() as connection:
        await _member(connection, name)
        return await proposals.propose(
            connection, proposer, _kind(SET_ROLES, signer), AccessRequest(name, roles), reason
        )


async def enrol(control: Database, signer: Notary, codes: Sequence[str], credential: str) -> str:
    """Uses up the two codes, given in either order, and returns whose they were."""
    async with control.transaction() as connection:
        await lock_operators(connection)
        row = await connection.fetchrow(_USE_CODES, [digest_of(code) for code in codes])
        if row is None or signer.now_ms(row["business_now_ms"]) >= row["expires_ms"]:
            raise Refusal(None, "These are not the proposer's and the approver's codes, or they are used or expired.")
        name: str = row["operator"]
        signer.require_signature(f"The enrolment of {name}", row["signature"], statement("enrolment", *row[:4]))
        await _give_credential(connection, signer, name, credential)
        await audit_trail.record(Operator(name, ()), connection, "operator.enrol", name, {})
        return name


async def rotate(control: Database, signer: Notary, operator: Operator, new: str) -> None:
    async with control.transaction() as connection:
        await lock_operators(connection)
        await signer.verify_credential(connection, operator)
        await connection.execute(
            "UPDATE operator_credentials SET revoked = true WHERE digest = $1", operator.credential
        )
        await _give_credential(connection, signer, operator.name, new)
        await audit_trail.record(operator, connection, "operator.rotate", operator.name, {})


async def revoke(control: Database, actor: Operator, name: str, reason: str) -> None:
    """Always allowed, even for the last admin, because a leaked credential cannot wait."""
    if actor.name != name:
        actor.require(OperatorRole.ADMIN)
    async with control.transaction() as connection:
        await lock_operators(connection)
        await _member(connection, name)
        await _lock_out(connection, actor, name)
        await audit_trail.record(
            actor, connection, "operator.revoke", name, {"reason": audit_trail.clean_reason(reason)}
        )


async def remove(control: Database, actor: Operator, name: str, reason: str) -> None:
    actor.require(OperatorRole.ADMIN)
    async with control.transaction() as connection:
        await lock_operators(connection)
        await _require_admins_without(connection, await _member(connection, name))
        await _lock_out(connection, actor, name)
        await connection.execute("UPDATE operators SET removed = true WHERE name = $1", name)
        await audit_trail.record(
            actor, connection, "operator.remove", name, {"reason": audit_trail.clean_reason(reason)}
        )


async def _add(signer: Notary, connection: Connection, proposal: Proposal) -> ApprovalEffect:
    access = proposal.read(AccessRequest)
    await _require_unused(connection, access.name)
    signature = signer.sign(roles_statement(access.name, access.roles))
    await connection.execute(_INSERT, access.name, access.roles, None, proposal.id, signature)
    return await _open_enrolment(connection, signer, proposal, access)


async def _reset(signer: Notary, connection: Connection, proposal: Proposal) -> ApprovalEffect:
    access = proposal.read(AccessRequest)
    await _member(connection, access.name)
    await _lock_out(connection, Operator(proposal.decided_by or "", ()), access.name)
    return await _open_enrolment(connection, signer, proposal, access)


async def _set_roles(signer: Notary, connection: Connection, proposal: Proposal) -> ApprovalEffect:
    access = proposal.read(AccessRequest)
    member = await _member(connection, access.name)
    if OperatorRole.ADMIN not in access.roles:
        await _require_admins_without(connection, member)
    signature = signer.sign(roles_statement(access.name, access.roles))
    await connection.execute(
        "UPDATE operators SET roles = $2, signature = $3 WHERE name = $1", access.name, access.roles, signature
    )
    return ApprovalEffect(f"{access.name} now has these roles: {', '.join(access.roles)}.")


_EFFECTS: dict[str, Callable[[Notary, Connection, Proposal], Awaitable[ApprovalEffect]]] = {
    ADD: _add,
    RESET: _reset,
    SET_ROLES: _set_roles,
}


def proposal_kinds(signer: Notary) -> list[ProposalKind]:
    return [_kind(name, signer) for name in _EFFECTS]


def _kind(name: str, signer: Notary) -> ProposalKind:
    return ProposalKind(name, OperatorRole.ADMIN, partial(_EFFECTS[name], signer), signer=signer)


async def _open_enrolment(
    connection: Connection, signer: Notary, proposal: Proposal, access: AccessRequest
) -> ApprovalEffect:
    code = new_secret("enrolment")
    row = (access.name, access.code_digest, digest_of(code), proposal.signed_ms + ENROLMENT_LIFETIME_MS)
    signature = signer.sign(statement("enrolment", *row))
    await connection.execute("INSERT INTO enrolments VALUES ($1, $2, $3, $4, $5)", *row, signature)
    return ApprovalEffect(
        f"Give this code to {access.name} yourself, and never by way of {proposal.proposer}:", {"code": code}
    )


async def _give_credential(connection: Connection, signer: Notary, name: str, credential: str) -> None:
    digest = digest_of(credential)
    signature = signer.sign(credential_statement(name, digest))
    await connection.execute("INSERT INTO operator_credentials VALUES ($1, $2, false, $3)", digest, name, signature)


async def _lock_out(connection: Connection, actor: Operator, name: str) -> None:
    await connection.execute("UPDATE operator_credentials SET revoked = true WHERE operator = $1 AND NOT revoked", name)
    await connection.execute("DELETE FROM enrolments WHERE operator = $1", name)
    await proposals.reject_all_of(connection, actor, name, "The proposer's credential was revoked.")


async def _member(connection: Connection, name: str) -> RosterEntry:
    for member in await list_members(connection):
        if member.name == name and member.status != "removed":
            return member
    raise no_such("operator", name)


async def _require_unused(connection: Connection, name: str) -> None:
    if await connection.fetchval("SELECT true FROM operators WHERE name = $1", name):
        raise Refusal(None, f"There is or was an operator called {name}. A name is never used twice.")


async def _require_admins_without(connection: Connection, leaving: RosterEntry) -> None:
    members = await list_members(connection)
    staying = [
        each for each in members if each != leaving and each.status == "active" and OperatorRole.ADMIN in each.roles
    ]
    if OperatorRole.ADMIN in leaving.roles and len(staying) < FOUNDERS:
        raise Refusal(None, "That would leave fewer than two admins, who could approve nothing. Add another first.")
