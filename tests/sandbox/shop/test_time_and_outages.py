"""The buyer's pages as days go by, and while the api is down."""

import contextlib
import signal

import pytest
import requests
from playwright.sync_api import expect

from loadtests.harness.stack import Stack, wait_for
from tests.support.browser import assert_fit_for_a_buyer
from tests.support.shop import Shop


@pytest.fixture(scope="module")
def own():
    with Stack() as running:
        yield Shop(running)


def new_order(shop):
    url = requests.get(shop.stack.info["shop"], timeout=30).url
    return url, shop.intents.list({"order_reference": url.rpartition("/")[2]}).data[0]


@pytest.fixture(scope="module", autouse=True)
def old_orders(own):
    """Made first, so that their keys are purged while another test runs."""
    (paid_url, paid), (unknown_url, unknown) = new_order(own), new_order(own)
    own.intents.confirm(paid.id, {"payment_method": "pm_card_visa"}, {"idempotency_key": "pay"})
    own.leave_processing(unknown)
    own.stack.advance("49h")
    return paid, (paid_url, unknown_url)


def answered_challenge(shop, **params):
    """The intent and its return address. Tillgate has not heard that the buyer passed."""
    intent = shop.create()
    shop.script(intent.id, "authorize", callbacks="held")
    shop.script(intent.id, "inquiry", reply="unavailable", times=10_000)
    intent = shop.intents.confirm(intent.id, {"payment_method": "pm_card_authenticationRequired"} | params)
    return intent, shop.press(intent).headers["Location"]


@contextlib.contextmanager
def nothing_restarted(stack):
    stack.process.send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        stack.process.send_signal(signal.SIGCONT)
    stack.wait_ready()


def test_every_waiting_page_outlasts_an_outage_and_reaches_its_result(own, page):
    def tab(url, status=200):
        opened = page.context.new_page()
        assert opened.goto(url).status == status
        return opened

    order_url, order = new_order(own)
    own.leave_processing(order)
    challenged, return_url = answered_challenge(own)
    own.script(challenged.id, "resume", reply="unavailable", times=10_000)
    _, late_return_url = answered_challenge(own, return_url=f"{own.sandbox}/upi")
    upi = own.pay_by_upi()
    upi_url = upi.next_action.upi_handle_redirect_or_display_qr_code.hosted_instructions_url
    shop_tabs, api_tabs = [tab(order_url)], [tab(return_url), tab(upi_url)]

    with nothing_restarted(own.stack):
        own.stack.kill("postgres", signal.SIGQUIT)
        wait_for(lambda: requests.get(upi_url, timeout=30).status_code == 503)
        late_return = tab(f"{late_return_url}?redirectResult=a%2Bb", 503)
        api_tabs += [tab(upi_url, 503), late_return]
        own.stack.kill("api")
        shop_tabs.append(tab(order_url, 503))
        for each in shop_tabs:
            each.wait_for_event("response", lambda response: response.status == 503)
        failed = [each.wait_for_event("requestfailed") for each in api_tabs]
        assert failed[-1].post_data == "redirectResult=a%2Bb"
        for each in shop_tabs + api_tabs:
            expect(each.get_by_text("Do not pay again")).to_be_visible()
            assert_fit_for_a_buyer(each)

    own.release_callbacks(order)
    own.release_callbacks(challenged)
    own.answer_upi(upi)
    for each in shop_tabs:
        expect(each.get_by_role("heading")).to_contain_text("Your order is paid")
    for each in api_tabs[:-1]:
        expect(each.get_by_role("heading")).to_have_text("Done")
    late_return.wait_for_url("**/upi?*redirect_status=*")


def test_an_order_is_not_offered_again_once_its_idempotency_keys_are_forgotten(own, old_orders):
    paid, urls = old_orders
    wait_for(lambda: not own.stack.sql(0, "SELECT FROM idempotency_keys WHERE object_id = $1", paid.id))
    own.create(order_reference=paid.order_reference)  # as an earlier shop made on such a visit
    pages = [requests.get(url, timeout=30).text for url in urls]
    assert "Your order is paid" in pages[0] and "Do not pay again" in pages[1]
    assert not any("<form" in each for each in pages)
