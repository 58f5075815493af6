"""stripe-compat.js in a real browser, called as pages call Stripe.js, and judged by the providers' journal."""

import json
import re
import shutil
import subprocess
from pathlib import Path
from urllib.parse import parse_qsl, urlencode, urlsplit

import pytest
from playwright.sync_api import expect

from loadtests.harness.servers import system_program
from tests.support.browser import PHONE, CardForm, assert_fit_for_a_buyer
from tests.support.examples import blocks
from tests.support.shop import Shop

CHALLENGED, DECLINED = "4000002760003184", "4000000000009995"
IN_PAGE = "stripe.confirmPayment({elements, redirect: 'if_required'})"
_MOUNT = """([type, group, options]) => {
    window.elements = stripe.elements(group);
    window.element = elements.create(type, options);
    window.events = [];
    for (const name of ["change", "focus", "blur", "escape"]) element.on(name, (it) => events.push({name, ...it}));
    element.mount("#card");
    return new Promise((resolve) => element.once("ready", resolve).once("loaderror", resolve));
}"""


@pytest.fixture
def load(site, shop):
    """Opens a page that has `stripe`, under the manual's security policy."""

    def loaded(page, key=shop.merchant["publishable_key"], path=""):
        page.goto(site.url + path)
        page.add_script_tag(url=f"{shop.cde}/v1/stripe-compat.js")
        page.evaluate("(key) => { window.stripe = Stripe(key); }", key)
        return page

    return loaded


def mount(page, kind, group=None, **options):
    page.evaluate(_MOUNT, [kind, group, options])
    return CardForm(page)


def begin(page, call, intent=None):
    page.evaluate(f"(secret) => {{ window.result = {call}; }}", intent and intent.client_secret)


def run(page, call, intent=None):
    begin(page, call, intent)
    return page.evaluate("result")


def approvals(shop, intent):
    return [entry["approved"] for entry in shop.journal(intent.id, "authorize")]


def answer_in_new_tab(page, button):
    with page.context.expect_page() as opened:
        page.get_by_role("link", name="Continue to your bank").click()
    opened.value.get_by_role("button", name=button).click()
    return page.evaluate("result")


def test_the_manuals_example_is_declined_and_then_pays_and_returns(page, shop, site):
    intent = shop.create()
    values = {"CDE": shop.cde, "PUBLISHABLE_KEY": shop.merchant["publishable_key"], "/order": "/order?n=a%20b#top"}
    values["CLIENT_SECRET"] = intent.client_secret
    (html,) = blocks("docs/merchants/stripe-js.md", "html")
    site.pages["/stripe-example"] = re.sub("|".join(values), lambda name: values[name[0]], html)
    page.goto(f"{site.url}/stripe-example")
    (form := CardForm(page)).fill(DECLINED)
    expect(page.get_by_role("radio")).to_have_count(0)
    page.get_by_role("button", name="Pay").click()
    expect(page.get_by_role("alert")).to_have_text("Your card has insufficient funds.")
    form.fill()
    form.cvc.press("Enter")
    page.wait_for_url("**/order?*")
    added = f"payment_intent={intent.id}&payment_intent_client_secret={intent.client_secret}&redirect_status=succeeded"
    assert (page.url, approvals(shop, intent)) == (f"{site.url}/order?n=a%20b&{added}#top", [False, True])


def test_results_and_errors_have_the_shapes_of_stripes(page, load, shop):
    form, intent = mount(load(page), "card", value={"postalCode": "411001"}), shop.create()
    pay = """stripe.confirmCardPayment(secret, {
        payment_method: {card: new Proxy(element, {}), billing_details: new Proxy({name: "A buyer"}, {})},
        receipt_email: "a@shop.example", shipping: {name: "A buyer", address: {city: "Pune"}}, setup_future_usage: "",
    })"""
    error = {"type": "validation_error", "code": "incomplete_number", "message": "Enter your card number."}
    assert run(page, pay, intent) == {"error": error}
    form.fill(DECLINED)
    [error] = run(page, pay, intent).values()
    assert (error["type"], error["decline_code"]) == ("card_error", "insufficient_funds")
    assert (error["payment_intent"]["status"], error["payment_intent"]["amount"]) == ("requires_payment_method", 1099)
    form.fill()
    result, paid = run(page, pay, intent), shop.intents.retrieve(intent.id, {"expand": ["payment_method"]})
    assert result.keys() == {"paymentIntent"}
    assert result["paymentIntent"].pop("payment_method") == paid.payment_method.id
    assert {"status": "succeeded", "client_secret": intent.client_secret}.items() <= result["paymentIntent"].items()
    assert result["paymentIntent"].items() <= paid.to_dict().items()
    billing = paid.payment_method.billing_details
    assert (billing.name, billing.address.postal_code) == ("A buyer", "411001")
    assert (paid.receipt_email, paid.shipping.address.city) == ("a@shop.example", "Pune")


