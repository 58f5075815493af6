import contextlib

import aiohttp
import pytest

from gateway.core.http import listen
from gateway.core.routes import dispatch
from gateway.core.runner import Role
from gateway.core.settings import Sandbox
from gateway.dev.ports import HOST, free_block
from gateway.sandbox.host.service import open_host
from loadtests.harness.account_updates import update
from tests.support.books import until
from tests.support.collections import collections_service

OWED = {"pursuableMinor": 45_000, "monthsInArrears": 2}


@pytest.fixture
async def pair(postgres, tmp_path):
    async with contextlib.AsyncExitStack() as stack:
        enter, role = stack.enter_async_context, Role("sandbox")
        address, others = f"{HOST}:{stack.enter_context(free_block())}", {"sandbox": Sandbox("s" * 32, str(tmp_path))}
        service = await enter(collections_service(postgres, settings=others, host_url=f"http://{address}/host"))
        await enter(listen(address, dispatch(await enter(open_host(service.settings, role, service.clock)))))
        session = await enter(aiohttp.ClientSession())

        async def put(account, **fields):
            async with session.put(f"http://{address}/host/accounts/{account}", json=OWED | fields) as response:
                return await response.json()

        yield service, put
    assert not role.failed


async def test_the_host_publishes_its_accounts_and_answers_pulls_for_those_alone(pair):
    service, put = pair
    results = [(await put("A000000000", **fields))["result"] for fields in ({}, {}, {"monthsInArrears": 3})]
    assert [(r["classification"], r["record"]["last"]) for r in results] == [
        ("Apply", 1),
        ("Duplicate", 1),
        ("Apply", 2),
    ]
    assert "status" in (await put("A000000000", status="closed"))["error"]["message"]
    for number, answers in enumerate(("at_once", "later", "never", "invalid")):
        await put(f"B00000000{number}", answers=answers, publishes=False)
    await service.send_many([update(f"B00000000{number}", minor=-1) for number in range(5)])

    async def all_are_answered():
        held = [each["accountId"] for each in await service.queue("HoldQueue")]
        pull = await service.get("/v1/accounts/B000000003/pull")
        return held == ["B000000002", "B000000003", "B000000004"] and pull["attempts"] == 1

    await until(all_are_answered)


async def test_the_host_confirms_outcomes_for_its_own_accounts(pair):
    service, put = pair
    await put("A000000001", confirms=False)
    await put("A000000002")
    for number in range(3):
        signal = {"type": "OutcomeReceived", "result": "success", "period": "2026-03"}
        await service.post(
            "/v1/payment-signals", signal | {"attemptId": f"t{number}", "accountId": f"A00000000{number}"}
        )

    async def states():
        return [(await service.get(f"/v1/accounts/A00000000{n}/periods/2026-03"))["state"] for n in range(3)]

    async def confirmed():
        return (await states())[2] == "Settled"

    await until(confirmed)
    assert await states() == ["Resolving", "Resolving", "Settled"]
