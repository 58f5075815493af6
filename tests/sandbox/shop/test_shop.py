"""The demo shop, as a buyer uses it."""

import pytest
import requests
from playwright.sync_api import expect

from tests.support.browser import CardForm, assert_fit_for_a_buyer


def visit(page, shop, query=""):
    page.goto(shop.stack.info["shop"] + query)
    form = CardForm(page)
    return form, shop.intents.retrieve(page.locator("form").get_attribute("data-secret").partition("_secret_")[0])


def expect_paid_once(page, shop, intent, method):
    expect(page.get_by_role("heading", level=1)).to_contain_text("Your order is paid")
    expect(page.get_by_text(method, exact=True)).to_be_visible()
    assert [entry["amount"] for entry in shop.journal(intent.id) if entry["approved"]] == [intent.amount]
    assert_fit_for_a_buyer(page)


def test_a_double_click_pays_the_servers_price_once(page, shop):
    complaints = []
    page.on("console", lambda message: complaints.append(message.text))
    form, intent = visit(page, shop, "/?amount=1")
    assert (intent.amount, intent.order_reference) == (6_450, page.url.rpartition("/")[2])
    form.fill()
    page.get_by_role("button", name="Pay $64.50").dblclick()
    expect_paid_once(page, shop, intent, "Visa ending 4242")
    assert complaints == []
    assert shop.stack.info["shop"] in shop.stack.output()


def test_the_keyboard_alone_pays_after_a_failed_challenge(page, shop):
    form, intent = visit(page, shop)
    form.fill("4000002760003184")
    form.cvc.press("Enter")
    page.get_by_role("button", name="Fail").click()
    expect(page.get_by_role("alert")).to_have_text("Your bank could not confirm that it was you.")
    CardForm(page).number.focus()
    for text, key in (("5555555555554444", "Tab"), ("1244", "Tab"), ("737", "Enter")):
        page.keyboard.type(text)
        page.keyboard.press(key)
    expect_paid_once(page, shop, intent, "Mastercard ending 4444")


def test_a_buyer_who_backs_out_of_a_challenge_is_offered_it_again_and_can_pay_with_another_card(page, shop):
    form, intent = visit(page, shop)
    form.fill("4000002760003184")
    form.cvc.press("Enter")
    page.wait_for_url("**/challenges/*")
    challenge, other_tab = page.url, page.context.new_page()
    other_tab.goto(challenge)
    page.go_back()
    expect(page.get_by_role("link", name="Continue to your bank")).to_have_attribute("href", challenge)
    page.get_by_role("button", name="Close").click()
    CardForm(page).fill("5555555555554444")
    page.get_by_role("button", name="Pay $64.50").click()
    expect(page.get_by_role("heading", level=1)).to_contain_text("Your order is paid")
    other_tab.get_by_role("button", name="Complete").click()
    expect(page.get_by_text("Mastercard ending 4444", exact=True)).to_be_visible()
    assert [entry["approved"] for entry in shop.journal(intent.id, "authorize")] == [False, True]


def test_a_buyer_who_turns_from_upi_to_a_card_is_told_to_decline_it_first(page, shop):
    form, intent = visit(page, shop, "/?currency=inr")
    pay = page.get_by_role("button", name="Pay ₹4,150.00")
    page.get_by_label("UPI").check()
    pay.click()
    expect(page.get_by_alt_text("QR code")).to_be_visible()
    page.get_by_role("button", name="Close").click()
    page.get_by_role("radio", name="Card").check()
    form.fill()
    pay.click()
    expect(page.get_by_text("Your earlier payment with UPI is still open")).to_be_visible()
    shop.answer_upi(shop.intents.retrieve(intent.id), "fail")
    expect(page.get_by_role("alert")).to_contain_text("nothing was charged")
    assert [entry["approved"] for entry in shop.journal(intent.id)] == [False]
    pay.click()
    expect_paid_once(page, shop, intent, "Visa ending 4242")


def test_an_unknown_outcome_leaves_no_way_to_pay_again(page, shop):
    form, _ = visit(page, shop)
    form.fill("4000009900000046")
    form.cvc.press("Enter")
    page.get_by_role("button", name="Close").click()
    expect(page.get_by_role("heading", level=1)).to_have_text("Waiting for your bank")
    assert page.get_by_role("button").count() == 0


def test_a_upi_payment_outlives_a_reload(page, shop):
    _, intent = visit(page, shop, "/?currency=inr")
    page.get_by_label("UPI").check()
    page.get_by_role("button", name="Pay ₹4,150.00").click()
    expect(page.get_by_alt_text("QR code")).to_be_visible()
    page.reload()
    expect(page.get_by_alt_text("QR code")).to_be_visible()
    shop.answer_upi(shop.intents.retrieve(intent.id))
    expect_paid_once(page, shop, intent, "UPI")


