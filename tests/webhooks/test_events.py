"""Which events each kind of payment gives, and the list of them."""

import json

import pytest
import stripe

from loadtests.harness.stack import wait_for
from tests.support.shop import Shop, at_once, refused
from tests.webhooks.merchant_view import caught_up, events_of, listed

CREATED, SUCCEEDED = "payment_intent.created", "payment_intent.succeeded"
PAID = [CREATED, "charge.succeeded", SUCCEEDED]
HELD = [CREATED, "charge.succeeded", "payment_intent.amount_capturable_updated"]
REFUND_UPDATED, REFUND_FAILED = ([f"refund.{name}", "charge.refund.updated"] for name in ("updated", "failed"))
WAITED = [CREATED, "charge.pending", "payment_intent.processing"]
CHALLENGED = [CREATED, "charge.pending", "payment_intent.requires_action"]


@pytest.fixture(scope="module")
def shop(stack):
    return Shop(stack, fresh=True)


def event_types(shop, intent):
    """The types, once it is shown that each object's events count from 1 and end with it as it now is."""
    events, by_object = events_of(shop, intent), {}
    for event in events:
        by_object.setdefault(event["object_id"], []).append(event)
    for object_id, own in by_object.items():
        assert [event["seq"] for event in own] == list(range(1, len(own) + 1))
        last = own[-1]["data"]["object"]
        now = shop.request("GET", f"/v1/{last['object']}s/{object_id}").json()
        assert last == now | ({"client_secret": None} if "client_secret" in now else {})
    assert "_secret_" not in json.dumps(events)
    return [event["type"] for event in events]


def test_an_ordinary_payment_has_no_processing_event(shop):
    intent = shop.pay()
    assert event_types(shop, intent) == PAID
    created = events_of(shop, intent)[0]
    shown = created["data"]["object"]
    assert (shown["status"], shown["latest_charge"], shown["processing"]) == ("requires_confirmation", None, None)
    assert created["request"]["id"] == intent.last_response.headers["Request-Id"]
    assert created["request"]["idempotency_key"]


def test_a_decline_and_the_next_card_each_have_their_events(shop):
    intent = refused(shop.pay, "pm_card_chargeDeclined", status=402).payment_intent
    shop.intents.confirm(intent.id, {"payment_method": "pm_card_visa"})
    assert event_types(shop, intent) == [CREATED, "charge.failed", "payment_intent.payment_failed", *PAID[1:]]


def test_a_failover_fails_a_charge_but_not_the_payment(shop):
    assert event_types(shop, shop.pay("pm_card_softDeclineOnce")) == [CREATED, "charge.failed", *PAID[1:]]


def test_an_unknown_outcome_has_a_processing_event(shop):
    intent = shop.pay("pm_card_resetApproved")
    assert event_types(shop, intent) == WAITED


def test_a_challenge_has_its_events_and_then_those_of_its_outcome(shop):
    passed, dropped = (shop.pay("pm_card_authenticationRequired") for _ in range(2))
    shop.answer_challenge(passed)
    shop.becomes(passed, "succeeded")
    shop.intents.cancel(dropped.id)
    assert event_types(shop, passed) == CHALLENGED + PAID[1:]
    assert event_types(shop, dropped) == [*CHALLENGED, "charge.failed", "payment_intent.canceled"]


def test_a_capture_ends_with_succeeded_and_a_void_with_canceled(shop):
    captured, voided = (shop.pay(capture_method="manual") for _ in range(2))
    shop.intents.capture(captured.id, {"amount_to_capture": 500, "metadata": {"parcel": "1"}})
    shop.intents.cancel(voided.id)
    assert event_types(shop, captured) == [*HELD, "charge.captured", SUCCEEDED]
    assert event_types(shop, voided) == [*HELD, "payment_intent.canceled"]


def test_an_ordinary_refund_has_no_event_that_shows_it_pending(shop):
    intent = shop.pay()
    refund = shop.v1.refunds.create({"payment_intent": intent.id, "amount": 99})
    shop.v1.refunds.update(refund.id, {"metadata": {"ticket": "7"}})
    assert event_types(shop, intent) == [*PAID, "refund.created", "charge.refunded", *REFUND_UPDATED]
    created, refunded, *_ = (event["data"]["object"] for event in events_of(shop, intent)[3:])
    assert (created["status"], created["metadata"], refunded["amount_refunded"]) == ("succeeded", {}, 99)


def test_a_pending_refund_and_a_refund_reversal_each_send_an_update(shop):
    waiting, reversed_ = shop.pay("pm_card_pendingRefund"), shop.pay("pm_card_refundFail")
    first, second = map(shop.refund_with_held_callbacks, (waiting, reversed_))
    shop.release_refund_callbacks(first, "succeeded")
    shop.release_refund_callbacks(second, "failed")
    assert event_types(shop, waiting)[3:] == ["refund.created", "charge.updated", "charge.refunded", *REFUND_UPDATED]
    assert event_types(shop, reversed_)[3:] == ["refund.created", "charge.refunded", *REFUND_FAILED, "charge.updated"]
    update = events_of(shop, reversed_)[-2]["data"]
    assert (update["object"]["id"], update["object"]["status"]) == (second.id, "failed")
    assert update["previous_attributes"]["status"] == "succeeded"


