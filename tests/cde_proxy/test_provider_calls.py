"""The whole CDE over its link, with a real vault, Redis and a scripted provider."""

import asyncio
import contextlib
import json
import logging
import time
from types import SimpleNamespace

import aiohttp
import msgspec
import pytest
from msgspec import structs
from prometheus_client import REGISTRY

from adapters import link, registry
from adapters.interface import Card, HttpRequest
from adapters.sandbox import TEST_CARDS, SandboxCard, protocol
from adapters.vocabulary import Call, Outcome, Reason, Result, Step, not_sent, unknown
from cde_proxy import provider_calls
from cde_proxy.credentials import set_credentials
from cde_proxy.security_codes import CODE_LIFETIME_MS, SecurityCodes
from cde_proxy.service import KEY_LABELS, serve
from cde_proxy.vault import Vault
from gateway.core.clock import real_ms
from gateway.core.link import LinkClient
from gateway.core.runner import Role
from gateway.core.settings import Cde, KeyFile, Link, Provider, Settings, SettingsError
from gateway.dev.ports import free_block
from gateway.keys import create_keys, open_keyring
from gateway.storage.cache import Cache
from gateway.storage.stores import vault_database, vault_schema
from loadtests.harness.servers import fresh_store
from loadtests.harness.softhsm import softhsm_token
from tests.cde_proxy.peers import Scripted, always, http, until

CARD = Card("5555555555554444", 3, 2040, "737")
CALL = Call("card", Step.AUTHORIZE, "ch_1", "pi_1", 1099, "usd", 0)
APPROVED = Result(Outcome.APPROVED, provider_ref="p1")


def says(status="approved", **fields):
    return always(http(json.dumps({"status": status, "reference": "ch_1", "id": "p1"} | fields).encode()))


class Revealing(SandboxCard):
    """Has a prepare step, sends the whole card, and fails where the call's descriptor says to."""

    capabilities = structs.replace(SandboxCard.capabilities, steps=frozenset(Step) - {Step.CONCEDE})

    def request(self, call, card, account):
        if call.descriptor == "fail to build":
            raise ValueError(card.cvc + card.number)
        return HttpRequest("POST", "/", {}, json.dumps([card and structs.astuple(card), account.credentials]).encode())

    def read_reply(self, call, reply):
        if call.descriptor == "fail to read":
            raise ValueError(reply.body)
        return super().read_reply(call, reply)


@pytest.fixture
def keys(request, tmp_path, monkeypatch):
    on_hsm = getattr(request, "param", "") == "hsm"
    keys = softhsm_token(tmp_path, monkeypatch) if on_hsm else KeyFile(str(tmp_path / "keys.json"))
    create_keys(keys, "sandbox", KEY_LABELS)
    return keys


@pytest.fixture(scope="module")
def vault_store(postgres):
    return asyncio.run(fresh_store(postgres, vault_schema(Settings("sandbox"))))


@pytest.fixture
async def cde(vault_store, redis_url, keys, monkeypatch):
    """A running CDE that holds CARD. Nothing listens at the provider called "down"."""
    monkeypatch.setitem(registry.ADAPTERS, "revealing", Revealing())
    async with contextlib.AsyncExitStack() as stack:
        port = stack.enter_context(free_block())
        public, address, dead = (f"127.0.0.1:{port + offset}" for offset in range(3))
        provider = await stack.enter_async_context(Scripted(says()))
        settings = Settings(
            "sandbox",
            vault=vault_store,
            link=Link("s" * 32, (address,), api=f"http://{dead}"),
            cde=Cde(redis_url, keys, listen=public, link_listen=address),
            providers={
                "card": Provider("revealing", provider.url),
                "upi": Provider("sandbox_upi", provider.url, inquiry=False),
                "down": Provider("revealing", f"http://{dead}"),
                "unset": Provider("revealing", provider.url),
            },
        )
        for name in ("card", "upi", "down"):
            await set_credentials(settings, name, {"secret": "first\n"})
        cache = await stack.enter_async_context(Cache(redis_url))
        database = await stack.enter_async_context(vault_database(settings))
        vault = Vault(database, SecurityCodes(cache), open_keyring(keys, "sandbox"))
        token = (await vault.store(CARD, "acct_1")).token
        client, role = LinkClient(settings.link, link.CdeReply), Role("cde")
        await stack.enter_async_context(role.background(client.run()))
        running = await stack.enter_async_context(contextlib.AsyncExitStack())

        async def start(redis_down=False):
            section = structs.replace(settings.cde, redis=f"redis://{dead}") if redis_down else settings.cde
            await running.enter_async_context(serve(structs.replace(settings, cde=section), role))
            await client.wait_connected()

        async def ask(kind=link.Operate, within_ms=8_000, **change):
            call = structs.replace(CALL, **{"deadline_ms": real_ms() + within_ms, "token": token} | change)
            return (await client.ask(kind(call), 10)).result

        def sent():
            return json.loads(provider.requests[-1].partition(b"\r\n\r\n")[2])

        await start()
        yield SimpleNamespace(**locals())


