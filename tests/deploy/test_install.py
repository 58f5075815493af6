"""Types the commands of install.md, import-cards.md, backup.md and restore.md into one shell, in live mode."""

import asyncio
import re

import pytest

from gateway.books.settlement.reconciliation.evidence import send_evidence
from gateway.core.errors import Unavailable
from gateway.core.settings import Link
from gateway.dev.ports import HOST
from gateway.events.settlement_evidence import SettledEvidence
from loadtests.harness.stack import wait_for
from tests.support.card_exports import as_bytes, csv_lines, customers, gnupg
from tests.support.examples import blocks
from tests.support.installation import STEPS, installers_shell

[BACK_UP] = blocks("docs/operators/backup.md", "sh")
_YOUR_VALUES, MAKE_KEY, IMPORT, CLEAN_UP = blocks("docs/operators/import-cards.md", "sh")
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

    import_a_card(shell)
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


def import_a_card(shell):
    [customer] = customers(1)
    (shell.folder / "plain.csv").write_bytes(as_bytes(csv_lines, [customer]))
    plain = 'tillgate cards import plain.csv --merchant "$MERCHANT" --map map.csv || true'
    with gnupg() as stripe, gnupg() as ours:
        shell.run(f"MERCHANT=$(field id <merchant.json) PASSPHRASE='a b'; export GNUPGHOME={ours.home}\n{MAKE_KEY}")
        stripe.run("--import", shell.folder / "card-migration.asc")
        export = stripe.encrypt(as_bytes(csv_lines, [customer]), "--trust-model", "always", to="Card migration")
        (shell.folder / "export.gpg").write_bytes(export)
        assert "takes only a PGP-encrypted file" in shell.run(plain)
        assert "needs an operator's credential" in shell.run(f"TILLGATE_OPERATOR_FILE= {plain}")
        assert "needs an operator's credential" in shell.run("""
            curl -sS --cacert secrets/ca.crt -u "$(<secrets/link):" https://127.0.0.1:8710/internal/card_imports/map \\
                -d '{"merchant": "'$MERCHANT'", "operator": null, "after": ""}'
        """)
        assert "Cards added: 1." in shell.run(IMPORT)
        shell.run(CLEAN_UP)
    assert re.search(r"first +cards\.import", shell.run("tillgate operators trail"))
    method = shell.run(f"call secret_key https://127.0.0.1:8700/v1/payment_methods/{customer['default_source']}")
    assert f'"last4":"{customer["cards"][0]["number"][-4:]}"' in method


def closed_in(output):
    return sorted(set(re.findall(r"^([\w ]+): Closed at", output, re.MULTILINE)))
