"""Delivery on a stack of its own, while endpoints hang, processes die and time jumps."""

import asyncio
import contextlib
import json
import signal
import subprocess

import asyncpg
import msgspec
import pytest
from msgspec.structs import replace

from gateway.core.settings import Dispatcher, KeyFile
from gateway.dev.ports import free_block
from gateway.keys import create_keys
from gateway.webhooks.lanes import MIN_WINDOW
from gateway.webhooks.signing import KEY_LABELS
from loadtests.harness.stack import ROOT, TILLGATE, Stack, wait_for
from tests.support.shop import Shop
from tests.webhooks.merchant_view import attempts, caught_up, listed
from tests.webhooks.receiver import Receiver


@pytest.fixture(scope="module")
def stack():
    with Stack() as running:
        yield running


@pytest.fixture
def shop(stack):
    stack.wait_ready()
    shop = Shop(stack)
    yield shop
    for endpoint in listed(shop, "/v1/webhook_endpoints"):
        shop.v1.webhook_endpoints.delete(endpoint["id"])


@pytest.fixture
def another_dispatcher(stack, tmp_path):
    """Starts a second dispatcher, and gives the file that it logs to."""
    started = []

    def start(**options):
        settings = replace(stack.settings, dispatcher=Dispatcher(ops_listen=f"127.0.0.1:{port}", **options))
        (tmp_path / "second.toml").write_bytes(msgspec.toml.encode(settings))
        with (log := tmp_path / "second.log").open("w") as output:
            command = [*TILLGATE, "serve", "dispatcher", "--config", tmp_path / "second.toml"]
            started.append(subprocess.Popen(command, cwd=ROOT, stderr=output))
        wait_for(lambda: '"ready"' in log.read_text())
        return started[-1], log

    with free_block() as port:
        yield start
        for process in started:
            process.kill()
            process.wait()


def test_an_endpoint_that_hangs_holds_few_connections_and_delays_no_other(shop):
    with Receiver(None) as hanging, Receiver() as healthy:
        stuck = hanging.listen(shop)
        healthy.listen(shop)
        for _ in range(5):
            shop.pay()
        healthy.wait(15)
        posts = len(hanging.wait(MIN_WINDOW))
        assert posts <= MIN_WINDOW + len(attempts(shop, webhook_endpoint=stuck.id)) < 15


@pytest.mark.parametrize(("victim", "how"), [("dispatcher", signal.SIGKILL), ("postgres", signal.SIGQUIT)])
def test_every_event_arrives_unaided_after_a_death_in_mid_delivery(stack, shop, victim, how):
    with Receiver(None) as receiver:
        endpoint = receiver.listen(shop, "payment_intent.*")
        intents = {shop.pay().id for _ in range(10)}
        receiver.wait(MIN_WINDOW)
        stack.kill(victim, how)
        receiver.status = 200
        receiver.released.set()
        wait_for(lambda: len(receiver.accepted()) == 20)
    emitted = {(post.event["object_id"], post.event["seq"]) for post in receiver.posts if post.status == 200}
    assert emitted == {(intent, seq) for intent in intents for seq in (1, 2)}
    assert all(post.verifies_with(endpoint.secret) for post in receiver.posts)
    if victim == "postgres":  # attempts that ended while it was down are kept too
        stack.wait_ready()
        attempts(shop, len(receiver.posts), webhook_endpoint=endpoint.id)


def test_a_record_damaged_while_its_event_waits_stops_no_other_delivery_and_is_sent_once_repaired(stack, shop):
    def store(packed):
        stack.sql(0, "UPDATE log SET packed = $2 WHERE object_id = $1", hurt, packed, owner=True)

    def arrived():
        return {post.event["object_id"] for post in receiver.posts if post.status == 200}

    with Receiver(500) as receiver:
        endpoint = receiver.listen(shop, "customer.created")
        hurt = shop.v1.customers.create().id
        attempts(shop, 1, webhook_endpoint=endpoint.id)
        [(packed,)] = stack.sql(0, "SELECT packed FROM log WHERE object_id = $1", hurt)
        store(packed[:-9])
        stack.kill("dispatcher")
        receiver.status = 200
        stack.advance("10s")
        wait_for(lambda: "delivery held" in stack.logs())
        sound = shop.v1.customers.create().id
        assert wait_for(arrived) == {sound}
        found = json.loads(stack.cli("audit", "--json", check=False).stdout)["violations"]
        assert ("log_record", hurt) in {(each["rule"], each["subject"]) for each in found}
        store(packed)
        stack.advance("2m")
        wait_for(lambda: hurt in arrived())


