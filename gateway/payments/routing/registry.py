"""Routing in the control store: the stored policies, which one is active, and which providers are drained."""

from collections.abc import Mapping
from functools import partial

import msgspec
from msgspec import Struct

from adapters.registry import ConnectedProvider
from gateway.core.errors import Refusal, no_such
from gateway.merchants.merchant import Merchant
from gateway.operators import audit_trail, proposals
from gateway.operators.operator import Operator, OperatorRole, lock_operators
from gateway.operators.proposals import ApprovalEffect, Proposal, ProposalKind
from gateway.payments.routing.coverage import require_coverage, require_merchant_coverage
from gateway.payments.routing.policy import PolicyVersion, built_in
from gateway.storage.connection import Connection
from gateway.storage.database import Database

Providers = Mapping[str, ConnectedProvider]

_ACTIVE = """
SELECT (SELECT policy FROM routing_activations ORDER BY position DESC LIMIT 1),
       ARRAY(SELECT provider FROM routing_drains), EXISTS (SELECT FROM routing_policies WHERE id = $1)
"""
_LISTING = """
SELECT id, body::json->>'description', stored_ms, (SELECT max(at_ms) FROM routing_activations WHERE policy = id)
FROM routing_policies ORDER BY stored_ms, id
"""
_CONSTRAINED = "SELECT row_to_json(m) FROM merchants m WHERE terms::jsonb->'providers' ?| ARRAY['only', 'never']"
_IF_CONSTRAINED = """
SELECT row_to_json(m) FROM merchants m WHERE terms::jsonb->'providers' ?| ARRAY['only', 'never'] AND id = $1
"""


class ActiveRouting(Struct, frozen=True):
    version: PolicyVersion
    drained: frozenset[str]


class PolicyActivation(Struct, frozen=True):
    """The content of a proposal. A policy's id is its hash, so this covers every word of it."""

    policy: str
    replaces: str


class PolicyListing(Struct, frozen=True):
    id: str
    description: str | None
    stored_ms: int
    activated_ms: int | None


async def read_active(
    connection: Connection, providers: Providers, known: PolicyVersion | None = None
) -> ActiveRouting:
    """The active policy and the drains. The built-in policy is stored first, since attempts will cite its id."""
    [(active, drained, is_stored)] = await connection.fetch(_ACTIVE, known and known.id)
    if active is None:
        version = built_in(providers)
        if known is None or known.id != version.id or not is_stored:  # a restore may have lost it
            await _store(connection, version)
    else:
        version = known if known and known.id == active else await find(connection, active)
    return ActiveRouting(version, frozenset(drained))


async def find(connection: Connection, policy_id: str) -> PolicyVersion:
    body = await connection.fetchval("SELECT body FROM routing_policies WHERE id = $1", policy_id)
    if body is None:
        raise no_such("policy", policy_id)
    return PolicyVersion.from_body(body)


async def list_policies(connection: Connection) -> list[PolicyListing]:
    return [PolicyListing(*row) for row in await connection.fetch(_LISTING)]


async def check(connection: Connection, version: PolicyVersion, providers: Providers) -> None:
    merchants = [msgspec.json.decode(body, type=Merchant) for (body,) in await connection.fetch(_CONSTRAINED)]
    require_coverage(version.policy, providers, merchants)


async def check_merchant(connection: Connection, merchant_id: str, providers: Providers) -> None:
    """Checks the active policy's coverage, in the transaction that has changed a merchant's constraints."""
    await lock_operators(connection)
    if body := await connection.fetchval(_IF_CONSTRAINED, merchant_id):
        active = (await read_active(connection, providers)).version
        require_merchant_coverage(active.policy, providers, msgspec.json.decode(body, type=Merchant))


async def propose(
    control: Database, proposer: Operator, version: PolicyVersion, providers: Providers, reason: str
) -> Proposal:
    async with control.transaction() as connection:
        await check(connection, version, providers)
        active = (await read_active(connection, providers)).version
        if active.id == version.id:
            raise Refusal(None, f"{version.id} is already the active policy.")
        await _store(connection, version)
        content = PolicyActivation(version.id, active.id)
        return await proposals.propose(connection, proposer, activation_kind(providers), content, reason)


def activation_kind(providers: Providers) -> ProposalKind:
    return ProposalKind("routing.activate", OperatorRole.ROUTING, partial(_activate, providers))


async def set_drained(control: Database, operator: Operator, provider: str, reason: str, *, drained: bool) -> bool:
    """Returns False if nothing changed."""
    operator.require(OperatorRole.ROUTING)
    detail = {"reason": audit_trail.clean_reason(reason)}
    if drained:
        action, change = "drain", "INSERT INTO routing_drains VALUES ($1) ON CONFLICT DO NOTHING RETURNING true"
    else:
        action, change = "undrain", "DELETE FROM routing_drains WHERE provider = $1 RETURNING true"
    async with control.transaction() as connection:
        await lock_operators(connection)
        if changed := bool(await connection.fetchval(change, provider)):
            await audit_trail.record(operator, connection, f"routing.{action}", provider, detail)
        return changed


async def _activate(providers: Providers, connection: Connection, proposal: Proposal) -> ApprovalEffect:
    activation = proposal.read(PolicyActivation)
    active = (await read_active(connection, providers)).version
    if active.id != activation.replaces:
        message = f"This was to replace {activation.replaces}, but {active.id} is active now. Propose it again."
        raise Refusal(None, message)
    await check(connection, await find(connection, activation.policy), providers)
    insert = "INSERT INTO routing_activations (policy, proposal) VALUES ($1, $2)"
    await connection.execute(insert, activation.policy, proposal.id)
    return ApprovalEffect("This policy is active, on every worker within five seconds:", {"policy": activation.policy})


async def _store(connection: Connection, version: PolicyVersion) -> None:
    insert = "INSERT INTO routing_policies (id, body) VALUES ($1, $2) ON CONFLICT DO NOTHING"
    await connection.execute(insert, version.id, version.body)
    if (await find(connection, version.id)).body != version.body:
        raise Refusal(None, f"A different policy is stored as {version.id}. Change this one's description.")
