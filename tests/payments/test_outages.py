"""Processes and stores die or hang. The buyer's path may fail, but nobody is charged twice."""

import asyncio
import contextlib
import signal
import socket
import uuid
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import asyncpg
import psutil
import pytest
import redis
import requests

from gateway.core.ids import shard_of
from loadtests.harness.stack import Stack, wait_for
from tests.payments.test_replacements import CHALLENGED, MASTERCARD, REPLACED, calls, challenged, offer
from tests.support.shop import Shop, at_once, refused

PAYMENT = {"amount": 1099, "currency": "usd", "payment_method": "pm_card_visa", "confirm": "true"}


@contextlib.contextmanager
def paused(stack, name, index=0):
    process = psutil.Process(stack.info["pids"][name][index])
    family = [process, *process.children(recursive=True)]
    try:
        for each in family:
            with contextlib.suppress(psutil.NoSuchProcess):
                each.suspend()
        yield
    finally:
        for each in family:
            with contextlib.suppress(psutil.NoSuchProcess):
                each.resume()


@contextlib.contextmanager
def redis_being(stack, state):
    if state == "down":
        with paused(stack, "redis"):
            yield
        return
    with ThreadPoolExecutor(1) as thread, redis.Redis.from_url(stack.info["redis"]) as client:
        flushing = [state == "flushed"]

        def flush():
            while flushing[0]:
                client.flushall()

        flusher = thread.submit(flush)
        try:
            yield
        finally:
            flushing[0] = False
            flusher.result()


def every_worker_sees_down(stack, check):
    seen = set()

    def poll():
        readiness = requests.get(f"{stack.api}/readyz", timeout=30).json()
        if not readiness["checks"][check]:
            seen.add(readiness["pid"])
        return seen == set(stack.info["pids"]["api"])

    wait_for(poll)


@pytest.mark.parametrize("state", ["up", "flushed", "down"])
def test_fifty_at_once_make_one_authorization_whatever_redis_does(own, state):
    intent, key = own.create(payment_method="pm_card_visa"), str(uuid.uuid4())
    confirm = f"/v1/payment_intents/{intent.id}/confirm"
    before = len(own.stack.journal())
    with redis_being(own.stack, state):
        confirms = at_once(50, lambda number: own.post_until_admitted(confirm, idempotency_key=f"{key} {number}"))
        repeats = at_once(50, lambda _: own.post_until_admitted("/v1/payment_intents", PAYMENT, idempotency_key=key))
    assert sorted(each.status_code for each in confirms) == [200] + [400] * 49
    assert len({each.content for each in repeats}) == 1
    assert repeats[0].json()["status"] == "succeeded"
    assert sum("Idempotent-Replayed" not in each.headers for each in repeats) == 1
    assert [entry["payment_intent"] for entry in own.stack.journal()[before:]] == [intent.id, repeats[0].json()["id"]]


@pytest.mark.parametrize("victim", ["api", "cde"])
def test_a_kill_in_the_middle_of_a_call_reads_as_unknown_and_then_closes(own, victim):
    intent, key = own.create(payment_method="pm_card_slow"), str(uuid.uuid4())
    own.script(intent.id, "inquiry", reply="unavailable", times=10_000)
    own.script(intent.id, "authorize", delay_ms=7_000, callbacks="held")
    confirm = f"/v1/payment_intents/{intent.id}/confirm"
    with ThreadPoolExecutor(1) as thread:
        first = thread.submit(own.post, confirm, idempotency_key=key)
        wait_for(lambda: own.journal(intent.id))
        for index in range(len(own.stack.info["pids"][victim])):
            own.stack.kill(victim, index=index)
    if victim == "api":
        assert isinstance(first.exception(), requests.ConnectionError)
    else:
        assert first.result().json()["status"] == "processing"
    own.stack.wait_ready()
    assert refused(own.intents.confirm, intent.id).payment_intent.status == "processing"
    again = own.post(confirm, idempotency_key=key)
    assert (again.json()["status"], again.headers["Idempotent-Replayed"]) == ("processing", "true")
    own.control("/callbacks/release", payment_intent=intent.id)
    own.becomes(intent, "succeeded")
    assert len(own.journal(intent.id)) == 1


