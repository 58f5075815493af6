"""Resegmentation's four figures: the pure step, durable ingestion, the sweep and a queue's first page.

The last three are of a real `tillgate serve collections`, over HTTP, sharing the machine with PostgreSQL and the
client. TILLGATE_BENCH_ACCOUNTS gives another size than a million.
"""

import contextlib
import os
import secrets
import statistics
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import msgspec
import psutil
import pytest
import requests
import uvloop

from gateway.collections.segmentation import rule_versions
from gateway.collections.segmentation.model import RULES_1_0, process, read_update
from gateway.collections.segmentation.writer import SegmentationWriter
from gateway.core.clock import Clock
from gateway.core.settings import Collections, Settings
from gateway.dev.ports import HOST, free_block
from gateway.storage.stores import collections_database, collections_schema
from loadtests.harness.account_updates import update
from loadtests.harness.servers import fresh_store, running_postgres
from loadtests.harness.stack import ROOT, TILLGATE, wait_for

ACCOUNTS = int(os.environ.get("TILLGATE_BENCH_ACCOUNTS", "1000000"))
STEP_ACCOUNTS = 10_000
BODY_UPDATES = 5_000
SENDERS = 2
PAGE_READS = 100

MIN_STEPS_PER_S = 100_000
MIN_UPDATES_PER_S = 10_000
MIN_SWEPT_PER_S = 1_000_000 / 120
MAX_SWEEP_GROWTH_MB = 50
MAX_PAGE_MS = 20


def snapshot(number, seq):
    """Ids and amounts are scattered, so that no index is filled in order. Nine accounts in ten are queued."""
    mixed = (number + seq * ACCOUNTS) * 2_654_435_761 % 2**32
    status = "Complaint" if mixed % 50 == 0 else "Active"
    return msgspec.json.encode(update(f"A{number * 387_420_489 % 10**9:09}", seq, mixed % 999_983, mixed % 11, status))


def test_the_pure_step(capsys):
    """From an update's bytes to the new record: parsing, validation, the hash, admission and the table."""
    records, rates = {}, []
    for seq in range(1, 6):
        raws = [snapshot(number, seq) for number in range(STEP_ACCOUNTS)]
        began = time.process_time()
        for raw in raws:
            read = read_update(raw)
            records[read.account_id] = process(records.get(read.account_id), read, RULES_1_0, "0" * 32).record
        rates.append(STEP_ACCOUNTS / (time.process_time() - began))
    with capsys.disabled():
        print(f"\nThe pure step, from bytes: {max(rates):,.0f} updates/s")
    assert [record.last for record in records.values()] == [5] * STEP_ACCOUNTS
    assert max(rates) >= MIN_STEPS_PER_S


class Server:
    def __init__(self, section, process):
        self.url, self.headers = f"http://{section.listen}", {"Authorization": f"Bearer {section.key}"}
        self.settings = Settings("live", collections=section)
        self.process, self.session = psutil.Process(process.pid), requests.Session()

    def call(self, method, path, **options):
        response = self.session.request(method, self.url + path, headers=self.headers, timeout=120, **options)
        response.raise_for_status()
        return response.json()

    def ingest(self, body):
        headers = self.headers | {"Content-Type": "application/x-ndjson"}
        answer = requests.post(f"{self.url}/v1/account-updates", body, headers=headers, timeout=120).content
        return answer.count(b'"classification":"Apply"')

    async def activate(self, version):
        """As an operator's command does, since a live service's key cannot."""
        async with collections_database(self.settings) as database:
            await rule_versions.activate(SegmentationWriter(database, Clock()), version)

    def is_up(self):
        with contextlib.suppress(requests.ConnectionError):
            return self.call("GET", "/v1/rule-versions")

    @contextlib.contextmanager
    def timed(self, figures, name, count):
        def cpu_s():
            servers = [each for each in psutil.Process().children(recursive=True) if each.name() == "postgres"]
            return [sum(sum(each.cpu_times()[:4]) for each in group) for group in ([self.process], servers)]

        before, began = cpu_s(), time.perf_counter()
        yield
        figures[name] = count / (time.perf_counter() - began)
        own, postgres = ((after - was) / count * 1e6 for was, after in zip(before, cpu_s(), strict=True))
        print(f"{name}: {figures[name]:,.0f}/s. CPU for each: the service {own:.0f} µs, PostgreSQL {postgres:.0f} µs")


@pytest.fixture
def server(tmp_path):
    with running_postgres() as postgres, free_block() as port, (tmp_path / "log").open("w") as log:
        store = uvloop.run(fresh_store(postgres, collections_schema(Settings("live"))))
        section = Collections(store, secrets.token_hex(24), f"{HOST}:{port}", f"{HOST}:{port + 1}")
        (config := tmp_path / "tillgate.toml").write_bytes(msgspec.toml.encode(Settings("live", collections=section)))
        with subprocess.Popen([*TILLGATE, "serve", "collections", "--config", config], cwd=ROOT, stderr=log) as process:
            try:
                wait_for((running := Server(section, process)).is_up)
                yield running
            finally:
                process.terminate()


@pytest.mark.timeout(1_800)
def test_ingestion_the_sweep_and_a_queues_first_page(server, capsys):
    figures, changed = {}, ACCOUNTS // 5
    with capsys.disabled(), ThreadPoolExecutor(SENDERS) as senders:
        print(f"\n{ACCOUNTS:,} accounts")
        for name, seq, count in (("New accounts", 1, ACCOUNTS), ("Changes", 2, changed)):
            parts = (range(first, min(first + BODY_UPDATES, count)) for first in range(0, count, BODY_UPDATES))
            bodies = [b"\n".join(snapshot(number, seq) for number in part) for part in parts]
            with server.timed(figures, name, count):
                assert sum(senders.map(server.ingest, bodies)) == count

        then = server.call("GET", "/v1/queues/LateQueue")
        server.call("POST", "/v1/rule-versions", json={"version": "1.1", "L": 4, "acceptedSchemaVersions": ["2.0"]})
        memory = [server.process.memory_info().rss]
        with server.timed(figures, "Sweep", ACCOUNTS):
            uvloop.run(server.activate("1.1"))
            while server.call("GET", "/v1/rule-versions/1.1")["sweep"] == "running":
                memory.append(server.process.memory_info().rss)
                time.sleep(0.2)
        growth_mb = (max(memory) - memory[0]) / 1e6
        print(f"The sweep took {ACCOUNTS / figures['Sweep']:.0f} s, and {growth_mb:.0f} MB over {memory[0] / 1e6:.0f}")

        for name, query in (("now", {}), ("before the sweep", {"as_of": then["asOf"]})):
            times_ms = []
            with server.timed(figures, "Pages", PAGE_READS):
                for _ in range(PAGE_READS):
                    began = time.perf_counter()
                    page = server.call("GET", "/v1/queues/LateQueue", params=query)
                    times_ms.append((time.perf_counter() - began) * 1_000)
            assert {(len(page["data"]), each["ruleVersion"]) for each in page["data"]} == {
                (100, "1.0" if query else "1.1")
            }
            figures[name] = statistics.median(times_ms)
            print(f"First page, {name}: median {figures[name]:.1f} ms, slowest {max(times_ms):.1f} ms")
    assert min(figures["New accounts"], figures["Changes"]) >= MIN_UPDATES_PER_S
    assert figures["Sweep"] >= MIN_SWEPT_PER_S
    assert growth_mb <= MAX_SWEEP_GROWTH_MB
    assert figures["now"] <= MAX_PAGE_MS
