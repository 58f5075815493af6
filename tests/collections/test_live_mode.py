"""In live mode, what lets more customers be chased takes an operator, and the trail says which."""

import asyncio
import ssl

import aiohttp
import msgspec
import pytest

from gateway.core.settings import Settings
from gateway.merchants.credentials import digest_of
from gateway.operators import audit_trail
from gateway.storage.stores import control_database, control_schema
from loadtests.harness.account_updates import update
from loadtests.harness.servers import fresh_store
from loadtests.harness.stack import tillgate
from tests.cde_proxy.peers import self_signed
from tests.support.collections import collections_service

ACCOUNT = "AB12345678"


@pytest.fixture
async def service(postgres):
    control = await fresh_store(postgres, control_schema(Settings("live")))
    async with collections_service(postgres, mode="live", settings={"control": control}) as running:
        async with control_database(running.settings) as database:
            for place, (name, role) in enumerate({"ann": "support", "bob": "admin"}.items(), 1):
                await database.fetch("INSERT INTO operators VALUES ($1, $2, $3)", name, [role], place)
                await database.fetch("INSERT INTO operator_credentials VALUES ($1, $2)", digest_of(name), name)
        yield running


@pytest.fixture
def run(service, tmp_path):
    (config := tmp_path / "live.toml").write_bytes(msgspec.toml.encode(service.settings))
    return lambda who, *words: asyncio.to_thread(
        tillgate, "collections", *words, "--config", config, env={"TILLGATE_OPERATOR": who}, check=False
    )


async def operators_in_the_trail(service, action):
    async with control_database(service.settings) as control:
        return [each.operator async for each in audit_trail.read_entries(control, action=action)]


async def test_only_an_operator_clears_a_doubt(service, run):
    async def chase():
        [entry] = await service.queue("EarlyQueue")
        return entry["chase"]["reason"]

    await service.send(update(ACCOUNT))
    for signal in (
        {"type": "OutcomeReceived", "result": "failure", "accountId": ACCOUNT, "period": "2031-12"},
        {"type": "EntityUpdateConfirmed"},
        {"type": "OutcomeReceived", "result": "success"},
    ):
        await service.post("/v1/payment-signals", signal | {"attemptId": "a"})
    finding = {"by": "ann", "reason": "unpaid", "doubts": ["ContradictoryOutcome"]}
    status, answer = await service.call("POST", "/v1/attempts/a/clearances", finding)
    assert (status, "tillgate collections clear" in answer["error"]["message"]) == (403, True)

    clear, doubt = ("clear", "a", "--reason", "Unpaid", "--case", "CASE-1"), ("--doubt", "ContradictoryOutcome")
    assert "needs an operator's credential" in (await run("", *clear, *doubt)).stderr
    assert "support role" in (await run("bob", *clear, *doubt)).stderr
    assert "name them all: ContradictoryOutcome" in (await run("ann", *clear)).stderr
    assert await chase() == "FailureContradicted"
    assert (await run("ann", *clear, *doubt)).stdout == "a is cleared.\n"
    assert await chase() is None
    [clearance] = (await service.get("/v1/attempts/a"))["clearances"]
    assert (clearance["by"], clearance["reason"]) == ("ann", "Unpaid")
    assert await operators_in_the_trail(service, "collections.clear") == ["ann"]


async def test_only_an_operator_activates_rules(service, run):
    await service.post("/v1/rule-versions", {"version": "1.1", "L": 2, "acceptedSchemaVersions": ["2.0"]})
    status, answer = await service.call("POST", "/v1/rule-versions/1.1/activate")
    assert (status, answer["error"]["code"]) == (403, "permission_denied")
    assert "which ann lacks" in (await run("ann", "rules", "activate", "1.1")).stderr
    assert not (await service.get("/v1/rule-versions/1.1"))["active"]
    assert "active" in (await run("bob", "rules", "activate", "1.1")).stdout
    await service.swept("1.1")
    assert await operators_in_the_trail(service, "collections.rules") == ["bob"]


async def test_with_tls_it_answers_nothing_in_plaintext(postgres, tmp_path):
    async with collections_service(postgres, mode="live", tls=(tls := self_signed(tmp_path))) as service:
        trusting = ssl.create_default_context(cafile=tls.certificate)
        assert (await service.ok("GET", "/v1/rule-versions", ssl=trusting))["mode"] == "live"
        with pytest.raises(aiohttp.ClientError):
            await service.session.get(service.url.replace("https:", "http:") + "/v1/rule-versions")