@pytest.mark.parametrize("keys", ["file", "hsm"], indirect=True)
async def test_the_provider_gets_the_card_and_its_code_only_once(cde):
    assert 0 < await cde.cache.call("PTTL", f"code:{cde.token}") <= CODE_LIFETIME_MS
    assert await cde.cache.call("GET", f"code:{cde.token}") != b"737"
    assert CARD.number not in repr(await cde.database.fetch("SELECT * FROM cards"))
    for code in ("737", None):
        assert await cde.ask() == APPROVED
        assert cde.sent() == [[CARD.number, 3, 2040, code], {"secret": "first"}]


@pytest.mark.parametrize(
    ("answer", "change", "kept"),
    [
        (says(), {"may_fail_over": True}, False),
        (says("declined", code="05"), {"may_fail_over": True}, False),
        (says("declined", code="91"), {"may_fail_over": True}, True),
        (says("declined", code="91"), {}, False),
        (says("nonsense"), {"may_fail_over": True}, False),
        (says(), {"provider": "down", "may_fail_over": True}, True),
        (says(), {"provider": "unset"}, False),
        (says(), {"step": Step.PREPARE}, True),
        (says("pending"), {"step": Step.PREPARE}, False),
        (says("nonsense"), {"step": Step.PREPARE, "may_fail_over": True}, True),
        (says("declined", code="05"), {"step": Step.PREPARE, "may_fail_over": True}, False),
        (says(), {"kind": link.Inquire}, True),
    ],
)
async def test_the_code_is_kept_only_while_the_confirm_goes_on(cde, answer, change, kept):
    cde.provider.answer = answer
    await cde.ask(**change)
    await cde.ask()
    assert cde.sent()[0][3] == ("737" if kept else None)


async def test_a_card_pays_without_its_code_while_redis_is_down(cde):
    await cde.running.aclose()
    await cde.start(redis_down=True)
    assert await cde.ask() == APPROVED
    assert cde.sent()[0] == [CARD.number, 3, 2040, None]


async def test_a_failure_before_the_first_byte_is_definite_unless_it_asked_about_an_earlier_call(cde):
    for change, cause in [
        ({"provider": "absent"}, "unknown_provider"),
        ({"provider": "unset"}, "no_credentials"),
        ({"provider": "down"}, "connection_refused"),
        ({"within_ms": 450}, "too_late"),
    ]:
        assert await cde.ask(**change) == not_sent(cause)
        assert await cde.ask(link.Inquire, **change) == unknown(Reason.NOT_SENT, cause)
        assert await cde.ask(step=Step.RESUME, **change) == unknown(Reason.NOT_SENT, cause)
    assert await cde.ask(token="tok_absent") == not_sent("unknown_token")
    assert cde.provider.requests == []


async def test_a_token_that_the_vault_cannot_look_up_fails_alone(cde):
    assert await asyncio.gather(cde.ask(token="tok_\0"), cde.ask()) == [not_sent("unknown_token"), APPROVED]


async def test_a_call_beyond_those_that_may_wait_for_the_vault_is_answered_at_once(cde, monkeypatch):
    monkeypatch.setattr(provider_calls, "MAX_WAITING_ITEMS", 2)
    for _ in range(2):
        assert await asyncio.gather(cde.ask(), cde.ask(), cde.ask()) == [
            APPROVED,
            APPROVED,
            not_sent("vault_unavailable"),
        ]