@pytest.mark.parametrize("role", ["api", "cde"])
def test_sigterm_lets_a_call_in_flight_reach_its_answer(own, role):
    intent = own.create(payment_method="pm_card_slow")
    with ThreadPoolExecutor(1) as thread:
        confirming = thread.submit(own.intents.confirm, intent.id)
        wait_for(lambda: own.journal(intent.id))
        for index in range(len(own.stack.info["pids"][role])):
            own.stack.kill(role, signal.SIGTERM, index)
    assert confirming.result().status == "succeeded"


def test_with_the_cde_down_payments_fail_closed_and_definitely(own):
    paid = own.pay()
    with paused(own.stack, "cde"):
        every_worker_sees_down(own.stack, "cde")
        error = refused(own.pay, status=402)
        refund_error = refused(own.v1.refunds.create, {"payment_intent": paid.id}, status=402)
    assert (error.decline_code, error.payment_intent.status) == ("not_sent", "requires_payment_method")
    assert (refund_error.decline_code, own.v1.charges.retrieve(paid.latest_charge).amount_refunded) == ("not_sent", 0)
    own.stack.wait_ready()
    assert own.journal(error.payment_intent.id) == own.journal(paid.id, "refund") == []
    assert own.intents.confirm(error.payment_intent.id, {"payment_method": "pm_card_visa"}).status == "succeeded"


def test_a_dead_shard_fails_only_its_own_merchants(own):
    shops = {}
    while len(shops) < 2:
        shop = Shop(own.stack, fresh=True)
        shops[shard_of(shop.merchant["id"])] = shop
    slow = shops[1].create(payment_method="pm_card_slow")
    shops[1].script(slow.id, "authorize", delay_ms=6_000)
    with ThreadPoolExecutor(1) as thread:
        confirming = thread.submit(shops[1].intents.confirm, slow.id)
        wait_for(lambda: own.journal(slow.id))
        with paused(own.stack, "postgres", 1):
            every_worker_sees_down(own.stack, "shard 1")
            before = len(own.stack.journal())
            answers = at_once(20, lambda number: shops[number % 2].post_until_admitted("/v1/payment_intents", PAYMENT))
            assert [each.status_code for each in answers] == [200, 503] * 10
            assert len(own.stack.journal()) == before + 10
            assert requests.get(f"{own.api}/readyz", timeout=30).json()["ready"]
            # Its approval cannot be made durable, so the answer does not report it.
            assert confirming.result().status == "processing"
    own.stack.wait_ready()
    shops[1].becomes(slow, "succeeded")
    assert shops[1].pay().status == "succeeded"


def test_payments_outlive_an_outage_of_the_control_store(own):
    store = own.stack.settings.control
    address = urlsplit(store.url)
    grant = f'CONNECT ON DATABASE "{address.path[1:]}"', f'"{address.username}"'

    async def shut_out():
        inside, owner = await asyncpg.connect(store.url), await asyncpg.connect(store.owner_url)
        await owner.execute("REVOKE {} FROM {}".format(*grant))
        others = "SELECT pid FROM pg_stat_activity WHERE usename = user AND pid <> pg_backend_pid()"
        await inside.execute(f"SELECT pg_terminate_backend(pid) FROM ({others}) AS others")
        await asyncio.gather(inside.close(), owner.close())

    asyncio.run(shut_out())
    try:
        every_worker_sees_down(own.stack, "control")
        assert own.pay(own.card()).status == "succeeded"
    finally:
        own.stack.sql("control", "GRANT {} TO {}".format(*grant), owner=True)


