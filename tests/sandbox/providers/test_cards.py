import asyncio
import re
import time
from pathlib import Path

import pytest
from msgspec.structs import replace

from adapters.interface import Account
from adapters.sandbox import TEST_CARDS
from adapters.vocabulary import Outcome, Reason, Step, Usage
from tests.sandbox.providers.rig import RETURN_URL

APPROVED, HARD, SOFT = Outcome.APPROVED, Outcome.HARD_DECLINE, Outcome.SOFT_DECLINE


@pytest.mark.parametrize("amount", [1099, 0])
@pytest.mark.parametrize(
    ("card", "outcome", "reason"),
    [
        ("pm_card_visa", APPROVED, None),
        ("pm_card_amex", APPROVED, None),
        ("4111111111111111", APPROVED, None),
        ("pm_card_visa_chargeDeclined", HARD, "generic_decline"),
        ("pm_card_visa_chargeDeclinedInsufficientFunds", HARD, "insufficient_funds"),
        ("pm_card_visa_chargeDeclinedLostCard", HARD, "lost_card"),
        ("pm_card_visa_chargeDeclinedStolenCard", HARD, "stolen_card"),
        ("pm_card_chargeDeclinedExpiredCard", HARD, "expired_card"),
        ("pm_card_chargeDeclinedIncorrectCvc", HARD, "incorrect_cvc"),
        ("pm_card_chargeDeclinedProcessingError", SOFT, "processing_error"),
    ],
)
async def test_reply_inquiry_and_journal_agree_on_each_card(rig, card, outcome, reason, amount):
    call, result = await rig.pay(card, amount=amount)
    assert (result.outcome, result.reason, result.blames_provider) == (outcome, reason, False)
    assert bool(result.network_ref) == (outcome is APPROVED) != bool(result.raw_code)
    assert await rig.inquire(call) == result
    assert await rig.approvals() == [("authorize", outcome is APPROVED)]


def test_the_manual_lists_every_test_card_with_its_number():
    manual = (Path(__file__).parents[3] / "docs/merchants/sandbox.md").read_text()
    rows = re.findall(r"^\| (`pm_card.*?) \| (\d+) \|", manual, re.MULTILINE)
    assert {card: number for ids, number in rows for card in re.findall(r"\w+", ids)} == TEST_CARDS


async def test_an_outcome_that_the_reply_settled_has_no_callback(rig):
    await rig.pay()
    assert await rig.gets_no_notices()


async def test_soft_decline_once_counts_authorizations_at_every_simulator(rig):
    _, first = await rig.pay("pm_card_softDeclineOnce", provider="card_b")
    _, second = await rig.pay("pm_card_softDeclineOnce", provider="card_a")
    assert (first.outcome, first.blames_provider, second.outcome) == (SOFT, True, APPROVED)


async def test_the_slow_card_is_in_the_journal_while_its_reply_is_awaited(rig):
    started = time.monotonic()
    paying = asyncio.create_task(rig.pay("pm_card_slow"))
    while not await rig.journal():  # noqa: ASYNC110
        await asyncio.sleep(0.01)
    assert not paying.done()
    assert (await paying)[1].outcome is APPROVED
    assert time.monotonic() - started >= 3


@pytest.mark.parametrize(("card", "truth"), [("pm_card_timeoutApproved", APPROVED), ("pm_card_timeoutDeclined", HARD)])
async def test_a_timeout_card_reveals_its_outcome_only_to_an_inquiry(rig, card, truth):
    call = rig.call()
    assert (await rig.send(call, card, timeout_s=0.5)).reason is Reason.TIMEOUT
    assert (await rig.inquire(call)).outcome is truth
    assert await rig.gets_no_notices()


async def test_the_reset_card_takes_the_money_with_no_reply_callback_or_inquiry_result(rig):
    call, result = await rig.pay("pm_card_resetApproved")
    assert result.reason is Reason.CONNECTION_LOST
    inquiry = await rig.inquire(call)
    assert (inquiry.outcome, inquiry.raw_code) == (Outcome.UNKNOWN, "http_503")
    assert await rig.approvals() == [("authorize", True)]
    assert await rig.gets_no_notices()


async def test_a_wrong_key_does_nothing_and_an_inquiry_with_it_is_no_decline(rig):
    call, wrong = rig.call(), Account({"secret": "another"}, {})
    result = await rig.send(call, account=wrong)
    assert (result.outcome, result.reason, result.blames_provider) == (SOFT, Reason.PROVIDER_REFUSED, True)
    assert (await rig.inquire(call, account=wrong)).outcome is Outcome.UNKNOWN
    assert await rig.journal() == []


async def test_a_provider_knows_nothing_of_anothers_payment(rig):
    call, _ = await rig.pay(capture=False)
    elsewhere = replace(call, provider="card_b")
    assert (await rig.inquire(elsewhere)).outcome is Outcome.NOT_FOUND
    assert (await rig.then(elsewhere, Step.CAPTURE)).raw_code == "no_such_object"


@pytest.mark.parametrize(
    ("button", "outcome", "reason"), [("complete", APPROVED, None), ("fail", HARD, "authentication_failed")]
)
async def test_a_challenge_calls_back_then_redirects_and_is_decided_once(rig, button, outcome, reason):
    call, pending = await rig.pay("pm_card_threeDSecure2Required")
    resume = replace(call, step=Step.RESUME)
    assert (pending.outcome, pending.action.kind) == (Outcome.PENDING, "redirect")
    assert await rig.send(resume) == pending
    assert "10.99 USD" in await rig.page(pending.action.url)
    response = await rig.press(pending.action.url, button)
    assert (response.status, response.headers["Location"]) == (303, RETURN_URL)
    [notice] = rig.notices
    assert (notice.reference, notice.amount, notice.currency) == (call.reference, 1099, "usd")
    assert (notice.result.outcome, notice.result.reason) == (outcome, reason)
    for again in ("complete", "fail"):
        await rig.press(pending.action.url, again)
        assert await rig.send(resume) == notice.result
    assert await rig.approvals() == [("authorize", outcome is APPROVED)]


