"""The published dj-stripe, which answers each event by fetching its object and all that it refers to."""

import pytest
from playwright.sync_api import expect

from loadtests.harness.stack import wait_for
from tests.shops.running import Site
from tests.support.browser import CardForm
from tests.support.card_exports import as_bytes, csv_lines, customers
from tests.webhooks.merchant_view import listed
from tests.webhooks.receiver import Receiver


@pytest.fixture(scope="module")
def site(stack, tmp_path_factory):
    with Site(stack, tmp_path_factory.mktemp("dj-stripe")) as site:
        site.start_django("dj_stripe_shop", "dj-stripe")
        site.endpoint_id = site.call("add_endpoint")
        yield site


def pay(buyer):
    CardForm(buyer).fill()
    buyer.locator("button[type=submit]").click()


def row(site, model, **columns):
    """The one row of dj-stripe's table that has these values."""
    (found,) = [each for each in site.call("rows", model).values() if columns.items() <= each.items()]
    return found


def customer_with_card(site, username, method="pm_card_visa"):
    site.call("add_user", username)
    site.call("manage", "djstripe_sync_customers")
    customer = site.call("customer_of", username)
    return customer, site.call("add_card", customer, method)


def test_a_price_is_bought_at_checkout_and_refunded_and_webhooks_fill_the_tables(site, buyer):
    price, label = site.call("add_price", "Teapot", "12.50")
    assert label == "$12.50 USD (one time) for Teapot"
    site.call("add_user", "first")
    buyer.goto(f"{site.url}/buy/first/{price}")
    pay(buyer)
    expect(buyer.get_by_text("Thank you: paid")).to_be_visible()

    customer = site.call("customer_of", "first")
    session = row(site, "Session", customer_id=customer)
    intent = site.shop.intents.retrieve(session["payment_intent_id"])
    site.hears("checkout.session.completed", session["id"])
    site.hears("charge.succeeded", intent.latest_charge)
    (item,) = row(site, "Session", id=session["id"])["line_items"]["data"]
    assert (item["price"]["id"], item["quantity"], item["amount_total"]) == (price, 2, 2500)
    charge = row(site, "Charge", payment_intent_id=intent.id, customer_id=customer, status="succeeded", amount="25.00")
    assert row(site, "BalanceTransaction", id=charge["balance_transaction_id"])["amount"] == 2500
    assert row(site, "PaymentMethod", id=charge["payment_method_id"])["card"]["last4"] == "4242"

    part = site.call("refund", charge["id"], "5.00")
    site.hears("charge.refunded", charge["id"])
    assert row(site, "Charge", id=charge["id"])["amount_refunded"] == 500
    rest = site.call("refund", charge["id"], None)
    wait_for(lambda: row(site, "Charge", id=charge["id"])["refunded"])
    assert [row(site, "Refund", id=each, charge_id=charge["id"])["amount"] for each in (part, rest)] == [500, 2000]
    assert [each["amount"] for each in site.shop.journal(intent.id, "refund")] == [500, 2000]


def test_a_card_saved_at_checkout_is_the_customers(site, buyer):
    site.call("add_user", "second")
    buyer.goto(f"{site.url}/save-card/second")
    pay(buyer)
    expect(buyer.get_by_text("Thank you: no_payment_required")).to_be_visible()
    customer = site.call("customer_of", "second")
    setup = row(site, "SetupIntent", customer_id=customer)
    site.hears("setup_intent.succeeded", setup["id"])
    site.hears("payment_method.attached", setup["payment_method_id"])
    assert row(site, "PaymentMethod", customer_id=customer)["id"] == setup["payment_method_id"]


