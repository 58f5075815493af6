"""Operators, proposals and the trail, on a real control database."""

import asyncio

import asyncpg
import pytest

from gateway.core.errors import Refusal
from gateway.core.settings import Settings
from gateway.operators import proposals, roster, trail
from gateway.operators.operator import Operator, Role, authenticate
from gateway.operators.proposals import Effect, Kind
from gateway.storage.database import Database
from gateway.storage.stores import control_schema
from tests.support.servers import fresh_store

SCHEMA = control_schema(Settings("sandbox"))
ONE, TWO = (Operator(name, tuple(sorted(Role))) for name in ("one", "two"))
VERDICT = "INSERT INTO verdicts (proposal, proposer, operator, approved) VALUES ($1, $2, $3, true)"


@pytest.fixture
async def store(postgres):
    return await fresh_store(postgres, SCHEMA)


@pytest.fixture
async def control(store):
    async with Database(store, SCHEMA, bulk=True) as database:
        for each in (ONE, TWO):
            await roster.found(database, each.name, f"credential of {each.name}")
        yield database


async def approve(control, operator, proposal):
    return (await proposals.approve(control, operator, proposal.id, roster.KINDS))[1]


async def add(control, name, *roles):
    proposal, code = await roster.propose_adding(control, ONE, name, roles, "")
    effect = await approve(control, TWO, proposal)
    await roster.enrol(control, [effect.values["code"], code], f"credential of {name}")
    return await authenticate(control, f"credential of {name}")


async def pending(control):
    return (await roster.propose_adding(control, ONE, "new", ("support",), ""))[0]


async def test_nobody_approves_their_own_proposal_even_in_sql(control):
    proposal = await pending(control)
    with pytest.raises(Refusal, match="different operator"):
        await approve(control, ONE, proposal)
    with pytest.raises(asyncpg.CheckViolationError, match="no_self_approval"):
        await control.fetch(VERDICT, proposal.id, "one", "one")
    with pytest.raises(asyncpg.ForeignKeyViolationError):
        await control.fetch(VERDICT, proposal.id, "two", "one")


async def test_both_operators_need_the_role(control):
    router, proposal = await add(control, "router", "routing"), await pending(control)
    for attempt in (approve(control, router, proposal), roster.propose_adding(control, router, "x", ("admin",), "")):
        with pytest.raises(Refusal, match="needs the admin role"):
            await attempt
    with pytest.raises(asyncpg.CheckViolationError, match="admin role"):
        await control.fetch(VERDICT, proposal.id, "one", "router")
    await approve(control, TWO, await roster.propose_roles(control, ONE, "router", ("admin",), ""))
    await approve(control, await authenticate(control, "credential of router"), proposal)


async def test_an_approval_works_once_and_commits_with_its_effect(control):
    effects = []

    async def carry_out(_connection, proposal):
        effects.append(proposal.content)
        if len(effects) == 1:
            raise Refusal(None, "Not yet.")
        return Effect("Done.")

    kind = Kind("test", Role.FINANCE, carry_out)
    async with control.transaction() as connection:
        proposal = await proposals.propose(connection, ONE, kind, roster.Access("x"), "")
    with pytest.raises(Refusal, match="Not yet"):
        await proposals.approve(control, TWO, proposal.id, [kind])
    approvals = (proposals.approve(control, TWO, proposal.id, [kind]) for _ in range(4))
    ended = await asyncio.gather(*approvals, return_exceptions=True)
    assert sum("already approved by two" in str(each) for each in ended) == 3
    assert effects == ['{"name":"x"}'] * 2
    actions = [entry.action async for entry in trail.entries(control, subject=proposal.id)]
    assert actions == ["proposal.make", "proposal.approve"]


async def test_an_expired_or_rejected_proposal_cannot_be_approved(control):
    rejected, expired = await pending(control), await pending(control)
    await proposals.reject(control, TWO, rejected.id, "no")
    await control.fetch("UPDATE business_clock SET offset_ms = $1", proposals.LIFETIME_MS)
    for proposal, why in ((rejected, "already rejected"), (expired, "has expired")):
        with pytest.raises(Refusal, match=why):
            await approve(control, TWO, proposal)
    with pytest.raises(asyncpg.CheckViolationError, match="expired"):
        await control.fetch(VERDICT, expired.id, "one", "two")


async def test_neither_proposer_nor_approver_alone_gets_the_new_credential(control):
    proposal, ours = await roster.propose_adding(control, ONE, "new", ("admin",), "")
    theirs = (await approve(control, TWO, proposal)).values["code"]
    for codes in ([ours, ours], [theirs, theirs]):
        with pytest.raises(Refusal, match="not the proposer's and the approver's"):
            await roster.enrol(control, codes, "mine")
    assert await roster.enrol(control, [ours, theirs], "first") == "new"
    with pytest.raises(Refusal, match="used or expired"):
        await roster.enrol(control, [ours, theirs], "second")


async def test_removing_operators_never_reopens_the_founding(control):
    with pytest.raises(Refusal, match="fewer than two admins"):
        await roster.remove(control, ONE, "two", "")
    await add(control, "three", "admin")
    await roster.remove(control, ONE, "two", "")
    with pytest.raises(Refusal, match="first two operators have been made"):
        await roster.found(control, "four", "credential")
    with pytest.raises(Refusal, match="never used twice"):
        await roster.propose_adding(control, ONE, "two", ("admin",), "")
    for place in ("2, NULL", "3, NULL", "NULL, NULL", "NULL, 'prop_1'"):
        with pytest.raises(asyncpg.IntegrityConstraintViolationError):
            await control.fetch(f"INSERT INTO operators VALUES ('four', '{{admin}}', {place})")


async def test_a_revocation_ends_the_credential_and_its_proposals_until_two_admins_reset_it(control):
    three, proposal = await add(control, "three", "admin"), await pending(control)
    await roster.revoke(control, TWO, "one", "lost laptop")
    with pytest.raises(Refusal, match="revoked"):
        await authenticate(control, "credential of one")
    with pytest.raises(Refusal, match="already rejected"):
        await approve(control, TWO, proposal)
    reset, code = await roster.propose_reset(control, TWO, "one", "")
    await roster.enrol(control, [code, (await approve(control, three, reset)).values["code"]], "fresh")
    assert await authenticate(control, "fresh") == ONE


async def test_even_the_owner_cannot_rewrite_the_record(control, store):
    await add(control, "three", "admin")
    owner = await asyncpg.connect(store.owner_url)
    for table, column in (("audit_trail", "operator"), ("proposals", "proposer"), ("verdicts", "operator")):
        for statement in (f"UPDATE {table} SET {column} = 'two'", f"DELETE FROM {table}", f"TRUNCATE {table} CASCADE"):
            with pytest.raises(asyncpg.RestrictViolationError, match="append-only"):
                await owner.execute(statement)
    await owner.close()
    with pytest.raises(asyncpg.InsufficientPrivilegeError):
        await control.fetch("INSERT INTO audit_trail (at_ms, action, subject, detail) VALUES (0, '', '', '{}')")


@pytest.mark.parametrize("reason", ["card 4242 4242 4242 4242", "operator_secret_abc", "\x1b[2J", "x" * 501])
def test_what_could_never_be_taken_out_again_is_kept_out_of_the_trail(reason):
    with pytest.raises(Refusal, match="A reason is"):
        trail.checked_reason(reason)
