"""The demo shop, as a buyer uses it."""

import requests
from playwright.sync_api import expect

from tests.support.browser import CardForm


def visit(page, shop, query=""):
    page.goto(shop.stack.info["shop"] + query)
    form = CardForm(page)
    return form, shop.intents.retrieve(page.locator("form").get_attribute("data-secret").partition("_secret_")[0])


def expect_paid_once(page, shop, intent, method):
    expect(page.get_by_role("heading", level=1)).to_contain_text("Your order is paid")
    expect(page.get_by_text(method, exact=True)).to_be_visible()
    assert [entry["amount"] for entry in shop.journal(intent.id) if entry["approved"]] == [intent.amount]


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


def test_the_shop_believes_the_api_and_not_its_address_bar(stack):
    home = stack.info["shop"]
    order = requests.get(home, timeout=30)
    forged = requests.get(order.url, {"redirect_status": "succeeded"}, timeout=30)
    assert forged.text == order.text
    assert stack.info["merchant"]["secret_key"] not in order.text
    assert requests.get(f"{home}/orders/usd-1", timeout=30).status_code == 404
    assert requests.get(f"{home}/?currency=xxx", timeout=30).status_code == 400