async def test_while_the_books_hang_the_balance_is_unavailable_and_checkout_goes_on(own):
    holder = await asyncpg.connect(own.stack.settings.books.owner_url)
    try:
        await holder.execute("BEGIN; LOCK merchant_balances, merchant_lines")
        charge = own.pay(expand=["latest_charge.balance_transaction"]).latest_charge
        assert (charge.status, charge.balance_transaction.net) == ("succeeded", 1_073)
        paths = ("/v1/balance", "/v1/balance_transactions", f"/v1/balance_transactions/{charge.balance_transaction.id}")
        assert at_once(30, lambda number: own.request("GET", paths[number % 3]).status_code) == [503] * 30
        assert own.v1.charges.retrieve(charge.id).balance_transaction == charge.balance_transaction.id
        assert own.pay().status == "succeeded"
    finally:
        await holder.close()
    wait_for(lambda: own.request("GET", f"/v1/balance_transactions?source={charge.id}").json().get("data"))


def test_a_refused_connection_is_definite_and_fails_over():
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{closed.getsockname()[1]}"
        with Stack(settings={"providers": {"absent": {"adapter": "sandbox_card", "base_url": url}}}) as stack:
            stack.cli("providers", "credentials", "set", "absent", input='{"secret": "anything"}')
            stack.wait_ready()
            shop = Shop(stack)
            intent = shop.pay()
            paid, unsent = shop.v1.charges.list({"payment_intent": intent.id})
            assert (paid.status, unsent.status, unsent.outcome.reason) == ("succeeded", "failed", "not_sent")
            assert (unsent.outcome.network_status, len(shop.journal(intent.id))) == ("not_sent_to_network", 1)


def flush_redis(shop):
    with redis.Redis.from_url(shop.stack.info["redis"]) as cache:
        cache.flushall()


def test_a_retry_after_a_redis_flush_voids_no_later_attempt(own):
    intent, keys = own.create(), [uuid.uuid4().hex for _ in range(2)]
    first = [offer(own, intent, CHALLENGED, idempotency_key=key).json() for key in keys]
    flush_redis(own)
    assert [offer(own, intent, CHALLENGED, idempotency_key=key).json() for key in keys] == first
    assert [operation for operation, _ in calls(own, intent)] == ["authorize", "void", "authorize"]


def test_after_a_crash_between_a_void_and_its_replacement_a_repeat_pays_once(own):
    intent, key = challenged(own), uuid.uuid4().hex
    own.script(intent.id, "void", reply="hang", callbacks="held")
    with ThreadPoolExecutor() as threads:
        dying = threads.submit(offer, own, intent, MASTERCARD, idempotency_key=key)
        wait_for(lambda: own.journal(intent.id, "void"))
        for index in range(len(own.stack.info["pids"]["api"])):
            own.stack.kill("api", index=index)
        assert isinstance(dying.exception(), requests.ConnectionError)
    own.stack.wait_ready()
    own.control("/callbacks/release", payment_intent=intent.id)
    own.becomes(intent, "requires_payment_method")
    assert calls(own, intent) == REPLACED[:2]
    flush_redis(own)  # or the repeat would wait for the dead request's to run out
    assert offer(own, intent, MASTERCARD, idempotency_key=key).json()["status"] == "succeeded"
    assert calls(own, intent) == REPLACED
    assert refused(own.intents.confirm, intent.id, MASTERCARD).code == "payment_intent_unexpected_state"


def test_a_card_whose_entry_got_no_payment_method_is_erased_and_no_other_is(own):
    def tokens(table):
        return {token for (token,) in own.stack.sql("vault", f"SELECT token FROM {table}")}

    kept, intent = own.card(), own.create()
    named, shard = tokens("cards"), shard_of(kept)
    refuse = "CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RAISE disk_full; END $$"
    own.stack.sql(shard, refuse, owner=True)
    own.stack.sql(shard, "CREATE TRIGGER refuse BEFORE INSERT ON payment_methods EXECUTE FUNCTION refuse()", owner=True)
    try:
        assert own.enter_card(intent).status_code == 503
        own.stack.sql("vault", "UPDATE recent_entries SET entered_at = now() - interval '2 hours'", owner=True)
        wait_for(lambda: not tokens("recent_entries"))
        assert tokens("cards") == named
    finally:
        own.stack.sql(shard, "DROP FUNCTION refuse CASCADE", owner=True)
    assert own.pay(kept).status == "succeeded"
