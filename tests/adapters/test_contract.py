"""What every adapter owes the gateway, shown through the whole CDE and its egress to a scripted loopback server."""

import asyncio
import base64
import contextlib
import logging
from types import SimpleNamespace

import msgspec
import pytest
import pytest_asyncio
from msgspec import Struct, structs

from adapters import link
from adapters.interface import Account
from adapters.registry import ADAPTERS
from adapters.vocabulary import Outcome, Reason, Step
from cde_proxy.credentials import set_credentials
from cde_proxy.security_codes import SecurityCodes
from cde_proxy.service import KEY_LABELS, serve
from cde_proxy.vault import Vault
from gateway.core.clock import real_ms
from gateway.core.link import LinkClient
from gateway.core.runner import Role
from gateway.core.settings import Cde, KeyFile, Link, Provider, Settings
from gateway.dev.ports import free_block
from gateway.keys import create_keys, open_keyring
from gateway.storage.cache import Cache
from gateway.storage.stores import vault_database, vault_schema
from loadtests.harness.servers import fresh_store
from tests.adapters import canned
from tests.adapters.canned import CARD, REFERENCE, encoded
from tests.cde_proxy.peers import Scripted, always, http

pytestmark = pytest.mark.asyncio(loop_scope="module")

SANDBOX = Account({"secret": "sandboxkey"}, {})
SECRETS = [
    value
    for account in (SANDBOX, canned.STRIPE, canned.ADYEN, canned.RAZORPAY)
    for value in account.credentials.values()
]
BASIC = base64.b64encode(b"rzp_test_id:razorpaykey").decode()
ECHO = " ".join([CARD.number, CARD.cvc, BASIC, *SECRETS])  # as a careless provider's message might have them
HTML = b"<html><h1>502 Bad Gateway</h1>%b</html>" % ECHO.encode()


class Dialect(Struct):
    """How a provider answers an authorization. Each answer is a status and a body."""

    account: Account
    login: str  # the one form in which its key may be sent
    fields: dict
    approved: tuple
    hard: tuple
    soft: tuple
    provider_down: tuple
    refused: tuple
    unmapped: tuple
    approves_later: bool = False  # only an inquiry can say so: a UPI payment begins by waiting for the buyer


def sandbox(currency):
    def says(status, code=None):
        return 401 if status == "refused" else 200, {"status": status, "reference": REFERENCE, "id": "1", "code": code}

    declines = [says("declined", code) for code in ("51", "96", "91")]
    answers = says("approved"), *declines, says("refused", "bad_key"), says("declined", "new")
    return Dialect(SANDBOX, "Authorization: Bearer sandboxkey", {"currency": currency}, *answers)


def stripe_decline(code):
    return 402, canned.stripe_error("card_declined", decline_code=code, message=ECHO)


def adyen_refusal(code):
    return 200, canned.adyen_payment("Refused", refusalReasonCode=code, refusalReason=ECHO)


def razorpay_failure(reason):
    return 400, canned.razorpay_error(reason, payment="pay_1", description=ECHO)


