"""A buyer on the hosted page, in Chromium, judged by the providers' journal."""

import re

from playwright.sync_api import expect

from loadtests.harness.stack import wait_for
from tests.support.browser import PHONE, CardForm, assert_fit_for_a_buyer

CHALLENGED, DECLINED = "4000002760003184", "4000000000009995"
SUBMIT = "button[type=submit]"
IDLE_POLL = re.compile(r"/state\?idle$")
CONFIRMING = re.compile("Confirming your payment")


def open_form(page, session):
    page.goto(session.url)
    return CardForm(page)


def pay(page, *card):
    CardForm(page).fill(*card)
    page.click(SUBMIT)


def ends_at_the_shop(page, session):
    page.wait_for_url(session.success_url.replace("{CHECKOUT_SESSION_ID}", session.id))


def approvals(shop, session):
    return [entry["approved"] for entry in shop.journal(session.payment_intent or session.setup_intent, "authorize")]


def glance(page):
    """As when the buyer comes back to the tab, which spares the test the wait for its next poll."""
    page.evaluate("document.dispatchEvent(new Event('visibilitychange'))")


def test_a_buyer_pays_by_keyboard_after_a_decline(page, new_session, shop, storefront):
    name = '<img src=x onerror="throw 1"> & <b>co</b>'
    violations = []
    page.on("console", lambda message: "Content Security Policy" in message.text and violations.append(message.text))
    form = open_form(page, session := new_session(name=name))
    expect(page.get_by_role("listitem")).to_have_text(f"{name} 2 \N{MULTIPLICATION SIGN} $617.25 $1,234.50")
    expect(page.locator(SUBMIT)).to_have_accessible_name("Pay $1,234.50")
    assert page.get_by_role("link", name="Back to").get_attribute("href") == session.cancel_url
    assert_fit_for_a_buyer(page)

    page.keyboard.press("Tab")  # the way back
    in_order = (page.get_by_label("Email"), form.number, form.expiry, form.cvc, page.get_by_label("Name on card"))
    for field, text in zip(in_order, ("buyer@example.com", DECLINED, "1244", "737", "A Buyer"), strict=True):
        page.keyboard.press("Tab")
        expect(field).to_be_focused()
        field.fill(text)
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert").last).to_have_text("Your card has insufficient funds.")
    form.fill()
    form.cvc.press("Enter")
    ends_at_the_shop(page, session)

    paid = shop.v1.checkout.sessions.retrieve(session.id)
    details = paid.customer_details
    assert (paid.payment_status, details.email, details.name) == ("paid", "buyer@example.com", "A Buyer")
    assert (approvals(shop, session), violations) == ([False, True], [])
    assert storefront.referrers[-1] == ""

    page.goto(session.url)
    expect(page.get_by_role("heading")).to_have_text("Payment complete")
    page.evaluate("setTimeout(() => location.reload())")
    ends_at_the_shop(page, session)


def test_what_a_session_asks_for_is_required_and_survives_a_failed_challenge(chromium, new_session, shop):
    session = new_session(
        billing_address_collection="required",
        shipping_address_collection={"allowed_countries": ["US", "IE"]},
        phone_number_collection={"enabled": True},
        consent_collection={"terms_of_service": "required"},
    )
    with chromium.tab(**PHONE) as page:
        open_form(page, session)
        pay(page, CHALLENGED)
        expect(page.get_by_label("Email")).to_be_focused()
        expect(page.get_by_label("Email")).to_have_accessible_description("Enter your email address.")
        page.get_by_label("Email").fill("buyer@example.com")
        page.get_by_label("Phone number").fill("+1 (202) 555-0100")
        page.get_by_label("Use the shipping address").uncheck()
        for use, country, city in (("Shipping", "IE", "Cork"), ("Billing", "US", "Salem")):
            group = page.get_by_role("group", name=f"{use} address")
            group.get_by_label("Country").select_option(country)
            for label, text in (("Full name", f"{use} Name"), ("Street", "1 Quay"), ("City", city)):
                group.get_by_label(label).fill(text)
        page.click(SUBMIT)
        expect(page.locator("[aria-invalid=true]")).to_have_count(3)  # an address in the US has both, and the terms
        group.get_by_label("State").fill("OR")
        group.get_by_label("Postal code").fill("97301")
        assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
        assert approvals(shop, session) == []

        for button in ("Fail", "Complete"):
            page.get_by_label("I agree").check()
            pay(page, CHALLENGED)
            page.get_by_role("button", name=button).click()
            if button == "Fail":
                expect(page.locator("#error")).to_have_text("Your bank could not confirm that it was you.")
                expect(page.locator("#error")).to_be_focused()
        ends_at_the_shop(page, session)

    paid = shop.v1.checkout.sessions.retrieve(session.id)
    buyer, shipping = paid.customer_details, paid.collected_information.shipping_details
    assert (buyer.email, buyer.phone, buyer.name) == ("buyer@example.com", "+1 (202) 555-0100", "Billing Name")
    assert (buyer.address.country, buyer.address.city, buyer.address.postal_code) == ("US", "Salem", "97301")
    assert (shipping.name, shipping.address.country, shipping.address.city) == ("Shipping Name", "IE", "Cork")