def test_the_card_element_is_one_row_that_is_typed_through_and_reports_its_state(chromium, load):
    with chromium.tab(**PHONE) as page:
        style = {"base": {"color": "rgb(1, 2, 3)", "fontSize": "1rem"}, "invalid": {"color": "rgb(200, 0, 0)"}}
        form, box = mount(load(page), "card", style=style, classes={"focus": "ring wide"}), page.locator("#card")
        expect(box).to_have_class("StripeElement StripeElement--empty")
        box.evaluate("(box) => { box.style.padding = '10px'; }")
        assert box.bounding_box()["height"] == 40  # the height at which many pages fix that box
        page.evaluate("element.focus()")
        expect(form.number).to_be_focused()
        page.keyboard.type("4242424242424241")
        expect(box).to_have_class("StripeElement StripeElement--invalid ring wide")
        expect(form.number).to_have_css("color", "rgb(200, 0, 0)")
        assert page.evaluate("events.at(-1).error.code") == "invalid_number"
        page.keyboard.press("Backspace")
        page.keyboard.type("21244737")
        page.keyboard.press("Escape")
        page.wait_for_function("() => events.at(-1).name === 'escape'")
        state = {"empty": False, "complete": True, "brand": "visa", "value": {"postalCode": ""}, "error": None}
        assert page.evaluate("events.at(-2)") == {"name": "change", "elementType": "card"} | state
        page.evaluate("element.blur()")
        expect(box).to_have_class("StripeElement StripeElement--complete")
        assert [it["name"] for it in page.evaluate("events") if it["name"] != "change"] == ["focus", "escape", "blur"]
        page.evaluate("() => { element.update({disabled: true, style: {base: {fontSize: '14px'}}}).clear(); }")
        expect(form.cvc).to_have_value("")
        expect(form.cvc).to_be_disabled()
        expect(form.cvc).to_have_css("font-size", "14px")
        expect(form.cvc).to_have_css("color", "rgb(1, 2, 3)")
        assert page.evaluate("element.destroy(), elements.getElement('card')") is None
        assert (box.inner_html(), box.get_attribute("class")) == ("", "")


def test_the_deferred_form_offers_upi_where_the_intent_will_and_needs_no_scope(page, load, shop):
    form = mount(load(page), "payment", {"mode": "payment", "amount": 1099, "currency": "usd"})
    assert run(page, "elements.submit()")["error"]["code"] == "incomplete_number"
    for options in (
        {"currency": "usd"},
        {"currency": "inr", "capture_method": "manual"},
        {"currency": "inr", "setup_future_usage": "off_session"},
        {"currency": "inr", "payment_method_types": ["card"]},
        {"currency": "inr"},
    ):
        unset = dict.fromkeys(("capture_method", "setup_future_usage", "payment_method_types"))
        page.evaluate("(options) => elements.update(options)", unset | options)
        offered = page.get_by_role("radio", name="UPI").count() == 1
        assert offered == ("upi" in shop.create(**options).payment_method_types), options
    form.fill()
    assert run(page, "elements.submit()") == {"selectedPaymentMethod": "card"}
    pay = "stripe.confirmPayment({elements, clientSecret: secret, redirect: 'if_required'})"
    for call, intent, param in (
        (pay, shop.create(currency="usd"), "currency"),
        (pay, shop.create(currency="inr", setup_future_usage="off_session"), "setup_future_usage"),
        (pay.replace("confirmPayment", "confirmSetup"), shop.v1.setup_intents.create(), "mode"),
    ):
        error = run(page, call, intent)["error"]
        assert (error["code"], error["param"], shop.journal(intent.id)) == ("elements_mismatch", param, [])
    challenged = shop.pay("pm_card_threeDSecure2Required")  # whose open attempt a new card would replace
    assert run(page, pay, challenged)["error"]["code"] == "elements_mismatch"
    assert shop.intents.retrieve(challenged.id).status == "requires_action"
    assert run(page, pay, shop.create(currency="inr"))["paymentIntent"]["status"] == "succeeded"


def test_upi_is_chosen_by_keyboard_and_can_fail_and_then_pay(page, load, shop):
    intent = shop.create(currency="inr")
    form = mount(load(page), "payment", {"clientSecret": intent.client_secret})
    page.get_by_role("radio", name="Card").press("ArrowRight")
    expect(form.number).to_be_hidden()
    change = page.evaluate("events.findLast((each) => each.name === 'change')")
    assert (change["value"], change["complete"]) == ({"type": "upi"}, True)
    results = []
    for answer in ("fail", "complete"):
        begin(page, IN_PAGE)
        expect(page.get_by_alt_text("QR code")).to_be_visible()
        shop.answer_upi(shop.intents.retrieve(intent.id), answer)
        results.append(page.evaluate("result"))
    assert "card" not in results[0]["error"]["message"]
    assert (results[1]["paymentIntent"]["status"], approvals(shop, intent)) == ("succeeded", [False, True])


