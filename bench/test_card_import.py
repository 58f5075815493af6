"""Time, CPU and memory of `cards import`, from an encrypted file into a whole running stack.

Each card has a customer of its own, which is the most work for its count. IMPORT_CARDS sets the size. The stack keeps
its data under TMPDIR, so point that at a disk. The roles' CPU is counted until the dispatcher has caught up.
"""

import json
import os
import resource
import subprocess
import time
from collections import Counter

import psutil
import pytest

from loadtests.harness.stack import ROOT, TILLGATE, Stack, wait_for
from tests.support.card_exports import csv_lines, customers, gnupg, json_lines

CARDS = int(os.environ.get("IMPORT_CARDS", 1_000_000))
MAX_S_PER_MILLION = 300
MAX_MB = 200
SAMPLE_S = 0.5


def cpu_by_role(stack):
    """PostgreSQL's own time includes that of its connections, ended or not."""
    used = Counter()
    for role, pids in stack.info["pids"].items():
        for parent in map(psutil.Process, pids):
            children = parent.children(recursive=True) if role == "postgres" else []
            used[role] += sum(sum(each.cpu_times()[:4]) for each in (parent, *children) if each.is_running())
    return used


def run_import(stack, gpg, export):
    """Its summary, seconds, CPU seconds with GnuPG's, and peak megabytes."""
    words = ["cards", "import", export, "--merchant", stack.info["merchant"]["id"], "--map", export.with_suffix(".csv")]
    command, peak = [*TILLGATE, "--config", stack.config, *words, "--json"], 0
    began, before = time.perf_counter(), resource.getrusage(resource.RUSAGE_CHILDREN)
    options = {"cwd": ROOT, "env": os.environ | gpg.env, "stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE}
    with psutil.Popen(command, **options) as process:
        while process.status() != psutil.STATUS_ZOMBIE:
            peak = max(peak, process.memory_info().rss)
            time.sleep(SAMPLE_S)
        summary = json.loads(process.stdout.read())
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return summary, time.perf_counter() - began, sum(after[:2]) - sum(before[:2]), peak / 2**20


@pytest.mark.timeout(1_800)
@pytest.mark.parametrize("write", [csv_lines, json_lines], ids=["csv", "json"])
def test_a_million_cards_take_under_five_minutes_in_bounded_memory(write, tmp_path, capsys):
    with gnupg() as gpg, Stack(giving_way=True) as stack:
        encrypt = gpg.command("--recipient", "import", "--output", export := tmp_path / "export.gpg", "--encrypt")
        with subprocess.Popen(encrypt, stdin=subprocess.PIPE, encoding="utf-8") as encrypting:
            encrypting.stdin.writelines(write(customers(CARDS)))
        before = cpu_by_role(stack)
        summary, import_s, cpu_s, peak_mb = run_import(stack, gpg, export)

        began, client = time.perf_counter(), stack.client().v1
        client.customers.create()
        wait_for(lambda: client.events.list().data, 600)
        lag_s = time.perf_counter() - began
        used = cpu_by_role(stack) - before
        again, again_s, *_ = run_import(stack, gpg, export)
    with capsys.disabled():
        roles = ", ".join(f"{role} {seconds:.1f}" for role, seconds in used.most_common() if seconds >= 0.1)
        print(
            f"\n{CARDS:,} cards: {import_s:.1f} s, {peak_mb:.0f} MB. Seconds of CPU: the command {cpu_s:.1f}, {roles}. "
            f"The next event came {lag_s:.1f} s later. Running it again: {again_s:.1f} s"
        )
    assert (summary["customers"], summary["cards"], summary["skipped"]) == (CARDS, CARDS, 0)
    assert (again["cards"], again["already_imported"]) == (0, CARDS)
    assert peak_mb <= MAX_MB
    assert import_s <= MAX_S_PER_MILLION * CARDS / 1_000_000