DIALECTS = {
    "sandbox_card": sandbox("usd"),
    "sandbox_upi": sandbox("inr"),
    "stripe": Dialect(
        canned.STRIPE,
        "Authorization: Bearer sk_test_stripekey",
        {"prepared": "pi_1"},
        (200, canned.stripe_intent(description=ECHO)),
        *map(stripe_decline, ("insufficient_funds", "try_again_later", "issuer_not_available")),
        (401, canned.stripe_error(type="invalid_request_error", message=ECHO)),
        (402, canned.stripe_error(f"new_{CARD.number}")),
    ),
    "adyen": Dialect(
        canned.ADYEN,
        "X-API-Key: AQEadyenkey",
        {},
        (200, canned.adyen_payment(additionalData={"note": ECHO})),
        *map(adyen_refusal, ("12", "42", "4")),
        (401, canned.adyen_error(401, "000", ECHO)),
        adyen_refusal(CARD.number),
    ),
    "razorpay": Dialect(
        canned.RAZORPAY,
        f"Authorization: Basic {BASIC}",
        {"prepared": "order_1", "currency": "inr"},
        (200, {"items": [canned.razorpay_payment(description=ECHO)]}),
        *map(razorpay_failure, ("insufficient_funds", "bank_technical_error", "gateway_technical_error")),
        (401, canned.razorpay_error(description=ECHO)),
        razorpay_failure("new"),
        approves_later=True,
    ),
}
each_adapter = pytest.mark.parametrize("name", ADAPTERS)


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def cde(postgres, redis_url, tmp_path_factory):
    keys = KeyFile(str(tmp_path_factory.mktemp("keys") / "keys.json"))
    create_keys(keys, "sandbox", KEY_LABELS)
    async with contextlib.AsyncExitStack() as stack:
        port = stack.enter_context(free_block())
        public, address, api = (f"127.0.0.1:{port + offset}" for offset in range(3))
        servers = {name: await stack.enter_async_context(Scripted()) for name in ADAPTERS}
        settings = Settings(
            "sandbox",
            vault=await fresh_store(postgres, vault_schema(Settings("sandbox"))),
            link=Link("s" * 32, (address,), api=f"http://{api}"),
            cde=Cde(redis_url, keys, listen=public, link_listen=address),
            providers={n: Provider(n, servers[n].url, options=DIALECTS[n].account.options) for n in ADAPTERS},
        )
        for name, dialect in DIALECTS.items():
            await set_credentials(settings, name, dialect.account.credentials)
        cache = await stack.enter_async_context(Cache(redis_url))
        database = await stack.enter_async_context(vault_database(settings))
        vault = Vault(database, SecurityCodes(cache), open_keyring(keys, "sandbox"))
        client, role = LinkClient(settings.link, link.CdeReply), Role("cde")
        await stack.enter_async_context(serve(settings, role))
        await stack.enter_async_context(role.background(client.run()))
        await client.wait_connected()
        yield SimpleNamespace(servers=servers, vault=vault, client=client)


@pytest.fixture
def ask(cde, caplog):
    """Makes one call, and holds its transcript, its result and the log to the rules on secrets."""
    caplog.set_level(logging.DEBUG)

    async def ask(name, answer, kind=link.Operate, within_ms=8_000, sends=1, **fields):
        server, dialect = cde.servers[name], DIALECTS[name]
        server.answer = always(http(encoded(answer[1]), answer[0])) if isinstance(answer, tuple) else answer
        server.requests.clear()
        has_card = ADAPTERS[name].capabilities.rail == "card"
        token = (await cde.vault.store(CARD, "acct_1")).token if has_card else None
        call = canned.call(provider=name, token=token, deadline_ms=real_ms() + within_ms, **dialect.fields | fields)
        result = (await cde.client.ask(kind(call), 20)).result
        assert len(server.requests) == sends
        outside = msgspec.json.encode(result).decode() + caplog.text
        assert not [secret for secret in (CARD.number, BASIC, *SECRETS) if secret in outside]
        assert CARD.cvc not in repr(result)
        for request in server.requests:
            head, _, body = request.decode().partition("\r\n\r\n")
            assert dialect.login in head.split("\r\n")
            assert not [secret for secret in (BASIC, *SECRETS) if secret in head.replace(dialect.login, "") + body]
            assert CARD.number not in head
            assert (CARD.number in body) == (has_card and kind is link.Operate and call.step is Step.AUTHORIZE)
        return result

    return ask


def ways_of_asking(name):
    return [link.Operate, link.Inquire] if ADAPTERS[name].capabilities.inquiry else [link.Operate]


@each_adapter
async def test_an_approval_brings_the_providers_reference(ask, name):
    dialect = DIALECTS[name]
    for kind in ways_of_asking(name)[dialect.approves_later :]:
        result = await ask(name, dialect.approved, kind)
        assert result.outcome is Outcome.APPROVED
        assert result.provider_ref in ("1", "pi_1", "PSP1", "pay_1")


