"""`cards import` against a running stack, with no settings but the CDE's own."""

import csv
import json
import os
import random
import subprocess

import msgspec
import pytest
import requests

from adapters import card_import as messages
from adapters.link import MISSING_METHODS_PATH
from gateway.core.ids import id_at, shard_of
from gateway.core.settings import Settings
from loadtests.harness.stack import ROOT, TILLGATE, tillgate, wait_for
from tests.support import stored
from tests.support.card_exports import as_bytes, csv_lines, customers, json_lines
from tests.support.shop import Shop, refused


class Importing:
    def __init__(self, stack, gpg, folder):
        self.shop, self.gpg = Shop(stack, fresh=True), gpg
        self.stack, self.v1, self.merchant = stack, self.shop.v1, self.shop.merchant["id"]
        self.file, self.map, self.config = folder / "export", folder / "map.csv", folder / "cde.toml"
        whole = stack.settings
        self.config.write_bytes(
            msgspec.toml.encode(Settings("sandbox", vault=whole.vault, link=whole.link, cde=whole.cde))
        )
        self.words = ["--config", self.config, "cards", "import", self.file, "--merchant", self.merchant]
        self.words += ["--map", self.map, "--json"]

    def command(self, *more, check=False):
        return tillgate(*self.words, *more, check=check, env=self.gpg.env)

    def run(self, made, write=csv_lines):
        self.file.write_bytes(self.gpg.encrypt(as_bytes(write, made)))
        self.done = self.command(check=True)
        return json.loads(self.done.stdout)

    @property
    def ids(self):
        header, *rows = csv.reader(self.map.read_text().splitlines())
        assert header == ["old_id", "new_id"]
        assert len(dict(rows)) == len(rows)
        return dict(rows)

    def count(self, table):
        [(shard,)] = self.stack.sql("control", "SELECT shard FROM merchants WHERE id = $1", self.merchant)
        return self.stack.sql(shard, f"SELECT count(*) FROM {table} WHERE merchant = $1", self.merchant)[0][0]

    def ask(self, path, **body):
        url, secret = self.stack.info["internal"] + path, self.stack.settings.link.secret
        body = {"merchant": self.merchant, "operator": None} | body
        return requests.post(url, json=body, auth=(secret, ""), timeout=60)


@pytest.fixture
def importing(stack, gpg, tmp_path):
    return Importing(stack, gpg, tmp_path)


def counts(summary):
    return summary["customers"], summary["cards"], summary["skipped"]


@pytest.mark.parametrize("write", [csv_lines, json_lines])
def test_imported_cards_are_saved_for_their_customers_and_can_be_charged(write, importing):
    made = good, other = list(customers(2, cards_each=2))
    spare, default = good["cards"]
    default["transaction_ids"] = "371234567890120"  # which reads as a card number
    spare["number"] = "4000000000009995"
    other["cards"][0]["number"] = "4242424242424241"
    other |= {"description": "x" * 1_001, "email": "a\0@example.com"}
    summary = importing.run(made, write)
    assert counts(summary) == (2, 3, 1)
    problems = [(each["id"], each["skipped"]) for each in summary["problems"]]
    assert problems == [(other["cards"][0]["id"], True), (other["id"], False), (other["id"], False)]
    assert f"({other['cards'][0]['id']}): Skipped. The card number fails its check digit." in importing.done.stderr

    ids, v1 = importing.ids, importing.v1
    assert ids.keys() == {good["id"], spare["id"], default["id"], other["id"], other["cards"][1]["id"]}
    customer = v1.customers.retrieve(ids[good["id"]])
    assert (customer.name, customer.email, customer.description) == (good["name"], good["email"], good["description"])
    assert customer.invoice_settings.default_payment_method == ids[default["id"]]
    method = v1.payment_methods.retrieve(ids[default["id"]])
    assert (method.customer, method.billing_details.address.postal_code) == (customer.id, "01101")
    assert (method.card.last4, method.card.exp_year) == (default["number"][-4:], default["exp_year"])
    entered = v1.payment_methods.retrieve(importing.shop.card(default["number"]))
    assert method.card.fingerprint == entered.card.fingerprint
    assert stored.method(importing.stack, method.id)["network_ref"] == "371234567890120"

    assert importing.shop.pay(method.id, customer=customer.id, off_session=True).status == "succeeded"
    declined = refused(importing.shop.pay, ids[spare["id"]], customer=customer.id, off_session=True, status=402)
    assert declined.decline_code == "insufficient_funds"  # so the provider was given this card's own number

    seen = importing.done.stdout + importing.done.stderr + importing.stack.logs()
    seen += "".join(each.read_text("latin-1") for each in importing.map.parent.iterdir())
    seen += json.dumps(stored.records(importing.stack, *ids.values()))
    assert not [card for each in made for card in each["cards"] if card["number"] in seen]
    noted = "SELECT FROM recent_entries WHERE method = ANY($1::text[])"
    assert importing.stack.sql("vault", noted, list(ids.values())) == []


