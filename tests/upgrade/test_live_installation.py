"""The first release is installed in live mode by its own guide, and then upgraded by the changelog's steps."""

import json
import sys
import textwrap

import pytest

from loadtests.harness.releases import first_release
from loadtests.harness.servers import running_postgres
from loadtests.harness.stack import ROOT, wait_for
from tests.support.examples import blocks
from tests.support.installation import installers_shell
from tests.upgrade.snapshot import give_events_a_version, without_gained_fields

API = "https://127.0.0.1:8700/v1"
LISTS = ("payment_intents", "charges", "refunds", "customers", "events", "balance_transactions", "balance")


@pytest.fixture
def shell(redis_url, tmp_path):
    # The guide's databases have fixed names, so its other test and this one cannot share a cluster.
    with running_postgres() as postgres, installers_shell(postgres, redis_url, tmp_path) as running:
        yield running


def install(version, shell):
    program = shell.folder.with_name("bin") / "tillgate"
    program.write_text(f'#!/bin/sh\nPYTHONPATH="{version}" exec "{sys.executable}" -m gateway.cli "$@"\n')
    program.chmod(0o700)


def call(shell, path, options=""):
    return json.loads(shell.run(f"call secret_key '{API}/{path}' {options}"))


def everything(shell, intents):
    commands = ("books trial-balance", "books replay", "routing replay", *(f"explain {each}" for each in intents))
    return {
        **{path: call(shell, path if path == "balance" else f"{path}?limit=100") for path in LISTS},
        **{command: json.loads(shell.run(f"tillgate {command} --case upgrade --json")) for command in commands},
        "ledger": shell.run("tillgate books export --case upgrade --out ledger >/dev/null; cat ledger; rm ledger"),
    }


@pytest.mark.timeout(400)
def test_a_live_installation_is_the_same_after_the_changelogs_steps_and_goes_on(shell):
    release = first_release()
    _installing, _your_values, *first_steps = blocks(release / "docs/install.md", "sh")
    [back_up] = blocks("docs/operators/backup.md", "sh")
    changelog = (ROOT / "CHANGELOG.md").read_text()
    stop, migrate, start, check = (textwrap.dedent(part.partition("```")[0]) for part in changelog.split("```sh\n")[1:])

    install(release, shell)
    for step in first_steps:
        shell.run(step)
    paid, card = (json.loads((shell.folder / name).read_text()) for name in ("paid.json", "card.json"))
    pay = f"-d amount=500 -d currency=eur -d confirm=true -d payment_method={card['id']}"
    order = f"{pay} -d order_reference=order-1"
    ordered = call(shell, "payment_intents", f"{order} -H 'Idempotency-Key: first'")
    held = call(shell, "payment_intents", f"{pay} -d capture_method=manual")
    call(shell, "refunds", f"-d payment_intent={paid['id']} -d amount=99")
    customer = call(shell, "customers", "-d name=Buyer")
    wait_for(lambda: customer["id"] in {event["object_id"] for event in call(shell, "events")["data"]})
    wait_for(lambda: len(call(shell, "balance_transactions")["data"]) == 3)
    before = everything(shell, [paid["id"], held["id"]])

    shell.run(stop)
    shell.run(back_up)
    install(ROOT, shell)
    assert "shard 0: applied" in shell.run(migrate)
    shell.run(start)

    give_events_a_version({"events": [before["events"]]})
    assert without_gained_fields(everything(shell, [paid["id"], held["id"]])) == before
    assert call(shell, "payment_intents", f"{order} -H 'Idempotency-Key: first'") == ordered
    assert "order_already_has_payment" in shell.run(f"call secret_key {API}/payment_intents {order} || true")
    assert call(shell, f"payment_intents/{held['id']}/capture", "-X POST")["status"] == "succeeded"
    assert call(shell, "refunds", f"-d payment_intent={paid['id']}")["amount"] == 1_000
    assert call(shell, "payment_intents", pay)["status"] == "succeeded"
    wait_for(lambda: len(call(shell, "balance_transactions")["data"]) == 6)
    shell.run(check)
