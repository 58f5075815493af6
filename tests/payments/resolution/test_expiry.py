"""Stale authorizations and abandoned challenges expire once, however many schedulers and resolvers are running."""

import contextlib
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import msgspec

from gateway.core.ids import shard_of
from gateway.dev.ports import free_block
from gateway.storage.business_time import POLL_S
from loadtests.harness.stack import ROOT, TILLGATE, wait_for
from tests.support import checkout
from tests.support.shop import refused


@contextlib.contextmanager
def another(stack, role, tmp_path):
    """A second process of a role, beside dev's own."""
    with free_block() as port:
        settings = msgspec.toml.decode(stack.config.read_bytes())
        settings[role] = {"ops_listen": f"127.0.0.1:{port}"}
        config, log = tmp_path / f"{role}.toml", tmp_path / f"{role}.log"
        config.write_bytes(msgspec.toml.encode(settings))
        with log.open("w") as output:
            process = subprocess.Popen([*TILLGATE, "--config", config, "serve", role], cwd=ROOT, stderr=output)
        try:
            wait_for(lambda: '"ready"' in log.read_text())
            yield
        finally:
            process.terminate()
            assert process.wait(60) == 0, log.read_text()


def test_advance_moves_every_workers_clock_before_it_returns(own):
    before = own.create().created
    own.stack.cli("sandbox", "advance", "3d")
    later = [own.post("/v1/payment_intents", {"amount": 1, "currency": "usd"}).json()["created"] for _ in range(10)]
    assert all(3 * 86_400 <= each - before < 3 * 86_400 + 600 for each in later)


