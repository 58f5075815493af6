"""A finance team's days on a whole stack, with the real commands and Stripe's SDK. The tests run in order."""

import json
import time
from collections import Counter
from pathlib import Path

import pytest

from gateway.core.money import format_money
from gateway.sandbox.bank.accounts import RETURNING
from loadtests.harness.backups import Snapshot
from loadtests.harness.stack import Stack, get, wait_for
from tests.support.examples import blocks
from tests.support.payouts import IBAN
from tests.support.shop import Shop
from tests.webhooks.receiver import Receiver

DAY_S = 86_400


class Days:
    def __init__(self, stack, folder, receiver):
        self.stack, self.folder, self.receiver, self.shop = stack, folder, receiver, Shop(stack)
        receiver.listen(self.shop, "payout.created", "payout.paid", "payout.failed", "balance.available")

    def move_to(self, hour, days_later):
        [(offset_ms,)] = self.stack.sql("control", "SELECT offset_ms FROM business_clock")
        now_s = int(time.time() + offset_ms / 1_000)
        self.stack.advance(f"{days_later * DAY_S - now_s % DAY_S + hour * 3_600}s")

    def settle(self, intent):
        [charged] = self.stack.journal(intent.id)
        self.stack.cli("sandbox", "settle", "--out", self.folder)
        file = self.folder / f"{charged['provider']}.csv"
        return self.stack.cli_json("settlement", "import", file, "--provider", charged["provider"])

    def statement(self):
        self.stack.cli("sandbox", "statement", "--out", self.folder / "statement.xml")
        return self.stack.cli_json("bank", "import", self.folder / "statement.xml")

    def approved(self, *command):
        first, second = (each["file"] for each in self.stack.info["operators"])
        proposed = self.stack.cli_json(*command, "--reason", "routine", "--as", first)
        self.stack.cli("proposals", "approve", proposed.get("proposal") or proposed["id"], "--as", second)

    def books_become(self, **wanted):
        def balances():
            found = Counter()
            for account, amount in self.stack.sql("books", "SELECT account, sum(amount) FROM entries GROUP BY 1"):
                found[account] += int(amount)
            self.seen = {account: amount for account, amount in found.items() if amount}
            return self.seen == wanted

        try:
            wait_for(balances)
        finally:
            assert self.seen == wanted

    def balance(self):
        found = self.shop.v1.balance.retrieve()
        return sum(each.amount for each in found.pending), sum(each.amount for each in found.available)

    def event(self, kind, object_id):
        def arrived():
            events = [post.event for post in self.receiver.posts]
            return [each for each in events if (each["type"], each["object_id"]) == (kind, object_id)]

        return wait_for(arrived)[0]["data"]["object"]

    def metric(self, name):
        lines = get(f"{self.stack.info['ops']['scheduler']}/metrics").splitlines()
        return next(float(line.split()[1]) for line in lines if line.startswith(f"{name} "))


@pytest.fixture(scope="module")
def days(tmp_path_factory):
    with Stack() as stack, Receiver() as receiver:
        yield Days(stack, tmp_path_factory.mktemp("files"), receiver)


def test_a_payment_is_settled_proved_paid_out_and_its_fee_swept_to_the_minor_unit(days):
    stack, v1 = days.stack, days.shop.v1
    intent = days.shop.pay(amount=10_000)
    days.books_become(provider_receivable=10_000, merchant_pending=-9_764, deferred_fees=-200, tax_withheld=-36)

    days.move_to(hour=3, days_later=3)  # before the scheduler's own payout run
    settled = days.settle(intent)
    assert (settled["matched"], settled["unmatched"], settled["disputed"]) == (2, 0, 0)  # with the payout row
    earned = {"provider_cost": 120, "fee_revenue": -200, "tax_withheld": -36}
    days.books_become(settlement_clearing=9_880, merchant_pending=-9_764, **earned)
    for command in (("books", "close"), ("payouts", "run")):
        refused = stack.cli(*command, check=False)
        assert refused.returncode == 1 and "No bank statement covers" in refused.stderr
    assert (days.balance(), v1.payouts.list().data) == ((9_764, 0), [])

    assert days.statement()["deposits"] == 1
    closed = stack.cli_json("books", "close")
    assert [(each["ledger"], each["bank"], each["available"]) for each in closed["cash"]] == [(9_880, 9_880, 9_764)]
    assert closed["proved"] and days.balance() == (0, 9_764)
    days.books_become(client_bank=9_880, merchant_available=-9_764, **earned)

    days.approved("corrections", "sweep", "--currency", "usd")
    [payout] = stack.cli_json("payouts", "run")["payouts"]
    assert (payout["amount"], payout["currency"], payout["status"]) == (9_764, "usd", "pending")
    days.books_become(client_bank=9_764, operating_bank=116, payouts_in_transit=-9_764, **earned)

    confirmed = days.statement()
    assert (confirmed["payouts"], confirmed["corrections"], confirmed["breaks"]) == (1, 1, 0)
    days.books_become(operating_bank=116, **earned)
    got = v1.payouts.retrieve(payout["id"])
    destination = v1.payouts.retrieve(got.id, {"expand": ["destination"]}).destination
    assert (destination.object, destination.id, destination.last4) == ("bank_account", got.destination, "")
    assert (got.status, got.amount) == ("paid", 9_764)
    assert days.event("payout.paid", got.id) == json.loads(got.last_response.body)
    released = days.event("balance.available", days.shop.merchant["id"])
    assert released["available"] == [{"amount": 9_764, "currency": "usd"}]
    lines = [each for each in v1.balance_transactions.list({"payout": got.id}).data if each.type != "payout"]
    assert [(each.source, each.amount, each.fee, each.net) for each in lines] == [
        (intent.latest_charge, 10_000, 236, 9_764)
    ]


