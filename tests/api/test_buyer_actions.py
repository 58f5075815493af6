"""3-D Secure and UPI: payments that wait for the buyer."""

from urllib.parse import parse_qsl, urlsplit

import pytest
import requests

from tests.support import stored
from tests.support.shop import refused

CARD = "pm_card_authenticationRequired"
RETURN_URL = "https://shop.example/done?cart=7#top"


@pytest.mark.parametrize(
    ("result", "capture_method", "status", "redirect_status"),
    [
        ("complete", "automatic", "succeeded", "succeeded"),
        ("complete", "manual", "requires_capture", "succeeded"),
        ("fail", "automatic", "requires_payment_method", "failed"),
    ],
)
def test_the_buyer_returns_from_a_challenge_with_stripes_parameters(
    shop, result, capture_method, status, redirect_status
):
    intent = shop.pay(CARD, return_url=RETURN_URL, capture_method=capture_method)
    assert (intent.status, intent.next_action.redirect_to_url.return_url) == ("requires_action", RETURN_URL)
    back = urlsplit(shop.answer_challenge(intent, result).headers["Location"])
    assert (back.netloc, back.path, back.fragment) == ("shop.example", "/done", "top")
    assert dict(parse_qsl(back.query)) == {
        "cart": "7",
        "payment_intent": intent.id,
        "payment_intent_client_secret": intent.client_secret,
        "redirect_status": redirect_status,
    }
    after = shop.intents.retrieve(intent.id)
    assert (after.status, after.next_action) == (status, None)


def test_a_return_url_may_be_in_any_script(shop):
    intent = shop.pay(CARD, return_url=(url := "https://bücher.example/注文?name=Zoë&sum=5%25#übersicht"))
    assert intent.next_action.redirect_to_url.return_url == url
    back = shop.answer_challenge(intent).headers["Location"]
    assert back.startswith("https://b%C3%BCcher.example/%E6%B3%A8%E6%96%87?name=Zo%C3%AB&sum=5%25&payment_intent=")
    assert back.endswith("#%C3%BCbersicht")
    for bad in ("https://shop.example/a b", "https://shop.example/\r\nA: b", "https://a/\x85", "JavaScript://%0aa()"):
        assert refused(shop.pay, CARD, return_url=bad).param == "return_url"


@pytest.mark.parametrize(
    ("params", "kind"),
    [
        ({}, "use_stripe_sdk"),
        ({"return_url": RETURN_URL, "use_stripe_sdk": True}, "use_stripe_sdk"),
        ({"return_url": RETURN_URL}, "redirect_to_url"),
    ],
)
def test_a_server_is_told_to_redirect_only_a_buyer_who_can_come_back(shop, params, kind):
    for intent in (
        shop.pay(CARD, **params),
        shop.v1.setup_intents.create({"payment_method": CARD, "confirm": True} | params),
    ):
        action = intent.next_action
        assert (action.type, action[kind].url) == (kind, action.redirect_to_url.url)
        assert shop.read_in_browser(intent).json()["next_action"]["type"] == "redirect_to_url"


def test_the_return_resolves_a_challenge_whose_callback_never_comes(shop):
    intent = shop.scripted(CARD, callbacks="never")
    shop.script(intent.id, "inquiry", reply="unavailable", times=100)
    assert "You can close this page" in shop.answer_challenge(intent).text
    assert shop.intents.retrieve(intent.id).status == "succeeded"


def test_the_return_address_cannot_be_made_from_a_charge_id(shop):
    intent = shop.pay(CARD, return_url=RETURN_URL)
    for token in (intent.latest_charge, f"{intent.latest_charge}_secret_{'a' * 32}", intent.client_secret):
        assert requests.get(f"{shop.api}/return/{token}", allow_redirects=False, timeout=30).status_code == 404