async def test_a_sealed_card_does_not_open_under_another_token(cde):
    await cde.database.fetch("INSERT INTO cards SELECT 'tok_copy', sealed, 0 FROM cards WHERE token = $1", cde.token)
    assert await cde.ask(token="tok_copy") == not_sent("card_unreadable")


async def test_while_the_vault_hangs_a_payment_is_not_sent_and_a_refund_goes_on(cde, monkeypatch):
    await cde.running.aclose()
    monkeypatch.setattr("gateway.storage.database.STATEMENT_TIMEOUT_S", 0.5)
    await cde.start()
    async with cde.database.connection() as connection, connection.transaction():
        await connection.execute("LOCK cards")
        assert await cde.ask() == not_sent("vault_unavailable")
        assert await cde.ask(step=Step.REFUND, token=None) == APPROVED
    assert len(cde.provider.requests) == 1


async def test_what_a_provider_cannot_do_is_refused_and_never_sent(cde):
    declined, unasked = Result(Outcome.HARD_DECLINE, Reason.UNSUPPORTED), unknown(Reason.UNSUPPORTED)
    assert await cde.ask(step=Step.CONCEDE) == declined
    assert await cde.ask(provider="upi", currency="usd") == not_sent("unsupported")
    assert await cde.ask(link.Inquire, provider="upi") == await cde.ask(provider="upi", step=Step.RESUME) == unasked
    assert cde.provider.requests == []


async def test_after_the_first_byte_anything_but_a_clear_answer_is_unknown(cde):
    for answer, result in [
        (always(b""), unknown(Reason.TIMEOUT, "timeout")),
        (always(b"", close=True), unknown(Reason.CONNECTION_LOST, "connection_lost")),
        (always(http(b"<html>", 502)), unknown(Reason.UNCLEAR_REPLY, "http_502")),
        (always(CARD.number.encode()), unknown(Reason.UNCLEAR_REPLY, "reply_not_http")),
        (says("declined", code=f"bad {CARD.number}"), unknown(Reason.UNCLEAR_REPLY, "bad ************4444")),
    ]:
        cde.provider.answer = answer
        assert await cde.ask(within_ms=3_000 if result.reason is Reason.TIMEOUT else 8_000) == result
    assert len(cde.provider.requests) == 5


async def test_an_adapters_bug_is_answered_and_logged_without_its_message(cde, capsys, caplog):
    caplog.set_level(logging.INFO)
    cde.provider.answer = always(http(CARD.number.encode()))
    assert await cde.ask(descriptor="fail to build") == not_sent("adapter_failed")
    assert await cde.ask(descriptor="fail to read") == unknown(Reason.UNCLEAR_REPLY, "adapter_failed")
    logged = "".join(capsys.readouterr()) + caplog.text
    assert "ValueError" in logged
    assert CARD.number not in logged


@pytest.mark.parametrize("step", [Step.AUTHORIZE, Step.REFUND])  # with a card from the vault, and with none
async def test_a_bug_in_one_call_costs_no_other_its_answer(cde, monkeypatch, step):
    def send(pool, request, deadline_ms, on_done):
        if deadline_ms == cursed_ms:
            raise ValueError(request.body)
        sound_send(pool, request, deadline_ms, on_done)

    sound_send, cursed_ms = provider_calls.Pool.send, real_ms() + 9_000
    monkeypatch.setattr(provider_calls.Pool, "send", send)
    sound = await cde.ask(step=step)
    results = await asyncio.gather(cde.ask(step=step), cde.ask(step=step, deadline_ms=cursed_ms), cde.ask(step=step))
    assert results == [sound, unknown(Reason.UNCLEAR_REPLY, "internal_error"), sound] and sound == APPROVED
    assert len(cde.provider.requests) == 3


async def test_shutdown_lets_a_call_in_flight_finish(cde):
    cde.provider.answer = always(b"")
    call = asyncio.create_task(cde.ask())
    await until(lambda: cde.provider.requests)
    stopping = asyncio.create_task(cde.running.aclose())
    await asyncio.sleep(0.1)
    await says()(b"", *cde.provider.open)
    assert await call == APPROVED
    await stopping


