"""Anything short of a clear answer is unknown: nothing is tried again, and the truth is found afterwards."""

import pytest

from gateway.core.ids import shard_of
from loadtests.harness.stack import wait_for
from tests.support import stored
from tests.support.shop import at_once, refused


def attempt_of(shop, intent):
    return {"reason": None, "raw_code": None} | stored.attempt(shop.stack, intent)


def test_a_timeout_leaves_a_payment_processing_until_an_inquiry_resolves_it(shop):
    cards = ["pm_card_timeoutApproved", "pm_card_timeoutDeclined"]
    approved, declined = at_once(2, lambda place: shop.pay(cards[place]))
    assert (approved.status, declined.status) == ("processing", "processing")
    assert "Do not retry" in approved.processing.message
    assert shop.becomes(approved, "succeeded").amount_received == 1099
    assert shop.becomes(declined, "canceled").last_payment_error.code == "card_declined"
    assert refused(shop.intents.confirm, declined.id, {"payment_method": "pm_card_visa"})
    assert len(shop.journal(approved.id)) == len(shop.journal(declined.id)) == 1


def test_no_request_causes_another_attempt_while_it_is_processing(shop):
    order = f"order of {shop.create().id}"
    intent = shop.pay("pm_card_resetApproved", order_reference=order)
    assert (intent.status, shop.v1.charges.retrieve(intent.latest_charge).status) == ("processing", "pending")
    for call, params in (
        (shop.intents.confirm, {"payment_method": "pm_card_visa"}),
        (shop.intents.cancel, {}),
        (shop.intents.capture, {}),
        (shop.intents.update, {"order_reference": "another"}),
    ):
        error = refused(call, intent.id, params)
        assert (error.code, error.payment_intent.status) == ("payment_intent_unexpected_state", "processing")
    assert shop.confirm_in_browser(intent, payment_method="pm_card_resetApproved").json()["status"] == "processing"
    error = shop.confirm_in_browser(intent, payment_method="pm_card_visa").json()["error"]
    assert (error["payment_intent"]["status"], "has no outcome yet" in error["message"]) == ("processing", True)
    assert refused(shop.pay, order_reference=order).code == "order_already_has_payment"
    assert len(shop.journal(intent.id)) == 1


@pytest.mark.parametrize("reply", ["html_502", "reset", "truncated", "unknown_code"])
@pytest.mark.parametrize(("decision", "end"), [("approve", "succeeded"), ("decline", "canceled")])
def test_an_unclear_reply_is_unknown_with_a_clean_reason_and_ends_as_it_really_did(own, reply, decision, end):
    intent = own.create()
    own.script(intent.id, "inquiry", delay_ms=300)
    own.script(intent.id, "authorize", decision=decision, reply=reply)
    intent = own.intents.confirm(intent.id, {"payment_method": "pm_card_visa"})
    assert intent.status == "processing"
    own.becomes(intent, end)
    record = stored.records(own.stack, intent.id)[2]
    assert record["operations"][0]["reason"] in ("unclear_reply", "connection_lost")
    assert "<" not in str(record)
    assert len(own.journal(intent.id)) == 1


def test_not_found_once_and_then_approved_is_paid(own):
    intent = own.create()
    own.script(intent.id, "inquiry", reply="not_found", times=2)
    own.script(intent.id, "authorize", decision="approve", reply="html_502")
    own.intents.confirm(intent.id, {"payment_method": "pm_card_visa"})
    assert own.becomes(intent, "succeeded").amount_received == 1099


def test_not_found_means_unpaid_only_after_the_providers_finality(own):
    intent = own.scripted(decision="ignore", reply="html_502")
    refund = own.pay()
    own.script(refund.id, "refund", decision="ignore", reply="reset")
    refund = own.v1.refunds.create({"payment_intent": refund.id})
    own.stack.advance("50m")
    sql = "SELECT inquire_at_ms - pending_since_ms > 50 * 60000 FROM intents WHERE id = $1"
    wait_for(lambda: own.stack.sql(shard_of(intent.id), sql, intent.id)[0][0])  # it has been asked about since
    assert (attempt_of(own, intent)["state"], own.v1.refunds.retrieve(refund.id).status) == ("unknown", "pending")
    own.becomes_in_time(intent, "canceled")
    own.becomes_in_time(refund, "failed")
    assert own.journal(intent.id) == own.journal(refund.payment_intent, "refund") == []
    assert own.v1.refunds.create({"payment_intent": refund.payment_intent}).status == "succeeded"


@pytest.mark.parametrize(
    ("decision", "end"), [("pending_then_approve", "succeeded"), ("pending_then_decline", "requires_payment_method")]
)
def test_a_provider_that_says_it_will_decide_later_is_asked_later(own, decision, end):
    intent = own.scripted(decision=decision, pending_ms=300)
    assert intent.status == "processing"
    own.becomes(intent, end)
