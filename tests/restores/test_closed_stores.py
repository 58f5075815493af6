"""A restored store is detected by its witnesses, and stays closed until two operators reopen it."""

import json

import pytest
import requests

from gateway.dev.operators import NAMES, credential_file
from loadtests.harness.backups import ClusterSnapshot, Dump, Snapshot, propose_and_approve
from loadtests.harness.stack import Stack, wait_for
from tests.support.shop import Shop

PAYMENT = {"amount": 5000, "currency": "usd", "payment_method": "pm_card_visa", "confirm": "true"}


@pytest.fixture(scope="module")
def own():
    with Stack() as running:
        yield running


def pay(stack, key):
    return Shop(stack).post("/v1/payment_intents", PAYMENT, idempotency_key=key)


def closed_stores(stack):
    done = stack.cli("restores", "status", "--json", check=False)
    found = json.loads(done.stdout)
    assert done.returncode == bool(found["closed"] or found["silent"])
    return sorted(found["closed"])


@pytest.mark.parametrize("kind", [Snapshot, Dump])
def test_a_restored_shard_refuses_the_first_request_and_all_until_it_is_reopened(own, kind):
    copy = kind(own, "shard 0")
    wait_for(lambda: pay(own, f"lost {kind}").status_code == 200)
    calls = len(own.journal())
    assert closed_stores(own) == []

    copy.put_back()
    assert [pay(own, key).status_code for key in (f"lost {kind}", "new")] == [503, 503]
    readiness = requests.get(f"{own.api}/readyz", timeout=30)
    assert (readiness.status_code, readiness.json()["checks"]["shard 0"]) == (503, False)
    assert closed_stores(own) == ["shard 0"]

    own.cli("restores", "recover", "shard-0")
    first = credential_file(own.dir, NAMES[0])
    proposal = own.cli_json("restores", "reopen", "shard-0", "--as", first)["proposal"]
    assert own.cli("proposals", "approve", proposal, "--as", first, check=False).returncode == 1
    assert (pay(own, "new").status_code, len(own.journal())) == (503, calls)

    own.cli("proposals", "approve", proposal, "--as", credential_file(own.dir, NAMES[1]))
    wait_for(lambda: pay(own, f"new {kind}").status_code == 200)
    assert closed_stores(own) == []


def test_a_crash_of_the_server_closes_nothing(own):
    own.kill("postgres")
    own.wait_ready()
    wait_for(lambda: pay(own, "after a crash").status_code == 200)
    assert closed_stores(own) == []


def test_a_declared_restore_stops_the_roles_that_are_already_connected(own):
    wait_for(lambda: pay(own, "connected").status_code == 200)
    own.cli("restores", "declare", "shard_0")
    assert pay(own, "declared").status_code == 503
    own.cli("restores", "recover", "shard0")
    propose_and_approve(own, "restores", "reopen", "Shard 0")
    wait_for(lambda: pay(own, "declared").status_code == 200)


def test_a_snapshot_is_followed_again_by_every_reader_with_no_command_and_is_closed_once(own):
    def caught_up():
        [(end,)] = own.sql(0, "SELECT max(position) FROM log")
        readers = (
            ("books", "SELECT position FROM log_positions WHERE log = 'shard 0'"),
            ("books", "SELECT max(position) FROM settlement_positions"),
            ("collections", "SELECT position FROM followed_logs"),
            (0, "SELECT (positions ->> 'shard 0')::bigint FROM event_stream"),
        )
        return all([tuple(row) for row in own.sql(*each)] == [(end,)] for each in readers)

    own.advance("1h")  # so records are dated after the real time at which the shard is closed
    copy = Snapshot(own, "shard 0")
    for _ in range(5):
        wait_for(lambda: Shop(own).post("/v1/customers", {}).status_code == 200)
    wait_for(caught_up)
    copy.put_back()
    assert closed_stores(own) == ["shard 0"]
    own.cli("restores", "recover", "shard-0", "--as", credential_file(own.dir, NAMES[0]), check=False)
    propose_and_approve(own, "restores", "reopen", "shard-0")
    losses = own.sql(0, "SELECT count(*) FROM lost_runs")
    wait_for(lambda: Shop(own).post("/v1/customers", {}).status_code == 200)
    wait_for(caught_up)
    assert own.sql(0, "SELECT count(*) FROM lost_runs") == losses


def test_a_reader_that_misses_its_checkpoint_stops_the_api_though_no_watermark_shows_a_loss(own):
    def is_open():
        return Shop(own).request("GET", "/v1/customers").status_code == 200

    lost = wait_for(lambda: is_open() and Shop(own).v1.customers.create()).id
    wait_for(lambda: own.sql("books", "SELECT true FROM log_positions WHERE subject = $1", lost))
    gone = "WITH listed AS (DELETE FROM customers WHERE id = $1) DELETE FROM log WHERE object_id = $1"
    own.sql(0, gone, lost, owner=True)
    wait_for(lambda: not is_open())
    assert own.sql(0, "SELECT true FROM lost_runs WHERE approval IS NULL AND cause LIKE 'it lacks a record%'")
    own.cli("restores", "recover", "shard-0", "--as", credential_file(own.dir, NAMES[0]), check=False)
    propose_and_approve(own, "restores", "reopen", "shard-0")
    wait_for(is_open)


def test_a_store_that_is_open_or_unknown_cannot_be_reopened(own):
    actor = ("--as", credential_file(own.dir, NAMES[0]))
    assert "is not closed" in own.cli("restores", "reopen", "control", *actor, check=False).stderr
    unknown = own.cli("restores", "reopen", "shard-7", *actor, check=False)
    assert (unknown.returncode, "shard-0" in unknown.stderr) == (2, True)


def test_a_snapshot_of_every_store_at_once_is_detected_with_redis_emptied():
    with Stack() as stack:
        copy = ClusterSnapshot(stack)
        assert pay(stack, "lost").status_code == 200
        copy.put_back()
        assert pay(stack, "lost").status_code == 503
        assert closed_stores(stack) == ["books", "collections", "control", "shard 0", "vault"]
        assert "shard 0 has gone back" in stack.output()
        assert len(stack.journal()) == 1
