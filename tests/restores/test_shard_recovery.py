"""A restored shard is rebuilt from what other stores remember, and no lost request is run a second time."""

import contextlib
import json
import signal
import uuid

import msgspec
import pytest
import redis
from msgspec.structs import replace

from adapters.sandbox.protocol import Answer, Code, Event
from gateway.backoffice.recovery import procedure
from gateway.dev.operators import NAMES, credential_file
from gateway.events.objects import PaymentMethod
from gateway.events.records import Source
from gateway.merchants.merchant import Terms
from gateway.payments.bootstrap import command_engine
from gateway.payments.idempotency import idempotency_key_digest
from gateway.payments.idempotency_records import COMMITTED
from gateway.payments.recovery.recovery import ShardRecovery
from gateway.payments.rules import attempts, intents
from gateway.payments.rules.attempts import ConfirmOptions, Route
from loadtests.harness.backups import Snapshot, propose_and_approve
from loadtests.harness.stack import Stack, wait_for
from tests.support import checkout
from tests.support.shop import Shop, refused

PAYMENT = {"amount": 5000, "currency": "usd", "payment_method": "pm_card_visa", "confirm": "true"}
VISA = {"payment_method": "pm_card_visa"}
STORED_CALLBACK = "SELECT FROM callbacks WHERE position(convert_to($1, 'UTF8') IN body) > 0"


@pytest.fixture(scope="module")
def own():
    with Stack(settings={"payments": {"first_inquiry_s": 0.3}}) as running:
        yield running


class Requests:
    """Each has a key, and can be sent again."""

    def __init__(self, shop):
        self.shop, self.sent = shop, {}

    def send(self, name, path, form=None):
        self.sent[name] = path, form, uuid.uuid4().hex
        answer = self.repeat(name).json()
        return answer.get("id") or answer["error"]["payment_intent"]["id"]

    def repeat(self, name, new_key=False):
        path, form, key = self.sent[name]
        return self.shop.post(path, form, idempotency_key=uuid.uuid4().hex if new_key else key)


def flush(stack):
    with redis.Redis.from_url(stack.info["redis"]) as client:
        client.flushall()


def posted(stack):
    return wait_for(lambda: (found := stack.cli_json("books", "trial-balance"))["unposted"] == 0 and found)["accounts"]


def recover(stack):
    return {each["id"]: each for each in stack.cli_json("restores", "recover", "shard-0")["items"]}


def reopen(shop):
    propose_and_approve(shop.stack, "restores", "reopen", "shard-0")
    wait_for(lambda: shop.request("GET", "/v1/refunds").ok)


def violations(stack):
    return [
        (each["rule"], each["subject"])
        for each in json.loads(stack.cli("audit", "--json", check=False).stdout)["violations"]
    ]


@contextlib.contextmanager
def frozen(stack, *roles):
    for role in roles:
        stack.kill(role, signal.SIGSTOP)
    try:
        yield
    finally:
        for role in roles:
            stack.kill(role, signal.SIGCONT)


async def caught_before_its_handle(stack, shop, intent_id):
    """Leaves a UPI attempt as a copy has it between its first commit and its second."""
    async with command_engine(stack.settings) as engine:
        [shard], cause = engine.shards, replace(engine.cause(Source.REQUEST), real_ms=1, request="req_1")
        before = await engine.read(shard, shop.merchant["id"], intent_id)
        method, route = PaymentMethod("pm_1", shop.merchant["id"], 1, "upi"), Route("upi_a", None, False)
        after = attempts.start(
            intents.set_method(before, method, cause),
            method,
            ConfirmOptions(),
            route,
            Terms().for_payment("inr"),
            cause,
        )
        after = replace(after, operations=(replace(after.operations[0], recovered=True),))  # it has no routing decision
        return (await engine.commit(shard, before, after, cause)).intent.attempt


class Killed(Exception):
    pass


def shown(shop):
    """What a merchant's lists say of its money."""
    fields = {
        "payment_intents": ("status", "amount", "amount_received", "capture_method", "order_reference"),
        "charges": ("status", "payment_intent", "amount_captured", "amount_refunded", "disputed"),
        "refunds": ("status", "charge", "amount"),
        "disputes": ("status", "charge", "amount", "reason"),
    }
    return {
        each["id"]: [each[name] for name in names]
        for kind, names in fields.items()
        for each in shop.request("GET", f"/v1/{kind}?limit=100").json()["data"]
    }


