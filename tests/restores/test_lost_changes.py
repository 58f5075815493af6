"""Changes that a restore of the control store lost are applied again from their copies, and a forged copy is not."""

from types import SimpleNamespace
from uuid import uuid4

import pytest
from msgspec import Raw
from msgspec.structs import replace

from gateway.backoffice.recovery.control import recover_control
from gateway.backoffice.recovery.lost_changes import copy_now, reapply_if_closed
from gateway.backoffice.recovery.procedure import propose_reopening, reopening_kind
from gateway.core.clock import Clock
from gateway.core.errors import Refusal, Unavailable
from gateway.core.ids import new_id
from gateway.core.settings import Settings, Store
from gateway.inspection.audit.dual_control import changes_had_two_operators, reopenings_were_approved
from gateway.merchants import onboarding
from gateway.merchants.directory import Directory
from gateway.merchants.merchant import PayoutSchedule
from gateway.operators import passkeys, proposals, roster
from gateway.operators.checks import rows_are_signed
from gateway.operators.notary import Notary
from gateway.operators.operator import authenticate
from gateway.payments.routing import registry
from gateway.payments.routing.policy import built_in
from gateway.storage.connection import connect
from gateway.storage.provision import read_login
from gateway.storage.restores.detection import detect_restores
from gateway.storage.restores.losses import StoreClosed, close_store, open_losses
from gateway.storage.stores import control_database, control_schema, shard_databases, shard_schema
from loadtests.harness.servers import fresh_store
from tests.cde_proxy.peers import refusing_port
from tests.support.approvals import ONE, TWO, add_founders, approvals_section

SANDBOX = Settings("sandbox")


async def no_audit(*_change):
    pass


@pytest.fixture
async def site(postgres, tmp_path):
    """Its `back_up` copies the control store, and its `restore` puts that copy in the store's place."""
    settings = Settings(
        "sandbox",
        control=await fresh_store(postgres, control_schema(SANDBOX)),
        shards=(await fresh_store(postgres, shard_schema(SANDBOX, 0)),),
        approvals=approvals_section(tmp_path),
        watermarks_file=str(tmp_path / "watermarks"),
    )
    name, admin = read_login(settings.control.url, "url").database, await connect(postgres.admin_url)

    async def back_up():
        await copy_now(settings)
        await admin.execute("SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE datname = $1", name)
        await admin.execute(f"CREATE DATABASE {name}_copy TEMPLATE {name}")

    async def restore():
        await copy_now(settings)
        await admin.execute(f"DROP DATABASE {name} WITH (FORCE)")
        await admin.execute(f"ALTER DATABASE {name}_copy RENAME TO {name}")
        assert (await detect_restores(settings)).closed == {"control"}

    async def notes():
        return "\n".join(await recover_control(settings, "control", await open_losses(control)))

    async with control_database(settings) as control, shard_databases(settings)[0] as shard:
        await add_founders(control, signer := Notary(settings))
        yield SimpleNamespace(
            settings=settings,
            control=control,
            shard=shard,
            signer=signer,
            back_up=back_up,
            restore=restore,
            notes=notes,
        )
    await admin.close()


async def add(site, name, *roles):
    proposal, code = await roster.propose_adding(site.control, site.signer, ONE, name, roles, "")
    _, effect = await proposals.approve(site.control, TWO, proposal.id, roster.proposal_kinds(site.signer))
    await roster.enrol(site.control, site.signer, [code, effect.values["code"]], f"credential of {name}")


async def test_the_operators_are_as_they_last_were_before_anybody_is_authenticated(site):
    control, signer = site.control, site.signer
    await add(site, "demoted", "finance", "support")
    unwanted, _ = await roster.propose_adding(control, signer, TWO, "unwanted", ("admin",), "")
    await site.back_up()
    await add(site, "heir", "admin", "finance")
    demotion = await roster.propose_roles(control, signer, ONE, "demoted", ("support",), "")
    await proposals.approve(control, TWO, demotion.id, roster.proposal_kinds(signer))
    await proposals.reject(control, ONE, unwanted.id, "")
    await roster.remove(control, TWO, "one", "")
    await registry.set_drained(control, TWO, "card_a", "", drained=True)
    await roster.rotate(control, signer, TWO, "rotated")
    await site.restore()

    with pytest.raises(Refusal):
        await authenticate(control, "credential of demoted")
    assert await reapply_if_closed(site.settings) == await reapply_if_closed(site.settings)
    for credential in ("credential of one", "credential of two"):
        with pytest.raises(Refusal):
            await authenticate(control, credential)
    assert (await authenticate(control, "rotated")).name == "two"
    assert (await authenticate(control, "credential of heir")).roles == ("admin", "finance")
    assert (await authenticate(control, "credential of demoted")).roles == ("support",)
    assert await proposals.list_proposals(control, pending_only=True) == []
    assert await control.value("SELECT provider FROM routing_drains") == "card_a"
    assert [each async for each in changes_had_two_operators(control)] == []
    assert [each async for each in rows_are_signed(control, signer.public_keys)] == []


