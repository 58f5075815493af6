import html
import re

import pytest
from msgspec.structs import replace

from adapters.vocabulary import Outcome, Reason, Step


@pytest.mark.parametrize(("button", "outcome"), [("complete", Outcome.APPROVED), ("fail", Outcome.HARD_DECLINE)])
async def test_the_buyers_app_decides_a_link_and_the_outcome_comes_by_callback(rig, button, outcome):
    call, pending = await rig.pay_by_upi()
    assert (pending.outcome, pending.action.kind) == (Outcome.PENDING, "upi")
    assert re.fullmatch(r"upi://pay\?.*&am=500\.00&cu=INR", pending.action.url)
    [href] = re.findall(r'href="(.*?)"', await rig.page(f"{rig.url}/upi"))
    assert (await rig.press(f"{rig.url}/{html.unescape(href)}", button)).status == 200
    [notice] = rig.notices
    assert (notice.reference, notice.prepared, notice.result.outcome) == (call.reference, call.prepared, outcome)
    assert "href" not in await rig.page(f"{rig.url}/upi")
    assert (await rig.then(call, Step.REFUND)).outcome is outcome
    assert await rig.approvals() == [("authorize", button == "complete"), ("refund", button == "complete")]


async def test_a_link_pasted_unescaped_is_understood_and_a_strange_one_is_not_found(rig):
    _, pending = await rig.pay_by_upi()
    assert "500.00 INR" in await rig.page(f"{rig.url}/upi/pay?link={pending.action.url}")
    assert (await rig.press(f"{rig.url}/upi/pay", "complete", link="upi://pay?tr=other")).status == 404
    assert (await rig.press(f"{rig.url}/upi/pay", "complete")).status == 404


async def test_an_authorization_needs_its_order(rig):
    order = rig.call(Step.PREPARE, 100, "inr", "upi_b")
    prepared = await rig.send(order)
    assert await rig.inquire(order) == prepared
    authorize = replace(order, step=Step.AUTHORIZE)
    assert (await rig.inquire(authorize)).outcome is Outcome.NOT_FOUND
    assert (await rig.send(authorize)).raw_code == "no_such_object"
    assert (await rig.send(replace(authorize, prepared=prepared.provider_ref, amount=1))).raw_code == "wrong_amount"


async def test_an_unpaid_link_expires_for_good_after_thirty_minutes_of_business_time(rig, clock):
    call, pending = await rig.pay_by_upi()
    clock.offset_ms = 29 * 60_000
    assert await rig.inquire(call) == pending
    clock.offset_ms = 30 * 60_000
    assert (await rig.press(f"{rig.url}/upi/pay", "complete", link=pending.action.url)).status == 409
    assert (await rig.inquire(call)).reason is Reason.ATTEMPT_EXPIRED


async def test_expiry_sends_a_callback_without_any_inquiry(rig, clock):
    await rig.pay_by_upi()
    clock.offset_ms = 30 * 60_000
    [notice] = await rig.wait_for_notices(1)
    assert (notice.result.outcome, notice.result.reason) == (Outcome.HARD_DECLINE, Reason.ATTEMPT_EXPIRED)
