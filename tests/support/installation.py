"""One shell in which to type the commands of docs/operators/install.md, and of the pages that follow on from it."""

import contextlib
import json
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

from gateway.dev.ports import HOST, free_block
from gateway.dev.programs import server_programs
from loadtests.harness.servers import running_redis, system_program
from loadtests.harness.stack import ROOT, wait_for
from tests.adapters import canned
from tests.adapters.stand_in import running_localstripe
from tests.cde_proxy.peers import self_signed
from tests.support.examples import blocks

_INSTALLING, YOUR_VALUES, *STEPS = blocks("docs/operators/install.md", "sh")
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


@contextlib.contextmanager
def installers_shell(postgres, redis_url, tmp_path):
    """In an empty folder, with the guide's first step done. Programs in `tmp_path / "bin"` come first in its PATH."""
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
        env["PYTHONPATH"] = str(ROOT)  # the installed command may belong to another checkout
        bash = ["bash", "-euo", "pipefail"]
        with subprocess.Popen(bash, cwd=folder, env=env, stdin=subprocess.PIPE, text=True, process_group=0) as process:
            try:
                yield Shell(process, folder, port)
            finally:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
