"""Routing through the whole stack, as operators and merchants meet it."""

import asyncio
import json
import signal
import stat
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import asyncpg
import pytest
from stdnum import luhn

from loadtests.harness.stack import Stack, get, wait_for
from tests.support import stored
from tests.support.shop import Shop, refused

POLICY = """
description: Mastercard goes to card_b
rules:
  - {name: mastercard, when: {brand: mastercard}, providers: card_b, fallback: card_a}
  - {name: the rest, providers: {card_a: 1, upi_a: 1}, fallback: [card_b, upi_b]}
"""


@pytest.fixture(scope="module")
def shop():
    with Stack() as stack:
        yield Shop(stack)


@pytest.fixture
def policy(tmp_path):
    (file := tmp_path / "policy.yaml").write_text(POLICY)
    return file


def run(shop, operator, *words):
    return shop.stack.cli_json(*words, "--as", shop.stack.info["operators"][operator]["file"])


def went_to(shop, method="pm_card_visa", **params):
    """The providers that received a payment, whether it was approved or not."""
    intent = shop.create(**params)
    shop.post(f"/v1/payment_intents/{intent.id}/confirm", {"payment_method": method})
    return [entry["provider"] for entry in shop.journal(intent.id)]


def metric(shop, start):
    lines = get(shop.stack.info["ops"]["api"] + "/metrics").splitlines()
    return sum(float(line.split()[-1]) for line in lines if line.startswith(start))


def test_dev_keeps_two_operators_credentials_private(shop):
    for operator in shop.stack.info["operators"]:
        file = Path(operator["file"])
        assert stat.S_IMODE(file.stat().st_mode) == 0o600 and str(file) in shop.stack.output()
        assert file.read_text().strip() not in shop.stack.output() + shop.stack.logs()


def test_a_failover_happens_once_and_stores_a_decision_of_its_own(shop):
    intent = shop.create()
    shop.script(intent.id, "authorize", decision="soft_decline", times=3)
    refused(shop.intents.confirm, intent.id, {"payment_method": "pm_card_visa"}, status=402)
    assert [entry["provider"] for entry in shop.journal(intent.id)] == ["card_a", "card_b"]
    first, second = shop.stack.cli_json("explain", intent.id)["routing"]
    assert (first["basis"], second["basis"], second["candidates"][0]["standing"]) == ("weight", "fallback", "tried")
    assert first["reproduced"] and second["reproduced"]
    assert went_to(shop, "pm_card_chargeDeclinedProcessingError") == ["card_a"]


def test_a_merchants_constraint_holds_even_against_a_failover(shop):
    picky = Shop(shop.stack, fresh=True)
    shop.stack.cli("merchants", "set", picky.merchant["id"], "--prefer", "Card_B")
    wait_for(lambda: went_to(picky, "pm_card_softDeclineOnce") == ["card_b", "card_a"])
    shop.stack.cli("merchants", "set", picky.merchant["id"], "--never", "card_a")
    wait_for(lambda: went_to(picky, "pm_card_softDeclineOnce") == ["card_b"])
    assert "both wanted and barred" in (
        shop.stack.cli("merchants", "set", picky.merchant["id"], "--never", "card_b", check=False).stderr
    )
    assert went_to(shop) == ["card_a"]


def test_a_policy_takes_effect_only_once_a_second_operator_approves(shop, policy):
    assert went_to(shop, "pm_card_mastercard") == ["card_a"]
    simulated = shop.stack.cli_json("routing", "simulate", policy)
    assert simulated["rules"]["mastercard"] == simulated["moved"] == 1
    proposed = run(shop, 0, "routing", "propose", policy)
    policy.write_text(POLICY.replace("Mastercard goes", "It goes"))
    rival = run(shop, 0, "routing", "propose", policy)
    with pytest.raises(asyncpg.CheckViolationError, match="no approved proposal"):
        insert = "INSERT INTO routing_activations (policy, proposal) VALUES ($1, $2)"
        shop.stack.sql("control", insert, proposed["policy"], proposed["proposal"])
    assert went_to(shop, "pm_card_mastercard") == ["card_a"]

    assert run(shop, 1, "proposals", "approve", proposed["proposal"])["policy"] == simulated["policy"]
    wait_for(lambda: went_to(shop, "pm_card_mastercard") == ["card_b"])
    with pytest.raises(AssertionError, match="is active now"):
        run(shop, 1, "proposals", "approve", rival["proposal"])
    policy.write_text(shop.stack.cli("routing", "show").stdout)
    assert shop.stack.cli_json("routing", "check", policy) == {"policy": proposed["policy"]}
    with pytest.raises(asyncpg.RestrictViolationError):
        shop.stack.sql("control", "UPDATE routing_policies SET stored_ms = 0", owner=True)