def test_a_chargeback_that_is_won_withdraws_and_then_reinstates_its_funds(shop):
    intent = shop.pay("pm_card_createDispute")
    [dispute] = wait_for(lambda: shop.v1.disputes.list({"payment_intent": intent.id}).data)
    shop.v1.disputes.update(dispute.id, {"evidence": {"uncategorized_text": "winning_evidence"}})
    shop.becomes(dispute, "won")
    types = [each for each in event_types(shop, intent) if "dispute" in each]
    names = [each.removeprefix("charge.dispute.") for each in types[:2] + types[-2:]]
    assert names == ["created", "funds_withdrawn", "funds_reinstated", "closed"]


def test_an_edit_says_what_it_changed_and_an_edit_of_nothing_is_no_event(shop):
    intent = shop.pay(metadata={"kept": "1", "step": "a"})
    for step in ("b", "b"):
        shop.intents.update(intent.id, {"metadata": {"step": step, "new": "x"}})
    assert event_types(shop, intent) == [*PAID, "charge.updated", "payment_intent.updated"]
    succeeded, _, updated = events_of(shop, intent)[2:]
    assert updated["data"]["previous_attributes"] == {"metadata": {"step": "a", "new": None}}
    assert succeeded["data"]["object"]["metadata"] == {"kept": "1", "step": "a"}


def test_a_setup_intent_its_card_and_its_customer_each_count_their_own_events(shop):
    customer = shop.v1.customers.create({"name": "A"})
    setup = shop.v1.setup_intents.create({"customer": customer.id})
    refused(shop.v1.setup_intents.confirm, setup.id, {"payment_method": "pm_card_chargeDeclined"}, status=402)
    card = shop.v1.setup_intents.confirm(setup.id, {"payment_method": "pm_card_visa"}).payment_method
    shop.v1.payment_methods.update(card, {"metadata": {"label": "work"}})
    shop.v1.payment_methods.detach(card)
    shop.v1.customers.update(customer.id, {"name": "B"})
    shop.v1.customers.delete(customer.id)
    assert event_types(shop, setup) == ["setup_intent.created", "setup_intent.setup_failed", "setup_intent.succeeded"]
    for thing, names in ((card, "attached updated detached"), (customer.id, "created updated deleted")):
        own = [(each["seq"], each["type"].split(".")[1]) for each in listed(shop) if each["object_id"] == thing]
        assert own == list(enumerate(names.split(), 1))


def test_a_client_that_follows_the_cursor_during_traffic_skips_nothing(shop):
    caught_up(shop)
    start = shop.v1.events.list({"limit": 1}).data[0].id
    followed = [start]

    def work(number):
        if number:
            return [shop.pay().id for _ in range(5)]
        return wait_for(follow)

    def follow():
        followed.extend(each.id for each in shop.v1.events.list({"ending_before": followed[-1], "limit": 7}).data[::-1])
        return len(followed) > 6 * 5 * len(PAID)

    at_once(7, work)
    assert followed == [each["id"] for each in listed(shop) if each["id"] >= start]


def test_the_list_filters_by_type_and_time_and_pages_both_ways(shop):
    shop.pay()
    caught_up(shop)
    everything = listed(shop)
    charges = [each for each in everything if each["type"].startswith("charge.")]
    assert listed(shop, type="charge.*", limit=3) == charges
    two = listed(shop, **{"types[]": [CREATED, "customer.*"]})
    assert two == [each for each in everything if each["type"] == CREATED or each["type"].startswith("customer.")]
    assert listed(shop, type="charge.succeede?") == listed(shop, type="invoice.paid") == []
    last = everything[-1]["created"]
    assert listed(shop, **{"created[lt]": last}) == [each for each in everything if each["created"] < last]
    onwards = shop.v1.events.list({"ending_before": everything[0]["id"], "limit": 50}).auto_paging_iter()
    assert [each.id for each in onwards] == [each["id"] for each in everything[1:]]
    assert refused(shop.v1.events.list, {"type": "a", "types": ["b"]}).param == "types"


def test_an_event_is_its_merchants_alone_and_has_every_field_of_the_sdks(shop, stack):
    event = shop.v1.events.retrieve(events_of(shop, shop.pay())[-1]["id"])
    assert isinstance(event.data.object, stripe.PaymentIntent)
    assert {name for name in stripe.Event.__annotations__ if name.islower()} <= event.to_dict().keys()
    other = Shop(stack)
    refused(other.v1.events.retrieve, event.id, status=404)
    assert other.post(f"/v1/events/{event.id}/resend").status_code == 404
    assert other.request("GET", "/v1/webhook_attempts", params={"event": event.id}).status_code == 400