def test_the_manuals_walkthrough_shows_the_entries_that_this_payment_posted(days):
    posted = {}
    for number, kind, account, amount, currency in days.stack.sql(
        "books",
        "SELECT number, kind, account, e.amount, e.currency FROM transactions JOIN entries e USING (number) "
        "WHERE kind <> 'correction' ORDER BY number, e.amount < 0, account",  # the page stops before the sweep
    ):
        entry = f"  {'debit' if amount > 0 else 'credit':<6}{format_money(abs(amount), currency):>12}  {account}\n"
        posted[number] = posted.get(number, f"{kind}\n") + entry
    assert blocks("docs/payment-walkthrough.md", "text") == list(posted.values())


def test_a_late_statement_has_the_scheduler_prove_and_pay_and_a_return_restores_the_balance(days):
    stack, v1 = days.stack, days.shop.v1
    earlier = {each.id for each in v1.payouts.list().data}
    days.approved("settlement-account", "set", days.shop.merchant["id"], "--holder", "A shop", "--iban", *RETURNING)
    intent = days.shop.pay(amount=5_000)
    days.shop.control("/bank/lines", kind="charge", amount=30, currency="usd")
    days.move_to(hour=7, days_later=3)
    days.settle(intent)
    wait_for(lambda: days.metric("tillgate_books_proved") == 0)
    assert {each.id for each in v1.payouts.list().data} == earlier

    stack.cli("sandbox", "statement", "--out", f"{stack.settings.bank.inbox.path}/late.xml")
    wait_for(lambda: days.metric("tillgate_books_proved") == 1)
    stack.advance("1m")
    [payout] = wait_for(lambda: [each for each in v1.payouts.list().data if each.id not in earlier])
    assert payout.amount == 4_882
    wait_for(lambda: stack.sql("books", "SELECT FROM payout_days"))

    assert [(done["payouts"], done["returns"]) for done in (days.statement(), days.statement())] == [(1, 0), (0, 1)]
    assert days.event("payout.failed", payout.id)["failure_code"] == v1.payouts.retrieve(payout.id).failure_code
    wait_for(lambda: days.balance() == (0, 4_882))
    assert stack.cli_json("audit")["violations"] == []


def test_all_that_those_days_posted_replays_and_is_projected_as_a_rebuild_projects_it(days):
    replayed = days.stack.cli_json("books", "replay")
    assert (replayed["differences"], replayed["transactions"] > 10) == (0, True)
    assert days.stack.cli_json("books", "projections", "compare")["differences"] == 0


def test_books_put_back_from_a_snapshot_pay_nothing_twice_with_no_command_to_remember(days):
    stack, outbox = days.stack, Path(days.stack.settings.bank.outbox.path)
    days.approved("settlement-account", "set", days.shop.merchant["id"], "--holder", "A shop", "--iban", IBAN)
    days.move_to(hour=3, days_later=1)
    days.statement()
    stack.cli("books", "close")
    snapshot = Snapshot(stack, "books")
    [payout] = [each for each in stack.cli_json("payouts", "run")["payouts"] if each["status"] == "pending"]

    snapshot.put_back()
    assert stack.cli("payouts", "run", check=False).returncode == 1
    assert [each.stem for each in outbox.iterdir()] == [payout["file"]]
    assert list(json.loads(stack.cli("restores", "status", "--json", check=False).stdout)["closed"]) == ["books"]
    violations = json.loads(stack.cli("audit", "--json", check=False).stdout)["violations"]
    assert ("instruction_lost", payout["id"]) in [(each["rule"], each["subject"]) for each in violations]
    [item] = stack.cli_json("restores", "recover", "books")["items"]
    assert (item["id"], item["amount"], item["outcome"]) == (payout["id"], 4_882, "recovered")

    days.move_to(hour=3, days_later=4)
    assert days.statement()["payouts"] == 1
    days.approved("books", "resume")
    stack.cli("books", "close")
    assert (stack.cli_json("payouts", "run")["payouts"], list(outbox.iterdir())) == ([], [])
    assert days.event("payout.paid", payout["id"])["amount"] == 4_882
    assert stack.cli_json("audit")["violations"] == []
