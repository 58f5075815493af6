"""`confirm` in a real browser, judged by the providers' journal."""

import json
import re
from urllib.parse import parse_qsl, unquote_plus, urlsplit

import pytest
from playwright.sync_api import expect

from loadtests.harness.stack import ROOT, wait_for
from tests.support.browser import CardForm

CHALLENGED, DECLINED = "4000002760003184", "4000000000009995"
CONFIRM = "**/confirm"


def begin(page, intent, options="{card}"):
    page.evaluate(f"(secret) => {{ window.result = tillgate.confirm(secret, {options}); }}", intent.client_secret)


def confirm(page, intent, options="{card}"):
    begin(page, intent, options)
    return page.evaluate("result")


def status_of(result):
    assert "error" not in result, result
    return result["paymentIntent"]["status"]


def approvals(shop, intent):
    return [entry["approved"] for entry in shop.journal(intent.id, "authorize")]


def test_the_number_goes_to_the_cde_alone_and_the_page_cannot_read_it(page, mount, shop):
    sent = []
    page.context.on("request", lambda request: sent.append(request))
    form, intent, number = mount(page), shop.create(), "5555555555554444"
    form.number.press_sequentially(number)
    form.fill(number)
    assert status_of(confirm(page, intent, "{card, billingDetails: {name: 'A buyer'}}")) == "succeeded"

    def carries(request):
        whole = f"{request.url} {request.all_headers()} {request.post_data}"
        return number in re.sub(r"[\s-]", "", unquote_plus(whole))

    assert [request.url for request in sent if carries(request)] == [f"{shop.cde}/v1/payment_methods"]
    assert any(request.url.startswith(shop.api) for request in sent)
    reading = "() => { try { return frames[0].document.body.innerHTML; } catch (error) { return error.name; } }"
    assert page.evaluate(reading) == "SecurityError"

    heard = page.evaluate("heard")
    [token] = [each.pop("paymentMethod") for each in heard if each["type"] == "tokenised"]
    assert {name for each in heard for name in each} == {
        "type",
        "id",
        "height",
        "refused",
        "brand",
        "empty",
        "complete",
        "error",
    }
    assert not re.search("555|444|737", json.dumps(heard))
    states = [(each["brand"], each["complete"]) for each in heard if each["type"] == "change"]
    assert states == [("unknown", False), ("mastercard", False), ("mastercard", True)]  # not one for each key
    assert shop.v1.payment_methods.retrieve(token).billing_details.name == "A buyer"
    assert number not in shop.stack.logs()


def test_an_unfinished_card_is_not_sent_and_its_field_takes_the_focus(page, form, shop):
    form.fill(expiry="")
    error = confirm(page, intent := shop.create())["error"]
    assert (error["type"], error["field"], approvals(shop, intent)) == ("validation_error", "expiry", [])
    expect(form.expiry).to_be_focused()


def test_overlapping_calls_and_a_later_one_pay_once(page, form, shop):
    form.fill()
    intent, entered = shop.create(), []
    page.on("request", lambda request: request.url.endswith("/payment_methods") and entered.append(request))
    both = "(secret) => Promise.all([1, 2].map(() => tillgate.confirm(secret, {card})))"
    results = page.evaluate(both, intent.client_secret)
    assert len(entered) == 1
    assert [status_of(each) for each in (*results, confirm(page, intent))] == ["succeeded"] * 3
    assert approvals(shop, intent) == [True]


def test_a_lost_answer_is_asked_for_again_under_its_key_and_a_new_try_has_a_new_one(page, form, shop):
    keys = []

    def lose_every_other(route):
        keys.append(route.request.headers["idempotency-key"])
        answer = route.fetch()
        route.abort() if len(keys) % 2 else route.fulfill(response=answer)

    page.route(CONFIRM, lose_every_other)
    form.fill(DECLINED)
    declined = confirm(page, intent := shop.create())
    assert declined["error"]["message"] == "Your card has insufficient funds."
    assert declined["paymentIntent"]["status"] == "requires_payment_method"
    form.fill()
    assert status_of(confirm(page, intent)) == "succeeded"
    assert keys[0] == keys[1] != keys[2] == keys[3]
    assert approvals(shop, intent) == [False, True]


