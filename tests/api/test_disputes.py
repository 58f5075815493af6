"""Disputes (chargebacks): opened by the provider, answered by the merchant, and won or lost."""

import pytest

from loadtests.harness.stack import wait_for
from tests.support.shop import refused


def disputes_of(shop, intent):
    return shop.v1.disputes.list({"payment_intent": intent.id}).data


@pytest.fixture
def dispute(shop):
    intent = shop.pay("pm_card_createDispute")
    return wait_for(lambda: disputes_of(shop, intent))[0]


def test_a_disputed_charge_says_so_and_cannot_be_refunded_too(shop, dispute):
    assert (dispute.status, dispute.amount, dispute.is_charge_refundable) == ("needs_response", 1099, False)
    assert dispute.evidence_details.due_by > dispute.created
    assert shop.v1.charges.retrieve(dispute.charge).disputed
    assert refused(shop.v1.refunds.create, {"charge": dispute.charge}).code == "charge_disputed"


@pytest.mark.parametrize(("text", "end"), [("winning_evidence", "won"), ("losing_evidence", "lost")])
def test_evidence_decides_a_dispute(shop, dispute, text, end):
    draft = shop.v1.disputes.update(dispute.id, {"evidence": {"customer_name": "A buyer"}, "submit": False})
    assert (draft.status, draft.evidence_details.submission_count) == ("needs_response", 0)
    shop.v1.disputes.update(dispute.id, {"evidence": {"uncategorized_text": text}})
    ended = shop.becomes(dispute, end)
    assert (ended.evidence.customer_name, ended.evidence_details.submission_count) == ("A buyer", 1)
    assert refused(shop.v1.disputes.close, dispute.id).code == "dispute_unexpected_state"
    assert shop.post("/v1/refunds", {"charge": dispute.charge}).status_code == (200 if end == "won" else 400)


def test_closing_a_dispute_loses_it(shop, dispute):
    assert shop.v1.disputes.close(dispute.id).status == "lost"


def test_evidence_that_the_provider_rejects_can_be_sent_again(shop, dispute):
    shop.script(dispute.payment_intent, "evidence", decision="decline")
    refused(shop.v1.disputes.update, dispute.id, {"evidence": {"customer_name": "A buyer"}}, status=402)
    assert shop.v1.disputes.update(dispute.id, {"submit": True}).status == "under_review"


def test_a_dispute_whose_end_arrives_before_its_start_is_one_dispute(shop):
    intent = shop.pay()
    for status in ("open", "won"):
        shop.control("/disputes", payment_intent=intent.id, status=status, callbacks="held")
    shop.control("/callbacks/release", payment_intent=intent.id, order="reversed", times=2)
    assert [each.status for each in disputes_of(shop, intent)] == ["won"]


def test_a_dispute_on_a_payment_still_processing_is_parked_until_it_succeeds(shop):
    intent = shop.create()
    shop.script(intent.id, "authorize", decision="approve", reply="html_502", callbacks="held")
    shop.script(intent.id, "inquiry", reply="unavailable", times=100)
    shop.intents.confirm(intent.id, {"payment_method": "pm_card_visa"})
    shop.control("/disputes", payment_intent=intent.id, status="open", callbacks="prompt")
    assert (shop.intents.retrieve(intent.id).status, disputes_of(shop, intent)) == ("processing", [])
    shop.control("/callbacks/release", payment_intent=intent.id)
    assert [each.status for each in disputes_of(shop, intent)] == ["needs_response"]
