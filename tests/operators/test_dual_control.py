"""Operators, proposals and the trail, on a real control database."""

import asyncio

import asyncpg
import pytest

from gateway.core.errors import Refusal
from gateway.core.settings import Settings
from gateway.operators import audit_trail, proposals, roster
from gateway.operators.notary import Notary
from gateway.operators.operator import OperatorRole, authenticate
from gateway.operators.proposals import ApprovalEffect, ProposalKind
from gateway.storage.database import Database
from gateway.storage.stores import control_schema
from loadtests.harness.servers import fresh_store
from tests.support.approvals import ONE, TWO, add_founders, approvals_section

SCHEMA = control_schema(Settings("sandbox"))
VERDICT = "INSERT INTO verdicts (proposal, proposer, operator, approved) VALUES ($1, $2, $3, true)"


@pytest.fixture
async def store(postgres):
    return await fresh_store(postgres, SCHEMA)


@pytest.fixture
def signer(tmp_path):
    return Notary(Settings("sandbox", approvals=approvals_section(tmp_path)))


@pytest.fixture
async def control(store, signer):
    async with Database(store, SCHEMA, bulk=True) as database:
        await add_founders(database, signer)
        yield database


async def approve(control, signer, operator, proposal):
    return (await proposals.approve(control, operator, proposal.id, roster.proposal_kinds(signer)))[1]


async def add(control, signer, name, *roles):
    proposal, code = await roster.propose_adding(control, signer, ONE, name, roles, "")
    effect = await approve(control, signer, TWO, proposal)
    await roster.enrol(control, signer, [effect.values["code"], code], f"credential of {name}")
    return await authenticate(control, f"credential of {name}")


async def pending(control, signer):
    return (await roster.propose_adding(control, signer, ONE, "new", ("support",), ""))[0]


async def test_nobody_approves_their_own_proposal_even_in_sql(control, signer):
    proposal = await pending(control, signer)
    with pytest.raises(Refusal, match="different operator"):
        await approve(control, signer, ONE, proposal)
    with pytest.raises(asyncpg.CheckViolationError, match="no_self_approval"):
        await control.fetch(VERDICT, proposal.id, "one", "one")
    with pytest.raises(asyncpg.ForeignKeyViolationError):
        await control.fetch(VERDICT, proposal.id, "two", "one")


async def test_both_operators_need_the_role(control, signer):
    router, proposal = await add(control, signer, "router", "routing"), await pending(control, signer)
    for attempt in (
        approve(control, signer, router, proposal),
        roster.propose_adding(control, signer, router, "x", ("admin",), ""),
    ):
        with pytest.raises(Refusal, match="needs the admin role"):
            await attempt
    with pytest.raises(asyncpg.CheckViolationError, match="admin role"):
        await control.fetch(VERDICT, proposal.id, "one", "router")
    await approve(control, signer, TWO, await roster.propose_roles(control, signer, ONE, "router", ("admin",), ""))
    await approve(control, signer, await authenticate(control, "credential of router"), proposal)


async def test_an_approval_works_once_and_commits_with_its_effect(control):
    effects = []

    async def execute(_connection, proposal):
        effects.append(proposal.content)
        if len(effects) == 1:
            raise Refusal(None, "Not yet.")
        return ApprovalEffect("Done.")

    kind = ProposalKind("test", OperatorRole.FINANCE, execute)
    async with control.transaction() as connection:
        proposal = await proposals.propose(connection, ONE, kind, roster.AccessRequest("x"), "")
    with pytest.raises(Refusal, match="Not yet"):
        await proposals.approve(control, TWO, proposal.id, [kind])
    approvals = (proposals.approve(control, TWO, proposal.id, [kind]) for _ in range(4))
    ended = await asyncio.gather(*approvals, return_exceptions=True)
    assert sum("already approved by two" in str(each) for each in ended) == 3
    assert effects == ['{"name":"x"}'] * 2
    actions = [entry.action async for entry in audit_trail.read_entries(control, subject=proposal.id)]
    assert actions == ["proposal.make", "proposal.approve"]


