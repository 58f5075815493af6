"""Passkeys and sessions, against one operator who can also write to the control store but cannot sign."""

import asyncio

import pytest
from msgspec.structs import replace

from gateway.core.errors import Refusal
from gateway.core.settings import Settings, Store
from gateway.merchants.credentials import digest_of
from gateway.operators import passkeys, roster, sessions
from gateway.operators.checks import rows_are_signed
from gateway.operators.notary import Notary
from gateway.operators.operator import new_secret
from gateway.storage.stores import control_database, control_schema
from loadtests.harness.servers import fresh_store
from tests.support.approvals import ONE, TWO, add_founders, approvals_section

NOW = 1_000_000_000


class Scene:
    def __init__(self, control, owner, signer):
        self.control, self.owner, self.signer = control, owner, signer

    async def link(self, operator=ONE):
        return (await passkeys.issue_link(self.control, self.signer, operator, "", NOW + 1)).partition("#")[2]

    async def enrol(self, link=None, now_ms=NOW):
        name = new_secret("passkey")
        await passkeys.enrol(self.control, self.signer, link or await self.link(), name, b"a key", now_ms)
        return await passkeys.verified_passkey(self.control, self.signer, name)

    async def sign_in(self, passkey):
        return await sessions.begin(self.control, self.signer, passkey, new_secret("challenge"), 0, NOW)

    async def who(self, secret, now_ms=NOW):
        session = await sessions.resume(self.control, self.signer, secret, now_ms)
        return session and session.operator.name


@pytest.fixture(scope="module")
def settings(postgres, tmp_path_factory):
    async def install():
        store = await fresh_store(postgres, control_schema(Settings("sandbox")))
        made = Settings("sandbox", store, approvals=approvals_section(tmp_path_factory.mktemp("keys")))
        async with control_database(made, bulk=True) as control:
            await add_founders(control, Notary(made))
        return made

    return asyncio.run(install())


@pytest.fixture
async def scene(settings):
    as_owner = replace(settings, control=Store(settings.control.owner_url))
    async with control_database(settings, bulk=True) as control, control_database(as_owner, bulk=True) as owner:
        yield Scene(control, owner, Notary(settings))


async def test_nobody_gets_a_link_in_anothers_name(scene):
    with pytest.raises(Refusal):
        await scene.link(replace(ONE, name="two"))
    link = await scene.link()
    await scene.control.fetch("UPDATE passkey_links SET credential = $1", TWO.credential)
    with pytest.raises(Refusal, match="cannot be trusted"):
        await scene.enrol(link)


async def test_a_link_expires_is_replaced_and_stays_used_even_if_it_is_put_back(scene):
    earlier, link = await scene.link(), await scene.link()
    [row] = await scene.control.fetch("SELECT * FROM passkey_links WHERE digest = $1", digest_of(link))
    for spent in (scene.enrol(earlier), scene.enrol(link, NOW + 1)):
        with pytest.raises(Refusal, match="used or expired"):
            await spent
    await scene.enrol(link)
    await scene.control.fetch("INSERT INTO passkey_links VALUES ($1, $2, $3, $4)", *row)
    with pytest.raises(Refusal, match="used or expired"):
        await scene.enrol(link)


async def test_a_passkey_that_is_moved_to_another_opens_nothing_and_audit_reports_it(scene):
    secret = await scene.sign_in(passkey := await scene.enrol())
    await scene.owner.fetch("UPDATE passkeys SET credential = $1 WHERE id = $2", TWO.credential, passkey.id)
    with pytest.raises(Refusal, match="cannot be trusted"):
        await passkeys.verified_passkey(scene.control, scene.signer, passkey.id)
    assert await scene.who(secret) is None
    assert [each.subject async for each in rows_are_signed(scene.control, scene.signer.public_keys)] == ["two"]


async def test_a_session_cannot_be_copied_moved_or_lengthened(scene):
    secret = await scene.sign_in(await scene.enrol())
    theirs = await scene.sign_in(passkey := await scene.enrol(await scene.link(TWO)))
    copy = "INSERT INTO sessions SELECT $1, passkey, $1, expires_ms, signature, seen_ms FROM sessions WHERE digest = $2"
    await scene.control.fetch(copy, digest_of("mine"), digest_of(theirs))
    assert [await scene.who(each) for each in (secret, theirs, "mine")] == ["one", "two", None]
    await scene.owner.fetch("UPDATE sessions SET passkey = $1 WHERE digest = $2", passkey.id, digest_of(secret))
    await scene.owner.fetch("UPDATE sessions SET expires_ms = expires_ms + 1 WHERE digest = $1", digest_of(theirs))
    assert [await scene.who(each) for each in (secret, theirs)] == [None, None]


async def test_a_session_ends_when_it_is_idle_and_after_a_shift_however_busy(scene):
    left, busy = [await scene.sign_in(await scene.enrol()) for _ in range(2)]
    assert await scene.who(left, NOW + sessions.IDLE_MS) is None
    for now_ms in range(NOW, NOW + sessions.LIFETIME_MS, sessions.IDLE_MS - 1):
        assert await scene.who(busy, now_ms) == "one"
    assert await scene.who(busy, NOW + sessions.LIFETIME_MS) is None


async def test_a_session_ends_with_its_passkey_and_with_its_credential(scene):
    first, second = await scene.enrol(), await scene.enrol()
    secrets = [await scene.sign_in(each) for each in (first, second)]
    with pytest.raises(Refusal, match="No such passkey"):
        await passkeys.revoke(scene.control, TWO, first.id)
    await passkeys.revoke(scene.control, ONE, first.id)
    assert [await scene.who(each) for each in secrets] == [None, "one"]
    await roster.rotate(scene.control, scene.signer, ONE, new_secret("operator"))
    assert (await scene.who(secrets[1]), await passkeys.list_passkeys(scene.control, "one")) == (None, [])