def test_a_challenge_holds_its_intent_until_the_provider_voids_it(shop):
    intent = shop.pay(CARD)
    for params in ({}, {"payment_method": intent.payment_method}):
        assert refused(shop.intents.confirm, intent.id, params).code == "payment_intent_unexpected_state"
    shop.script(intent.id, "void", decision="decline")
    assert refused(shop.intents.cancel, intent.id, status=402).payment_intent.status == "requires_action"
    assert shop.intents.cancel(intent.id).status == "canceled"
    late = shop.press(intent)
    assert (late.status_code, shop.journal(intent.id, "authorize")[0]["approved"]) == (409, False)


def test_a_return_is_not_sent_to_the_provider_while_the_attempt_is_being_voided(shop):
    intent = shop.scripted(CARD)
    shop.script(intent.id, "inquiry", reply="unavailable", times=100)
    shop.script(intent.id, "void", decision="ignore", reply="reset")
    assert shop.intents.cancel(intent.id).status == "processing"
    shop.answer_challenge(intent)
    assert stored.attempt(shop.stack, intent)["outcome"] == "pending"


def test_a_cancel_loses_to_a_buyer_who_has_already_paid(shop):
    intent = shop.scripted(CARD, callbacks="held")
    shop.press(intent)
    assert shop.post(f"/v1/payment_intents/{intent.id}/cancel").status_code in (400, 402)
    shop.becomes(intent, "succeeded")


def test_a_merchant_can_have_a_challenge_fail_the_payment(shop):
    error = refused(shop.pay, CARD, error_on_requires_action=True, status=402)
    assert (error.code, error.payment_intent.next_action) == ("authentication_required", None)


@pytest.mark.parametrize(
    "url", ["javascript://%0aalert(1)", "data:text/html,x", "/relative", "https://a.example/\r\nX: y"]
)
def test_a_return_url_must_be_one_that_is_safe_to_redirect_to(shop, url):
    assert refused(shop.pay, CARD, return_url=url).param == "return_url"


def test_upi_shows_a_link_and_its_qr_code_and_is_resolved_by_callback(shop):
    intent = shop.pay_by_upi()
    action = intent.next_action.upi_handle_redirect_or_display_qr_code
    assert (intent.status, action.link[:10]) == ("requires_action", "upi://pay?")
    assert action.qr_code.expires_at > intent.created
    assert requests.get(action.qr_code.image_url_png, timeout=30).content.startswith(b"\x89PNG")
    assert b"<svg" in requests.get(action.qr_code.image_url_svg, timeout=30).content
    assert "Pay 10.99 INR" in requests.get(action.hosted_instructions_url, timeout=30).text
    assert refused(shop.intents.cancel, intent.id).code == "payment_intent_unexpected_state"
    shop.answer_upi(intent)
    assert shop.intents.retrieve(intent.id).status == "succeeded"
    assert requests.get(action.qr_code.image_url_png, timeout=30).status_code == 404
    assert shop.v1.refunds.create({"payment_intent": intent.id}).status == "succeeded"


def test_a_failed_upi_payment_can_be_followed_by_a_card(shop):
    intent = shop.pay_by_upi()
    shop.answer_upi(intent, "fail")
    assert shop.intents.confirm(intent.id, {"payment_method": "pm_card_visa"}).status == "succeeded"
    old_page = intent.next_action.upi_handle_redirect_or_display_qr_code.hosted_instructions_url
    assert "<h1>Done</h1>" in requests.get(old_page, timeout=30).text  # and not that nothing was charged


def test_an_unclear_prepare_step_is_no_unknown_because_it_moves_no_money(shop):
    intent = shop.create(currency="inr")
    shop.script(intent.id, "prepare", reply="reset", times=2)
    error = refused(shop.intents.confirm, intent.id, {"payment_method_data": {"type": "upi"}}, status=402)
    assert (error.decline_code, shop.journal(intent.id)) == ("not_sent", [])


@pytest.mark.parametrize(
    "params", [{"currency": "usd"}, {"capture_method": "manual"}, {"payment_method_types": ["card"]}]
)
def test_upi_is_refused_where_it_cannot_work(shop, params):
    upi = {"currency": "inr", "payment_method_data": {"type": "upi"}, "confirm": True}
    assert refused(shop.create, **(upi | params)).param == "payment_method"
