import asyncio
import contextlib
import sys

import aiohttp
import msgspec
import pytest

from adapters.sandbox import TEST_CARDS
from adapters.vocabulary import Outcome, Reason, Step
from gateway.core.runner import Role
from gateway.core.settings import SettingsError
from gateway.sandbox.providers import control_routes
from gateway.sandbox.service import serve
from gateway.storage.business_time import advance
from gateway.storage.stores import control_database, control_schema
from loadtests.harness.servers import fresh_store
from tests.sandbox.providers.rig import WAIT_S, gateway_side


async def test_a_request_sent_twice_is_two_entries_and_a_double_charge(rig, monkeypatch):
    monkeypatch.setattr(control_routes, "JOURNAL_PAGE_ENTRIES", 2)
    assert await rig.control("GET", "/journal") == {"data": []}
    call = rig.call(amount=18_600, currency="kwd")
    await asyncio.gather(rig.send(call), rig.send(call))
    doubled = await rig.journal()
    assert [(entry["reference"], entry["amount"]) for entry in doubled] == [(call.reference, 18_600)] * 2

    rig.intent = "pi_2"  # a decline, a voided hold and a payment are one charge
    await rig.pay("pm_card_chargeDeclined", amount=100, currency="jpy")
    held, _ = await rig.pay(amount=100, currency="jpy", capture=False)
    await rig.then(held, Step.VOID)
    await rig.pay_by_upi()
    await rig.pay(amount=100, currency="jpy")
    assert (await rig.control("GET", "/journal"))["data"] == doubled + await rig.journal()
    summary = await rig.control("GET", "/journal/summary")
    assert summary["double_charged_intents"] == 1
    assert [tuple(total.values()) for total in summary["data"]] == [
        ("card_a", "authorize", "jpy", False, 1, 100),
        ("card_a", "authorize", "jpy", True, 2, 200),
        ("card_a", "authorize", "kwd", True, 2, 37_200),
        ("card_a", "void", "jpy", True, 1, 100),
        ("upi_a", "authorize", "inr", False, 1, 50_000),
    ]


async def test_no_card_number_is_stored(rig, tmp_path):
    for card in ("pm_card_visa", "pm_card_refundFail", "pm_card_authenticationRequired"):
        call, _ = await rig.pay(card)
    stored = b"".join(file.read_bytes() for file in tmp_path.iterdir())
    assert call.reference.encode() in stored
    assert not [number for number in TEST_CARDS.values() if number.encode() in stored]


async def test_live_mode_refuses_the_simulators(rig):
    with pytest.raises(SettingsError, match="only in sandbox mode"):
        async with serve(msgspec.structs.replace(rig.settings, mode="live"), Role("sandbox")):
            pass


@pytest.fixture
async def served(postgres, tmp_path):
    """A rig whose simulators are not yet running, with a control database for them."""
    async with gateway_side(tmp_path) as rig:
        control = await fresh_store(postgres, control_schema(rig.settings))
        rig.settings = msgspec.structs.replace(rig.settings, control=control)
        (tmp_path / "tillgate.toml").write_bytes(msgspec.toml.encode(rig.settings))
        yield rig


@contextlib.asynccontextmanager
async def sandbox_process(rig):
    config = f"{rig.settings.sandbox.directory}/tillgate.toml"
    command = "-m", "gateway.cli", "serve", "sandbox", "--config", config
    process = await asyncio.create_subprocess_exec(sys.executable, *command)
    try:
        async with asyncio.timeout(2 * WAIT_S):
            while process.returncode is None:
                with contextlib.suppress(aiohttp.ClientError):
                    await rig.journal()
                    break
                await asyncio.sleep(0.05)
        yield process
    finally:
        if process.returncode is None:
            process.kill()
        await process.wait()


async def test_the_journal_and_queued_callbacks_survive_kill_9(served):
    rig = served
    rig.callback_status = 503
    async with sandbox_process(rig):
        attempt, result = await rig.pay("pm_card_pendingRefund")
        await rig.post("/disputes")
        await rig.then(attempt, Step.REFUND)
    rig.callback_status = 200
    rig.notices.clear()
    async with sandbox_process(rig):
        assert {notice.dispute is None for notice in await rig.wait_for_notices(2)} == {True, False}
        assert await rig.inquire(attempt) == result
        assert await rig.approvals() == [("authorize", True), ("refund", True)]


async def test_the_role_follows_business_time_and_stops_though_a_reply_is_hanging(served):
    rig = served
    async with sandbox_process(rig) as process, control_database(rig.settings) as control:
        link, _ = await rig.pay_by_upi()
        await advance(rig.settings, control, 30 * 60_000)
        assert (await rig.inquire(link)).reason is Reason.ATTEMPT_EXPIRED
        hanging = asyncio.create_task(rig.pay("pm_card_timeoutApproved"))
        while len(await rig.journal()) < 2:  # noqa: ASYNC110
            await asyncio.sleep(0.01)
        process.terminate()
        _, result = await hanging
        assert (result.outcome, result.reason) == (Outcome.UNKNOWN, Reason.CONNECTION_LOST)
        assert await process.wait() == 0
