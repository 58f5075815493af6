"""Callbacks are verified, stored before they are read, applied once, and kept when they cannot be applied."""

import hashlib
import json
import uuid

import pytest

from tests.support import stored
from tests.support.shop import refused


def event(intent, status="approved", **changes):
    reference = intent.latest_charge
    answer = {"status": status, "reference": reference, "id": "pay_1"} | (
        {"code": "05"} if status == "declined" else {}
    )
    fields = {"id": f"evt_{uuid.uuid4().hex}", "reference": reference, "amount": intent.amount, "currency": "usd"}
    return json.dumps(fields | {"answer": answer} | changes).encode()


def deliver(shop, body, **how):
    return shop.call_back(body, **how).status_code


def kept(shop, body):
    rows = shop.stack.sql(
        "control", "SELECT body, state FROM callbacks WHERE hash = $1", hashlib.sha256(body).hexdigest()
    )
    return [(bytes(row["body"]), row["state"]) for row in rows]


def by_callback(shop, intent):
    return [each["signals"] for each in stored.records(shop.stack, intent.id) if each["source"] == "callback"]


@pytest.fixture
def unknown(shop):
    return shop.pay("pm_card_resetApproved")


def test_a_callback_is_applied_once_however_often_it_comes(shop, unknown):
    body = event(unknown)
    assert [deliver(shop, body), deliver(shop, body), deliver(shop, body + b" ")] == [200] * 3
    assert shop.intents.retrieve(unknown.id).status == "succeeded"
    assert (by_callback(shop, unknown), kept(shop, body)) == ([["paid"]], [(body, "applied")])


@pytest.mark.parametrize("flaw", [{"secret": "x" * 32}, {"age_s": 400}, {"age_s": -400}])
def test_a_forged_or_stale_callback_is_refused_and_not_stored(shop, unknown, flaw):
    body = event(unknown)
    assert (deliver(shop, body, **flaw), kept(shop, body)) == (400, [])
    assert shop.intents.retrieve(unknown.id).status == "processing"


def test_a_signed_delivery_cannot_be_replayed(shop, unknown):
    body, nonce = event(unknown), uuid.uuid4().hex
    assert [deliver(shop, body, nonce=nonce), deliver(shop, body, nonce=nonce)] == [200, 400]


def test_a_callback_that_contradicts_a_final_outcome_is_recorded_and_ignored(shop):
    paid = shop.pay()
    assert deliver(shop, event(paid, "declined")) == 200
    assert (shop.intents.retrieve(paid.id).status, by_callback(shop, paid)) == ("succeeded", [["ignored_transition"]])


def test_a_late_callback_about_an_old_attempt_cannot_move_the_intent(shop):
    intent = shop.create()
    shop.post(f"/v1/payment_intents/{intent.id}/confirm", {"payment_method": "pm_card_chargeDeclined"})
    old = shop.intents.retrieve(intent.id)
    shop.intents.confirm(intent.id, {"payment_method": "pm_card_resetApproved"})
    for status in ("declined", "approved"):
        deliver(shop, event(old, status))
    assert shop.intents.retrieve(intent.id).status == "processing"
    assert by_callback(shop, intent) == [["agreed"], ["ignored_transition"]]


def test_an_intent_is_not_charged_again_after_a_late_approval_of_a_failed_attempt(shop):
    intent = refused(shop.pay, "pm_card_chargeDeclined", status=402).payment_intent
    deliver(shop, event(intent))
    assert "may be paid already" in refused(shop.intents.confirm, intent.id, {"payment_method": "pm_card_visa"}).message
    assert shop.confirm_in_browser(intent).json()["last_payment_error"]["code"] == "outcome_unknown"
    assert len(shop.journal(intent.id)) == 1


def test_a_saved_card_gets_the_schemes_id_even_if_a_callback_without_one_came_first(shop):
    intent = shop.pay("pm_card_resetApproved", setup_future_usage="off_session")
    answer = {"status": "approved", "reference": intent.latest_charge, "id": "pay_1"}
    for extra in ({}, {"network_id": "net_1"}):
        deliver(shop, event(intent, answer=answer | extra))
    assert stored.method(shop.stack, intent.payment_method)["network_ref"] == "net_1"


@pytest.mark.parametrize("difference", [{"amount": 1}, {"currency": "eur"}])
def test_an_approval_of_another_amount_or_currency_is_ignored(shop, unknown, difference):
    deliver(shop, event(unknown, **difference))
    assert (shop.intents.retrieve(unknown.id).status, by_callback(shop, unknown)) == (
        "processing",
        [["ignored_transition"]],
    )


def test_a_providers_callback_applies_only_to_its_own_payments(shop, unknown):
    body = event(unknown)
    assert (deliver(shop, body, provider="card_b"), kept(shop, body)) == (200, [(body, "unmatched")])
    assert shop.intents.retrieve(unknown.id).status == "processing"


def test_what_cannot_be_matched_or_read_is_kept_and_listed(shop, unknown):
    stranger, garbled = event(unknown, reference="ch_nobody"), b"\xff not json " + uuid.uuid4().bytes
    assert (deliver(shop, stranger), deliver(shop, garbled)) == (200, 200)
    listed = {each["hash"]: each["state"] for each in shop.stack.cli_json("callbacks", "list")["callbacks"]}
    assert [listed[hashlib.sha256(body).hexdigest()] for body in (stranger, garbled)] == ["unmatched", "unreadable"]


def plant(shop, body, state, retry_at_ms):
    sql = """INSERT INTO callbacks (hash, provider, body, received_ms, state, retry_at_ms)
             VALUES ($1, 'card_a', $2, 1, $3, $4)"""
    shop.stack.sql("control", sql, hashlib.sha256(body).hexdigest(), body, state, retry_at_ms)


def test_a_stored_body_can_be_reprocessed_and_still_applies_once(shop, unknown):
    body = event(unknown)
    plant(shop, body, "unreadable", None)  # as an adapter with a bug would have left it
    for _ in range(2):
        assert shop.stack.cli_json("callbacks", "reprocess", hashlib.sha256(body).hexdigest()[:16])["applied"] == 1
    assert (shop.intents.retrieve(unknown.id).status, by_callback(shop, unknown)) == ("succeeded", [["paid"]])


def test_the_resolver_applies_a_callback_that_was_stored_by_a_process_that_died(shop, unknown):
    plant(shop, event(unknown), "received", 1)
    shop.becomes(unknown, "succeeded")


@pytest.mark.parametrize(("decision", "status"), [("approve", 200), ("decline", 402)])
def test_a_callback_may_overtake_the_reply(shop, decision, status):
    intent = shop.create(payment_method="pm_card_visa")
    shop.script(intent.id, "authorize", decision=decision, callbacks="early")
    answers = [shop.post(f"/v1/payment_intents/{intent.id}/confirm", idempotency_key=intent.id) for _ in range(2)]
    assert (answers[0].status_code, answers[1].content) == (status, answers[0].content)
    assert by_callback(shop, intent) == [["paid" if decision == "approve" else "declined"]]