def test_with_every_answer_lost_the_buyer_is_told_not_to_pay_again(page, form, shop):
    page.route(CONFIRM, lambda route: (route.fetch(), route.abort()))
    form.fill()
    begin(page, intent := shop.create())
    expect(page.get_by_role("dialog")).to_contain_text("Do not pay again")
    page.keyboard.press("Escape")
    assert page.evaluate("result")["error"]["code"] == "outcome_unknown"
    page.route("**/v1/payment_methods", lambda route: route.abort())
    assert confirm(page, intent)["error"]["code"] == "outcome_unknown"  # and not "nothing was charged"
    page.unroute(CONFIRM)
    assert status_of(confirm(page, intent, "{}")) == "succeeded"
    assert approvals(shop, intent) == [True]


@pytest.mark.parametrize(("decision", "status"), [("approve", "succeeded"), ("decline", "canceled")])
def test_processing_says_not_to_pay_again_and_goes_on_to_the_outcome(page, form, shop, decision, status):
    intent = shop.create()
    shop.script(intent.id, "authorize", decision=decision, reply="reset", callbacks="held")
    shop.script(intent.id, "inquiry", reply="unavailable", times=100)
    form.fill()
    begin(page, intent)
    expect(page.get_by_role("dialog", name="Waiting for your bank")).to_contain_text("Do not pay again")
    shop.control("/callbacks/release", payment_intent=intent.id)
    result = page.evaluate("result")
    assert (result["paymentIntent"]["status"], "error" in result) == (status, decision == "decline")
    expect(page.get_by_role("dialog")).to_have_count(0)
    assert approvals(shop, intent) == [decision == "approve"]


def test_with_a_return_url_a_challenge_is_a_redirect_and_back(page, form, mount, shop, site):
    form.fill(CHALLENGED)
    begin(page, intent := shop.create(), "{card, returnUrl: '/back'}")
    page.get_by_role("button", name="Complete").click()
    page.wait_for_url(f"{site.url}/back?*")
    query = dict(parse_qsl(urlsplit(page.url).query))
    assert (query["payment_intent_client_secret"], query["redirect_status"]) == (intent.client_secret, "succeeded")
    mount(page)
    assert status_of(confirm(page, intent, "undefined")) == "succeeded"


def test_without_a_return_url_a_challenge_opens_in_a_tab_and_a_card_can_be_saved(page, form, shop):
    customer = shop.v1.customers.create({})
    form.fill(CHALLENGED)
    begin(page, shop.v1.setup_intents.create({"customer": customer.id}))
    with page.context.expect_page() as opened:
        page.get_by_role("link", name="Continue to your bank").click()
    opened.value.get_by_role("button", name="Complete").click()
    expect(opened.value.get_by_text("You can close this page")).to_be_visible()
    assert page.evaluate("result")["setupIntent"]["status"] == "succeeded"
    assert [each.card.last4 for each in shop.v1.customers.payment_methods.list(customer.id)] == [CHALLENGED[-4:]]


def test_upi_shows_its_code_again_after_a_close_and_can_be_retried_after_a_failure(page, form, shop):
    intent, code = shop.create(currency="inr"), page.get_by_alt_text("QR code")
    begin(page, intent, "{upi: true}")
    page.get_by_role("button", name="Close").click()
    assert page.evaluate("result")["error"]["code"] == "action_unfinished"
    for answer in ("fail", "complete"):
        begin(page, intent, "{upi: true}")
        assert code.evaluate("(image) => image.decode().then(() => image.complete)")
        waiting = shop.intents.retrieve(intent.id)
        link = waiting.next_action.upi_handle_redirect_or_display_qr_code.link
        expect(page.get_by_role("link", name="Open your UPI app")).to_have_attribute("href", link)
        shop.answer_upi(waiting, answer)
        result = page.evaluate("result")
        assert ("error" in result) == (answer == "fail")
        assert "card" not in result.get("error", {}).get("message", "")
    assert approvals(shop, intent) == [False, True]


def leave_challenge_open(page, form, intent):
    """Gives the address of the bank's page."""
    form.fill(CHALLENGED)
    begin(page, intent)
    url = page.get_by_role("link", name="Continue to your bank").get_attribute("href")
    page.get_by_role("button", name="Close").click()
    assert page.evaluate("result")["error"]["code"] == "action_unfinished"
    form.fill("5555555555554444")
    return url