def test_back_from_the_bank_offers_it_again_or_another_card(page, new_session, shop):
    open_form(page, session := new_session())
    pay(page, CHALLENGED)
    for again in (True, False):
        page.get_by_role("button", name="Complete").wait_for()
        page.go_back()
        expect(page.get_by_role("status").first).to_contain_text("Do not pay again", use_inner_text=True)
        if again:
            page.get_by_role("button", name="Continue to your bank").click()
    action = shop.intents.retrieve(session.payment_intent).next_action
    assert "_secret_" not in action.redirect_to_url.return_url  # which is stored, and sent in events
    pay(page)
    ends_at_the_shop(page, session)
    assert [entry["live"] for entry in shop.journal(session.payment_intent, "authorize")] == [False, True]


def test_upi_keeps_its_code_through_a_reload_and_can_be_tried_again(page, new_session, shop):
    page.goto((session := new_session("inr")).url)
    page.get_by_label("UPI").check()
    for result in ("fail", "complete"):
        page.click(SUBMIT)
        page.get_by_alt_text("QR code").wait_for()
        if result == "fail":
            page.reload()
            wait_for(lambda: page.get_by_alt_text("QR code").evaluate("image => image.naturalWidth"))
        shop.answer_upi(shop.intents.retrieve(session.payment_intent), result)
        if result == "fail":
            expect(page.locator("#error")).to_have_text("The payment did not go through, and nothing was charged.")
    ends_at_the_shop(page, session)
    assert approvals(shop, session) == [False, True]


def test_setup_mode_saves_a_card_for_the_customer(page, new_session, shop):
    customer = shop.v1.customers.create({"email": "known@example.com"})
    open_form(page, session := new_session(mode="setup", customer=customer.id))
    expect(page.get_by_label("Email")).not_to_be_editable()
    expect(page.locator(SUBMIT)).to_have_accessible_name("Save card")
    pay(page)
    ends_at_the_shop(page, session)
    assert [method.card.last4 for method in shop.v1.customers.payment_methods.list(customer.id)] == ["4242"]


def test_tabs_that_pay_together_pay_once_and_an_idle_one_follows(page, new_session, shop):
    session = new_session()
    *paying, idle = tabs = [page, page.context.new_page(), page.context.new_page()]
    for tab in tabs:
        open_form(tab, session).fill()
    shop.script(session.payment_intent, "authorize", delay_ms=500)
    for tab in paying:
        tab.route(IDLE_POLL, lambda route: route.abort())  # so that neither learns of the other before it has tried
    for tab in paying:
        tab.evaluate("setTimeout(() => document.forms[0].requestSubmit())")
    ends_at_the_shop(idle, session)
    for tab in paying:
        ends_at_the_shop(tab, session)
    assert approvals(shop, session) == [True]


def test_an_unknown_outcome_is_waited_for_through_a_reload_and_an_outage(page, new_session, shop):
    session = new_session()
    shop.script(session.payment_intent, "authorize", reply="reset", callbacks="held")
    shop.script(session.payment_intent, "inquiry", reply="unavailable", times=100)
    open_form(page, session)
    pay(page)
    expect(page.get_by_role("dialog")).to_contain_text("Do not pay again")
    page.keyboard.press("Escape")
    for _ in ("closed", "reloaded"):
        expect(page.get_by_role("heading", name=CONFIRMING)).to_be_visible()
        expect(page.locator(SUBMIT)).to_be_hidden()
        expect(page.get_by_role("link")).to_have_count(0)
        page.reload()

    refused = []

    def fail(route):
        refused.append(route.request.url)
        route.abort() if len(refused) % 2 else route.fulfill(status=502, body="Bad gateway")

    page.route(f"{shop.api}/**", fail)
    wait_for(lambda: glance(page) or refused)
    shop.control("/callbacks/release", payment_intent=session.payment_intent)
    wait_for(lambda: glance(page) or len(refused) > 2)
    expect(page.locator("#waiting").get_by_text("Do not pay again")).to_be_visible()
    page.unroute(f"{shop.api}/**")
    ends_at_the_shop(page, session)
    assert approvals(shop, session) == [True]


def test_paying_on_a_page_whose_session_has_expired_says_so(page, new_session, shop):
    page.route(IDLE_POLL, lambda route: route.abort())
    open_form(page, session := new_session())
    shop.v1.checkout.sessions.expire(session.id)
    pay(page)
    expect(page.get_by_role("heading", level=1)).to_have_text("This checkout has expired")
    assert_fit_for_a_buyer(page)
    page.get_by_role("link", name="Back to the shop").click()
    page.wait_for_url(session.cancel_url)


def test_a_script_that_fails_to_load_is_reported_and_fetched_again(page, new_session):
    page.clock.install()
    page.route("**/tillgate.js", lambda route: route.abort())
    page.goto(new_session().url)
    expect(page.get_by_text("The payment form has not loaded")).to_be_visible()
    expect(page.locator(SUBMIT)).to_be_disabled()
    page.unroute("**/tillgate.js")
    page.clock.fast_forward(4_000)
    expect(page.locator(SUBMIT)).to_be_enabled()
    expect(page.get_by_text("The payment form has not loaded")).to_be_hidden()


def test_without_javascript_the_order_is_shown_with_a_way_on(chromium, new_session):
    with chromium.tab(java_script_enabled=False) as page:
        page.goto((session := new_session()).url)
        expect(page.get_by_role("heading", level=1)).to_contain_text("$1,234.50")
        expect(page.locator(SUBMIT)).to_be_hidden()
        assert "needs JavaScript" in page.locator("body").inner_text()
        page.locator("noscript a").last.click()
        page.wait_for_url(session.cancel_url)