def test_drains_outlive_a_control_outage_and_with_none_left_nothing_is_sent(shop):
    run(shop, 0, "routing", "drain", "card_a", "--reason", "maintenance")
    wait_for(lambda: went_to(shop) == ["card_b"])

    async def cut_off():
        own = await asyncpg.connect(shop.stack.settings.control.url)
        shop.stack.sql("control", "REVOKE CONNECT ON DATABASE control FROM control", owner=True)
        others = "usename = current_user AND pid <> pg_backend_pid()"
        await own.execute(f"SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE {others}")
        await own.close()

    asyncio.run(cut_off())
    try:
        wait_for(lambda: "permission denied for database" in shop.stack.logs())
        assert went_to(shop) == ["card_b"]
    finally:
        shop.stack.sql("control", "GRANT CONNECT ON DATABASE control TO control", owner=True)

    run(shop, 0, "routing", "drain", "card_b")
    wait_for(lambda: went_to(shop) == [])
    intent = refused(shop.pay, status=402).payment_intent
    [attempt] = shop.stack.cli_json("explain", intent.id)["operations"]
    assert (attempt["outcome"], attempt["reason"]) == ("soft_decline", "not_sent")
    for provider in ("card_a", "card_b"):
        run(shop, 1, "routing", "undrain", provider)
    wait_for(lambda: went_to(shop) == ["card_a"])
    assert shop.intents.confirm(intent.id, {"payment_method": "pm_card_visa"}).status == "succeeded"
    first = shop.stack.cli_json("operators", "trail", "--action", "routing")["entries"][0]
    assert (first["operator"], first["subject"], first["detail"]) == ("operator1", "card_a", {"reason": "maintenance"})


def test_only_a_real_hang_moves_traffic_and_only_until_it_ends(shop):
    numbers = [f"41111100000000{number}" for number in range(6)]
    cards = [shop.card(number + luhn.calc_check_digit(number)) for number in numbers]
    before = len(shop.stack.journal())
    with ThreadPoolExecutor(40) as threads:
        stalling = [threads.submit(went_to, shop, "pm_card_timeoutApproved") for _ in range(25)]
        wait_for(lambda: len(shop.stack.journal()) == before + 25)
        shop.stack.kill("cde", signal.SIGSTOP)
        try:
            behind_the_cde = [threads.submit(went_to, shop, card) for card in cards]
            for each in stalling + behind_the_cde:
                each.result()
        finally:
            shop.stack.kill("cde", signal.SIGCONT)
        shop.stack.wait_ready()
        assert (metric(shop, "tillgate_breaker_trips_total"), went_to(shop)) == (0, ["card_a"])

        shop.control("/providers/card_a/behaviour", "PUT", fault={"reply": "hang"})
        for card in cards:
            threads.submit(went_to, shop, card)
        wait_for(lambda: metric(shop, "tillgate_breaker_trips_total") == 1)
        shop.control("/providers/card_a/behaviour", "PUT")
        wait_for(lambda: went_to(shop) == ["card_a"] and not metric(shop, "tillgate_breakers_open"))


def test_replay_and_audit_find_a_planted_difference(shop):
    shop.v1.setup_intents.create({"payment_method": "pm_card_visa", "confirm": True})
    shop.pay_by_upi()
    charge = (intent := shop.pay()).latest_charge
    [(attempts,)] = shop.stack.sql(0, "SELECT count(*) FROM operations WHERE kind = 'authorize'")
    assert shop.stack.cli_json("routing", "replay") == {"attempts": attempts, "different": 0, "differences": []}

    def drain(records):
        records[-1]["operations"][0]["routing"][6][0] = ["card_a", "drained"]

    stored.forge(shop.stack, intent.id, drain)
    forged = "INSERT INTO operators VALUES ('forged', '{admin}', NULL, 'prop_1')"
    shop.stack.sql("control", "ALTER TABLE operators DISABLE TRIGGER proposed", owner=True)
    shop.stack.sql("control", forged)
    done = shop.stack.cli("routing", "replay", "--json", check=False)
    [difference] = json.loads(done.stdout)["differences"]
    assert (done.returncode, difference["attempt"]) == (1, charge) and "inputs give card_b" in difference["problem"]
    violations = json.loads(shop.stack.cli("audit", "--json", check=False).stdout)["violations"]
    ours = {each["subject"] for each in violations if each["rule"] in ("routing", "dual_control", "unchecked")}
    assert ours == {charge, "forged"}
