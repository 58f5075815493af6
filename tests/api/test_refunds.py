"""Refunds, whose sum stays within what was captured."""

import asyncpg
import pytest

from gateway.core.ids import shard_of
from tests.support import stored
from tests.support.shop import at_once, refused


def refund(shop, intent, **params):
    return shop.v1.refunds.create({"payment_intent": intent.id} | params)


def test_partial_refunds_add_up_to_the_whole_and_no_further(shop):
    intent = shop.pay(amount=10_000)
    first = refund(shop, intent, amount=3_000, reason="duplicate", metadata={"ticket": "12"})
    rest = shop.v1.refunds.create({"charge": intent.latest_charge})
    assert (first.status, first.reason, first.charge, rest.amount) == (
        "succeeded",
        "duplicate",
        intent.latest_charge,
        7_000,
    )
    charge = shop.v1.charges.retrieve(intent.latest_charge)
    assert (charge.refunded, charge.amount_refunded) == (True, 10_000)
    assert refused(refund, shop, intent, amount=1).code == "charge_already_refunded"
    assert [each.id for each in shop.v1.refunds.list({"charge": charge.id})] == [rest.id, first.id]
    assert shop.v1.refunds.update(first.id, {"metadata": {"by": "phone"}}).metadata.to_dict() == {
        "ticket": "12",
        "by": "phone",
    }


@pytest.mark.parametrize("amount", [-1, 0, 1_100, "", "1.5"])
def test_a_bad_amount_reaches_no_provider(shop, amount):
    intent = shop.pay()
    assert refused(refund, shop, intent, amount=amount).param == "amount"
    assert shop.journal(intent.id, "refund") == []


def test_a_declined_charge_cannot_be_refunded_in_place_of_the_paid_one(shop):
    error = refused(shop.pay, "pm_card_chargeDeclined", status=402)
    shop.intents.confirm(error.payment_intent.id, {"payment_method": "pm_card_visa"})
    assert refused(shop.v1.refunds.create, {"charge": error.charge}).code == "charge_not_refundable"


@pytest.mark.parametrize(("amount", "tries", "expected"), [(6_000, 2, 1), (300, 50, 33)])
def test_concurrent_refunds_take_exactly_what_there_is(shop, amount, tries, expected):
    intent = shop.pay(amount=10_000)
    form = {"payment_intent": intent.id, "amount": amount}
    answers = at_once(tries, lambda n: shop.post_until_admitted("/v1/refunds", form, idempotency_key=f"{intent.id}{n}"))
    assert sorted(answer.status_code for answer in answers) == [200] * expected + [400] * (tries - expected)
    assert len(shop.journal(intent.id, "refund")) == expected


def test_a_pending_refund_counts_against_the_sum_and_then_succeeds(shop):
    intent = shop.pay("pm_card_pendingRefund")
    pending = shop.refund_with_held_callbacks(intent)
    assert pending.status == "pending"
    assert refused(refund, shop, intent, amount=1).code == "charge_already_refunded"
    shop.release_refund_callbacks(pending, "succeeded")


def test_a_refund_reversal_frees_its_amount(shop):
    intent = shop.pay("pm_card_refundFail")
    first = shop.refund_with_held_callbacks(intent)
    assert first.status == "succeeded"
    assert shop.release_refund_callbacks(first, "failed").failure_reason == "declined"
    assert shop.v1.charges.retrieve(intent.latest_charge).amount_refunded == 0
    assert refund(shop, intent).amount == 1099


def test_a_refund_that_times_out_learns_the_providers_id_from_its_callback(shop):
    intent = shop.pay()
    shop.script(intent.id, "refund", decision="approve", reply="html_502", callbacks="held")
    shop.script(intent.id, "inquiry", reply="unavailable", times=100)
    pending = refund(shop, intent)
    assert pending.status == "pending"
    shop.control("/callbacks/release", payment_intent=intent.id)
    assert shop.v1.refunds.retrieve(pending.id).status == "succeeded"
    ours = stored.operations(shop.stack, intent.id)[pending.id]["provider_ref"]
    assert ours == shop.journal(intent.id, "refund")[0]["provider_ref"]


def test_the_database_itself_refuses_an_excess_refund_and_a_second_live_attempt(shop):
    intent = shop.pay()
    refund(shop, intent, amount=1_000)
    insert = """INSERT INTO operations
                (id, merchant, intent, attempt, kind, state, amount, captured, live_attempt)
                VALUES ('planted', 'm', $1, $2, $3, 'live', 100, 0, $4)"""
    with pytest.raises(asyncpg.CheckViolationError, match="refunds exceed"):
        shop.stack.sql(shard_of(intent.id), insert, intent.id, intent.latest_charge, "refund", None)
    with pytest.raises(asyncpg.UniqueViolationError, match="one_live_attempt"):
        shop.stack.sql(shard_of(intent.id), insert, intent.id, None, "authorize", True)