def test_an_endpoint_that_fails_for_72_hours_is_disabled_with_a_notice_and_can_be_enabled(stack, shop):
    with Receiver(500) as broken, Receiver() as watcher:
        endpoint = broken.listen(shop, "customer.created")
        watcher.listen(shop, "webhook_endpoint.disabled")
        shop.v1.customers.create()
        old = attempts(shop, 1, webhook_endpoint=endpoint.id)[0]["event"]
        stack.advance("71h")
        recent = shop.v1.customers.create()
        wait_for(lambda: attempts(shop, event=old)[-1]["created"] > endpoint.created + 71 * 3_600 - 1)
        wait_for(lambda: any(post.event["object_id"] == recent.id for post in broken.posts))
        assert shop.v1.webhook_endpoints.retrieve(endpoint.id).status == "enabled"

        stack.advance("2h")
        [notice] = watcher.wait(1)
        shown = shop.request("GET", f"/v1/webhook_endpoints/{endpoint.id}").json()
        assert (shown["status"], shown["disabled_reason"]) == ("disabled", "deliveries_failing")
        assert (notice.event["data"]["object"], notice.event["seq"]) == (shown, 1)
        assert listed(shop, type="webhook_endpoint.*") == [notice.event]
        wait_for(lambda: attempts(shop, event=old)[-1]["next_attempt_at"] is None)
        assert all(post.verifies_with(endpoint.secret) for post in broken.posts)  # so they were signed on real time

        caught_up(shop)  # a customer of whom a disabled endpoint is not told
        broken.status = 200
        shop.v1.webhook_endpoints.update(endpoint.id, {"disabled": False})
        stack.advance("1h")
        wait_for(broken.accepted)
        assert {post.event["object_id"] for post in broken.posts if post.status == 200} == {recent.id}


def test_one_event_that_is_given_up_does_not_disable_an_endpoint_that_takes_others(stack, shop):
    with Receiver(500) as receiver:
        endpoint = receiver.listen(shop, "customer.created")
        receiver.refuses = shop.v1.customers.create().id
        event = attempts(shop, 1, webhook_endpoint=endpoint.id)[0]["event"]
        receiver.status = 200
        shop.v1.customers.create()
        wait_for(lambda: "succeeded" in {each["status"] for each in attempts(shop, webhook_endpoint=endpoint.id)})
        rotated = shop.post(f"/v1/webhook_endpoints/{endpoint.id}/rotate_secret").json()
        stack.advance("73h")
        wait_for(lambda: attempts(shop, event=event)[-1]["next_attempt_at"] is None)
        assert [each["id"] for each in listed(shop, delivery_success="false")] == [event]
        receiver.refuses = None
        shop.post(f"/v1/events/{event}/resend")
        wait_for(lambda: listed(shop, delivery_success="false") == [])
    assert shop.v1.webhook_endpoints.retrieve(endpoint.id).status == "enabled"
    assert [receiver.posts[-1].verifies_with(each) for each in (endpoint.secret, rotated["secret"])] == [False, True]


def test_a_standby_replaces_a_frozen_dispatcher_but_signs_nothing_with_another_key(
    stack, shop, another_dispatcher, tmp_path
):
    create_keys(keys := KeyFile(str(tmp_path / "other.keys")), "sandbox", KEY_LABELS)
    second, log = another_dispatcher(keys=keys)
    with Receiver() as receiver:
        endpoint = receiver.listen(shop)
        stack.kill("dispatcher", signal.SIGSTOP)
        try:
            customer = shop.v1.customers.create()
            wait_for(lambda: "webhook-secrets" in log.read_text())
            assert receiver.posts == [] and listed(shop)[-1]["object_id"] == customer.id
        finally:
            stack.kill("dispatcher", signal.SIGCONT)
        second.kill()
        assert receiver.wait(1)[0].verifies_with(endpoint.secret)


@contextlib.contextmanager
def books_refusing_connections(stack):
    url = stack.settings.books.owner_url
    limit = f"ALTER DATABASE {url.rpartition('/')[2]} CONNECTION LIMIT"
    with contextlib.closing(asyncio.new_event_loop()) as loop:
        owner = loop.run_until_complete(asyncpg.connect(url))
        loop.run_until_complete(owner.execute(f"{limit} 0"))
        try:
            yield
        finally:
            loop.run_until_complete(owner.execute(f"{limit} -1"))
            loop.run_until_complete(owner.close())


def test_a_dispatcher_that_cannot_reach_the_books_starts_and_delivers_other_events(stack, shop):
    log = stack.dir / "logs/dispatcher.log"
    with books_refusing_connections(stack), Receiver() as receiver:
        stack.kill("dispatcher")
        wait_for(lambda: "too many connections for database" in log.read_text())
        receiver.listen(shop, "payment_intent.succeeded")
        intent = shop.pay()
        assert receiver.wait(1)[0].event["object_id"] == intent.id
    assert "background task failed" not in log.read_text()
    stack.wait_ready()


def test_audit_finds_nothing_after_all_that_and_then_a_delivery_that_is_lost(stack):
    shop = Shop(stack, fresh=True)
    with Receiver(500) as receiver:
        endpoint = receiver.listen(shop)
        shop.v1.customers.create()
        event = attempts(shop, 1, webhook_endpoint=endpoint.id)[0]["event"]
    assert stack.cli_json("audit")["violations"] == []
    stack.sql(0, "DELETE FROM deliveries WHERE endpoint = $1", endpoint.id)
    [violation] = msgspec.json.decode(stack.cli("audit", "--json", check=False).stdout)["violations"]
    assert (violation["rule"], violation["subject"]) == ("delivery_lost", event)