def test_old_ids_work_wherever_ours_do_and_only_for_their_merchant(importing, shop):
    made = first, second = list(customers(2, cards_each=2))
    first["cards"][0]["id"], first["cards"][1]["id"] = card, method = "card_1J0yEy", "pm_1J0yEyH65PkfON7EQ0Owsy3Q"
    importing.run(made)
    ids, v1, own, customer = importing.ids, importing.v1, importing.shop, first["id"]

    assert refused(shop.v1.customers.retrieve, customer, status=404).code == "resource_missing"
    assert refused(shop.v1.payment_methods.retrieve, card, status=404).code == "resource_missing"
    assert refused(shop.pay, method).code == refused(shop.create, customer=customer).code == "resource_missing"
    assert refused(v1.customers.retrieve, card, status=404).code == "resource_missing"
    assert refused(own.pay, card, customer=second["id"]).param == "payment_method"

    assert v1.customers.retrieve(customer).id == ids[customer]
    assert v1.payment_methods.update(card, {"metadata": {"a": "b"}}).id == ids[card]
    updated = v1.customers.update(customer, {"invoice_settings": {"default_payment_method": card}})
    assert updated.invoice_settings.default_payment_method == ids[card]
    assert [each.id for each in v1.customers.list({"starting_after": second["id"]})] == [ids[customer]]
    assert [each.id for each in v1.customers.payment_methods.list(customer, {"ending_before": card})] == [ids[method]]
    assert len(v1.payment_methods.list({"customer": customer})) == 2
    assert v1.payment_methods.attach(own.card(), {"customer": customer}).customer == ids[customer]
    setup = v1.setup_intents.create({"customer": customer, "payment_method": method})
    assert (setup.customer, setup.payment_method) == (ids[customer], ids[method])
    session = {"mode": "setup", "currency": "usd", "customer": customer, "success_url": "https://shop.example/"}
    assert v1.checkout.sessions.create(session).customer == ids[customer]

    form = {"amount": 500, "currency": "usd", "customer": customer, "payment_method": card, "confirm": "true"}
    paid, again = (own.post("/v1/payment_intents", form, idempotency_key="once").json() for _ in range(2))
    assert (paid["status"], paid["customer"], paid["payment_method"]) == ("succeeded", ids[customer], ids[card])
    assert again["id"] == paid["id"]
    assert [each.payment_intent for each in v1.charges.list({"customer": customer})] == [paid["id"]]
    in_browser = own.confirm_in_browser(own.create(customer=customer), payment_method=method)
    assert in_browser.json()["status"] == "succeeded"


def test_an_import_sends_no_events_and_a_later_one_brings_back_nothing_that_was_removed(importing):
    made = kept, deleted = list(customers(2, cards_each=2))
    importing.run(made)
    ids, v1, detached = importing.ids, importing.v1, kept["default_source"]
    v1.payment_methods.detach(detached)
    v1.customers.delete(deleted["id"])
    events = wait_for(lambda: (found := v1.events.list().data) and found[0].type == "customer.deleted" and found)
    assert [(each.type, each.seq) for each in events] == [
        ("customer.deleted", 1),
        ("payment_method.detached", 1),
        ("customer.updated", 1),
    ]

    summary = importing.run(made, json_lines)
    assert (counts(summary), summary["already_imported"], importing.ids) == ((0, 0, 0), 4, ids)
    assert v1.payment_methods.retrieve(detached).customer is None

    for customer, newer in zip(made, customers(2, seed=1), strict=True):
        customer |= {"cards": customer["cards"] + newer["cards"], "default_source": newer["default_source"]}
    summary = importing.run(made)
    assert counts(summary) == (0, 1, 1)
    assert "customer has been deleted" in summary["problems"][0]["cause"]
    [customer] = v1.customers.list()
    assert customer.invoice_settings.default_payment_method == importing.ids[kept["default_source"]]
    assert importing.count("payment_methods") == 5


