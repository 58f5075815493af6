"""A `dev` folder that the first release filled is opened by this version. Each class starts from a copy of it."""

import asyncio
import contextlib
import json
import re
from collections import defaultdict

import asyncpg
import pytest
import requests

from gateway.dev.ports import free_block
from gateway.storage.stores import configured_stores
from gateway.webhooks.event_types import CODES, TYPES
from loadtests.harness.releases import first_release
from loadtests.harness.stack import ROOT, wait_for
from tests.upgrade.folder import Folder
from tests.upgrade.history import all_posted, instalment, settle_and_pay_out, things_of, write_history
from tests.upgrade.merchant import path_of
from tests.upgrade.migrating import applied, growing_work, kill_before, kill_inside, table_use
from tests.upgrade.snapshot import (
    PAGE,
    assert_same,
    give_events_a_version,
    ledger_bytes,
    take_snapshot,
    without_gained_fields,
)
from tests.webhooks.receiver import Receiver

pytestmark = pytest.mark.timeout(600)

BEHIND, REFUSED_STAMP = "Run `tillgate migrate`", "it is stamped as shard 0 for releases with"


@pytest.fixture(scope="module")
def release():
    return first_release()


@pytest.fixture(scope="module")
def receivers():
    with Receiver() as accepting, Receiver(500) as refusing:
        yield accepting, refusing


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    with free_block() as port, contextlib.closing(Folder(tmp_path_factory.mktemp("upgrade") / "dev", port)) as folder:
        yield folder


@pytest.fixture(scope="module")
def history(folder, release, receivers):
    history = write_history(folder, release, *receivers)
    history.delivered = {receiver: receiver.accepted() for receiver in receivers}
    with folder.stores():
        history.snapshot = take_snapshot(folder, release, history)
    give_events_a_version(history.snapshot["api"])
    folder.back_up()
    return history


def as_it_was(history, merchant, request):
    return history.snapshot["api"][f"{merchant.account['id']} {request}"]


def listed_before(history, merchant, path):
    return [each for page in as_it_was(history, merchant, f"{path} {{}}") for each in page["data"]]


def stores_of(folder):
    return {schema.store: (store, schema) for store, schema in configured_stores(folder.settings)}


def assert_all_closes(history):
    for day in history.days:
        for thing, status in (
            (day.processing, "succeeded"),
            (day.processing_unpaid, "canceled"),
            (day.capturing, "succeeded"),
            (day.pending_refund, "succeeded"),
        ):
            day.merchant.becomes(thing, status)
        assert day.merchant.journal(day.processing) == [("authorize", 1_099)]
        assert day.merchant.journal(day.capturing) == [("authorize", 1_099), ("capture", 1_099)]
    history.cut_off.merchant.becomes(history.cut_off.intent, "succeeded")
    assert history.cut_off.merchant.journal(history.cut_off.intent) == [("authorize", 1_099)]


def assert_clean(folder, history):
    all_posted(folder, ROOT)
    audit, routing, books = folder.json(ROOT, ["audit"], ["routing", "replay"], ["books", "replay"])
    before = history.snapshot["commands"]
    assert audit == {"violations": []}
    assert (routing["different"], books["differences"]) == (0, 0)
    assert routing["attempts"] >= before["routing replay"]["attempts"] > 0
    assert books["transactions"] > before["books replay"]["transactions"] > 0


@pytest.fixture(scope="class")
def work(folder, history):
    """Kills it inside a shard, between the shards and inside the books, and then lets it finish."""
    folder.restore()
    stores = stores_of(folder)

    async def behind():
        return {name for name, (store, schema) in stores.items() if await applied(store) != schema.migrations().keys()}

    async def migrate():
        before, old = await table_use(stores.values()), await applied(stores["shard 0"][0])
        await kill_inside(folder.config, *stores["shard 0"])
        assert await applied(stores["shard 0"][0]) == old
        await kill_before(folder.config, stores["shard 1"][0])
        assert await behind() & {"shard 0", "shard 1", "books"} == {"shard 1", "books"}
        await kill_inside(folder.config, *stores["books"])
        assert await behind() & {"shard 0", "shard 1", "books"} == {"books"}
        folder.command(ROOT, "migrate")
        assert await behind() == set()
        return growing_work(before, await table_use(stores.values()))

    with folder.stores():
        yield asyncio.run(migrate())


@pytest.fixture(scope="class")
def snapshot(folder, history, work):
    return take_snapshot(folder, ROOT, history)