async def test_off_session_nobody_is_challenged(rig):
    _, always = await rig.pay("pm_card_authenticationRequired", usage=Usage.OFF_SESSION)
    _, once = await rig.pay("pm_card_threeDSecure2Required", usage=Usage.OFF_SESSION)
    assert (always.outcome, always.reason, once.outcome) == (HARD, Reason.AUTHENTICATION_REQUIRED, APPROVED)


async def test_a_challenge_waits_until_voided_and_then_cannot_be_completed(rig, clock):
    call, pending = await rig.pay("pm_card_authenticationRequired")
    clock.offset_ms = 30 * 86_400_000
    assert await rig.inquire(call) == pending
    assert (await rig.then(call, Step.VOID)).outcome is APPROVED
    assert (await rig.press(pending.action.url, "complete")).status == 409
    assert await rig.approvals() == [("authorize", False), ("void", True)]


async def test_a_callers_text_stays_text_in_the_page_and_the_redirect(rig):
    call = replace(rig.call(), return_url='https://shop.example/é\r\nSet-Cookie: a="<b>')
    url = (await rig.send(call, "pm_card_authenticationRequired")).action.url
    assert rig.intent not in await rig.page(url)
    assert (await rig.press(url, "maybe")).status == 400
    location = (await rig.press(url, "complete")).headers["Location"]
    assert location == "https://shop.example/%C3%A9%0D%0ASet-Cookie:%20a=%22%3Cb%3E"
    assert f'href="{location}"' in await rig.page(url)


async def test_a_capture_takes_up_to_the_authorized_amount_once(rig):
    attempt, _ = await rig.pay(capture=False)
    codes = [(await rig.then(attempt, Step.CAPTURE, amount)).raw_code for amount in (1100, 0, 600, 1)]
    assert codes == ["wrong_amount", "wrong_amount", None, "wrong_state"]
    assert (await rig.journal())[0]["captured"] == 600
    assert (await rig.then(attempt, Step.VOID)).outcome is HARD


async def test_a_voided_authorization_is_not_live(rig):
    attempt, _ = await rig.pay(capture=False)
    assert (await rig.then(attempt, Step.REFUND)).outcome is HARD
    assert (await rig.send(rig.call(Step.VOID))).outcome is APPROVED  # by a gateway that never learnt the reference
    assert (await rig.then(attempt, Step.CAPTURE)).outcome is HARD
    assert (await rig.inquire(attempt)).outcome is HARD
    entry = (await rig.journal())[0]
    assert (entry["approved"], entry["voided"], entry["live"]) == (True, True, False)


async def test_a_void_of_a_failed_attempt_is_approved(rig):
    attempt, _ = await rig.pay("pm_card_chargeDeclined")
    assert (await rig.then(attempt, Step.VOID)).outcome is APPROVED


async def test_refunding_too_much_shows_in_the_journal(rig):
    attempt, _ = await rig.pay()
    for _ in range(2):
        await rig.then(attempt, Step.REFUND, 1000)
    assert [entry["amount"] for entry in await rig.journal() if entry["approved"]] == [1099, 1000, 1000]


@pytest.mark.parametrize(
    ("card", "first", "last"),
    [("pm_card_pendingRefund", Outcome.PENDING, APPROVED), ("pm_card_refundFail", APPROVED, HARD)],
)
async def test_a_refund_can_change_after_its_reply(rig, card, first, last):
    attempt, _ = await rig.pay(card)
    refund = rig.after(attempt, Step.REFUND, 500)
    result = await rig.send(refund)
    [notice] = await rig.wait_for_notices(1)
    assert (result.outcome, notice.result.outcome) == (first, last)
    assert (notice.reference, notice.result.provider_ref) == (refund.reference, result.provider_ref)
    assert await rig.inquire(refund) == notice.result
    assert (await rig.approvals())[1] == ("refund", last is APPROVED)


@pytest.mark.parametrize(
    ("step", "text", "status"),
    [
        (Step.EVIDENCE, "winning_evidence", "won"),
        (Step.EVIDENCE, "losing_evidence", "lost"),
        (Step.CONCEDE, "", "lost"),
    ],
)
async def test_the_dispute_card_is_disputed_for_what_was_captured_and_evidence_decides(rig, step, text, status):
    attempt, _ = await rig.pay("pm_card_createDispute", capture=False)
    await rig.then(attempt, Step.CAPTURE, 700)
    [opened] = await rig.wait_for_notices(1)
    assert (opened.reference, opened.dispute.status, opened.dispute.amount) == (attempt.reference, "open", 700)
    about = {"dispute_ref": opened.dispute.provider_ref}
    assert (await rig.then(attempt, Step.EVIDENCE, fields={"receipt": "attached"}, **about)).outcome is APPROVED
    deciding = rig.call(step, fields={"receipt": "attached", "uncategorized_text": text}, **about)
    assert (await rig.send(deciding)).outcome is (await rig.inquire(deciding)).outcome is APPROVED
    assert (await rig.wait_for_notices(2))[1].dispute == replace(opened.dispute, status=status)
    assert (await rig.then(attempt, Step.CONCEDE, **about)).outcome is HARD
    assert await rig.approvals() == [("authorize", True), ("capture", True)]
