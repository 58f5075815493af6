"""The shop of the integration guide, put together from its own examples, takes a buyer's money."""

import contextlib
import json
import re
import socket
import sqlite3
import sys
import time

import pytest
import requests
import stripe
from playwright.sync_api import expect

from loadtests.harness.stack import wait_for
from tests.support.browser import CardForm
from tests.support.examples import Reader, files
from tests.support.shop import Shop


class Guide(Reader):
    def __init__(self, shop, directory):
        super().__init__(shop, directory)
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.env["PORT"] = str(free.getsockname()[1])
        self.url = f"http://127.0.0.1:{self.env['PORT']}"
        self.write(files("docs/merchants/take-a-payment.md"))

    def recorded(self, intent_id):
        with contextlib.closing(sqlite3.connect(self.directory / "shop.db")) as db:
            return db.execute("SELECT status FROM payments WHERE id = ?", [intent_id]).fetchone()

    def deliver(self, event, secret=None):
        body, now = json.dumps(event), int(time.time())
        secret = secret or (self.directory / "webhook-secret").read_text()
        signature = stripe.WebhookSignature._compute_signature(f"{now}.{body}", secret)
        headers = {"Stripe-Signature": f"t={now},v1={signature}"}
        return requests.post(f"{self.url}/webhook", body, headers=headers, timeout=30).status_code

    def open_order(self, page):
        page.goto(self.url)
        return self.shop.intents.list({"order_reference": page.url.rpartition("/")[2]}).data[0]


@pytest.fixture(scope="module")
def guide(stack, tmp_path_factory):
    guide = Guide(Shop(stack, fresh=True), tmp_path_factory.mktemp("guide"))
    guide.run(sys.executable, "register.py")
    with guide.serving("save.py") as guide.output:
        wait_for(lambda: "Running on" in guide.output() or "Traceback" in guide.output())
        assert "Traceback" not in guide.output()
        yield guide
        for endpoint in guide.shop.v1.webhook_endpoints.list().data:
            guide.shop.v1.webhook_endpoints.delete(endpoint.id)


def pay(page, number, button="Pay"):
    CardForm(page).fill(number)
    page.get_by_role("button", name=button).click()


def test_an_order_is_declined_then_paid_shipped_once_and_refunded(guide, page):
    intent = guide.open_order(page)
    pay(page, "4000000000009995")
    expect(page.locator("#error")).to_have_text("Your card has insufficient funds.")
    pay(page, "4242424242424242")
    expect(page.get_by_text("Paid. Thank you.")).to_be_visible()
    wait_for(lambda: guide.recorded(intent.id) == ("succeeded",))

    events = [
        e for e in guide.shop.request("GET", "/v1/events?limit=100").json()["data"] if e["object_id"] == intent.id
    ]
    newest, oldest = events[0], events[-1]
    assert guide.deliver(newest) == 204
    assert guide.deliver(oldest | {"id": "evt_late"}) == 204
    assert guide.deliver(oldest | {"id": "evt_forged", "seq": 99}, secret="whsec_other") == 400
    assert guide.recorded(intent.id) == ("succeeded",)
    assert guide.output().count(f"Ship {intent.order_reference}") == 1

    for _ in range(2):
        assert guide.run(sys.executable, "refund.py", intent.order_reference) == "succeeded\n"
    assert len(guide.shop.journal(intent.id, "refund")) == 1
    assert requests.get(page.url, timeout=30).text == "Refunded."


def test_a_buyer_comes_back_from_3d_secure_to_the_reason_or_to_a_paid_order(guide, page):
    guide.open_order(page)
    pay(page, "4000000000003220")
    page.get_by_role("button", name="Fail").click()
    expect(page.locator("#error")).to_have_text("Your bank could not confirm that it was you.")
    pay(page, "4000000000003220")
    page.get_by_role("button", name="Complete").click()
    expect(page.get_by_text("Paid. Thank you.")).to_be_visible()


def test_an_order_whose_outcome_is_unknown_offers_no_way_to_pay_again(guide, page):
    intent = guide.open_order(page)
    guide.shop.leave_processing(intent)
    page.reload()
    expect(page.get_by_text("Do not pay again")).to_be_visible()
    assert page.get_by_role("button").count() == 0
    wait_for(lambda: guide.recorded(intent.id) == ("processing",))
    assert f"Ship {intent.order_reference}" not in guide.output()
    guide.shop.release_callbacks(intent)
    expect(page.get_by_text("Paid. Thank you.")).to_be_visible()


def test_ten_declines_a_wrong_link_and_a_missing_script_each_leave_a_way_on(guide, page):
    intent = guide.open_order(page)
    guide.shop.use_up_declines(intent)
    pay(page, "4242424242424242")
    expect(page.locator("#error")).to_contain_text("too many tries")
    page.route("**/tillgate.js", lambda route: route.abort())
    page.get_by_role("link", name="Start again").click()
    expect(page.locator("#error")).to_contain_text("reload the page")
    expect(page.get_by_role("button")).to_be_disabled()
    for path in ("/orders/none", "/cards/none", "/order"):
        answer = requests.get(guide.url + path, timeout=30)
        assert (answer.status_code, "Start a new order" in answer.text) == (404, True)


def save_card(guide, page, number):
    page.goto(f"{guide.url}/cards")
    pay(page, number, "Save card")
    return re.findall(r"Customer (\w+)", guide.output())[-1]


def test_a_saved_card_is_charged_later_and_once(guide, page):
    customer = save_card(guide, page, "4242424242424242")
    expect(page.get_by_text("Your card is saved.")).to_be_visible()
    assert [guide.run(sys.executable, "charge.py", customer, "may") for _ in range(2)] == ["succeeded\n"] * 2
    [intent] = guide.shop.intents.list({"customer": customer}).data
    assert [entry["amount"] for entry in guide.shop.journal(intent.id)] == [1099]


def test_a_saved_card_whose_bank_wants_the_buyer_is_paid_at_the_link(guide, page):
    customer = save_card(guide, page, "4000002760003184")
    page.get_by_role("button", name="Complete").click()
    expect(page.get_by_text("Your card is saved.")).to_be_visible()
    printed = guide.run(sys.executable, "charge.py", customer, "june").split()
    assert printed[0] == "authentication_required:"
    page.goto(printed[-1])
    expect(page.locator("#error")).to_have_text("Your bank needs you to approve this payment.")
    pay(page, "4000002760003184")
    page.get_by_role("button", name="Complete").click()
    expect(page.get_by_text("Paid. Thank you.")).to_be_visible()