def test_after_back_from_the_bank_a_setup_intent_saves_the_new_card(page, form, mount, shop):
    customer = shop.v1.customers.create({})
    form.fill(CHALLENGED)
    begin(page, intent := shop.v1.setup_intents.create({"customer": customer.id}), "{card, returnUrl: '/back'}")
    page.wait_for_url("**/challenges/*")
    page.go_back()
    mount(page).fill("5555555555554444")
    assert confirm(page, intent, "{card, returnUrl: '/back'}")["setupIntent"]["status"] == "succeeded"
    assert [each.card.last4 for each in shop.v1.customers.payment_methods.list(customer.id)] == ["4444"]


def test_a_new_card_is_used_once_a_slow_void_has_ended(page, form, shop):
    shop.script((intent := shop.create()).id, "void", decision="pending_then_approve", pending_ms=1, callbacks="held")
    shop.script(intent.id, "authorize", callbacks="never")
    shop.script(intent.id, "inquiry", reply="unavailable", times=100)
    leave_challenge_open(page, form, intent)
    begin(page, intent)
    expect(page.get_by_role("dialog")).to_contain_text("Visa ending 3184 has no outcome yet")
    wait_for(lambda: shop.control("/callbacks/release", payment_intent=intent.id)["deliveries"])
    assert (status_of(page.evaluate("result")), approvals(shop, intent)) == ("succeeded", [False, True])


def test_a_buyer_is_told_of_a_challenge_that_stays_open_and_is_not_taken_to_it(page, form, shop):
    shop.script((intent := shop.create()).id, "void", decision="decline")
    url = leave_challenge_open(page, form, intent)
    begin(page, intent, "{card, returnUrl: '/back'}")
    expect(page.get_by_role("dialog")).to_contain_text("Visa ending 3184 is still open")
    expect(page.get_by_role("link", name="Continue to your bank")).to_have_attribute("href", url)
    page.get_by_role("button", name="Close").click()
    assert "the card that you just entered was not used" in page.evaluate("result")["error"]["message"]
    assert approvals(shop, intent) == [False]


def test_a_card_that_was_not_used_is_not_charged_when_another_tab_frees_the_intent(page, form, shop):
    shop.script((intent := shop.create()).id, "void", decision="decline")
    shop.script(intent.id, "authorize", callbacks="never")
    shop.script(intent.id, "inquiry", reply="unavailable", times=100)
    leave_challenge_open(page, form, intent)
    begin(page, intent)
    expect(page.get_by_role("dialog")).to_contain_text("Visa ending 3184 is still open")
    shop.script(intent.id, "void", reply="reset", callbacks="held")
    assert shop.confirm_in_browser(intent, payment_method="pm_card_amex").status_code == 400
    wait_for(lambda: shop.control("/callbacks/release", payment_intent=intent.id)["deliveries"])
    result = page.evaluate("result")
    assert (approvals(shop, intent), result["error"]["code"]) == ([False], "payment_attempt_replaced")


def test_a_buyer_who_paid_in_another_tab_is_told_with_which_card(page, form, shop):
    leave_challenge_open(page, form, intent := shop.create())
    shop.answer_challenge(shop.intents.retrieve(intent.id))
    begin(page, intent)
    expect(page.get_by_role("dialog", name="Already done")).to_contain_text("Visa ending 3184 has gone through")
    page.keyboard.press("Escape")
    assert (status_of(page.evaluate("result")), approvals(shop, intent)) == ("succeeded", [True])


def test_a_call_that_offers_another_way_takes_over_from_one_that_waits_in_the_page(page, form, shop):
    form.fill(CHALLENGED)
    begin(page, intent := shop.create(currency="inr"), "{card, container: 'body'}")
    expect(page.get_by_role("link", name="Continue to your bank")).to_be_visible()
    page.evaluate("() => { window.first = result; }")
    begin(page, intent, "{upi: true, container: 'body'}")
    expect(page.get_by_alt_text("QR code")).to_be_visible()
    expect(page.get_by_role("dialog")).to_have_count(1)
    shop.answer_upi(shop.intents.retrieve(intent.id))
    assert [status_of(page.evaluate(each)) for each in ("first", "result")] == ["succeeded"] * 2
    assert approvals(shop, intent) == [False, True]