def events(shop):
    return shop.request("GET", "/v1/events?limit=100").json()["data"]


def test_what_the_books_and_redis_remember_comes_back_and_is_never_run_again(own, tmp_path):
    shop = Shop(own, fresh=True)
    sent = Requests(shop)
    fresh, unwanted, paid, held = shop.create(), shop.create(), shop.pay(), shop.pay(capture_method="manual")
    customer = shop.v1.customers.create({"payment_method": (card := shop.card())})
    bought_session, ended_session = checkout.new_session(shop), checkout.new_session(shop)
    copy = Snapshot(own, "shard 0")
    wait_for(lambda: shop.request("GET", "/v1/refunds").ok)

    checkout.pay(shop, bought_session)
    assert shop.post(f"/v1/checkout/sessions/{ended_session.id}/expire").ok  # with no key, so nothing remembers it
    lost = sent.send("payment", "/v1/payment_intents", PAYMENT | {"order_reference": "order 1"})
    sent.send("confirm", f"/v1/payment_intents/{fresh.id}/confirm", VISA)
    sent.send("capture", f"/v1/payment_intents/{held.id}/capture", {"amount_to_capture": 700})
    sent.send("full refund", "/v1/refunds", {"payment_intent": paid.id})
    sent.send("refund", "/v1/refunds", {"payment_intent": lost, "amount": 1200})
    sent.send("decline", "/v1/payment_intents", PAYMENT | {"payment_method": "pm_card_chargeDeclined"})
    sent.send("failover", "/v1/payment_intents", PAYMENT | {"payment_method": "pm_card_softDeclineOnce"})
    hold = sent.send("hold", "/v1/payment_intents", PAYMENT | {"capture_method": "manual"})
    sent.send("void", f"/v1/payment_intents/{hold}/cancel")
    sent.send("cancel", f"/v1/payment_intents/{unwanted.id}/cancel")
    stranger = sent.send("customer", "/v1/customers", {"name": "Asha"})
    evicted = Requests(shop)
    bought = evicted.send("payment", "/v1/payment_intents", PAYMENT | {"order_reference": "order 2"})
    evicted.send("refund", "/v1/refunds", {"payment_intent": bought, "amount": 100})
    unkeyed = shop.post("/v1/payment_intents", PAYMENT | {"capture_method": "manual"}).json()["id"]
    shop.post(f"/v1/payment_intents/{unkeyed}/capture", {"amount_to_capture": 4000})
    for intent, status in ((unkeyed, "open"), (unkeyed, "won"), (fresh.id, "open")):
        shop.control("/disputes", payment_intent=intent, status=status, amount=300)
    claim = Answer("approved", paid.latest_charge, "ref")
    misdirected = Event("evt_misdirected", paid.latest_charge, paid.amount, "usd", answer=claim)
    other = "card_b" if shop.journal(paid.id)[0]["provider"] == "card_a" else "card_a"
    assert shop.call_back(msgspec.json.encode(misdirected), other).ok  # which must not make a lost item of it
    shop.v1.payment_methods.detach(card)
    wait_for(lambda: sorted(each.status for each in shop.v1.disputes.list().data) == ["needs_response", "won"])
    wait_for(lambda: len(own.sql("books", "SELECT FROM settlement_items WHERE kind = 'dispute' AND state = 'undone'")))
    wait_for(lambda: any(each["type"] == "payment_method.detached" for each in events(shop)))
    before, told, books, calls = shown(shop), events(shop), posted(own), len(own.journal())
    own.cli("merchants", "set", shop.merchant["id"], "--fee-bps", "310")
    with redis.Redis.from_url(own.info["redis"]) as client:
        assert (
            client.delete(
                *[idempotency_key_digest(shop.merchant["id"], "", key) for _, _, key in evicted.sent.values()]
            )
            == 2
        )

    copy.put_back()
    actor = "--as", credential_file(own.dir, NAMES[0])
    assert "restores recover shard-0" in own.cli("restores", "reopen", "shard-0", *actor, check=False).stderr
    items = recover(own)
    end = own.sql(0, "SELECT max(position) FROM log")
    assert (recover(own), own.sql(0, "SELECT max(position) FROM log")) == (items, end)
    assert {each["merchant"] for each in items.values()} == {shop.merchant["id"]}
    assert (items[stranger]["outcome"], items[card]["outcome"]) == ("lost", "recovered")
    assert {each["outcome"] for each in items.values()} <= {"recovered", "pending", "lost"}
    flush(own)
    reopen(shop)

    checkout.pay(shop, ended_session)
    wait_for(lambda: shown(shop) == before)
    assert checkout.told(shop, bought_session, "completed") == [("completed", "paid")]
    assert checkout.state(shop, ended_session) == ("expired", "unpaid")
    assert shop.v1.customers.payment_methods.list(customer.id).data == []
    for name in sent.sent:
        answer = sent.repeat(name)
        if name in ("cancel", "customer"):
            assert (answer.status_code, answer.json()["error"]["code"]) == (400, "idempotency_answer_lost")
        else:
            assert (answer.status_code, answer.headers["Idempotent-Replayed"]) == (
                200 + 202 * (name == "decline"),
                "true",
            )
    codes = [
        sent.repeat(name, new_key=True).json()["error"]["code"]
        for name in ("payment", "confirm", "capture", "full refund")
    ]
    assert codes == ["order_already_has_payment", *["payment_intent_unexpected_state"] * 2, "charge_already_refunded"]
    answers = evicted.repeat("payment"), evicted.repeat("refund"), evicted.repeat("payment", new_key=True)
    codes = [each.json()["error"]["code"] for each in answers]
    assert codes == [*["idempotency_answer_lost"] * 2, "order_already_has_payment"]
    assert (len(own.journal()), posted(own)) == (calls, books)

    # A shop that keeps each object's highest `seq` must take every event that comes after the restore.
    highest = {each["object_id"]: each["seq"] for each in sorted(told, key=lambda each: each["seq"])}
    shop.v1.refunds.create({"payment_intent": lost})
    charge = shop.intents.retrieve(lost).latest_charge
    last = wait_for(lambda: [e for e in events(shop) if e["object_id"] == charge and e["data"]["object"]["refunded"]])
    assert last[0]["seq"] > highest[charge]
    balances = wait_for(lambda: shop.request("GET", "/v1/events?type=balance.available").json()["data"])
    assert balances[0]["seq"] > own.sql(0, "SELECT max(seq) FROM seq_floors")[0][0]

    own.cli("sandbox", "settle", "--out", tmp_path)
    for file in tmp_path.glob("card_*.csv"):
        counts = own.cli_json("settlement", "import", file, "--provider", file.stem)
        assert (counts["unmatched"], counts["disputed"]) == (0, 0)
    posted(own)
    assert violations(own) == []
    own.cli("books", "replay")
    again = own.cli("restores", "recover", "shard-0", "--json")
    assert (lost in again.stdout, "is not closed" in again.stderr) == (True, True)