def test_a_refund_is_shown_as_it_goes(page, shop):
    _, intent = visit(page, shop)
    shop.intents.confirm(intent.id, {"payment_method": "pm_card_visa"})

    def shown():
        page.reload()
        return page.get_by_role("heading").inner_text(), page.locator(".receipt dd").all_inner_texts()[:-2]

    shop.v1.refunds.create({"payment_intent": intent.id, "amount": 1_650})
    assert shown() == ("Your order has been partly refunded.", ["$64.50", "$16.50"])
    shop.script(intent.id, "inquiry", reply="unavailable", times=10_000)
    shop.script(intent.id, "refund", reply="reset", callbacks="held")
    rest = shop.v1.refunds.create({"payment_intent": intent.id})
    assert shown() == ("Your refund is on its way.", ["$64.50", "$16.50", "$48.00"])
    shop.release_refund_callbacks(rest, "succeeded")
    assert shown() == ("Your order has been refunded.", ["$64.50", "$64.50"])


def test_a_tab_that_was_left_open_stops_offering_an_order_that_is_paid(page, shop):
    _, intent = visit(page, shop)
    shop.intents.confirm(intent.id, {"payment_method": "pm_card_visa"})
    page.evaluate("document.dispatchEvent(new Event('visibilitychange'))")
    expect_paid_once(page, shop, intent, "Visa ending 4242")


def test_ten_declines_lead_to_a_new_order(page, shop):
    form, intent = visit(page, shop)
    shop.use_up_declines(intent)
    form.fill()
    form.cvc.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("too many tries")
    expect(page.get_by_role("button")).to_have_count(0)
    assert_fit_for_a_buyer(page)
    page.get_by_role("link", name="Start again").click()
    CardForm(page)
    assert intent.order_reference not in page.url


def test_a_failed_upi_payment_is_not_called_a_card_after_a_reload(page, shop):
    _, intent = visit(page, shop, "/?currency=inr")
    shop.answer_upi(shop.intents.confirm(intent.id, {"payment_method_data": {"type": "upi"}}), "fail")
    shop.becomes(intent, "requires_payment_method")
    page.reload()
    expect(page.locator("#error")).to_have_text("The payment did not go through, and nothing was charged.")


def test_a_challenge_that_is_over_leads_back_to_the_shop(page, shop):
    form, intent = visit(page, shop)
    form.fill("4000002760003184")
    form.cvc.press("Enter")
    page.wait_for_url("**/challenges/*")
    assert_fit_for_a_buyer(page)
    shop.intents.cancel(intent.id)  # voids it, as the gateway does after an hour
    page.get_by_role("button", name="Complete").click()
    page.get_by_role("link", name="Return to the shop").click()
    expect(page.get_by_role("link", name="Start again")).to_be_visible()


@pytest.mark.parametrize("script", ["tillgate.js", "shop.js"])
def test_a_script_that_fails_to_load_is_said_to_and_can_be_tried_again(page, shop, script):
    page.route(f"**/{script}", lambda route: route.abort(), times=1)
    page.goto(shop.stack.info["shop"])
    order = page.url
    expect(page.get_by_role("alert")).to_contain_text("has not loaded")
    assert page.get_by_role("button").count() == 0
    page.get_by_role("link", name="Try again").click()
    CardForm(page)
    assert page.url == order


def test_a_wrong_link_anywhere_gets_a_plain_page_and_no_way_to_pay(page, shop):
    home = shop.stack.info["shop"]
    wrong = {
        home: ("/orders/usd-" + "B" * 16, "/orders/", "/?currency=xxx"),
        shop.api: ("/", "/pay/", "/pay/ch_1", "/pay/ch_1/qr.png", "/return/ch_1_secret_2?a[=", "/return/a/b"),
        shop.sandbox: ("/challenges/", "/challenges/pay_1", "/upi/pay?link=x", "/upi/pay?a[="),
    }
    for url in (origin + path for origin, paths in wrong.items() for path in paths):
        assert page.goto(url).status in (400, 404), url
        expect(page.get_by_role("heading")).to_have_text("This link does not work")
        expect(page.get_by_text("Start a new order" if url.startswith(home) else "Go back", exact=True)).to_be_visible()
        assert_fit_for_a_buyer(page)
    assert page.goto(f"{shop.api}/v1/nothing").json()["error"]["type"] == "invalid_request_error"


def test_the_shop_believes_the_api_and_not_its_address_bar(stack):
    home = stack.info["shop"]
    order = requests.get(home, timeout=30)
    forged = requests.get(order.url, {"redirect_status": "succeeded"}, timeout=30)
    assert forged.text == order.text
    assert stack.info["merchant"]["secret_key"] not in order.text
    assert requests.get(f"{home}/orders/usd-1", timeout=30).status_code == 404
    assert requests.get(f"{home}/?currency=xxx", timeout=30).status_code == 400