def test_a_default_card_is_held_captured_and_detached_and_its_customer_purged(site):
    customer, card = customer_with_card(site, "third")
    intent = site.call("charge_default_card", customer, 900, {"capture_method": "manual", "off_session": True})
    charge = site.shop.intents.retrieve(intent).latest_charge
    site.hears("charge.succeeded", charge)
    assert not row(site, "Charge", id=charge)["captured"]
    site.shop.intents.capture(intent)
    site.hears("payment_intent.succeeded", intent)
    assert row(site, "Charge", id=charge)["captured"]
    assert row(site, "PaymentIntent", id=intent)["amount_received"] == 900

    site.call("invoke", "PaymentMethod", card, "detach")
    site.hears("payment_method.detached", card)
    assert row(site, "PaymentMethod", id=card)["customer_id"] is None
    assert row(site, "Customer", id=customer)["default_payment_method_id"] is None
    site.call("invoke", "Customer", customer, "purge")
    site.hears("customer.deleted", customer)
    assert row(site, "Customer", id=customer)["date_purged"]


def test_a_dispute_comes_with_its_balance_transaction(site):
    customer, _ = customer_with_card(site, "fourth", "pm_card_createDispute")
    intent = site.call("charge_default_card", customer, 700, {})
    (dispute,) = wait_for(lambda: site.shop.v1.disputes.list({"payment_intent": intent}).data)
    site.hears("charge.dispute.created", dispute.id)
    assert row(site, "Dispute", payment_intent_id=intent, charge_id=dispute.charge)["status"] == "needs_response"
    assert row(site, "BalanceTransaction", source=dispute.id)["amount"] == -700


def test_its_commands_sync_every_model_and_process_every_event(site):
    customer, card = customer_with_card(site, "fifth")
    site.call("add_price", "Saucer", "3.00")
    intent = site.call("charge_default_card", customer, 500, {})
    refund = site.shop.v1.refunds.create({"payment_intent": intent})
    site.hears("charge.refunded", refund.charge)
    v1 = site.shop.v1
    lists = {"Charge": v1.charges, "Refund": v1.refunds, "Dispute": v1.disputes, "PaymentIntent": v1.payment_intents}
    lists |= {"SetupIntent": v1.setup_intents, "Session": v1.checkout.sessions, "Price": v1.prices}
    lists |= {"Product": v1.products}
    site.call("forget", "PaymentMethod", *lists)

    site.call("manage", "djstripe_sync_models", "--fail-on-error")
    for model, service in lists.items():
        assert set(site.call("rows", model)) == {each.id for each in service.list().auto_paging_iter()}, model
    assert row(site, "PaymentMethod", id=card)["customer_id"] == customer

    site.call("forget", "Event")
    events = {event["id"] for event in listed(site.shop)}
    assert "no results" not in site.call("manage", "djstripe_process_events")
    assert set(site.call("rows", "Event")) >= events


def test_events_that_it_failed_to_take_are_processed_by_its_command(site):
    with Receiver(500) as broken:
        site.shop.v1.webhook_endpoints.update(site.endpoint_id, {"disabled": True})
        endpoint = broken.listen(site.shop, "customer.created")
        customer = site.shop.v1.customers.create().id
        broken.wait(1)
        assert customer not in site.call("rows", "Customer")
        site.call("manage", "djstripe_process_events", "--failed")
        assert customer in site.call("rows", "Customer")
        site.shop.v1.webhook_endpoints.delete(endpoint.id)
        site.shop.v1.webhook_endpoints.update(site.endpoint_id, {"disabled": False})


def test_the_manuals_script_moves_users_from_stripes_customers_to_the_imported_ones(site, tmp_path):
    imported, left_behind = customers(2)
    site.call("add_stripes_customer", "imported", imported["id"])
    site.call("add_stripes_customer", "left", left_behind["id"])
    (tmp_path / "export.csv").write_bytes(as_bytes(csv_lines, [imported]))
    where = ("--merchant", site.shop.merchant["id"], "--map", tmp_path / "map.csv")
    site.shop.stack.cli("cards", "import", tmp_path / "export.csv", *where)
    for _ in range(2):
        site.call("run_script", "relink_customers.py")

    customer = site.call("customer_of", "imported")
    assert customer == site.shop.v1.customers.retrieve(imported["id"]).id != imported["id"]
    intent = site.call("charge_default_card", customer, 600, {"off_session": True})
    assert row(site, "PaymentIntent", id=intent)["status"] == "succeeded"
    assert site.call("customer_of", "left") in {each.id for each in site.shop.v1.customers.list().data}
