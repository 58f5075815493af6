"""`confirmation_method=manual`: the server confirms again after the buyer's action, and that never charges twice."""

import uuid

import pytest

from tests.support.shop import at_once, refused

CHALLENGED = "pm_card_threeDSecure2Required"


def challenged(shop, **params):
    intent = shop.pay(CHALLENGED, confirmation_method="manual", **params)
    assert (intent.status, intent.confirmation_method) == ("requires_action", "manual")
    return intent


def passed(shop, **params):
    intent = challenged(shop, **params)
    shop.answer_challenge(intent)
    return shop.becomes(intent, "requires_capture" if params.get("capture_method") else "succeeded")


@pytest.mark.parametrize(("params", "status"), [({}, "succeeded"), ({"capture_method": "manual"}, "requires_capture")])
def test_the_second_confirm_reports_the_approval_once_and_sends_nothing(shop, params, status):
    intent = passed(shop, **params)
    answers = at_once(4, lambda _: shop.post_until_admitted(f"/v1/payment_intents/{intent.id}/confirm"))
    assert sorted(answer.status_code for answer in answers) == [200, 400, 400, 400]
    assert [answer.json()["status"] for answer in answers if answer.ok] == [status]
    assert [entry["operation"] for entry in shop.journal(intent.id)] == ["authorize"]


def test_a_capture_that_a_webhook_led_to_leaves_the_second_confirm_to_come(shop):
    intent = passed(shop, capture_method="manual")
    shop.intents.capture(intent.id)
    shop.becomes(intent, "succeeded")
    assert shop.intents.confirm(intent.id).status == "succeeded"
    assert refused(shop.intents.confirm, intent.id).code == "payment_intent_unexpected_state"
    assert [entry["operation"] for entry in shop.journal(intent.id)] == ["authorize", "capture"]


def test_a_retry_of_the_second_confirm_is_replayed(shop):
    path, key = f"/v1/payment_intents/{passed(shop).id}/confirm", str(uuid.uuid4())
    first, retry = (shop.post(path, {"metadata[order]": "7"}, idempotency_key=key) for _ in range(2))
    assert (first.json()["status"], first.json()["metadata"]) == ("succeeded", {"order": "7"})
    assert (retry.json(), retry.headers["Idempotent-Replayed"]) == (first.json(), "true")


def test_a_confirm_before_the_buyer_has_acted_leaves_the_second_confirm_to_come(shop):
    intent = challenged(shop)
    assert shop.intents.confirm(intent.id).next_action == intent.next_action
    shop.answer_challenge(intent)
    shop.becomes(intent, "succeeded")
    assert shop.intents.confirm(intent.id, {"payment_method": intent.payment_method}).status == "succeeded"
    assert len(shop.journal(intent.id)) == 1


def test_a_second_confirm_with_another_card_or_other_terms_is_refused(shop):
    intent = passed(shop)
    assert "was not used" in refused(shop.intents.confirm, intent.id, {"payment_method": "pm_card_amex"}).message
    assert refused(shop.intents.confirm, intent.id, {"capture_method": "manual"}).payment_intent.status == "succeeded"
    assert shop.intents.confirm(intent.id).status == "succeeded"


def test_a_payment_that_the_server_already_knows_of_cannot_be_confirmed_into_a_second_order(shop):
    unchallenged, refunded = shop.pay(confirmation_method="manual"), passed(shop)
    shop.v1.refunds.create({"payment_intent": refunded.id})
    automatic = shop.pay(CHALLENGED)
    shop.answer_challenge(automatic)
    for intent in (unchallenged, refunded, shop.becomes(automatic, "succeeded")):
        assert refused(shop.intents.confirm, intent.id).code == "payment_intent_unexpected_state"


def test_after_a_failed_challenge_only_another_card_starts_an_attempt(shop):
    intent = challenged(shop)
    shop.answer_challenge(intent, "fail")
    shop.becomes(intent, "requires_payment_method")
    assert refused(shop.intents.confirm, intent.id).payment_intent.status == "requires_payment_method"
    assert shop.intents.confirm(intent.id, {"payment_method": "pm_card_visa"}).status == "succeeded"
    assert refused(shop.intents.confirm, intent.id)


def test_a_publishable_key_starts_nothing_and_does_not_use_up_the_second_confirm(shop):
    empty, ready = (shop.create(confirmation_method="manual", **more) for more in ({}, {"payment_method": CHALLENGED}))
    for answer in (shop.confirm_in_browser(empty, payment_method="pm_card_visa"), shop.confirm_in_browser(ready)):
        assert (answer.status_code, answer.json()["error"]["param"]) == (400, "confirmation_method")
    assert shop.journal(empty.id) == shop.journal(ready.id) == []
    intent = passed(shop)
    assert shop.confirm_in_browser(intent).json()["status"] == "succeeded"
    assert shop.intents.confirm(intent.id).status == "succeeded"
