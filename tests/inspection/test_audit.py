"""`tillgate audit` on a stack of its own: silent while all is well, under traffic too, and then damaged."""

import json
import random
import socket
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor

import msgspec
import pytest
from msgspec.structs import replace

from gateway.core.settings import Store
from gateway.inspection.audit import provider_journal
from gateway.inspection.stores import open_stores
from loadtests.harness.stack import Stack, tillgate, wait_for
from tests.inspection import plantings
from tests.inspection.plantings import PLANTINGS
from tests.support import checkout
from tests.support.card_exports import as_bytes, csv_lines, customers
from tests.support.cards import lookalike
from tests.support.shop import VISA, Shop, refused

DRAW = random.Random(19)


@pytest.fixture(scope="module")
def shop():
    # No inquiry comes unasked, so nothing repairs the damage before it is seen.
    with Stack(shards=2, settings={"payments": {"first_inquiry_s": 3_600}}) as stack:
        yield Shop(stack)


def audit(config):
    done = tillgate("audit", "--json", "--config", config, check=False)
    assert done.stdout, done.stderr
    violations = json.loads(done.stdout)["violations"]
    assert done.returncode == (1 if violations else 0), done.stderr
    return violations


def import_a_card(shop):
    [customer] = customers(1)
    customer["cards"][0]["transaction_ids"] = lookalike(DRAW)
    with tempfile.NamedTemporaryFile() as export, tempfile.NamedTemporaryFile() as id_map:
        export.write(as_bytes(csv_lines, [customer]))
        export.flush()
        done = shop.stack.cli_json(
            "cards", "import", export.name, "--merchant", shop.merchant["id"], "--map", id_map.name
        )
    assert (done["cards"], done["without_transaction_id"]) == (1, 0)
    shop.v1.payment_methods.update(customer["default_source"], {"metadata": {"a": "b"}})


def trade(shop):
    """Most of what can rightly happen to a payment, with some of it left open."""
    plantings.declined_then_paid(shop)
    plantings.refunded(shop)
    shop.pay("pm_card_softDeclineOnce", metadata={"note": "é\n\x1b"})
    order = f"ORD{lookalike(DRAW)}"
    referring = shop.pay(order_reference=order, metadata={"order": order}, return_url=f"https://shop.example/{order}")
    shop.intents.update(referring.id, {"metadata": {"order": order[3:]}})
    shop.pay("pm_card_resetApproved")
    shop.scripted(decision="ignore")
    shop.scripted(decision="decline", reply="reset", callbacks="twice")
    shop.intents.cancel(shop.create().id)
    shop.intents.capture(shop.pay(capture_method="manual").id, {"amount_to_capture": 500})
    shop.intents.cancel(shop.pay(capture_method="manual").id)
    for step, call in (("capture", shop.intents.capture), ("void", shop.intents.cancel)):
        held = shop.pay(capture_method="manual")
        shop.script(held.id, step, decision="decline")
        refused(call, held.id, status=402)
        shop.script(held.id, step, reply="reset")
        call(held.id)
    shop.v1.refunds.create({"payment_intent": shop.pay("pm_card_pendingRefund").id})
    challenged = {"method": "pm_card_authenticationRequired", "return_url": "https://shop.example/back"}
    shop.answer_challenge(shop.pay(**challenged))
    shop.intents.cancel(shop.pay(**challenged).id)
    for capture_method in ("automatic", "manual"):
        replaced = shop.pay(**challenged, capture_method=capture_method)
        shop.intents.confirm(replaced.id, {"payment_method": "pm_card_visa"})
    shop.answer_upi(shop.pay_by_upi())
    shop.pay_by_upi()
    shop.v1.disputes.close(shop.v1.disputes.list({"payment_intent": plantings.disputed(shop).id}).data[0].id)
    customer = shop.v1.customers.create({"email": "buyer@example.com"})
    saved = shop.v1.setup_intents.create({"customer": customer.id, "payment_method": shop.card(), "confirm": True})
    shop.v1.payment_methods.detach(saved.payment_method)
    shop.v1.customers.delete(customer.id)
    checkout.new_session(shop, client_reference_id=order[3:], success_url=f"https://shop.example/{order}")
    checkout.pay(shop, checkout.new_session(shop, customer_creation="always"))
    checkout.pay(shop, checkout.new_session(shop, mode="setup"), "pm_card_resetApproved")
    shop.v1.checkout.sessions.expire(checkout.new_session(shop).id)
    shop.v1.prices.create(checkout.line()["price_data"] | {"lookup_key": order[3:]})
    shop.v1.products.delete(shop.v1.products.create({"name": "A mug"}).id)


@pytest.fixture(scope="module")
def before_damage(shop):
    """What is found before any damage: at rest, and then while two merchants trade."""
    shops = [shop, Shop(shop.stack, fresh=True)]
    trade(shop)
    import_a_card(shop)
    found = {"at rest": audit(shop.stack.config)}
    done = threading.Event()

    def keep_trading(each):
        while not done.is_set():
            trade(each)

    with ThreadPoolExecutor() as threads:
        trading = [threads.submit(keep_trading, each) for each in shops]
        try:
            found["under traffic"] = audit(shop.stack.config)
        finally:
            done.set()
    for each in trading:
        each.result()
    return found


