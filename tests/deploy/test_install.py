"""Types the commands of docs/operators/install.md, backup.md and restore.md into one shell, in live mode."""

import asyncio
import re

import pytest

from gateway.books.settlement.reconciliation.evidence import send_evidence
from gateway.core.errors import Unavailable
from gateway.core.settings import Link
from gateway.dev.ports import HOST
from gateway.events.settlement_evidence import SettledEvidence
from loadtests.harness.stack import wait_for
from tests.support.examples import blocks
from tests.support.installation import STEPS, installers_shell

[BACK_UP] = blocks("docs/operators/backup.md", "sh")
PUT_BACK, LOOK, *REOPEN, CHECK = blocks("docs/operators/restore.md", "sh")


@pytest.fixture
def shell(postgres, redis_url, tmp_path):
    with installers_shell(postgres, redis_url, tmp_path) as running:
        yield running


@pytest.mark.timeout(400)
def test_the_guides_lead_to_a_first_payment_and_to_another_after_all_is_lost_and_restored(shell):
    *_, last = [shell.run(step) for step in STEPS]
    assert last.startswith("succeeded\n")
    wait_for(lambda: "provider_receivable:stripe" in shell.run("tillgate books trial-balance"))

    # The CDE reached the api's internal listener to register that card. The matcher is its other client.
    secret, api = (shell.folder / "secrets/link").read_text().strip(), f"https://{HOST}:{shell.port + 10}"
    word = [SettledEvidence(provider="stripe", reference="ch_unknown", evidence="a line", amount=1, currency="eur")]
    assert asyncio.run(send_evidence(Link(secret, cde_ca=f"{shell.folder}/secrets/ca.crt", api=api), word)) == [
        "unmatched"
    ]
    with pytest.raises(Unavailable, match="certificate verify failed"):
        asyncio.run(send_evidence(Link(secret, cde_ca=f"{shell.folder.parent}/server.crt", api=api), word))

    shell.run(BACK_UP)
    with_the_stored_card = """
        call secret_key https://127.0.0.1:8700/v1/payment_intents -d amount=500 -d currency=eur -d confirm=true \\
            -d payment_method="$(field id <card.json)" -H "Idempotency-Key: after the backup" | field id
    """
    lost = shell.run(with_the_stored_card)
    shell.run("""
        kill $(jobs -p); wait; rm -r tokens secrets approvals.pem tillgate.toml
        for store in books shard_0 vault control; do dropdb -f --maintenance-db "$TILLGATE_ADMIN_URL" $store; done
    """)
    shell.run(PUT_BACK)
    assert "No payout will run before a statement covers" in shell.run("tillgate books restored")
    assert closed_in(shell.run(LOOK)) == ["books", "control", "shard 0", "vault"]
    assert lost.strip() in "".join(map(shell.run, REOPEN))
    assert shell.run(with_the_stored_card) == lost
    assert (
        shell.run(with_the_stored_card.replace("backup", "restore").replace("| field id", "| field status"))
        == "succeeded\n"
    )
    assert closed_in(shell.run(CHECK)) == ["books"]


def closed_in(output):
    return sorted(set(re.findall(r"^([\w ]+): Closed at", output, re.MULTILINE)))
