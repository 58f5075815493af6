"""Every field that Stripe's own examples have is there, since the Python SDK raises on a missing one."""

import json

import pytest

from loadtests.harness.stack import wait_for
from tests.support.samples import sample_path


def a_dispute(shop):
    paid = shop.pay("pm_card_createDispute")
    return wait_for(lambda: shop.v1.disputes.list({"payment_intent": paid.id}).data)[0]


MAKERS = {
    "account": lambda shop: shop.v1.accounts.retrieve_current(),
    "setup_attempt": lambda shop: (
        shop.v1.setup_intents.create(
            {"payment_method": "pm_card_visa", "confirm": True, "expand": ["latest_attempt"]}
        ).latest_attempt
    ),
    "payment_intent": lambda shop: shop.pay(),
    "setup_intent": lambda shop: shop.v1.setup_intents.create(),
    "charge": lambda shop: shop.v1.charges.retrieve(shop.pay().latest_charge),
    "refund": lambda shop: shop.v1.refunds.create({"payment_intent": shop.pay().id}),
    "customer": lambda shop: shop.v1.customers.create({"address": {"city": "Pune"}}),
    "payment_method": lambda shop: shop.v1.payment_methods.retrieve(shop.card()),
    "dispute": a_dispute,
    "balance_transaction": lambda shop: (
        shop.pay(expand=["latest_charge.balance_transaction"]).latest_charge.balance_transaction
    ),
}
NESTED = ("billing_details", "address", "card", "outcome", "evidence", "evidence_details", "invoice_settings")


@pytest.mark.parametrize("kind", MAKERS)
def test_an_object_has_every_field_of_stripes_example(shop, kind):
    example = json.loads(sample_path("stripe/fixtures3.json").read_text())["resources"][kind]
    ours = MAKERS[kind](shop).to_dict()
    assert ours["object"] == kind
    assert example.keys() - ours.keys() == set()
    for name in example.keys() & NESTED:
        assert example[name].keys() - ours[name].keys() == set(), name
