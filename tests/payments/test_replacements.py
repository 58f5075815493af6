"""Another way to pay, offered while an attempt waits for the buyer. Judged by the providers' journal."""

import uuid

import pytest

from tests.support.shop import at_once
from tests.webhooks.merchant_view import events_of

CHALLENGED, MASTERCARD = {"payment_method": "pm_card_authenticationRequired"}, {"payment_method": "pm_card_mastercard"}
UPI = {"payment_method_data[type]": "upi"}


def challenged(shop, intent=None, **params):
    """As the buyer's own choice."""
    intent = intent or shop.create(**params)
    assert shop.confirm_in_browser(intent, **CHALLENGED).json()["status"] == "requires_action"
    return getattr(shop.v1, f"{intent.object}s").retrieve(intent.id)


def offer(shop, intent, form, key="secret", **options):
    if key == "publishable":
        return shop.confirm_in_browser(intent, **form)
    return shop.post(f"/v1/{intent.object}s/{intent.id}/confirm", form, **options)


def calls(shop, intent):
    return [(entry["operation"], entry["approved"]) for entry in shop.journal(intent.id)]


def earlier_payment_in(answer):
    error = answer.json()["error"]
    assert (answer.status_code, error["code"]) == (400, "payment_intent_unexpected_state")
    assert error["earlier_payment"] in error["message"]
    return error["earlier_payment"], error["payment_intent"]["status"]


REPLACED = [("authorize", False), ("void", True), ("authorize", True)]


@pytest.mark.parametrize("key", ["secret", "publishable"])
@pytest.mark.parametrize("kind", ["automatic", "manual", "setup"])
def test_the_new_card_is_used_and_the_old_bank_page_cannot_pay(shop, key, kind):
    customer = shop.v1.customers.create({}).id
    if kind == "setup":
        intent = challenged(shop, shop.v1.setup_intents.create({"customer": customer}))
    else:
        intent = challenged(shop, capture_method=kind, order_reference=uuid.uuid4().hex)
    answer = offer(shop, intent, MASTERCARD, key).json()
    assert answer["status"] == ("requires_capture" if kind == "manual" else "succeeded")
    assert (shop.press(intent).status_code, calls(shop, intent)) == (409, REPLACED)
    now = getattr(shop.v1, f"{intent.object}s").retrieve(intent.id, {"expand": ["payment_method"]})
    assert now.payment_method.card.last4 == "4444"
    assert [each.card.last4 for each in shop.v1.customers.payment_methods.list(customer)] == ["4444"] * (
        kind == "setup"
    )
    assert not [each for each in events_of(shop, intent) if each["type"].endswith(("_failed", "canceled"))]


def test_upi_replaces_a_card_and_a_card_is_refused_while_upi_is_open(shop):
    intent = challenged(shop, currency="inr")
    shown = offer(shop, intent, UPI, "publishable").json()
    assert offer(shop, intent, UPI, "publishable").json() == shown
    for key in ("secret", "publishable"):
        assert earlier_payment_in(offer(shop, intent, MASTERCARD, key)) == ("UPI", "requires_action")
    shop.answer_upi(shop.intents.retrieve(intent.id))
    shop.becomes(intent, "succeeded")
    assert calls(shop, intent) == REPLACED


def test_a_decline_of_the_new_card_is_a_402_and_is_replayed(shop):
    intent, key = challenged(shop), uuid.uuid4().hex
    first, again = (
        offer(shop, intent, {"payment_method": "pm_card_chargeDeclined"}, idempotency_key=key) for _ in "12"
    )
    assert (first.status_code, again.status_code, again.json()) == (402, 402, first.json())


def test_a_confirm_that_is_refused_leaves_the_open_attempt_alone(shop):
    intent = challenged(shop)
    for form in ({"payment_method": "pm_absent"}, UPI, MASTERCARD | {"payment_method_types[0]": "upi"}):
        assert offer(shop, intent, form).json()["error"]["param"] == "payment_method"
    assert calls(shop, intent) == [("authorize", False)]