class TestMigrateKilledAndRunAgain:
    def test_no_table_that_grows_is_rewritten_scanned_or_backfilled(self, work):
        assert work == set()

    @pytest.mark.parametrize("part", ["api", "commands", "journal", "ledger"])
    def test_all_is_shown_as_the_first_release_showed_it(self, history, snapshot, part):
        assert_same(without_gained_fields(snapshot[part]), history.snapshot[part])

    def test_a_charge_names_the_dispute_that_the_first_release_stored_apart(self, snapshot):
        charges = [shown for request, shown in snapshot["api"].items() if " charges/" in request]
        assert {(charge["disputed"], bool(charge["dispute"])) for charge in charges} == {(True, True), (False, False)}

    def test_the_audit_is_clean_before_any_consumer_has_run(self, folder, work):
        with folder.roles(ROOT, "sandbox"):
            assert folder.json(ROOT, ["audit"]) == [{"violations": []}]

    @pytest.mark.parametrize(
        ("sql", "sign"),
        [
            ("CREATE INDEX ON log (seq)", "scanned"),
            ("ALTER TABLE log ADD CHECK (seq > 0)", "scanned"),
            ("ALTER TABLE log ADD drawn float DEFAULT random()", "rewritten"),
            ("UPDATE log SET seq = seq", "written"),
            ("SET enable_seqscan = off; SELECT sum(position) FROM log", "read by index"),
        ],
    )
    async def test_a_migration_that_grew_with_the_log_would_be_noticed(self, folder, work, snapshot, sql, sign):
        store, _ = shard = stores_of(folder)["shard 0"]
        before = await table_use([shard])
        owner = await asyncpg.connect(store.owner_url)
        await owner.execute(sql)
        await owner.close()
        assert ("shard 0", "log", sign) in growing_work(before, await table_use([shard]))


def test_a_half_migrated_folder_moves_no_money_wrongly_under_either_version(folder, release, history):
    folder.restore()
    migrated, unmigrated = history.unread  # by their shards' numbers

    def assert_moves_nothing(day):
        for path, params in (
            (f"{path_of(day.unconfirmed)}/confirm", {"payment_method": "pm_card_visa"}),
            (f"{path_of(day.held)}/capture", {}),
            ("refunds", {"payment_intent": day.plain["id"]}),
        ):
            with contextlib.suppress(requests.ConnectionError):
                assert day.merchant.send(path, params, f"half-way {path}").status_code >= 500
        assert [len(day.merchant.journal(each)) for each in (day.unconfirmed, day.held, day.plain)] == [0, 1, 1]

    with folder.stores():
        with folder.roles(release, "sandbox", "cde", "api"):  # which an operator forgot to stop
            migrated.merchant.now(migrated.plain)
            asyncio.run(kill_before(folder.config, stores_of(folder)["shard 1"][0]))
            assert_moves_nothing(migrated)
            paid_meanwhile = unmigrated.merchant.pay()
            with folder.roles(release, "poster"):  # which goes on with the shards that it can read
                charge = {"source": paid_meanwhile["latest_charge"]}
                wait_for(lambda: unmigrated.merchant.every("balance_transactions", charge))
        assert BEHIND in folder.command(ROOT, "serve", "poster", check=False).stderr
        for version, complaint in ((ROOT, BEHIND), (release, REFUSED_STAMP)):
            for role in ("api", "resolver", "scheduler", "dispatcher", "collections"):
                refused = folder.command(version, "serve", role, check=False)
                assert (refused.returncode, complaint in refused.stderr) == (2, True), refused.stderr

    with folder.dev(ROOT) as stack:
        stack.advance("10m")
        assert_all_closes(history)
        assert unmigrated.merchant.now(paid_meanwhile) == paid_meanwhile
        assert migrated.merchant.refund(migrated.plain)["status"] == "succeeded"
        assert_clean(folder, history)


def masked(events):
    """Without the ids, times and references in which two runs of the same calls differ."""
    text = json.dumps([event | {"request": None, "seq": None} for event in events])
    return json.loads(re.sub(r"\b\d{10}\b", "0", re.sub(r"[a-z]+_[0-9A-Za-z]{16,}|[0-9a-f]{8}x", "", text)))


def by_object(events):
    found = defaultdict(list)
    for event in reversed(events):
        found[event["object_id"]].append(event)
    return found


@pytest.fixture(scope="class")
def dev(folder, history, receivers):
    folder.restore()
    for receiver in receivers:
        receiver.status, receiver.posts = 200, []
    with folder.dev(ROOT) as stack:
        stack.advance("10m")  # past the next inquiries and deliveries, and short of any expiry
        yield stack