async def test_an_expired_or_rejected_proposal_cannot_be_approved(control, signer):
    rejected, expired = await pending(control, signer), await pending(control, signer)
    await proposals.reject(control, TWO, rejected.id, "no")
    await control.fetch("UPDATE business_clock SET offset_ms = $1", proposals.LIFETIME_MS)
    fresh = await pending(control, signer)
    for is_pending, listed in ((True, {fresh.id}), (False, {rejected.id, expired.id})):
        assert {each.id for each in await proposals.page_of_proposals(control, ["admin"], is_pending, "~", 9)} == listed
    for proposal, why in ((rejected, "already rejected"), (expired, "has expired")):
        with pytest.raises(Refusal, match=why):
            await approve(control, signer, TWO, proposal)
    with pytest.raises(asyncpg.CheckViolationError, match="expired"):
        await control.fetch(VERDICT, expired.id, "one", "two")


async def test_the_trail_is_paged_from_its_end_by_operator_and_subject(control):
    async with control.connection() as connection:
        for number, (who, subject) in enumerate([(ONE, "a"), (TWO, "a"), (ONE, "b"), (ONE, "a")]):
            await audit_trail.record(who, connection, str(number), subject, {})
    [last] = await audit_trail.page_of_entries(control, 2**63 - 1, 1)
    for operator, subject, actions in (("", "", "21"), ("one", "", "20"), ("", "a", "10"), ("one", "a", "0")):
        found = await audit_trail.page_of_entries(control, last.position, 2, operator, subject)
        assert "".join(each.action for each in found) == actions


async def test_neither_proposer_nor_approver_alone_gets_the_new_credential(control, signer):
    proposal, ours = await roster.propose_adding(control, signer, ONE, "new", ("admin",), "")
    theirs = (await approve(control, signer, TWO, proposal)).values["code"]
    for codes in ([ours, ours], [theirs, theirs]):
        with pytest.raises(Refusal, match="not the proposer's and the approver's"):
            await roster.enrol(control, signer, codes, "mine")
    assert await roster.enrol(control, signer, [ours, theirs], "first") == "new"
    with pytest.raises(Refusal, match="used or expired"):
        await roster.enrol(control, signer, [ours, theirs], "second")


async def test_removing_operators_never_allows_new_founders(control, signer):
    with pytest.raises(Refusal, match="fewer than two admins"):
        await roster.remove(control, ONE, "two", "")
    await add(control, signer, "three", "admin")
    await roster.remove(control, ONE, "two", "")
    with pytest.raises(Refusal, match="first two operators have been made"):
        await roster.add_founder(control, signer, "four", "credential")
    with pytest.raises(Refusal, match="never used twice"):
        await roster.propose_adding(control, signer, ONE, "two", ("admin",), "")
    for place in ("2, NULL", "3, NULL", "NULL, NULL", "NULL, 'prop_1'"):
        with pytest.raises(asyncpg.IntegrityConstraintViolationError):
            await control.fetch(f"INSERT INTO operators VALUES ('four', '{{admin}}', {place})")


async def test_a_revocation_ends_the_credential_and_its_proposals_until_two_admins_reset_it(control, signer):
    three, proposal = await add(control, signer, "three", "admin"), await pending(control, signer)
    await roster.revoke(control, TWO, "one", "lost laptop")
    with pytest.raises(Refusal, match="revoked"):
        await authenticate(control, "credential of one")
    with pytest.raises(Refusal, match="already rejected"):
        await approve(control, signer, TWO, proposal)
    reset, code = await roster.propose_reset(control, signer, TWO, "one", "")
    await roster.enrol(control, signer, [code, (await approve(control, signer, three, reset)).values["code"]], "fresh")
    assert (await authenticate(control, "fresh")).name == "one"


async def test_even_the_owner_cannot_rewrite_the_record(control, signer, store):
    await add(control, signer, "three", "admin")
    owner = await asyncpg.connect(store.owner_url)
    for table, column in (("audit_trail", "operator"), ("proposals", "proposer"), ("verdicts", "operator")):
        for statement in (f"UPDATE {table} SET {column} = 'two'", f"DELETE FROM {table}", f"TRUNCATE {table} CASCADE"):
            with pytest.raises(asyncpg.RestrictViolationError, match="append-only"):
                await owner.execute(statement)
    await owner.close()
    with pytest.raises(asyncpg.InsufficientPrivilegeError):
        await control.fetch("INSERT INTO audit_trail (at_ms, action, subject, detail) VALUES (0, '', '', '{}')")


@pytest.mark.parametrize("reason", ["card 4242 4242 4242 4242", "operator_secret_abc", "\x1b[2J", "x" * 501])
def test_a_reason_with_a_card_number_a_secret_or_an_escape_is_kept_out_of_the_trail(reason):
    with pytest.raises(Refusal, match="A reason is"):
        audit_trail.clean_reason(reason)