async def test_metrics_count_a_call_while_it_is_in_flight_and_by_its_outcome(cde):
    labels = {"provider": "card", "step": "authorize", "outcome": "approved"}
    before = REGISTRY.get_sample_value("tillgate_provider_calls_total", labels) or 0
    cde.provider.answer = always(b"")
    call = asyncio.create_task(cde.ask())
    await until(lambda: cde.provider.requests and REGISTRY.get_sample_value("tillgate_provider_calls_in_flight") == 1)
    await says()(b"", *cde.provider.open)
    await call
    await until(lambda: REGISTRY.get_sample_value("tillgate_provider_calls_in_flight") == 0)
    assert REGISTRY.get_sample_value("tillgate_provider_calls_total", labels) == before + 1


async def test_card_entry_fails_closed_and_stores_nothing_while_the_api_is_down(cde):
    count = await cde.database.value("SELECT count(*) FROM cards")
    body = {"client_secret": "pi_1_secret_1", "type": "card", "card": msgspec.to_builtins(CARD)}
    async with aiohttp.ClientSession(f"http://{cde.public}", headers={"Authorization": "Bearer pk_test_1"}) as session:
        assert (await session.post("/v1/payment_methods", json=body)).status == 503
        assert (await session.get("/healthz")).status == 200
    assert await cde.database.value("SELECT count(*) FROM cards") == count


async def test_new_credentials_are_sealed_and_reach_a_running_cde(cde):
    await set_credentials(cde.settings, "card", {"secret": "second"})
    assert "second" not in repr(await cde.database.fetch("SELECT * FROM provider_credentials"))
    async with asyncio.timeout(10):
        while await cde.ask() and cde.sent()[1] != {"secret": "second"}:  # noqa: ASYNC110
            await asyncio.sleep(0.1)


async def test_wrong_credentials_are_refused_without_being_quoted(cde):
    for provider, credentials, cause in [
        ("absent", {"secret": "hunter2"}, r"no \[providers.absent\]"),
        ("card", {"hunter2": "x"}, "exactly these credentials: secret"),
        ("card", {"secret": " "}, "one line"),
        ("card", {"secret": "hunter2\r\nX: y"}, "one line"),
    ]:
        with pytest.raises(SettingsError, match=cause) as raised:
            await set_credentials(cde.settings, provider, credentials)
        assert "hunter2" not in str(raised.value)


async def test_a_genuine_callback_is_masked_and_any_other_is_refused(cde):
    body = b'{"card": %b}' % CARD.number.encode()

    def verify(provider="card", secret="first", age_s=0):
        headers = protocol.signed_headers(secret, int(time.time()) - age_s, "n1", body)
        return cde.client.ask(link.VerifyCallback(provider, headers, body), 10)

    assert await verify() == link.GenuineCallback(b'{"card": "************4444"}', "n1", None)
    assert await verify(secret="other") == link.RefusedCallback("the signature is wrong")
    assert "stale" in (await verify(age_s=400)).cause
    assert await verify("absent") == link.RefusedCallback("no such provider")
    assert isinstance(await verify("unset"), link.CannotAnswer)


async def test_test_cards_are_vaulted_once_and_take_the_real_path(cde):
    described = await cde.client.ask(link.DescribeTestCards(), 10)
    count = await cde.database.value("SELECT count(*) FROM cards")
    assert await cde.client.ask(link.DescribeTestCards(), 10) == described
    assert await cde.database.value("SELECT count(*) FROM cards") == count
    for name, number in TEST_CARDS.items():
        assert await cde.ask(token=described.cards[name].token) == APPROVED
        assert cde.sent()[0][0] == number


async def test_a_fingerprint_is_the_same_for_one_number_at_one_merchant_only(cde):
    first, again, elsewhere = [await cde.vault.store(CARD, merchant) for merchant in ("acct_1", "acct_1", "acct_2")]
    assert first.fingerprint == again.fingerprint != elsewhere.fingerprint
    assert first.token != again.token
    assert (first.brand, first.bin, first.last4) == ("mastercard", "555555", "4444")