async def test_what_only_redis_or_a_callback_remembers_is_recovered_as_the_merchant_saw_it_or_is_blocked(
    own, monkeypatch
):
    shop = Shop(own, fresh=True)
    sent = Requests(shop)
    quiet, called_back, other, paid = shop.create(), shop.create(amount=777), shop.create(), shop.pay(amount=888)
    unprepared = shop.create(currency="inr")
    posted(own)
    copy = Snapshot(own, "shard 0")
    wait_for(lambda: shop.request("GET", "/v1/refunds").ok)
    with frozen(own, "poster", "scheduler"):
        shop.script(quiet.id, "authorize")
        shop.script(called_back.id, "authorize", callbacks="prompt")
        shop.script(paid.id, "refund", callbacks="prompt")
        sent.send("confirm", f"/v1/payment_intents/{quiet.id}/confirm", VISA)
        [paid_once] = shop.journal(quiet.id)
        denial = Answer("declined", paid_once["reference"], "ref", Code.DECLINED)
        contrary = Event("evt_contrary", paid_once["reference"], quiet.amount, "usd", answer=denial)
        assert shop.call_back(msgspec.json.encode(contrary), paid_once["provider"]).ok
        charge = shop.post(f"/v1/payment_intents/{called_back.id}/confirm", VISA).json()["latest_charge"]
        refund = shop.post("/v1/refunds", {"payment_intent": paid.id}).json()["id"]
        wait_for(lambda: own.sql("control", STORED_CALLBACK, charge) and own.sql("control", STORED_CALLBACK, refund))
        copy.put_back()
    own.cli("restores", "declare", "shard-0")  # with the books frozen, no witness may have heard of so short a loss
    caught = await caught_before_its_handle(own, shop, unprepared.id)

    async def die(*_):
        raise Killed

    with monkeypatch.context() as patch, pytest.raises(Killed):
        patch.setattr(ShardRecovery, "_apply_notices", die)
        await anext(procedure.recover(own.settings, "shard 0"))
    actor = "--as", credential_file(own.dir, NAMES[0])
    assert "to its end" in own.cli("restores", "reopen", "shard-0", *actor, check=False).stderr

    items = recover(own)
    found = {each["payment_intent"] or name: each["outcome"] for name, each in items.items()}
    unplaced = dict.fromkeys((charge, refund), "unrecovered")
    assert found == {quiet.id: "recovered", unprepared.id: "pending"} | unplaced, items
    assert "restores dismiss" in own.cli("restores", "recover", "shard-0").stdout
    flush(own)
    reopen(shop)

    assert shop.intents.retrieve(quiet.id).status == "succeeded"
    assert sent.repeat("confirm").headers["Idempotent-Replayed"] == "true"
    assert shop.v1.charges.retrieve(caught).status == "pending"
    blocked = [
        refused(shop.intents.confirm, called_back.id, VISA),
        refused(shop.v1.refunds.create, {"payment_intent": paid.id}),
    ]
    assert [each.code for each in blocked] == ["blocked_after_restore"] * 2
    assert shop.intents.confirm(other.id, VISA).status == "succeeded"
    assert shop.intents.confirm(shop.create(amount=777).id, VISA).status == "succeeded"
    posted(own)
    assert {subject for rule, subject in violations(own) if rule == "unrecovered"} == {charge, refund}

    propose_and_approve(
        own, "restores", "dismiss", "shard-0", charge, refund, "--reason", "both were paid back by hand"
    )
    assert violations(own) == []
    assert shop.v1.refunds.create({"payment_intent": paid.id}).object == "refund"