def test_a_killed_import_is_finished_by_two_more_at_once_whatever_the_rows_order(importing):
    header, *rows = csv_lines(made := list(customers(1_200, cards_each=2)))
    random.Random(0).shuffle(rows)
    rows[300] = "a cell too many," + rows[300]
    importing.file.write_bytes(importing.gpg.encrypt("".join([header, *rows]).encode()))

    def start():
        command, pipe = [*TILLGATE, *importing.words], subprocess.PIPE
        env = os.environ | importing.gpg.env
        return subprocess.Popen(command, cwd=ROOT, env=env, stdin=subprocess.DEVNULL, stdout=pipe, stderr=pipe)

    with start() as first:
        assert first.stderr.readline().startswith(b"Line 302: ")  # its batch is stored, and the next are under way
        first.kill()
    with start() as second:
        third = importing.command()
        assert (second.wait(90), third.returncode) == (0, 0), third.stderr
    assert (importing.count("customers"), importing.count("payment_methods")) == (1_200, 2_399)

    ids = importing.ids
    last = {each["subject"]["id"]: each["subject"] for each in stored.records(importing.stack, *ids.values())}
    for customer in made:
        assert last[ids[customer["id"]]].get("default_payment_method") == ids.get(customer["default_source"])
        for card in (each for each in customer["cards"] if each["id"] in ids):
            method = last[ids[card["id"]]]
            assert (method["customer"], method["card"]["last4"]) == (ids[customer["id"]], card["number"][-4:])
    tokens = [each["card"]["token"] for each in last.values() if "card" in each]
    assert len(importing.stack.sql("vault", "SELECT FROM cards WHERE token = ANY($1::text[])", tokens)) == 2_399


def test_a_damaged_file_imports_nothing_and_a_sandbox_takes_a_plain_one(importing):
    plaintext = as_bytes(csv_lines, customers(6_000))  # over a block, so rows are read before the damage shows
    for content in (importing.gpg.encrypt(plaintext, "-z", "0")[:-5], importing.gpg.encrypt(plaintext[:-70])):
        importing.file.write_bytes(content)
        done = importing.command()
        assert (done.returncode, done.stdout) == (2, "")
        assert done.stderr.endswith("Nothing was imported.\n")
    assert (importing.count("customers"), importing.map.exists()) == (0, False)
    importing.file.write_bytes(as_bytes(json_lines, customers(1)))
    assert counts(json.loads(importing.command(check=True).stdout)) == (1, 1, 0)


def test_a_wrong_merchant_map_or_credential_is_refused_before_any_work(importing, tmp_path):
    importing.file.write_bytes(as_bytes(csv_lines, customers(1)))
    (stolen := tmp_path / "credential").write_text("operator_secret_00")
    for words, status, message in (
        (("--merchant", "acct_1"), 1, "No such merchant"),
        (("--as", stolen), 1, "unknown here"),
        (("--map", importing.file), 2, "would replace"),
        (("--map", tmp_path / "no/map.csv"), 2, "cannot be written"),
    ):
        done = importing.command(*words)
        assert (done.returncode, message in done.stderr) == (status, True), done.stderr
    assert importing.count("customers") == 0


def test_a_batch_whose_card_may_have_been_erased_as_an_orphan_is_refused(importing):
    [reserved] = importing.ask(messages.RESERVE_PATH, old_ids=["pm_1"]).json()["ids"].values()
    assert importing.ask(MISSING_METHODS_PATH, ids=[reserved]).json() == {"ids": [reserved]}
    stale = id_at("cus_", 1_700_000_000_000_000, shard_of(reserved))
    assert importing.ask(messages.COMMIT_PATH, customers=[["cus_1", stale, {}]], cards=[]).status_code == 409
    assert importing.count("customers") == 0


def test_a_batchs_new_ids_sort_in_the_order_of_the_file(importing):
    old_ids = [f"pm_{number}" for number in range(messages.MAX_BATCH_ROWS)]
    ids = importing.ask(messages.RESERVE_PATH, old_ids=old_ids).json()["ids"]
    assert sorted(ids, key=ids.get) == old_ids
