"""What a merchant does through the api, as the books then show it."""

from loadtests.harness.stack import get, wait_for
from tests.support import stored
from tests.support.shop import Shop

_BALANCES = """
SELECT account, sum(entry.amount) FROM transactions JOIN entries AS entry USING (number)
WHERE subject = $1 GROUP BY 1 HAVING sum(entry.amount) <> 0
"""


def posted(shop, intent, count):
    """The payment's net effect on each account, once it has this many transactions."""
    sql = "SELECT count(*) FROM transactions WHERE subject = $1"
    wait_for(lambda: shop.stack.sql("books", sql, intent.id)[0][0] == count, 40)
    return dict(map(tuple, shop.stack.sql("books", _BALANCES, intent.id)))


def captured(amount, fee, tax):
    credits = {"merchant_pending": fee + tax - amount, "deferred_fees": -fee, "tax_withheld": -tax}
    return {"provider_receivable": amount} | credits


def test_a_refund_returns_the_fee_only_if_the_terms_say_so_and_a_failed_one_is_reversed(stack):
    shop = Shop(stack, fresh=True)
    merchant, kept = shop.merchant["id"], shop.pay(amount=10_000)
    shop.v1.refunds.create({"payment_intent": kept.id})
    assert posted(shop, kept, 2) == {
        "merchant_pending": -9_764,
        "merchant_available": 10_000,
        "deferred_fees": -200,
        "tax_withheld": -36,
    }
    accounts = {each["name"]: each["balance"] for each in stack.cli_json("books", "trial-balance")["accounts"]}
    assert (accounts[f"merchant_receivable:{merchant}"], f"merchant_available:{merchant}" in accounts) == (
        10_000,
        False,
    )

    stack.cli("merchants", "set", merchant, "--refund-returns-fee")
    returned = wait_for(lambda: stored.attempt(stack, new := shop.pay())["terms"][3] and new)
    reversed_later = shop.pay("pm_card_refundFail")
    shop.release_refund_callbacks(shop.refund_with_held_callbacks(reversed_later, amount=700), "failed")
    shop.v1.refunds.create({"payment_intent": returned.id, "amount": 333})
    shop.script(returned.id, "refund", decision="decline")
    shop.post("/v1/refunds", {"payment_intent": returned.id, "amount": 500})
    for amount in (333, 433):
        shop.v1.refunds.create({"payment_intent": returned.id, "amount": amount})
    assert posted(shop, returned, 6) == {"merchant_pending": -1_073, "merchant_available": 1_073}
    assert posted(shop, reversed_later, 3) == captured(1_099, 22, 4)


def test_only_what_was_captured_is_posted_and_a_dispute_is_reserved_until_it_ends(shop):
    setup = shop.v1.setup_intents.create({"payment_method": "pm_card_visa", "confirm": True})
    held, part = shop.pay(capture_method="manual"), shop.pay(capture_method="manual")
    shop.intents.capture(part.id, {"amount_to_capture": 500})
    assert posted(shop, part, 1) == captured(500, 10, 2)
    assert posted(shop, setup, 0) == posted(shop, held, 0) == {}
    won, lost, paid = shop.pay(), shop.pay(), captured(1_099, 22, 4)
    shop.control("/disputes", payment_intent=won.id, status="open", amount=600)
    assert posted(shop, won, 2) == paid | {"merchant_available": 600, "dispute_reserve": -600}
    shop.control("/disputes", payment_intent=won.id, status="won")
    shop.control("/disputes", payment_intent=lost.id, status="lost", amount=600)
    assert posted(shop, won, 3) == paid
    assert posted(shop, lost, 3) == paid | {"merchant_available": 600, "provider_receivable": 499}
    explained = shop.stack.cli_json("explain", lost.id)["ledger"]
    kinds = [each["fact"]["kind"] for each in explained["transactions"]]
    assert (kinds, explained["unposted"]) == (["payment_captured", "dispute_opened", "dispute_lost"], [])
    assert len({line["holder"] for each in explained["transactions"] for line in each["lines"]}) == 3


def test_the_poster_reports_its_lag(shop):
    posted(shop, shop.pay(), 1)
    url = shop.stack.info["ops"]["poster"] + "/metrics"
    wait_for(lambda: "tillgate_posting_lag_seconds_count 0.0" not in get(url))
    for line in ("tillgate_posting_lag_seconds_count", "tillgate_oldest_unposted_age_seconds ", "parked_records 0.0"):
        assert line in get(url)


def test_the_commands_for_periods_and_parked_records_say_what_stops_them(stack):
    assert stack.cli_json("books", "periods", "close", "2001-01-01") == {"closed_through": "2001-01-01"}
    assert stack.cli_json("books", "periods", "archive", "2001-01-01") == {"archived": []}
    assert stack.cli_json("books", "periods", "list")["periods"][-1]["state"] == "open"
    assert stack.cli_json("books", "parked", "list") == {"parked": []}
    done = stack.cli("books", "parked", "retry", "pi_1", check=False)
    assert (done.returncode, "No record of pi_1 is parked" in done.stderr) == (1, True)
