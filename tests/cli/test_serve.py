import contextlib
import json
import signal
import socket
import subprocess
from pathlib import Path

import msgspec
import psutil
import pytest
from msgspec import structs

from gateway.dev.ports import free_block
from gateway.dev.readiness import Readiness
from loadtests.harness.stack import ROOT, TILLGATE, tillgate, wait_for
from tests.support.processes import family, survivors


@pytest.fixture
def port():
    with free_block() as first:
        yield first


def second_api(stack, folder, port, **changes):
    """Settings for two more api workers on the shared stack's stores."""
    names = ("listen", "internal_listen", "ops_listen")
    addresses = {name: f"127.0.0.1:{port + offset}" for offset, name in enumerate(names)}
    api = structs.replace(stack.settings.api, workers=2, **addresses)
    (folder / "t.toml").write_bytes(msgspec.toml.encode(structs.replace(stack.settings, api=api, **changes)))
    return folder / "t.toml"


@contextlib.contextmanager
def serving(config):
    with (config.parent / "log").open("w") as log:
        process = subprocess.Popen([*TILLGATE, "serve", "api", "--config", config], cwd=ROOT, stderr=log)
    try:
        yield process
    finally:
        process.terminate()
        process.wait()


def ready_workers(process, port, without=None):
    def found():
        with contextlib.suppress(psutil.NoSuchProcess):
            workers = [child for child in family(process.pid) if "--worker" in child.cmdline()]
            pids = {worker.pid for worker in workers} - {without}
            return len(pids) == 2 and Readiness().all_well(f"127.0.0.1:{port + 2}", pids) and workers

    return wait_for(found)


def test_a_dead_worker_is_replaced_and_all_stop_together(stack, tmp_path, port):
    with serving(second_api(stack, tmp_path, port)) as process:
        victim = ready_workers(process, port)[0]
        metrics = Path(victim.environ()["PROMETHEUS_MULTIPROC_DIR"])
        victim.kill()
        ready_workers(process, port, without=victim.pid)
        processes = family(process.pid)
        process.send_signal(signal.SIGINT)
        assert process.wait() == 0
    assert not survivors(processes) and not metrics.exists()
    events = [json.loads(line)["event"] for line in (tmp_path / "log").read_text().splitlines()]
    assert (events.count("worker died"), events.count("stopped")) == (1, 2)


def test_workers_that_cannot_use_the_settings_end_the_role(stack, tmp_path, port):
    config = second_api(stack, tmp_path, port, shards=stack.settings.shards[::-1])
    done = tillgate("serve", "api", "--config", config, check=False)
    assert (done.returncode, "stamped as shard" in done.stderr) == (2, True)


def test_workers_do_not_share_another_programs_port(stack, tmp_path, port):
    with socket.create_server(("127.0.0.1", port), reuse_port=True):
        done = tillgate("serve", "api", "--config", second_api(stack, tmp_path, port), check=False)
    assert (done.returncode, f"Cannot listen on 127.0.0.1:{port}" in done.stderr) == (2, True)


@pytest.mark.parametrize(
    ("role", "text", "cause"),
    [
        ("apy", 'mode = "sandbox"', "Use one of api, "),
        ("cde", 'mode = "sandbox"', "needs the [cde] section"),
        ("sandbox", f'mode = "live"\nsandbox = {{secret = "{"s" * 32}", directory = "d"}}', "live mode refuses"),
        ("resolver", f'mode = "live"\nlink.secret = "{"s" * 32}"', "refuses a plaintext link to the CDE"),
    ],
)
def test_a_role_that_cannot_run_says_why(tmp_path, role, text, cause):
    (tmp_path / "t.toml").write_text(text)
    done = tillgate("serve", role, "--config", tmp_path / "t.toml", check=False)
    assert (done.returncode, cause in done.stderr) == (2, True)