def test_a_card_is_saved_after_a_redirect_to_the_bank_and_the_return_page_reads_that(page, load, shop):
    intent = shop.v1.setup_intents.create({"customer": (customer := shop.v1.customers.create()).id})
    mount(load(page), "payment", {"clientSecret": intent.client_secret}, business={"name": "<b>Books"}).fill(CHALLENGED)
    expect(page.get_by_text("so that <b>Books can charge it")).to_be_visible()
    begin(page, "stripe.confirmSetup({elements, confirmParams: {return_url: '/saved'}})")
    page.get_by_role("button", name="Complete").click()
    page.wait_for_url("**/saved?*")
    assert dict(parse_qsl(urlsplit(page.url).query))["setup_intent_client_secret"] == intent.client_secret
    read = run(load(page), "stripe.retrieveSetupIntent(secret)", intent)["setupIntent"]
    [card] = shop.v1.customers.payment_methods.list(customer.id)
    assert (read["status"], read["payment_method"]) == ("succeeded", card.id)


def test_an_action_can_be_left_for_later_and_its_failure_is_an_error(page, load, shop):
    mount(load(page), "card").fill(CHALLENGED)
    intent = shop.v1.setup_intents.create()
    call = "stripe.confirmCardSetup(secret, {payment_method: {card: element}}, {handleActions: false})"
    assert run(page, call, intent)["setupIntent"]["next_action"]["type"] == "redirect_to_url"
    begin(page, "stripe.handleNextAction({clientSecret: secret})", intent)
    error = answer_in_new_tab(page, "Fail")["error"]
    assert (error["code"], error["setup_intent"]["id"]) == ("setup_intent_authentication_failure", intent.id)


def test_a_card_is_made_before_its_intent_only_with_the_scope_and_is_confirmed_manually(page, load, stack):
    shop = Shop(stack, fresh=True)
    mount(load(page, shop.merchant["publishable_key"]), "card").fill(CHALLENGED)
    assert "payment_methods:write" in run(page, "stripe.createPaymentMethod('card', element)")["error"]["message"]
    scope = ("--publishable", "--scope", "payment_methods:write")
    key = stack.cli_json("merchants", "keys", "issue", shop.merchant["id"], *scope)["key"]
    page.evaluate("(key) => { window.stripe = Stripe(key); }", key)
    method = run(page, "stripe.createPaymentMethod({type: 'card', card: element, metadata: {a: 'b'}})")["paymentMethod"]
    assert (method["card"]["last4"], method["metadata"], "fingerprint" in method["card"]) == ("3184", {"a": "b"}, False)
    intent = shop.pay(method["id"], confirmation_method="manual")
    begin(page, "stripe.handleCardAction(secret)", intent)
    assert answer_in_new_tab(page, "Complete")["paymentIntent"]["status"] == "requires_confirmation"
    assert (shop.intents.confirm(intent.id).status, approvals(shop, intent)) == ("succeeded", [True])


def test_only_a_confirm_starts_a_payment_whose_method_the_server_has_set(page, load, shop):
    intent = shop.create(payment_method="pm_card_visa")
    mount(load(page), "payment", {"clientSecret": intent.client_secret})
    read = run(page, "stripe.retrievePaymentIntent(secret)", intent)["paymentIntent"]
    assert (read["status"], read["amount"]) == ("requires_confirmation", 1099)
    for call in ("handleCardAction(secret)", "handleNextAction({clientSecret: secret})"):
        assert run(page, f"stripe.{call}", intent)["error"]["code"] == "not_started"
    assert shop.journal(intent.id) == []
    assert run(page, "stripe.confirmCardPayment(secret)", intent)["paymentIntent"]["status"] == "succeeded"


def test_an_unknown_outcome_is_never_an_error_and_the_return_page_waits_out_an_outage(page, load, shop):
    intent = shop.create()
    mount(load(page), "payment", {"clientSecret": intent.client_secret}).fill()
    page.route(f"{shop.api}/**", lambda route: (route.fetch(), route.abort()))
    for call in (IN_PAGE, "stripe.confirmPayment({elements, confirmParams: {return_url: '/order'}})"):
        begin(page, call)
        expect(page.get_by_role("dialog")).to_contain_text("Do not pay again")
        page.get_by_role("button", name="Close").click()
        if call == IN_PAGE:
            result = page.evaluate("result")
            assert (list(result), result["paymentIntent"]["status"]) == (["paymentIntent"], "processing")
    page.wait_for_url("**/order?*redirect_status=pending")
    begin(load(page, path=f"/order?{urlsplit(page.url).query}"), "stripe.retrievePaymentIntent(secret)", intent)
    expect(page.get_by_role("dialog")).to_contain_text("Do not pay again")
    page.unroute_all(behavior="ignoreErrors")
    assert (page.evaluate("result")["paymentIntent"]["status"], approvals(shop, intent)) == ("succeeded", [True])