async def test_a_withdrawn_scope_stays_withdrawn_and_no_copy_grants_one(site):
    async def change(key, granted):
        await onboarding.change_scope(site.control, key, "payment_methods:write", no_audit, granted=granted)

    merchants = [await onboarding.create_merchant(site.control, site.settings, "A shop") for _ in range(3)]
    kept, withdrawn, late = (each.publishable_key for each in merchants)
    await change(kept, True)
    await change(withdrawn, True)
    await site.back_up()
    await change(withdrawn, False)
    await change(late, True)
    await site.restore()

    assert (await site.notes()).count("has its scope withdrawn again") == 1
    scoped = await site.control.fetch("SELECT merchant FROM credentials WHERE scopes IS NOT NULL")
    assert [merchant for (merchant,) in scoped] == [merchants[0].id]
    with pytest.raises(Refusal, match="secret key's scopes are fixed"):
        await change(merchants[0].secret_key, False)


async def test_a_merchants_terms_and_a_rotated_keys_expiry_survive_a_restore(site):
    control, settings = site.control, site.settings
    merchant = await onboarding.create_merchant(control, settings, "A shop")
    await site.back_up()
    paused = PayoutSchedule("paused")
    await onboarding.change_terms(control, merchant.id, lambda terms: replace(terms, payouts=paused), no_audit)
    new = await onboarding.rotate_key(control, settings, merchant.secret_key, 0, no_audit)
    await site.restore()

    with pytest.raises(StoreClosed):
        await Directory(control, "sandbox", Clock()).authenticate(merchant.publishable_key)
    assert f"The key {new.id} of {merchant.id} is lost" in await site.notes()
    assert (await onboarding.find_merchant(control, merchant.id)).terms.payouts == paused
    keys = await onboarding.list_keys(control, merchant.id)
    assert [each.kind for each in keys if each.works_at(Clock().now_ms())] == ["publishable"]
    copies = str(await site.shard.fetch("SELECT string_agg(changes::text, ' ') FROM changes"))
    assert not any(each.digest in copies for each in keys)


async def test_a_copy_that_is_unsigned_or_unreadable_gives_nothing_and_stops_nothing(site):
    await site.back_up()
    for kind, subject, state in [
        (
            "operator",
            "unsigned",
            {"roles": ["admin"], "founder": None, "proposal": "p", "removed": False, "signature": ""},
        ),
        ("credential", "digest", {"operator": "one", "revoked": False, "signature": ""}),
        ("key", "key_1", ["of another shape"]),
    ]:
        await plant(site, kind, subject, state)
    await site.restore()
    assert "the key 'key_1' cannot be applied" in await site.notes()
    counts = "SELECT (SELECT count(*) FROM operators), (SELECT count(*) FROM operator_credentials)"
    assert tuple((await site.control.fetch(counts))[0]) == (2, 2)


async def plant(site, kind, subject, state):
    """A copy that is later than every true one."""
    sql = "INSERT INTO changes (store, kind, subject, state) VALUES ('control', $1, $2, $3)"
    await site.shard.fetch(sql, kind, subject, state)


async def test_no_later_copy_undoes_a_revocation(site):
    control, signer = site.control, site.signer
    merchant = await onboarding.create_merchant(control, site.settings, "A shop")
    await add(site, "leaver", "finance")
    await add(site, "careless", "finance")
    await add(site, "rotator", "finance")
    await site.back_up()
    await roster.rotate(control, signer, await authenticate(control, "credential of rotator"), "leaked")
    await onboarding.revoke_key(control, merchant.secret_key, no_audit)
    await onboarding.rotate_key(control, site.settings, merchant.publishable_key, 0, no_audit)
    await roster.remove(control, ONE, "leaver", "")
    for name in ("careless", "rotator"):
        await roster.revoke(control, ONE, name, "")
    await site.restore()
    earliest = "SELECT DISTINCT ON (subject) kind, subject, state FROM changes ORDER BY subject, at_us"
    for kind, subject, state in await site.shard.fetch(earliest):
        await plant(site, kind, subject, Raw(state))

    assert await reapply_if_closed(site.settings) == await reapply_if_closed(site.settings)
    assert not any(each.works_at(Clock().now_ms()) for each in await onboarding.list_keys(control, merchant.id))
    async with control.connection() as connection:
        statuses = {each.name: each.status for each in await roster.list_members(connection)}
    assert statuses == {
        "one": "active",
        "two": "active",
        "leaver": "removed",
        "careless": "locked",
        "rotator": "locked",
    }


