"""One admin who can also write to a live control store, but cannot sign, never comes to act as a second operator."""

import asyncio

import asyncpg
import pkcs11
import pytest
from msgspec.structs import replace

from gateway.core.errors import Refusal
from gateway.core.settings import Settings, SettingsError
from gateway.merchants.credentials import digest_of
from gateway.operators import proposals, roster
from gateway.operators.checks import rows_are_signed
from gateway.operators.notary import Notary
from gateway.operators.operator import authenticate
from gateway.storage.stores import control_database, control_schema
from loadtests.harness.servers import fresh_store
from loadtests.harness.softhsm import softhsm_token
from tests.support.approvals import ONE, TWO, add_founders, approvals_section

VERDICT = "INSERT INTO verdicts (proposal, proposer, operator, approved) VALUES ($1, 'one', 'two', true)"


@pytest.fixture(scope="module")
def settings(postgres, tmp_path_factory):
    async def install(approvals):
        made = Settings("live", await fresh_store(postgres, control_schema(Settings("live"))), approvals=approvals)
        async with control_database(made, bulk=True) as control:
            await add_founders(control, Notary(made))
        return made

    folder = tmp_path_factory.mktemp("hsm")
    with pytest.MonkeyPatch.context() as patch:
        yield asyncio.run(install(approvals_section(folder, softhsm_token(folder, patch), "live")))


class Scene:
    def __init__(self, settings, control, owner):
        self.control, self.owner, self.signer = control, owner, Notary(settings)

    async def propose(self, name, proposer=ONE, role="admin"):
        return await roster.propose_adding(self.control, self.signer, proposer, name, (role,), "")

    async def approve(self, approver, proposal_id):
        return (await proposals.approve(self.control, approver, proposal_id, roster.proposal_kinds(self.signer)))[1]

    async def enrol(self, *codes):
        await roster.enrol(self.control, self.signer, codes, codes[0])
        return await authenticate(self.control, codes[0])

    async def edit(self, table, statement, *arguments):
        async with self.owner.transaction():
            await self.owner.execute(f"ALTER TABLE {table} DISABLE TRIGGER USER")
            await self.owner.execute(statement, *arguments)
            await self.owner.execute(f"ALTER TABLE {table} ENABLE TRIGGER USER")

    async def reported(self):
        return {each.subject async for each in rows_are_signed(self.control, self.signer.public_keys)}


@pytest.fixture
async def scene(settings):
    owner = await asyncpg.connect(settings.control.owner_url)
    async with control_database(settings, bulk=True) as control:
        yield Scene(settings, control, owner)
    await owner.close()


@pytest.mark.parametrize("copied_from", ["one", "two", "nobody"])
async def test_a_credential_written_in_anothers_name_cannot_propose_approve_or_be_rotated(scene, copied_from):
    await scene.control.fetch(
        """INSERT INTO operator_credentials SELECT $1, 'two', false, coalesce(max(signature), '')
           FROM operator_credentials WHERE operator = $2""",
        digest_of(copied_from),
        copied_from,
    )
    forged, (proposal, _) = await authenticate(scene.control, copied_from), await scene.propose("puppet")
    for attempt in (
        scene.approve(forged, proposal.id),
        scene.propose("puppet", forged),
        roster.rotate(scene.control, scene.signer, forged, "laundered"),
    ):
        with pytest.raises(Refusal, match="credential of two cannot be trusted"):
            await attempt
    assert "two" in await scene.reported()


async def test_a_proposal_written_in_anothers_name_cannot_be_approved(scene):
    real, _ = await scene.propose("puppet", TWO)
    copy = """INSERT INTO proposals SELECT 'prop_copy', kind, role, content, reason, proposer, expires_ms, signature
              FROM proposals WHERE id = $1"""
    await scene.control.fetch(copy, real.id)
    with pytest.raises(Refusal, match="prop_copy cannot be trusted"):
        await scene.approve(ONE, "prop_copy")
    assert {"prop_copy", real.id} & await scene.reported() == {"prop_copy"}


