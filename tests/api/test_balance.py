"""The balance and its transactions, through the unmodified SDK."""

import csv
import io

import pytest

from loadtests.harness.stack import get, wait_for
from tests.support.shop import Shop, refused


def listed(shop, **filters):
    return shop.v1.balance_transactions.list(filters).data


def amounts(funds):
    return {each.currency: each.amount for each in funds}


@pytest.fixture(scope="module")
def trader(stack):
    """Has, oldest first: 100.00 USD, a refund of 30.00, 5,000 ISK, and a disputed 10.99 USD."""
    shop = Shop(stack, fresh=True)
    assert shop.v1.balance.retrieve().to_dict() == {
        "object": "balance",
        "available": [],
        "pending": [],
        "livemode": False,
    }
    shop.paid = shop.pay(amount=10_000)
    shop.refund = shop.v1.refunds.create({"payment_intent": shop.paid.id, "amount": 3_000})
    shop.pay(amount=500_000, currency="isk")
    shop.pay("pm_card_createDispute")
    shop.pay(capture_method="manual")
    wait_for(lambda: len(listed(shop)) == 5)
    return shop


def test_the_balance_is_the_sum_of_its_transactions_in_stripes_units(trader):
    balance = trader.v1.balance.retrieve()
    assert amounts(balance.pending) == {"usd": 9_764 + 1_073, "isk": 488_200}
    assert amounts(balance.available) == {"usd": -3_000 - 1_099, "isk": 0}
    assert [(each.type, each.status, each.amount, each.fee, each.net) for each in listed(trader)] == [
        ("adjustment", "available", -1_099, 0, -1_099),
        ("charge", "pending", 1_099, 26, 1_073),
        ("charge", "pending", 500_000, 11_800, 488_200),
        ("refund", "available", -3_000, 0, -3_000),
        ("charge", "pending", 10_000, 236, 9_764),
    ]
    oldest = listed(trader)[-1]
    assert [(each.type, each.amount) for each in oldest.fee_details] == [("stripe_fee", 200), ("tax", 36)]
    assert oldest.available_on - oldest.created == 2 * 86_400


def test_lines_in_ariary_sum_to_the_balance(stack):
    shop = Shop(stack, fresh=True)
    for _ in range(3):
        shop.pay(amount=1_234, currency="mga")
    wait_for(lambda: len(listed(shop)) == 3)
    assert [(each.fee, each.net) for each in listed(shop)] == [(25 + 5, 1_204)] * 3
    assert amounts(shop.v1.balance.retrieve().pending) == {"mga": 3 * 1_204}


def test_charges_refunds_and_disputes_name_their_transactions(trader):
    by_source = {each.source: each.to_dict() for each in listed(trader)}
    held, *captured = trader.v1.charges.list({"expand": ["data.balance_transaction"]}).data
    assert held.balance_transaction is None
    assert [each.balance_transaction.to_dict() for each in captured] == [by_source[each.id] for each in captured]
    retrieved = trader.v1.balance_transactions.retrieve(trader.refund.balance_transaction)
    assert retrieved.to_dict() == by_source[trader.refund.id]
    [dispute] = trader.v1.disputes.list().data
    assert [each.to_dict() for each in dispute.balance_transactions] == [by_source[dispute.id]]


def test_a_transaction_is_there_from_the_moment_that_its_id_is_and_does_not_change_when_it_is_posted(shop):
    held = shop.pay(capture_method="manual")
    expand = ["latest_charge.balance_transaction"]
    charge = shop.intents.capture(held.id, {"amount_to_capture": 1_000, "expand": expand}).latest_charge
    at_once = shop.v1.balance_transactions.retrieve(charge.balance_transaction.id)
    [posted] = wait_for(lambda: listed(shop, source=charge.id))
    assert charge.balance_transaction.to_dict() == at_once.to_dict() == posted.to_dict()
    assert posted.amount == 1_000


def test_a_list_is_filtered_and_paged_in_both_directions(trader):
    everything = listed(trader)
    ids = [each.id for each in everything]

    def found(**filters):
        return [each.id for each in listed(trader, **filters)]

    assert [each.id for each in trader.v1.balance_transactions.list({"limit": 2}).auto_paging_iter()] == ids
    assert found(ending_before=ids[3], limit=2) == ids[1:3]
    assert found(type="charge", currency="USD") == [ids[1], ids[4]]
    assert found(type="charge", starting_after=ids[3]) == [ids[4]]
    assert found(source=trader.paid.latest_charge) == [ids[4]]
    assert found(type="topup") == found(currency="eur") == found(source="ch_none") == []
    assert found(created={"gte": everything[-1].created, "lte": everything[0].created}) == ids
    assert found(created={"gt": everything[0].created}) == found(created={"lt": everything[-1].created}) == []
    for param, filters in (
        ("payout", {"payout": "po_none"}),
        ("source", {"payout": "po_1", "source": "ch_1"}),
        ("starting_after", {"starting_after": "txn_\0"}),
        ("currency", {"currency": "dollars"}),
    ):
        assert refused(trader.v1.balance_transactions.list, filters).param == param


def test_a_source_expands_to_whatever_it_is(trader):
    sources = [each.source for each in listed(trader, expand=["data.source.payment_intent", "data.source.refunds"])]
    assert [each.object for each in sources] == ["dispute", "charge", "charge", "refund", "charge"]
    assert sources[3].payment_intent.id == trader.paid.id
    assert [each.id for each in sources[4].refunds.data] == [trader.refund.id]


def test_another_merchant_sees_none_of_it(trader, shop):
    line = listed(trader)[-1]
    refused(shop.v1.balance_transactions.retrieve, line.id, status=404)
    refused(shop.v1.balance_transactions.list, {"starting_after": line.id})
    assert listed(shop, source=line.source) == []


def test_a_key_needs_the_scope_of_what_it_reads_or_expands(trader, stack):
    issued = stack.cli_json("merchants", "keys", "issue", trader.merchant["id"], "--scope", "balance_transactions:read")

    def status(path):
        return trader.request("GET", path, key=issued["key"]).status_code

    wait_for(lambda: status("/v1/balance_transactions") == 200)
    assert status("/v1/balance") == status("/v1/balance_transactions?expand[]=data.source") == 403


def test_an_operator_exports_the_same_statement(trader, stack):
    text = stack.cli("books", "statement", trader.merchant["id"], "--currency", "USD").stdout
    rows = list(csv.DictReader(io.StringIO(text)))
    assert [row["id"] for row in rows] == [each.id for each in listed(trader, currency="usd")][::-1]
    assert rows[-1]["balance"] == "67.38"


def test_the_scheduler_has_compared_the_projections_and_reports_it(stack):
    assert wait_for(lambda: stack.sql("books", "SELECT differences FROM projection_comparisons"))[0][0] == 0
    assert "tillgate_projection_differences 0.0" in get(stack.info["ops"]["scheduler"] + "/metrics")
