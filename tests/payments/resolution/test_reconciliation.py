"""The matcher's transitions close what is pending through the lifecycle, and reopen nothing."""

from gateway.core.ids import shard_of


def line(intent, **changes):
    return {
        "provider": "card_a",
        "reference": intent.latest_charge,
        "paid": True,
        "amount": 1099,
        "currency": "usd",
    } | changes


def sources(shop, intent):
    sql = "SELECT record->>'source' FROM log WHERE object_id = $1 ORDER BY seq"
    return [row[0] for row in shop.stack.sql(shard_of(intent.id), sql, intent.id)]


def test_a_line_closes_an_unknown_and_a_second_run_changes_nothing(shop):
    paid, unpaid = shop.pay("pm_card_resetApproved"), shop.scripted(decision="ignore", reply="reset")
    lines = [line(paid), line(unpaid, paid=False)]
    assert [shop.reconcile(lines), shop.reconcile(lines)] == [["applied"] * 2, ["already_so"] * 2]
    assert [shop.intents.retrieve(each.id).status for each in (paid, unpaid)] == ["succeeded", "canceled"]
    assert sources(shop, paid) == ["request", "response", "reconciliation"]


def test_a_line_cannot_reopen_an_end_or_approve_other_money(shop):
    paid, unknown = shop.pay(), shop.pay("pm_card_resetApproved")
    refund = shop.v1.refunds.create({"payment_intent": paid.id})
    lines = [line(paid, paid=False), line(paid, reference=refund.id, paid=False), line(unknown, amount=1)]
    lines += [line(unknown, provider="card_b"), line(unknown, reference="ch_nobody")]
    assert shop.reconcile(lines) == ["contradicted"] * 3 + ["unmatched"] * 2
    assert "reconciliation" not in sources(shop, paid) + sources(shop, unknown)