@pytest.fixture(scope="module")
def damaged(shop, before_damage):
    # Some of the damage takes away the record at a reader's checkpoint, which would close the shard to the rest.
    agreed = """INSERT INTO lost_runs (run, cause, kept_ms, seen_ms, approval)
                VALUES (gen_random_uuid(), 'a test', 0, 0, json_build_object('approved_ms', $1::bigint))"""
    for shard in (0, 1):
        plantings.sql(shop, agreed, 2**62, store=shard)
    subjects = {name: plant(shop) for name, (plant, _, _) in PLANTINGS.items()}
    return subjects, audit(shop.stack.config)


@pytest.mark.parametrize("when", ["at rest", "under traffic"])
def test_an_undamaged_installation_has_no_violation(before_damage, when):
    assert before_damage[when] == []


@pytest.mark.parametrize("name", PLANTINGS)
def test_planted_damage_is_listed_under_its_rule(damaged, name):
    subjects, violations = damaged
    _, rule, saying = PLANTINGS[name]
    own = [each for each in violations if each["subject"] == subjects[name]]
    assert any(each["rule"] == rule and saying in each["detail"] for each in own), own


def test_damage_stops_no_check_and_blames_no_other_payment(damaged):
    subjects, violations = damaged
    others = [each for each in violations if each["subject"] not in subjects.values()]
    # What was made from a damaged payment, such as its events, may rightly be listed too.
    payments = ("pi_", "seti_", "cus_", "pm_")
    assert [each for each in others if each["rule"] == "unchecked" or each["subject"].startswith(payments)] == []


def test_the_report_has_a_line_for_each_violation_and_says_what_it_left_out(shop, damaged, tmp_path):
    (config := tmp_path / "outside.toml").write_bytes(msgspec.toml.encode(replace(shop.stack.settings, vault=None)))
    done = tillgate("audit", "--config", config, check=False)
    *lines, verdict = done.stdout.splitlines()
    assert (done.returncode, verdict.split()[:2]) == (1, [str(len(lines)), "violations"])
    assert {line.split()[0] for line in lines} == {each["rule"] for each in damaged[1]} - {"card_not_in_vault"}
    assert "do not name the vault" in done.stderr
    assert VISA not in done.stdout.replace(" ", "")


def test_what_cannot_be_reached_is_reported_and_the_rest_is_still_checked(shop, damaged, tmp_path):
    settings = shop.stack.settings
    with socket.create_server(("127.0.0.1", 0)) as deaf:
        deaf.shutdown(socket.SHUT_RD)  # the port stays ours, and refuses
        place = f"127.0.0.1:{deaf.getsockname()[1]}"
        down = Store(f"postgresql://nobody@{place}/nothing")
        providers = {"card_a": replace(settings.providers["card_a"], base_url=f"http://{place}/providers/card_a")}
        for changes, unchecked in (
            ({"shards": (settings.shards[0], down)}, {("shard 1", "objects"), ("sandbox", "journal")}),
            ({"vault": down, "providers": providers}, {("shard 0", "tokens"), ("sandbox", "journal")}),
        ):
            (config := tmp_path / "down.toml").write_bytes(msgspec.toml.encode(replace(settings, **changes)))
            violations = audit(config)
            assert unchecked <= {(each["store"], each["subject"]) for each in violations if each["rule"] == "unchecked"}
            assert "log_gap" in {each["rule"] for each in violations}


async def test_a_reversed_refund_is_a_violation_only_if_its_callback_does_not_come(shop, monkeypatch):
    notified, unnotified = shop.pay("pm_card_refundFail"), shop.pay("pm_card_refundFail")
    for intent in (notified, unnotified):
        shop.script(intent.id, "refund", callbacks="held")
        assert shop.v1.refunds.create({"payment_intent": intent.id}).status == "succeeded"
    wait_for(lambda: not any(shop.journal(each.id, "refund")[0]["approved"] for each in (notified, unnotified)))
    look_again = provider_journal.JournalComparison._recheck

    async def recheck_and_then_deliver(self, intent_id):
        found = await look_again(self, intent_id)
        if intent_id == notified.id and found:
            shop.control("/callbacks/release", payment_intent=notified.id)
        return found

    monkeypatch.setattr(provider_journal.JournalComparison, "_recheck", recheck_and_then_deliver)
    monkeypatch.setattr(provider_journal, "CALLBACK_WAITS_S", (0.01,))
    async with open_stores(shop.stack.settings, bulk=True) as stores:
        [sandbox] = provider_journal.journal_comparisons(stores)
        found = [
            (each.subject, each.rule)
            async for each in sandbox.compare()
            if each.subject in (notified.id, unnotified.id)
        ]
    assert found == [(unnotified.id, "refund_reversed")]


async def test_what_happens_after_the_journal_was_copied_is_no_violation(shop, monkeypatch):
    held, unpaid = shop.pay(capture_method="manual"), shop.create()
    histories, new = provider_journal.histories, []

    def trade_first(shard, end):
        if not new:
            shop.intents.capture(held.id)
            shop.intents.confirm(unpaid.id, {"payment_method": "pm_card_visa"})
            new.append(shop.pay())
        return histories(shard, end)

    monkeypatch.setattr(provider_journal, "histories", trade_first)
    monkeypatch.setattr(provider_journal, "CALLBACK_WAITS_S", ())
    async with open_stores(shop.stack.settings, bulk=True) as stores:
        [sandbox] = provider_journal.journal_comparisons(stores)
        blamed = {each.subject async for each in sandbox.compare()}
    assert blamed.isdisjoint({held.id, unpaid.id, new[0].id})