def test_a_wrong_client_secret_is_a_load_error_that_a_buyer_can_read(page, load, shop):
    event = load(page).evaluate(_MOUNT, ["payment", {"clientSecret": shop.create().client_secret + "x"}, {}])
    assert (event["error"]["param"], "client_secret" in event["error"]["detail"]) == ("client_secret", True)
    expect(page.get_by_role("alert")).to_contain_text("tell the shop")
    assert_fit_for_a_buyer(page)


def test_what_is_not_supported_throws_its_name_and_can_be_looked_at(page, load, shop):
    intent = shop.create()
    mount(load(page), "card").fill()
    pay = f"stripe.confirmCardPayment({json.dumps(intent.client_secret)}, "
    for call, name in {
        "stripe.createToken(element)": "createToken",
        "stripe.confirmIdealPayment()": "confirmIdealPayment",
        "stripe.paymentRequest({})": "paymentRequest",
        "stripe.redirectToCheckout({})": "redirectToCheckout",
        "elements.create('cardNumber')": "cardNumber",
        "elements.create('constructor')": "constructor",
        "element.on('confirm', () => {})": "confirm event",
        "stripe.elements({mode: 'subscription'})": "subscription",
        "stripe.elements({on_behalf_of: 'acct_1'})": "onBehalfOf",
        "stripe.createPaymentMethod({type: 'ideal'})": "ideal",
        pay + "{payment_method: {card: {token: 'tok_visa'}}})": "token",
        pay + "{payment_method: {card: element}, setup_future_usage: 'off_session'})": "setup_future_usage",
        pay + "{payment_method: {card: element}, save_payment_method: true})": "save_payment_method",
        pay + "{payment_method: {card: element}, return_url: 'javascript:0'})": "return_url",
    }.items():
        thrown = page.evaluate(f"async () => {{ try {{ await {call}; }} catch (e) {{ return String(e); }} }}")
        assert re.match(f"IntegrationError: .*does not support .*{name}", thrown), call
    assert shop.journal(intent.id) == []
    looks = """async () => [
        (await Promise.resolve(stripe)) === stripe, JSON.stringify([stripe, elements, element]), `${stripe}`,
        "paymentRequest" in stripe, stripe.$$typeof, stripe.__v_isRef, elements.getElement("address"),
    ]"""
    assert page.evaluate(looks) == [True, "[{},{},{}]", "[object Object]", False, None, None, None]


@pytest.fixture(scope="module")
def react(tmp_path_factory):
    folder = shutil.copytree(Path(__file__).with_name("react"), tmp_path_factory.mktemp("compat") / "react")
    quietly = ("--prefer-offline", "--ignore-scripts", "--no-audit", "--no-fund", "--no-update-notifier")
    subprocess.run([system_program("npm", "nodejs npm"), "ci", *quietly], cwd=folder, check=True)
    return folder


@pytest.mark.parametrize("element", ["payment", "card"])
def test_stripes_published_loader_and_react_bindings_take_a_payment(page, react, shop, site, element):
    libraries = ("react/umd/react.development.js", "react-dom/umd/react-dom.development.js")
    libraries += ("@stripe/react-stripe-js/dist/react-stripe.umd.js",)
    sources = [f"{shop.cde}/v1/stripe-compat.js", *(f"/react/node_modules/{each}" for each in libraries)]
    intent, asked = shop.create(), []
    query = {"key": shop.merchant["publishable_key"], "secret": intent.client_secret, "element": element}
    html = "".join(f'<script src="{each}"></script>' for each in sources)
    site.pages[path := f"/?{urlencode(query)}"] = (
        f'{html}<main></main><script type="module" src="/react/checkout.js"></script>'
    )

    def from_disk(route):
        route.fulfill(path=react / route.request.url.partition("/react/")[2], content_type="text/javascript")

    page.route(f"{site.url}/react/**", from_disk)
    page.on("request", lambda request: asked.append(request.url))
    page.goto(site.url + path)
    (form := CardForm(page)).fill()
    page.get_by_role("button", name="Pay").click()
    expect(page.get_by_role("status")).to_have_text("succeeded")
    expect(form.number).to_be_disabled()
    assert approvals(shop, intent) == [True]
    assert [url for url in asked if not url.startswith((site.url, shop.cde, shop.api))] == []
