"""The shop of the integration guide, put together from its own examples, takes a buyer's money."""

import contextlib
import json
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
    with guide.serving("shop.py") as guide.output:
        wait_for(lambda: "Running on" in guide.output() or "Traceback" in guide.output())
        assert "Traceback" not in guide.output()
        yield guide
        for endpoint in guide.shop.v1.webhook_endpoints.list().data:
            guide.shop.v1.webhook_endpoints.delete(endpoint.id)


def pay(page, number):
    CardForm(page).fill(number)
    page.get_by_role("button", name="Pay").click()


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


def test_a_buyer_comes_back_from_3d_secure_to_a_paid_order(guide, page):
    guide.open_order(page)
    pay(page, "4000000000003220")
    page.get_by_role("button", name="Complete").click()
    expect(page.get_by_text("Paid. Thank you.")).to_be_visible()


def test_an_order_whose_outcome_is_unknown_offers_no_way_to_pay_again(guide, page):
    intent = guide.open_order(page)
    guide.shop.intents.confirm(intent.id, {"payment_method": "pm_card_resetApproved"})
    page.reload()
    expect(page.get_by_text("Do not pay again")).to_be_visible()
    assert page.get_by_role("button").count() == 0
    wait_for(lambda: guide.recorded(intent.id) == ("processing",))
    assert f"Ship {intent.order_reference}" not in guide.output()