@pytest.mark.parametrize(
    "change",
    [
        "content = replace(content, 'support', 'admin')",
        "proposer = 'two'",
        "expires_ms = expires_ms + 1",
        "kind = 'operator.roles'",
        "reason = 'urgent'",
    ],
)
async def test_a_proposal_that_the_owner_has_edited_is_neither_shown_nor_approved(scene, change):
    proposal, _ = await scene.propose("clerk", role="support")
    await scene.edit("proposals", f"UPDATE proposals SET {change} WHERE id = $1", proposal.id)
    async with scene.control.connection() as connection:
        edited = await proposals.find(connection, proposal.id)
    with pytest.raises(Refusal, match="not what was signed"):
        proposals.verified_kind(edited, roster.proposal_kinds(scene.signer))
    with pytest.raises(Refusal, match="not what was signed"):
        await scene.approve(ONE if edited.proposer == "two" else TWO, proposal.id)


async def test_an_operator_made_by_a_forged_verdict_gets_no_credential(scene):
    proposal, code = await scene.propose("ghost")
    await scene.control.fetch(VERDICT, proposal.id)
    await scene.control.fetch("INSERT INTO operators VALUES ('ghost', '{admin}', NULL, $1)", proposal.id)
    enrolment = "INSERT INTO enrolments VALUES ('ghost', $1, $2, $3)"
    await scene.control.fetch(enrolment, digest_of(code), digest_of("mine"), proposal.expires_ms)
    with pytest.raises(Refusal, match="enrolment of ghost cannot be trusted"):
        await scene.enrol(code, "mine")
    assert {"ghost", proposal.id} <= await scene.reported()


async def test_a_proposer_cannot_put_a_code_of_their_own_in_place_of_the_approvers(scene):
    proposal, code = await scene.propose("newcomer")
    await scene.approve(TWO, proposal.id)
    await scene.edit(
        "enrolments", "UPDATE enrolments SET approver_code = $1 WHERE operator = 'newcomer'", digest_of("mine")
    )
    with pytest.raises(Refusal, match="not what was signed"):
        await scene.enrol(code, "mine")


async def test_a_role_written_into_an_operators_row_does_not_count(scene):
    proposal, code = await scene.propose("helper", role="support")
    await scene.enrol(code, (await scene.approve(TWO, proposal.id)).values["code"])
    assert "helper" not in await scene.reported()
    await scene.control.fetch("UPDATE operators SET roles = '{admin}' WHERE name = 'helper'")
    with pytest.raises(Refusal, match="helper's roles cannot be trusted"):
        await scene.approve(await authenticate(scene.control, code), (await scene.propose("puppet"))[0].id)
    assert "helper" in await scene.reported()


async def test_turning_back_the_stores_clock_revives_no_live_proposal(scene, monkeypatch):
    proposal, _ = await scene.propose("late")
    monkeypatch.setattr("gateway.operators.notary.real_ms", lambda: proposal.expires_ms)  # the store's time is earlier
    with pytest.raises(Refusal, match="has expired"):
        await scene.approve(TWO, proposal.id)


async def test_freeing_a_founders_place_in_the_table_does_not_allow_a_new_founder(scene):
    await scene.edit("operators", "UPDATE operators SET founder = NULL, proposal = 'prop_0' WHERE founder = 2")
    with pytest.raises(Refusal, match="has been made once already"):
        await roster.add_founder(scene.control, scene.signer, "second-self", "credential")


def test_the_key_cannot_leave_the_token_and_a_verifier_cannot_sign(settings):
    token = settings.approvals.keys
    Notary(settings).sign(b"logs this process in")
    with pkcs11.lib(token.module).get_token(token_label=token.token).open() as session:
        key = session.get_key(pkcs11.ObjectClass.PRIVATE_KEY)
        assert key[pkcs11.Attribute.NEVER_EXTRACTABLE]
        with pytest.raises(pkcs11.AttributeSensitive):
            key[pkcs11.Attribute.VALUE]
    with pytest.raises(SettingsError, match="host that signs"):
        Notary(replace(settings, approvals=replace(settings.approvals, keys=None))).sign(b"")