@each_adapter
@pytest.mark.parametrize(
    ("answer", "outcome", "blames_provider"),
    [
        ("hard", Outcome.HARD_DECLINE, False),
        ("soft", Outcome.SOFT_DECLINE, False),
        ("provider_down", Outcome.SOFT_DECLINE, True),
        ("refused", Outcome.SOFT_DECLINE, True),
        ("unmapped", Outcome.UNKNOWN, False),
    ],
)
async def test_each_kind_of_decline_is_told_apart_and_an_unmapped_code_is_unknown(
    ask, name, answer, outcome, blames_provider
):
    result = await ask(name, getattr(DIALECTS[name], answer))
    assert (result.outcome, result.blames_provider) == (outcome, blames_provider)
    assert (result.reason is Reason.INSUFFICIENT_FUNDS) == (answer == "hard")
    assert (result.reason is Reason.PROVIDER_REFUSED) == (answer == "refused")
    assert result.raw_code


async def test_silence_until_the_deadline_is_unknown(ask):
    results = await asyncio.gather(*(ask(name, always(b""), within_ms=2_500) for name in ADAPTERS))
    assert {(result.outcome, result.reason) for result in results} == {(Outcome.UNKNOWN, Reason.TIMEOUT)}


@each_adapter
async def test_a_reset_is_unknown_and_nothing_is_sent_again(ask, name):
    async def reset(_request, writer):
        writer.transport.abort()

    for kind in ways_of_asking(name):
        result = await ask(name, reset, kind)
        assert (result.outcome, result.reason) == (Outcome.UNKNOWN, Reason.CONNECTION_LOST)


@each_adapter
async def test_a_broken_reply_is_unknown(ask, name):
    approval = encoded(DIALECTS[name].approved[1])
    broken = [
        always(http(HTML, 502)),
        always(http(HTML, 400)),  # a refusal that is not the provider's own proves nothing
        always(http(approval[:-1])),
        always(http(approval)[:-1], close=True),
        always(http(approval, 500)),
        always(http(approval, 302, b"Location: /elsewhere\r\n")),
        *((status, DIALECTS[name].refused[1]) for status in (409, 500, 503)),
    ]
    for kind in ways_of_asking(name):
        for answer in broken:
            assert (await ask(name, answer, kind)).outcome is Outcome.UNKNOWN


@each_adapter
async def test_an_inquiry_that_fails_declines_nothing(ask, name):
    sends = int(ADAPTERS[name].capabilities.inquiry)
    assert (await ask(name, DIALECTS[name].refused, link.Inquire, sends=sends)).outcome is Outcome.UNKNOWN


@each_adapter
async def test_what_is_not_declared_is_refused_and_never_sent(ask, name):
    undeclared = [{"step": step} for step in set(Step) - ADAPTERS[name].capabilities.steps]
    for fields in [*undeclared, {"currency": "xau"}]:
        result = await ask(name, DIALECTS[name].approved, sends=0, **fields)
        step = fields.get("step", Step.AUTHORIZE)
        if step in (Step.PREPARE, Step.AUTHORIZE):
            assert (result.reason, result.raw_code, result.blames_provider) == (Reason.NOT_SENT, "unsupported", True)
        else:
            assert result.reason is Reason.UNSUPPORTED
            assert result.outcome is (Outcome.UNKNOWN if step is Step.RESUME else Outcome.HARD_DECLINE)


async def test_a_numeric_reference_that_passes_for_a_card_number_is_left_whole(ask, cde):
    lookalike = "4111111111111111"
    result = await ask("adyen", (200, canned.adyen_payment(pspReference=lookalike)))
    assert result.provider_ref == lookalike
    charge = {"payment_method_details": {"card": {"network_transaction_id": "378282246310005"}}}
    assert (await ask("stripe", (200, canned.stripe_intent(latest_charge=charge)))).network_ref == "378282246310005"

    item = canned.adyen_item("AUTHORISATION", REFERENCE, psp=lookalike) | {"reason": CARD.number}
    genuine = await cde.client.ask(link.VerifyCallback("adyen", {}, encoded(canned.adyen_batch(item))), 20)
    assert CARD.number.encode() not in genuine.body
    [notice] = ADAPTERS["adyen"].read_callback(genuine.body, None)
    assert notice.result == structs.replace(result, network_ref=None)