@pytest.mark.usefixtures("dev")
class TestDevGoesOn:
    """Its tests use different payments, and those that move the clock by days come last."""

    def test_an_old_key_gives_its_first_answer(self, history):
        for merchant in history.merchants:
            for path, params, key, status, first in history.exchanges[merchant]:
                again = merchant.send(path, params, key)
                assert (again.status_code, without_gained_fields(again.json())) == (status, first), path
                assert again.headers["Idempotent-Replayed"] == "true"

    def test_an_old_key_refuses_other_parameters(self, history):
        for merchant in history.merchants:
            sums = [each for each in history.exchanges[merchant] if "amount" in each.params]
            answers = [merchant.send(each.path, each.params | {"amount": 1}, each.key) for each in sums]
            assert {(each.status_code, each.json()["error"]["type"]) for each in answers} == {
                (400, "idempotency_error")
            }

    def test_what_was_in_doubt_closes_and_is_not_sent_again(self, history):
        assert_all_closes(history)
        cut_off = history.cut_off
        assert cut_off.merchant.send(*cut_off.request).json()["id"] == cut_off.intent["id"]
        assert cut_off.merchant.journal(cut_off.intent) == [("authorize", 1_099)]

    def test_records_that_were_unread_give_the_events_that_the_first_release_made_of_their_like(self, history):
        for read, unread in zip(history.read, history.unread, strict=True):
            merchant = read.merchant
            wait_for(lambda unread=unread: unread.merchant.events_of(unread.dispute))
            old, new = by_object(listed_before(history, merchant, "events")), by_object(merchant.every("events"))
            for name, thing in things_of(read).items():
                theirs, ours = old[thing["id"]], new[getattr(unread, name)["id"]]
                assert not old[getattr(unread, name)["id"]]
                assert [event["seq"] for event in ours] == list(range(1, len(ours) + 1))
                alike = [event for event in ours if event["type"] not in TYPES[CODES["charge.refund.updated"] :]]
                assert masked(without_gained_fields(alike[: len(theirs)])) == masked(theirs), name

    def test_collections_hears_how_an_old_instalment_ended_and_of_one_that_was_unread(self, folder):
        def outcomes(period):
            return [attempt["outcome"] for attempt in instalment(folder, period)["attempts"]]

        for period in ("2026-03", "2026-04"):
            wait_for(lambda period=period: outcomes(period) == ["success"])

    def test_a_waiting_buyer_can_still_pay(self, history):
        for day in history.days:
            for intent in (day.waiting, day.upi_waiting):
                day.merchant.act_as_buyer(intent)
                day.merchant.becomes(intent, "succeeded")

    def test_a_hold_can_be_captured_once_or_voided(self, history):
        for day in history.days:
            merchant, capture = day.merchant, f"{path_of(day.held)}/capture"
            assert merchant.post(capture, amount_to_capture=900)["amount_received"] == 900
            assert merchant.refusal(capture) == "payment_intent_unexpected_state"
            assert merchant.journal(day.held) == [("authorize", 1_099), ("capture", 900)]
            assert merchant.post(f"{path_of(day.held_to_void)}/cancel")["status"] == "canceled"

    def test_old_payments_are_refunded_up_to_their_capture_and_no_further(self, history):
        for day in history.days + history.paid_out:
            for intent, left in ((day.refunded, 400), (day.part_captured, 600), (day.failed_over, 1_099)):
                day.merchant.refusal("refunds", payment_intent=intent["id"], amount=left + 1)
                assert day.merchant.refund(intent)["amount"] == left
                assert day.merchant.refusal("refunds", payment_intent=intent["id"]) == "charge_already_refunded"
        for day in history.days:
            day.merchant.refusal("refunds", payment_intent=day.refunding["id"], amount=301)
            refunds = day.merchant.every("refunds", {"payment_intent": day.refunded["id"]})
            assert [each["amount"] for each in refunds] == [400, 300, 200, 100]

    def test_an_old_order_cannot_be_paid_twice(self, history):
        ordered = [(day.merchant, intent) for day in history.days for intent in (day.ordered, day.processing)]
        for merchant, intent in [*ordered, (history.cut_off.merchant, history.cut_off.intent)]:
            order = {"order_reference": intent["order_reference"]}
            second = merchant.create(**order)
            confirm = f"{path_of(second)}/confirm"
            assert merchant.refusal(confirm, payment_method="pm_card_visa") == "order_already_has_payment"
            assert [each["id"] for each in merchant.every("payment_intents", order)] == [second["id"], intent["id"]]

    def test_old_cards_customers_and_unfinished_intents_are_used_as_before(self, history):
        for day in history.days:
            merchant, customer = day.merchant, day.customer["id"]
            paid = merchant.pay(day.saved["id"], customer=customer, off_session=True)
            theirs = merchant.every("payment_intents", {"customer": customer})
            assert [each["id"] for each in theirs] == [paid["id"], day.with_customer["id"]]
            assert merchant.confirm(day.unconfirmed, day.fresh["id"])["status"] == "succeeded"
            assert merchant.confirm(day.declined)["status"] == "succeeded"
            assert merchant.confirm(day.open_setup)["status"] == "succeeded"
            merchant.pay(day.detached["id"], 400)
            merchant.post(f"{path_of(day.saved)}/detach")
            cards = [each["id"] for each in merchant.every(f"customers/{customer}/payment_methods")]
            assert len(cards) == 2 and day.saved["id"] not in cards

    def test_an_old_dispute_can_be_answered_and_a_held_callback_is_still_sent(self, history):
        for day in history.days:
            day.merchant.post(path_of(day.dispute), evidence={"uncategorized_text": "winning_evidence"})
            day.merchant.becomes(day.dispute, "won")
            released = day.merchant.sandbox("/callbacks/release", payment_intent=day.refunding["id"])
            assert {each["status"] for each in released["deliveries"]} == {200}

    def test_an_edit_changes_only_its_field_and_its_event_takes_the_next_seq(self, history):
        for day in history.days:
            merchant, edits = day.merchant, {}
            for thing in (day.edited, day.refund, day.customer):
                before = as_it_was(history, merchant, path_of(thing))
                edited = edits[thing["id"]] = merchant.post(path_of(thing), metadata={"upgraded": "yes"})
                assert edited == merchant.now(thing) == before | {"metadata": before["metadata"] | {"upgraded": "yes"}}
            wait_for(lambda day=day: "upgraded" in json.dumps(day.merchant.events_of(day.customer)))
            events = by_object(merchant.every("events"))
            for name, edited in edits.items():
                assert events[name][-1]["data"]["object"]["metadata"] == edited["metadata"]
                assert events[name][-1]["data"]["previous_attributes"].keys() == {"metadata"}
            for story in events.values():
                assert [event["seq"] for event in story] == list(range(1, len(story) + 1))

    def test_lists_page_from_new_objects_into_old_ones_and_back(self, history):
        for merchant in history.merchants:
            paid = merchant.pay()
            merchant.refund(paid)
            merchant.post("customers")
            wait_for(lambda merchant=merchant, paid=paid: merchant.events_of(paid))
            wait_for(lambda m=merchant, paid=paid: m.every("balance_transactions", {"source": paid["latest_charge"]}))
            for path in ("payment_intents", "charges", "refunds", "customers", "events", "balance_transactions"):
                old = [each["id"] for each in listed_before(history, merchant, path)]
                ids = [each["id"] for each in merchant.every(path, limit=PAGE)]
                assert len(set(ids)) == len(ids) > len(old) and ids[-len(old) :] == old, path
                pages = merchant.pages(path, {"ending_before": old[-1]}, PAGE, "ending_before")
                upwards = [each["id"] for page in pages for each in reversed(page["data"])]
                assert upwards[: len(ids) - 1] == ids[-2::-1], path
            old_events = listed_before(history, merchant, "events")
            assert without_gained_fields(merchant.every("events")[-len(old_events) :]) == old_events

    def test_queued_and_new_events_are_delivered_under_the_old_secrets(self, history, receivers):
        for merchant in history.merchants:
            owed = {event["id"]: event for event in merchant.every("events") if event["pending_webhooks"]}
            assert owed.keys() & {event["id"] for event in listed_before(history, merchant, "events")}
            for receiver in receivers:
                queued = owed.keys() - history.delivered[receiver]
                wait_for(lambda receiver=receiver, queued=queued: queued <= receiver.accepted())
                for post in (post for post in list(receiver.posts) if post.event["id"] in owed):
                    assert post.event == owed[post.event["id"]]
                    assert post.verifies_with(history.secrets[merchant, receiver])

    def test_what_is_left_waiting_expires(self, dev, history):
        for wait, name, status in (
            ("21m", "upi_abandoned", "requires_payment_method"),
            ("30m", "abandoned", "canceled"),
            ("7d", "held_too_long", "canceled"),
        ):
            dev.advance(wait)
            for day in history.days:
                day.merchant.becomes(getattr(day, name), status)
        for day in history.days:
            assert [operation for operation, _ in day.merchant.journal(day.held_too_long)] == ["authorize", "void"]

    def test_both_versions_payments_are_settled_and_paid_out_and_the_old_entries_stay(self, folder, history):
        settle_and_pay_out(folder, ROOT, history.merchants)
        assert_clean(folder, history)
        before, now = (
            set(each.split(b"\n\n")) for each in (history.snapshot["ledger"]["export"], ledger_bytes(folder, ROOT))
        )
        transactions = {each for each in before if re.match(rb"[\d-]+ \* ", each)}
        assert len(transactions) == history.snapshot["commands"]["books replay"]["transactions"]
        assert transactions < now