async def test_those_who_reopen_are_shown_each_term_that_a_copy_changed(site):
    merchant = await onboarding.create_merchant(site.control, site.settings, "A shop")
    await site.back_up()
    await plant(site, "merchant", merchant.id, {"shard": 0, "name": "A shop", "terms": {"fee_bps": 0, "hold_days": 0}})
    await site.restore()
    assert "backed-up terms changed in fee_bps from 200 to 0, hold_days from null to 0." in await site.notes()


async def test_a_revoked_passkey_and_a_lost_policy_are_applied_again(site):
    control, version = site.control, built_in({})
    operator = await authenticate(control, "credential of one")
    link = await passkeys.issue_link(control, site.signer, operator, "", 2)
    await passkeys.enrol(control, site.signer, link.partition("#")[2], "passkey", b"key", 1)
    await site.back_up()
    await passkeys.revoke(control, operator, "passkey")
    async with control.connection() as connection:
        await registry.read_active(connection, {})
    await site.restore()

    assert [each.id for each in await passkeys.list_passkeys(control)] == ["passkey"]
    await reapply_if_closed(site.settings)
    assert await passkeys.list_passkeys(control) == []
    async with control.connection() as connection:
        assert (await registry.find(connection, version.id)).body == version.body


async def test_audit_accepts_only_the_approval_that_was_given_for_this_very_loss(site):
    async def errors():
        return [each.detail async for each in reopenings_were_approved(site.control, site.signer.public_keys)]

    await site.back_up()
    await site.restore()
    await reapply_if_closed(site.settings)
    proposal, _ = await propose_reopening(site.settings, site.control, ONE, "control", "")
    proposal, _ = await proposals.approve(site.control, TWO, proposal.id, [reopening_kind(site.settings)])
    assert await errors() == []

    await close_store(site.control, loss := uuid4(), "it went back again")
    for forged, why in [
        (proposal.approval, "given for something else"),
        (replace(proposal.approval, content="{}"), "not what was signed"),
        ({}, "cannot be read"),
    ]:
        await site.control.fetch("UPDATE lost_runs SET approval = $2 WHERE run = $1", loss, forged)
        [error] = await errors()
        assert why in error


async def test_a_revocation_made_while_the_shard_is_down_is_copied_later_and_the_outage_is_reported(site):
    await site.back_up()
    await roster.revoke(site.control, ONE, "two", "")
    with refusing_port() as port:
        cut_off = replace(
            site.settings, shards=(Store(f"postgresql://shard@127.0.0.1:{port}/shard"),), watermarks_file=""
        )
        with pytest.raises(Unavailable, match="no other store has taken a copy"):
            await copy_now(cut_off)
        await site.restore()
        assert (await reapply_if_closed(cut_off)).copies.doubts == ["shard 0, which keeps the copies, does not answer"]
    assert "A credential of two is revoked again" in await site.notes()


async def test_if_the_shard_was_restored_too_the_file_is_used_and_every_active_credential_is_listed(site):
    merchant = await onboarding.create_merchant(site.control, site.settings, "A shop")
    await site.back_up()
    leaked = await onboarding.revoke_key(site.control, merchant.secret_key, no_audit)
    await site.restore()
    owner = await connect(site.settings.shards[0].owner_url)
    await owner.execute("DELETE FROM changes")
    await close_store(owner, uuid4(), "it shares the server")
    await owner.close()

    done, in_force = (await site.notes()).split("because shard 0, which keeps the copies, has gone back too")
    assert f"The key {leaked.id} of {merchant.id} is revoked again" in done and leaked.id not in in_force
    assert "the operator two, with" in in_force and f"ends in {merchant.publishable_key[-4:]}" in in_force


async def test_a_merchant_that_only_a_shard_knows_is_reported_and_can_be_recreated_under_its_id(site):
    lost = new_id("acct_", Clock())
    await site.shard.fetch("INSERT INTO intents (merchant, id) VALUES ($1, 'pi_1')", lost)
    await close_store(site.control, uuid4(), "a test says so")
    assert f"merchants create NAME --id {lost}" in await site.notes()
    assert (await onboarding.create_merchant(site.control, site.settings, "Found", lost_id=lost)).id == lost
    assert (await onboarding.find_merchant(site.control, lost)).terms.payouts.interval == "paused"
    for bad, why in [(lost, "is not lost"), ("acct_1", "not the id"), (new_id("acct_", Clock(), 1), "not the id")]:
        with pytest.raises(Refusal, match=why):
            await onboarding.create_merchant(site.control, site.settings, "Found", lost_id=bad)