def test_a_key_that_redis_has_and_the_shard_lacks_closes_the_shard_and_is_never_run(own):
    shop = Shop(own, fresh=True)
    sent = Requests(shop)
    intent = sent.send("payment", "/v1/payment_intents", PAYMENT)
    with redis.Redis.from_url(own.info["redis"]) as client:
        digest = idempotency_key_digest(shop.merchant["id"], "", sent.sent["payment"][2])
        wait_for(lambda: (client.get(digest) or b"").startswith(COMMITTED))
    own.sql(0, "DELETE FROM idempotency_keys WHERE object_id = $1", intent)

    assert [sent.repeat("payment", new_key).status_code for new_key in (False, True)] == [503, 503]
    assert "idempotency key" in own.cli("restores", "status", check=False).stdout
    with redis.Redis.from_url(own.info["redis"]) as client:
        mark = client.getdel(digest)
        recover(own)
        client.set(digest, mark)
    reopen(shop)
    for _ in range(2):
        assert sent.repeat("payment").json()["error"]["code"] == "idempotency_answer_lost"
        flush(own)
    assert (len(shop.journal(intent)), len(shop.intents.list().data)) == (1, 1)


def test_a_damaged_payment_is_reported_and_stops_no_other_from_being_recovered(own):
    def outcomes():
        items = recover(own)
        return items[refund]["outcome"], items[sound.latest_charge]["outcome"]

    def store(packed):
        own.sql(0, "UPDATE log SET packed = $3 WHERE (object_id, seq) = ($1, $2)", hurt.id, seq, packed, owner=True)

    shop = Shop(own, fresh=True)
    hurt = shop.pay()
    copy = Snapshot(own, "shard 0")
    wait_for(lambda: shop.request("GET", "/v1/refunds").ok)
    shop.script(hurt.id, "refund", callbacks="prompt")
    refund, sound = shop.v1.refunds.create({"payment_intent": hurt.id}).id, shop.pay()
    wait_for(lambda: own.sql("control", STORED_CALLBACK, refund))
    wait_for(
        lambda: own.sql("books", "SELECT FROM settlement_items WHERE id = $1 AND state = 'done'", sound.latest_charge)
    )
    copy.put_back()
    own.cli("restores", "status", check=False)
    [(seq, packed)] = own.sql(0, "SELECT seq, packed FROM log WHERE object_id = $1 ORDER BY seq DESC LIMIT 1", hurt.id)

    store(packed[:-9])
    assert outcomes() == ("unrecovered", "recovered")
    store(packed)
    assert outcomes() == ("recovered", "recovered")
    reopen(shop)