def test_the_gateways_clock_is_never_ahead_of_the_simulators(own):
    def generation():
        return own.stack.sql("control", "SELECT generation FROM business_clock")[0][0]

    before, first = own.create().created, generation()
    with ThreadPoolExecutor() as pool:
        own.stack.kill("sandbox", signal.SIGSTOP)
        try:
            advancing = pool.submit(own.stack.advance, "3d")
            wait_for(lambda: generation() > first)
            time.sleep(3 * POLL_S)
            meanwhile = own.create().created
        finally:
            own.stack.kill("sandbox", signal.SIGCONT)
        advancing.result()
    assert [(each - before) // 86_400 for each in (meanwhile, own.create().created)] == [0, 3]


def test_each_stale_authorization_is_voided_once_by_two_schedulers(own, tmp_path):
    held = [own.pay(capture_method="manual") for _ in range(12)]
    own.stack.advance("6d")
    assert own.intents.capture(held.pop().id).status == "succeeded"
    own.script(held[0].id, "void", decision="approve", reply="reset")
    with another(own.stack, "scheduler", tmp_path), another(own.stack, "resolver", tmp_path):
        own.stack.advance("25h")
        assert refused(own.intents.capture, held[1].id)
        assert {own.becomes(each, "canceled").cancellation_reason for each in held} == {"automatic"}
    assert [len(own.journal(each.id, "void")) for each in held] == [1] * len(held)


def test_an_authorization_whose_void_is_always_refused_expires(own):
    held = own.pay(capture_method="manual")
    own.script(held.id, "void", decision="decline", times=10)
    for count, wait in enumerate(("8d", "61m", "121m"), 1):
        own.stack.advance(wait)
        wait_for(lambda count=count: len(own.journal(held.id, "void")) == count)
        own.becomes(held, "requires_capture")
    own.stack.advance("5h")
    own.becomes(held, "canceled")
    assert [entry["approved"] for entry in own.journal(held.id, "void")] == [False] * 3


def in_time(own, condition):
    """Lets days go by until it is so."""
    return wait_for(lambda: condition() or own.stack.advance("2d"))


def test_a_void_that_the_provider_never_considered_does_not_count_towards_giving_up(own):
    held = own.pay(capture_method="manual")
    own.script(held.id, "void", decision="soft_decline", times=4)
    in_time(own, lambda: own.intents.retrieve(held.id).status == "canceled")
    assert [entry["approved"] for entry in own.journal(held.id, "void")] == [False] * 4 + [True]


def test_an_unknown_that_no_file_will_mention_is_voided_or_ended(own):
    authorization = own.pay("pm_card_resetApproved", capture_method="manual")
    setup = own.v1.setup_intents.create({"payment_method": "pm_card_resetApproved", "confirm": True})
    voiding, payment = own.pay(capture_method="manual"), own.pay("pm_card_resetApproved")
    own.script(voiding.id, "void", decision="approve", reply="reset")
    own.script(voiding.id, "inquiry", reply="unavailable", times=10_000)
    assert {authorization.status, setup.status, own.intents.cancel(voiding.id).status} == {"processing"}
    own.stack.advance("8d")
    for each in (authorization, setup, voiding):
        own.becomes(each, "canceled")
    assert own.journal(authorization.id, "authorize")[0]["voided"]
    assert own.intents.retrieve(payment.id).status == "processing"


def test_a_challenge_that_may_have_been_paid_is_not_canceled_on_silence(own):
    no_callback, returned = (own.scripted("pm_card_authenticationRequired") for _ in range(2))
    for each in (no_callback, returned):
        own.script(each.id, "inquiry", reply="unavailable", times=10_000)
    own.script(returned.id, "resume", reply="reset")
    own.press(no_callback)
    assert "Do not pay again" in own.answer_challenge(returned).text
    assert own.intents.retrieve(returned.id).status == "processing"
    in_time(
        own,
        lambda: own.intents.retrieve(no_callback.id).status == "processing" and len(own.journal(no_callback.id)) == 4,
    )
    own.stack.advance("30d")
    for each in (no_callback, returned):
        line = {
            "type": "settled",
            "provider": "card_a",
            "reference": each.latest_charge,
            "amount": 1099,
            "currency": "usd",
        }
        wait_for(lambda line=line: own.reconcile([line]) == ["applied"])
        assert own.intents.retrieve(each.id).status == "succeeded"


def test_an_abandoned_challenge_is_voided_at_the_provider_and_frees_its_order(own):
    order = {"order_reference": f"order of {own.create().id}"}
    intent = own.pay("pm_card_authenticationRequired", **order)
    assert refused(own.pay, **order).code == "order_already_has_payment"
    own.stack.advance("61m")
    assert own.becomes(intent, "canceled").cancellation_reason == "abandoned"
    assert own.press(intent).status_code == 409
    assert own.pay(**order).status == "succeeded"


def test_a_payment_made_without_a_callback_is_found_and_not_expired(own):
    challenged = own.scripted("pm_card_authenticationRequired")
    own.script(challenged.id, "inquiry", reply="unavailable", times=3)
    own.press(challenged)
    paid, unpaid = own.create(currency="inr"), own.pay_by_upi()
    own.script(paid.id, "authorize")
    own.answer_upi(own.intents.confirm(paid.id, {"payment_method_data": {"type": "upi"}}))
    own.stack.advance("30d")
    own.becomes_in_time(paid, "succeeded")
    expired = own.becomes_in_time(unpaid, "requires_payment_method")
    assert expired.last_payment_error.code == "payment_intent_payment_attempt_expired"
    own.becomes_in_time(challenged, "succeeded")


def test_a_session_expires_on_time_unless_its_payment_may_yet_succeed(own):
    soon = own.create().created + 1_800
    idle, late, finished, failed = (checkout.new_session(own, expires_at=soon) for _ in range(4))
    for each in (finished, failed):
        checkout.pay(own, each, "pm_card_authenticationRequired", return_url="https://shop.example/back")
    postpone = "UPDATE intents SET expire_at_ms = expire_at_ms + 3600000 WHERE id = $1"  # its timer is late
    own.stack.sql(shard_of(late.id), postpone, late.payment_intent)
    own.stack.advance("31m")
    assert checkout.pay(own, late).json()["error"]["code"] == "checkout_session_not_open"
    assert checkout.told(own, idle, "expired") == [("expired", "unpaid")]
    assert checkout.state(own, finished) == checkout.state(own, failed) == ("open", "unpaid")
    own.answer_challenge(checkout.intent_of(own, finished))
    own.answer_challenge(checkout.intent_of(own, failed), "fail")
    assert checkout.told(own, finished, "completed") == [("completed", "paid")]
    assert checkout.told(own, failed, "expired") == [("expired", "unpaid")]


def test_a_key_lasts_a_day_at_least_and_is_then_purged(own):
    def create():
        return own.post("/v1/customers", idempotency_key="the daily customer").json()["id"]

    first = create()
    own.stack.advance("25h")
    assert create() == first
    own.stack.advance("24h")
    wait_for(lambda: create() != first)
