import json
import os
import re
import signal
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor

import asyncpg
import psutil
import pytest
from prometheus_client.parser import text_string_to_metric_families

from gateway.dev.ports import free_block
from loadtests.harness.servers import running_redis, system_program
from loadtests.harness.stack import Stack, get, tillgate, wait_for
from tests.support.processes import family, survivors


def pay(stack, card="pm_card_visa"):
    params = {"amount": 1099, "currency": "usd", "payment_method": card, "confirm": True}
    return stack.client().v1.payment_intents.create(params)


def all_pids(stack):
    return {pid for pids in stack.info["pids"].values() for pid in pids}


@pytest.fixture(scope="module")
def own(tmp_path_factory):
    """A stack that these tests may harm, at a long path with spaces, below folders that only we may enter."""
    folder = tmp_path_factory.mktemp("dev") / ("a long name, with spaces é " * 5).strip() / "stack"
    with Stack(workers=2, dir=folder, giving_way=True) as running:
        yield running


def test_the_printed_curl_line_charges_a_card(own):
    system_program("curl", "curl")
    line = re.search(r"^  (curl .*)$", own.output(), re.MULTILINE)[1]
    answer = subprocess.run(line, shell=True, capture_output=True, check=True, env=os.environ | {"no_proxy": "*"})
    intent = json.loads(answer.stdout)
    assert intent["status"] == "succeeded"
    assert [entry["approved"] for entry in own.journal(intent["id"])] == [True]


def test_stack_json_lists_the_processes_that_serve(own):
    info = own.info
    assert {name: len(pids) for name, pids in info["pids"].items()} == {
        "api": 2,
        **dict.fromkeys(
            (
                "collections",
                "console",
                "cde",
                "sandbox",
                "resolver",
                "scheduler",
                "dispatcher",
                "poster",
                "redis",
                "cde_redis",
                "postgres",
            ),
            1,
        ),
    }
    for role, url in info["ops"].items():
        assert json.loads(get(f"{url}/healthz"))["pid"] in info["pids"][role]


def test_the_logs_consumers_give_way_to_payments(own):
    lowered = {role: psutil.Process(pids[0]).nice() - os.nice(0) for role, pids in own.info["pids"].items()}
    expected = dict.fromkeys(("dispatcher", "poster", "scheduler"), min(15, 19 - os.nice(0)))
    assert {role: by for role, by in lowered.items() if by} == expected


def test_everything_listens_on_loopback_and_secrets_are_private(own):
    listening = [
        connection.laddr.ip
        for pid in all_pids(own)
        for connection in psutil.Process(pid).net_connections()
        if connection.status == psutil.CONN_LISTEN
    ]
    assert set(listening) == {"127.0.0.1"}
    for name in ("tillgate.toml", "stack.json", "state.json", "keys", "logs", "run", "postgres"):
        assert (own.dir / name).stat().st_mode & 0o077 == 0, name
    assert 0 not in psutil.Process(own.info["pids"]["postgres"][0]).uids()


def test_postgresql_is_durable_and_logs_no_values(own):
    [row] = own.sql(0, "SELECT current_setting('fsync'), current_setting('synchronous_commit')")
    assert tuple(row) == ("on", "on")
    with pytest.raises(asyncpg.UniqueViolationError, match="planted"):
        own.sql("control", "INSERT INTO migrations VALUES ($1, ''), ('planted', '')", "planted", owner=True)
    assert "duplicate key" in own.logs()
    assert "planted" not in own.logs()


async def test_a_role_can_connect_to_its_own_database_only(own):
    for database in ("vault", "control", "postgres", "template1"):
        with pytest.raises(asyncpg.InsufficientPrivilegeError):
            await asyncpg.connect(own.settings.shards[0].url, database=database)
    with pytest.raises(asyncpg.InvalidPasswordError):
        await asyncpg.connect(own.settings.vault.url, password="wrong")


def test_its_own_settings_pass_the_check(own):
    assert own.cli_json("config", "check") == {"problems": []}


def test_a_second_dev_in_the_same_folder_is_refused(own):
    before = own.info
    refused = tillgate("dev", "--dir", own.dir, "--port", 0, check=False)
    assert (refused.returncode, "Another `tillgate dev` is running" in refused.stderr) == (1, True)
    assert own.info == before


def test_a_busy_port_is_refused_even_if_its_holder_would_share_it(tmp_path):
    with free_block() as port, socket.create_server(("127.0.0.1", port), reuse_port=True):
        refused = tillgate("dev", "--dir", tmp_path, "--port", port, check=False)
    assert refused.returncode == 1
    assert f"Cannot listen on 127.0.0.1:{port}" in refused.stderr


def test_metrics_add_up_over_workers(own):
    def requests():
        families = text_string_to_metric_families(get(f"{own.info['ops']['api']}/metrics"))
        return sum(s.value for each in families for s in each.samples if s.name == "tillgate_api_request_seconds_count")

    before = requests()
    for _ in range(12):
        pay(own)  # each on a new connection, so they fall to both workers
    wait_for(lambda: requests() - before >= 12)  # a worker publishes its requests in bulk
    assert {requests() - before for _ in range(6)} == {12}


def test_every_child_that_dies_is_restarted(own):
    count = len(all_pids(own))
    killed = {own.kill(name) for name in own.info["pids"]}
    own.wait_ready()
    assert len(all_pids(own) - killed) == count
    assert pay(own).status == "succeeded"


def test_sigterm_lets_a_call_in_flight_finish_and_the_data_stays(own):
    processes, merchant, before = family(own.process.pid), own.info["merchant"], len(own.journal())
    with ThreadPoolExecutor(1) as thread:
        slow = thread.submit(pay, own, "pm_card_slow")
        wait_for(lambda: len(own.journal()) > before)
        assert own.stop() == 0
    assert slow.result().status == "succeeded"
    assert not survivors(processes)
    assert not (own.dir / "stack.json").exists()
    own.start()
    assert own.info["merchant"] == merchant
    assert own.client().v1.payment_intents.retrieve(slow.result().id).status == "succeeded"


def test_kill_9_leaves_no_process_and_the_next_start_recovers(own):
    paid, processes = pay(own), family(own.process.pid)
    own.kill("cde", signal.SIGSTOP)
    own.kill("postgres", signal.SIGSTOP)
    own.stop(signal.SIGKILL)
    own.start()  # at once, while the old children may still be ending
    assert not survivors(processes)
    assert own.client().v1.payment_intents.retrieve(paid.id).status == "succeeded"


def test_shards_are_added_and_kept_but_never_taken_away(own):
    own.stop()
    own.shards = 2
    own.start()
    own.stop()
    assert "has 2 shards" in tillgate("dev", "--dir", own.dir, "--port", 0, "--shards", 1, check=False).stderr
    own.shards = None
    own.start()
    assert len(own.info["pids"]["postgres"]) == len(own.info["postgres"]["shards"]) == 2
    own.kill("postgres", signal.SIGSTOP, index=1)
    assert pay(own).status == "succeeded"
    own.kill("postgres", signal.SIGCONT, index=1)


def test_existing_servers_are_used_in_place_of_its_own(postgres, redis_url):
    with running_redis() as cde_redis:
        named = {"postgres_admin_url": postgres.admin_url, "redis": redis_url, "cde_redis": cde_redis.url}
        with Stack(settings={"dev": named}) as stack:
            assert pay(stack).status == "succeeded"
            assert stack.info["pids"]["postgres"] == stack.info["pids"]["redis"] == []
            assert f":{postgres.port}/" in stack.info["postgres"]["vault"]
