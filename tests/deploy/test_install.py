"""Types the commands of docs/install.md and docs/backup.md into one shell, in live mode."""

import asyncio
import contextlib
import json
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from gateway.books.settlement.matcher import tell_api
from gateway.core.errors import Unavailable
from gateway.core.settings import Link
from gateway.events.transitions import Settled
from gateway.sandbox.stack.ports import HOST, free_block
from gateway.sandbox.stack.programs import server_programs
from tests.adapters import canned
from tests.adapters.stand_in import running_localstripe
from tests.cde_proxy.peers import self_signed
from tests.support.examples import blocks
from tests.support.servers import running_redis, system_program
from tests.support.stack import wait_for

_INSTALLING, YOUR_VALUES, *STEPS = blocks("docs/install.md", "sh")
BACK_UP, RESTORE = blocks("docs/backup.md", "sh")
MADE_UP_CARD = "4999990000000007"  # live mode refuses the well-known test cards


class Shell:
    """The guide's ports 87NN become a free block's."""

    def __init__(self, process, folder, port):
        self.process, self.folder, self.port = process, folder, port

    def run(self, commands):
        (done := self.folder.with_name("done")).unlink(missing_ok=True)
        typed, output = self.folder.with_name("typed"), self.folder.with_name("output")
        typed.write_text(re.sub(r"\b87(\d\d)\b", lambda port: str(self.port + int(port[1])), commands))
        print(f"source {typed} </dev/null >{output} 2>&1; touch {done}", file=self.process.stdin, flush=True)
        wait_for(lambda: done.exists() or self.process.poll() is not None)
        assert done.exists(), "\n".join(
            [commands, output.read_text(), *map(Path.read_text, self.folder.glob("logs/*"))]
        )
        return output.read_text()


@pytest.fixture
def shell(postgres, redis_url, tmp_path):
    for program, package in (("softhsm2-util", "softhsm2"), ("openssl", "openssl"), ("curl", "curl")):
        system_program(program, package)
    (folder := tmp_path / "installation").mkdir()
    (programs := tmp_path / "bin").mkdir()
    for name in ("pg_dump", "pg_dumpall", "pg_restore", "dropdb"):
        (programs / name).symlink_to(server_programs() / name)
    stripes_tls = self_signed(tmp_path)
    with running_redis() as cde_redis, running_localstripe(tmp_path, stripes_tls) as stripe, free_block() as port:
        values = {
            "POSTGRES": f"{HOST}:{postgres.port}",
            "TILLGATE_ADMIN_URL": postgres.admin_url,
            "API_REDIS": redis_url,
            "CDE_REDIS": cde_redis.url,
            "STRIPE": stripe.url,
            "STRIPE_SECRETS": json.dumps(canned.STRIPE.credentials),
        }
        assert re.findall(r"^(?:export )?(\w+)=", YOUR_VALUES, re.MULTILINE) == list(values)
        path = os.pathsep.join([str(programs), str(Path(sys.executable).parent), os.environ["PATH"]])
        env = values | {"CARD": f"{MADE_UP_CARD} 12 40 123", "PATH": path, "SSL_CERT_FILE": stripes_tls.certificate}
        bash = ["bash", "-euo", "pipefail"]
        with subprocess.Popen(bash, cwd=folder, env=env, stdin=subprocess.PIPE, text=True, process_group=0) as process:
            try:
                yield Shell(process, folder, port)
            finally:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)


@pytest.mark.timeout(400)
def test_the_guides_lead_to_a_first_payment_and_to_another_after_all_is_lost_and_restored(shell):
    *_, last = [shell.run(step) for step in STEPS]
    assert last.startswith("succeeded\n")
    wait_for(lambda: "provider_receivable:stripe" in shell.run("tillgate books trial-balance"))

    # The CDE reached the api's internal listener to register that card. The matcher is its other client.
    secret, api = (shell.folder / "secrets/link").read_text().strip(), f"https://{HOST}:{shell.port + 10}"
    word = [Settled(provider="stripe", reference="ch_unknown", evidence="a line", amount=1, currency="eur")]
    assert asyncio.run(tell_api(Link(secret, cde_ca=f"{shell.folder}/secrets/ca.crt", api=api), word)) == ["unmatched"]
    with pytest.raises(Unavailable, match="certificate verify failed"):
        asyncio.run(tell_api(Link(secret, cde_ca=f"{shell.folder.parent}/server.crt", api=api), word))

    shell.run(BACK_UP)
    shell.run("""
        kill $(jobs -p); wait; rm -r tokens secrets approvals.pem tillgate.toml
        for store in books shard_0 vault control; do dropdb -f --maintenance-db "$TILLGATE_ADMIN_URL" $store; done
    """)
    assert "No payout will run before a statement covers" in shell.run(RESTORE)
    shell.run("start cde; ready 8721; start api; ready 8720")
    with_the_stored_card = """
        call secret_key https://127.0.0.1:8700/v1/payment_intents -d amount=500 -d currency=eur -d confirm=true \
            -d payment_method="$(field id <card.json)" | field status
    """
    assert shell.run(with_the_stored_card) == "succeeded\n"