def test_a_browser_cannot_replace_the_method_that_the_server_chose(shop):
    fixed = shop.create(**CHALLENGED)
    shop.confirm_in_browser(fixed)
    for intent in (fixed, shop.pay(CHALLENGED["payment_method"])):
        assert earlier_payment_in(offer(shop, intent, MASTERCARD, "publishable")) == (
            "Visa ending 3184",
            "requires_action",
        )
        assert calls(shop, intent) == [("authorize", False)]


def test_changes_of_card_count_towards_the_limit_on_declines(shop):
    intent = challenged(shop)
    answers = [
        offer(shop, intent, CHALLENGED, "publishable") for _ in range(shop.stack.settings.payments.max_failed_confirms)
    ]
    assert {each.status_code for each in answers[:-1]} == {200}
    error = answers[-1].json()["error"]
    assert error["code"] == "card_decline_rate_limit_exceeded"
    assert error["payment_intent"]["status"] == shop.intents.retrieve(intent.id).status == "requires_action"


def test_a_void_that_is_refused_uses_no_card_and_is_not_asked_for_without_end(shop):
    intent = challenged(shop)
    shop.script(intent.id, "void", decision="decline", times=10)
    for _ in range(5):
        assert earlier_payment_in(offer(shop, intent, MASTERCARD)) == ("Visa ending 3184", "requires_action")
    assert calls(shop, intent) == [("authorize", False), *[("void", False)] * 3]


def test_a_buyer_who_has_paid_meanwhile_is_not_charged_again(shop):
    intent = shop.scripted(CHALLENGED["payment_method"], callbacks="held")
    shop.press(intent)
    assert earlier_payment_in(offer(shop, intent, MASTERCARD))[0] == "Visa ending 3184"
    shop.becomes(intent, "succeeded")
    assert shop.enter_card(intent).json()["error"]["earlier_payment"] == "Visa ending 3184"
    assert [each for each in calls(shop, intent) if each[0] == "authorize"] == [("authorize", True)]


def test_a_browser_that_offers_upi_while_a_card_is_being_paid_gets_an_error_that_names_the_card(shop):
    shop.script((intent := shop.create(currency="inr")).id, "authorize", reply="reset", callbacks="held")
    shop.script(intent.id, "inquiry", reply="unavailable", times=1_000)
    assert offer(shop, intent, MASTERCARD, "publishable").json()["status"] == "processing"
    assert earlier_payment_in(offer(shop, intent, UPI, "publishable")) == ("Mastercard ending 4444", "processing")
    shop.control("/callbacks/release", payment_intent=intent.id)
    shop.becomes(intent, "succeeded")
    assert earlier_payment_in(offer(shop, intent, UPI, "publishable")) == ("Mastercard ending 4444", "succeeded")
    assert offer(shop, intent, MASTERCARD, "publishable").json()["status"] == "succeeded"
    assert calls(shop, intent) == [("authorize", True)]


def test_an_unknown_void_starts_nothing_until_the_same_request_comes_again(shop):
    intent, key = shop.scripted(CHALLENGED["payment_method"], callbacks="never"), uuid.uuid4().hex
    shop.script(intent.id, "inquiry", reply="unavailable", times=1_000)
    shop.script(intent.id, "void", reply="reset", callbacks="held")
    for _ in range(2):
        assert earlier_payment_in(offer(shop, intent, MASTERCARD, idempotency_key=key)) == (
            "Visa ending 3184",
            "processing",
        )
    shop.control("/callbacks/release", payment_intent=intent.id)
    assert shop.becomes(intent, "requires_payment_method").last_payment_error.code == "payment_attempt_replaced"
    assert calls(shop, intent) == REPLACED[:2]
    assert events_of(shop, intent)[-1]["type"] == "payment_intent.payment_failed"
    assert offer(shop, intent, MASTERCARD, idempotency_key=key).json()["status"] == "succeeded"
    assert calls(shop, intent) == REPLACED


@pytest.mark.parametrize("keys", ["the same", "others"])
def test_requests_at_once_void_once_and_pay_once(shop, keys):
    intent, key = challenged(shop), uuid.uuid4().hex
    shop.script(intent.id, "void", delay_ms=300)
    answers = at_once(4, lambda n: offer(shop, intent, MASTERCARD, idempotency_key=f"{key}{n * (keys == 'others')}"))
    assert sum(each.status_code == 200 for each in answers) == (1 if keys == "others" else 4)
    assert calls(shop, intent) == REPLACED
