"""Merchants, their terms and their keys, from the command line to the api's answer."""

import pytest

from loadtests.harness.stack import wait_for
from tests.support import stored
from tests.support.shop import Shop, at_once, refused


@pytest.fixture(scope="module")
def own(stack):
    return Shop(stack, fresh=True)


def issue(shop, *options):
    return shop.stack.cli_json("merchants", "keys", "issue", shop.merchant["id"], *options)


def statuses(shop, key):
    """Over enough new connections to reach every worker."""
    return {shop.request("GET", "/v1/charges", key=key).status_code for _ in range(20)}


def test_a_new_merchant_can_be_paid_at_once_and_goes_to_the_emptiest_shard(stack):
    made = stack.cli_json("merchants", "create", "Corner Books")
    assert made.keys() == {"id", "secret_key", "publishable_key"}
    params = {"amount": 5, "currency": "usd", "payment_method": "pm_card_visa", "confirm": True}
    assert stack.client(made["secret_key"]).v1.payment_intents.create(params).status == "succeeded"
    counts = [row[0] for row in stack.sql("control", "SELECT count(*) FROM merchants GROUP BY shard")]
    assert (len(counts), max(counts) - min(counts) <= 1) == (2, True)


def test_a_new_key_works_at_once_and_only_its_hash_is_stored(own):
    key = issue(own)["key"]
    assert statuses(own, key) == {200}
    kept = str(own.stack.sql("control", "SELECT c::text FROM credentials c"))
    assert key[8:-4] not in kept
    assert own.merchant["publishable_key"][8:-4] not in kept


def test_a_revoked_key_stops_on_every_worker(own):
    key = issue(own)["key"]
    assert statuses(own, key) == {200}
    own.stack.cli("merchants", "keys", "revoke", key)
    wait_for(lambda: statuses(own, key) == {401})
    assert statuses(own, own.merchant["secret_key"]) == {200}


def test_rotation_keeps_the_scopes_and_lets_the_old_key_run_for_the_overlap(own):
    first = issue(own, "--scope", "charges:read")
    second = own.stack.cli_json("merchants", "keys", "rotate", first["id"], "--overlap", "1h")
    third = own.stack.cli_json("merchants", "keys", "rotate", second["id"], "--overlap", "0s")
    wait_for(lambda: statuses(own, second["key"]) == {401})
    assert statuses(own, first["key"]) == statuses(own, third["key"]) == {200}
    assert own.post("/v1/customers", key=third["key"]).status_code == 403
    listed = {
        key["id"]: key["status"] for key in own.stack.cli_json("merchants", "keys", "list", own.merchant["id"])["keys"]
    }
    assert [listed[key["id"]] for key in (first, second, third)] == ["active", "expired", "active"]


def test_a_scoped_key_cannot_reach_further_by_expanding_or_through_an_error(own):
    paid, unpaid = own.pay(), own.create()
    refunds_only = own.stack.client(issue(own, "--scope", "Refunds:Write")["key"]).v1
    assert refunds_only.refunds.create({"payment_intent": paid.id, "amount": 1}).status == "succeeded"
    assert len(refunds_only.refunds.list({"payment_intent": paid.id}).data) == 1
    assert refused(refunds_only.payment_intents.retrieve, paid.id, status=403)
    assert refused(refunds_only.refunds.create, {"payment_intent": paid.id, "expand": ["payment_intent"]}, status=403)
    assert refused(refunds_only.refunds.create, {"payment_intent": unpaid.id}).payment_intent is None
    assert len(own.journal(paid.id, "refund")) == 1


def test_an_attempt_keeps_the_terms_that_held_when_it_was_made(own):
    def terms(intent):
        return stored.attempt(own.stack, intent)["terms"]

    before = own.pay()
    options = ("--fee-bps", 290, "--fixed-fee", "USD=30", "--tax-bps", 0, "--refund-returns-fee", "--risk-tier", "high")
    own.stack.cli("merchants", "set", own.merchant["id"], *options)
    wait_for(lambda: terms(own.pay()) == [290, 30, 0, True, 14])
    assert terms(before) == [200, 0, 1800, False, 2]
    assert own.stack.cli_json("merchants", "set", own.merchant["id"], "--hold-days", 5)["terms"]["hold_days"] == 5


def test_a_merchant_over_its_concurrency_gets_a_429_before_anything_is_written(stack):
    shop = Shop(stack, fresh=True)
    stack.cli("merchants", "set", shop.merchant["id"], "--concurrency", 1)
    wait_for(lambda: 429 in at_once(12, lambda _: shop.request("GET", "/v1/charges").status_code))
    form = {"amount": 5, "currency": "usd", "payment_method": "pm_card_slow", "confirm": "true"}
    # Only one worker may know the limit yet, and enough are sent for it to get two.
    answers = at_once(30, lambda _: shop.post("/v1/payment_intents", form))
    turned_away = [each for each in answers if each.status_code == 429]
    assert {each.headers["Stripe-Should-Retry"] for each in turned_away} == {"true"}
    assert len(shop.intents.list({"limit": 100}).data) == 30 - len(turned_away)


@pytest.mark.parametrize(
    ("arguments", "status", "says"),
    [
        (("create", " "), 1, "name"),
        (("set", "acct_nobody", "--fee-bps", "1"), 1, "No such merchant"),
        (("set", "acct_nobody", "--fixed-fee", "usd=0.30"), 2, "minor units"),
        (("keys", "issue", "acct_nobody", "--scope", "everything"), 2, "not a scope"),
        (("keys", "issue", "acct_nobody", "--publishable", "--scope", "refunds:write"), 1, "only scope"),
        (("keys", "revoke", "sk_test_neverissued"), 1, "No such key"),
    ],
)
def test_a_bad_command_says_why(stack, arguments, status, says):
    done = stack.cli("merchants", *arguments, check=False)
    assert (done.returncode, says in done.stderr, "neverissued" in done.stderr) == (status, True, False), done.stderr
