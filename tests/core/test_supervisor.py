import os
import signal
import subprocess
import sys

import pytest
from prometheus_client import CollectorRegistry
from prometheus_client.multiprocess import MultiProcessCollector

from gateway.core.errors import Unavailable
from gateway.core.supervisor import METRICS_DIRECTORY_VARIABLE, Program, Supervisor
from loadtests.harness.stack import ROOT, wait_for
from tests.support.processes import family, survivors


def shell(script, log=None, stage=0):
    return Program("child", ("/bin/sh", "-c", script), {"PATH": os.defpath}, log, stage=stage)


def test_a_child_that_keeps_dying_is_restarted_ever_more_slowly():
    pauses = []
    with Supervisor() as supervisor:
        supervisor.start(shell("exit 1"))

        def died(child):
            pauses.append(child.backoff_s)
            supervisor.stop_requests = len(pauses) // 4

        supervisor.supervise(died, lambda _: None)
    assert pauses == [0.1, 0.2, 0.4, 0.8]


def test_a_stage_has_ended_before_the_next_is_told_to_stop(tmp_path):
    log = tmp_path / "log"
    with Supervisor() as supervisor:
        for stage, pause in ((1, 0), (0, 0.3)):
            script = f"trap 'sleep {pause}; echo {stage}; exit' TERM; echo up; while :; do sleep 0.02; done"
            supervisor.start(shell(script, log, stage))
        supervisor.wait_until(lambda: log.read_text().count("up") == 2, "the children")
    assert log.read_text().split() == ["up", "up", "0", "1"]


def test_a_death_during_start_up_is_reported_with_the_end_of_the_log(tmp_path):
    with Supervisor() as supervisor, pytest.raises(Unavailable, match=r"(?s)exited with status 3.*no room"):
        supervisor.start(shell("echo no room; exit 3", tmp_path / "log"))
        supervisor.wait_until(lambda: False, "the child")


MEASURED = """
import time
from prometheus_client import Counter, Gauge
Counter("done", "").inc()
Gauge("busy", "", multiprocess_mode="livesum").inc()
time.sleep(60)
"""


def test_a_dead_workers_gauges_are_dropped_and_its_counts_kept(tmp_path):
    MultiProcessCollector(registry := CollectorRegistry(), str(tmp_path))
    program = Program("worker", (sys.executable, "-c", MEASURED), {METRICS_DIRECTORY_VARIABLE: str(tmp_path)})
    with Supervisor() as supervisor:
        victim, _ = supervisor.start(program), supervisor.start(program)
        # A file that a worker has only begun cannot be read yet.
        wait_for(lambda: sum(b"busy" in file.read_bytes() for file in tmp_path.iterdir()) == 2)
        wait_for(lambda: registry.get_sample_value("busy") == 2)
        victim.process.kill()
        supervisor.supervise(lambda _: setattr(supervisor, "stop_requests", 1), lambda _: None)
        assert (registry.get_sample_value("busy"), registry.get_sample_value("done_total")) == (1, 2)


WITH_POSTGRES = """
import sys
from loadtests.harness.servers import running_postgres
with running_postgres():
    print(flush=True)
    sys.stdin.read()
"""


@pytest.mark.parametrize("harm", ["stop the server and some backends", "kill the reaper too"])
def test_no_server_process_outlives_a_killed_supervisor(harm, tmp_path):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    env = os.environ | {"TMPDIR": str(tmp_path)}
    with subprocess.Popen([sys.executable, "-c", WITH_POSTGRES], cwd=ROOT, env=env, **pipes) as supervisor:
        supervisor.stdout.readline()
        processes = family(supervisor.pid)
        [reaper] = [child for child in processes[0].children() if "reaper" in child.cmdline()[-1]]
        if harm == "kill the reaper too":
            reaper.kill()
        else:
            [server] = [child for child in processes[0].children() if child != reaper]
            for process in family(server.pid)[:3]:
                process.send_signal(signal.SIGSTOP)
        supervisor.kill()
    assert len(processes) > 5
    wait_for(lambda: not survivors(processes), 15)