def test_a_confirm_with_nothing_to_start_starts_nothing(page, form, shop):
    intent = shop.create()
    assert (confirm(page, intent, "{}")["error"]["code"], approvals(shop, intent)) == ("not_started", [])


def test_resume_never_starts_a_payment(page, form, shop):
    intent = shop.create(payment_method="pm_card_visa")
    result = page.evaluate("(secret) => tillgate.resume(secret)", intent.client_secret)
    assert (result["error"]["code"], approvals(shop, intent)) == ("not_started", [])


def test_a_wait_outlasts_hours_of_outage_and_keeps_its_warning(page, form, shop):
    page.clock.install()
    form.fill(CHALLENGED)
    begin(page, intent := shop.create())
    expect(dialog := page.get_by_role("dialog")).to_contain_text("To pay another way")
    page.route(f"{shop.api}/**", lambda route: route.fulfill(status=503, body="{}"))
    expect(dialog).to_contain_text("Do not pay again")
    shop.answer_challenge(shop.intents.retrieve(intent.id))
    for _ in range(2):
        with page.expect_response("**/status?*"):
            page.clock.fast_forward("02:00:00")
    expect(dialog).to_contain_text("Do not pay again")
    page.unroute_all(behavior="ignoreErrors")
    assert (status_of(page.evaluate("result")), approvals(shop, intent)) == ("succeeded", [True])


def test_a_refusal_after_a_lost_answer_is_not_taken_for_a_failure(page, form, shop):
    revoked = {"error": {"type": "invalid_request_error", "code": "api_key_expired", "message": "Revoked."}}
    headers = {"Access-Control-Allow-Origin": "*"}
    page.route(CONFIRM, lambda route: route.fulfill(status=401, json=revoked, headers=headers))
    page.route(CONFIRM, lambda route: (route.fetch(), route.abort()), times=1)
    form.fill()
    assert (status_of(confirm(page, intent := shop.create())), approvals(shop, intent)) == ("succeeded", [True])


def test_a_buyer_who_cannot_pay_this_intent_is_told_what_to_do_and_sees_no_id(page, form, shop):
    worn_out, canceled = shop.create(currency="inr"), shop.intents.cancel(shop.create(currency="inr").id)
    for _ in range(10):
        shop.confirm_in_browser(worn_out, payment_method="pm_card_chargeDeclined")
    order = {"currency": "inr", "order_reference": f"after {worn_out.id}"}
    second = shop.create(**order)
    shop.pay(**order)
    form.fill()
    for intent, kind, advice in (
        (worn_out, "card_error", "start the checkout again"),
        (canceled, "card_error", "start the checkout again"),
        (second, "pending", "Do not pay again"),
    ):
        for options in ("{card}", "{upi: true}"):
            error = confirm(page, intent, options)["error"]
            assert (error["type"], advice in error["message"], "_" in error["message"]) == (kind, True, False), error


def test_a_developers_mistake_throws_and_names_its_cause(page, form, shop):
    secret = json.dumps(shop.create().client_secret)
    for call, cause in {
        "Tillgate('sk_test_abc')": "publishable key",
        "tillgate.card().mount('#absent')": "needs an element",
        "tillgate.confirm('pi_123', {card})": "client_secret",
        f"tillgate.confirm({secret}, {{card, return_url: '/'}})": "no option return_url",
        f"tillgate.confirm({secret}, {{card: tillgate.card()}})": "mount the card",
        f"tillgate.confirm({secret}, {{card, upi: true}})": "not both",
    }.items():
        assert cause in page.evaluate(f"async () => {{ try {{ await {call}; }} catch (e) {{ return e.message; }} }}")


def test_the_manuals_example_takes_a_payment(page, shop, site):
    intent = shop.create()
    html = re.search(r"```html\n(.*?)```", (ROOT / "docs/merchants/checkout.md").read_text(), re.DOTALL)[1]
    values = {
        "CDE": shop.cde,
        "PUBLISHABLE_KEY": shop.merchant["publishable_key"],
        "CLIENT_SECRET": intent.client_secret,
    }
    site.pages["/example"] = re.sub("|".join(values), lambda name: values[name[0]], html)
    page.goto(f"{site.url}/example")
    CardForm(page).fill()
    page.get_by_role("button", name="Pay").click()
    page.wait_for_url(f"{site.url}/order")
    assert approvals(shop, intent) == [True]
