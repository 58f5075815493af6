"""Time and memory to match and record a settlement file, and how they grow from a tenth of its size.

Each size has new stores. The import is a process of its own, timed from its start to its end, with the index caught
up as the scheduler keeps it; building the index is timed apart. One line in a thousand is a break. The poster is not
running. `SETTLEMENT_LINES` sets the larger size.
"""

import asyncio
import os
import random
import resource
import string
import subprocess
import sys
import time
from pathlib import Path

import msgspec
import pytest
from msgspec import Struct
from msgspec.structs import replace

from adapters.sandbox.settlement import write_settlement
from adapters.settlement import Window
from gateway.books.settlement.lock import lock_settlement
from gateway.books.settlement.reconciliation import operation_index
from gateway.core.settings import Link, Settings
from gateway.events.log import TolerantLog
from gateway.storage.database import Database
from gateway.storage.stores import control_schema
from loadtests.harness.servers import fresh_store, running_postgres
from tests.support.books import SHARD, Ledger, ledger_stores, payment
from tests.support.settlement import PROVIDERS, line_for

LINES = int(os.environ.get("SETTLEMENT_LINES", 1_000_000))
FILL_PAYMENTS = 10_000
BREAK_EVERY = 1_000
MERCHANTS = 1_000

MAX_S_PER_MILLION = 120
MAX_MB = 300
MAX_TIMES_A_TENTH = 12  # linear, to within the noise between runs

# The peak is read inside the process, because a child's rusage starts from its parent's size.
_IMPORT = """
import atexit, re, sys
atexit.register(lambda: print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1], file=sys.stderr))
from gateway.cli.main import main
main()
"""


class Figures(Struct):
    index_s: float
    import_s: float
    cpu_s: float
    peak_mb: float


def scattered(amount, merchant):
    """A payment whose provider's reference is random, as real ones are, and so falls anywhere in an index."""
    sent, paid = payment(amount, merchant)
    reference = "pay_" + "".join(random.choices(string.ascii_letters, k=24))
    return sent, replace(paid, operations=(replace(paid.operations[0], provider_ref=reference),))


async def prepare(postgres, folder, count):
    """Fills a shard's log, indexes it, and writes the file and the settings."""
    books, shard = await ledger_stores(postgres)
    control = await fresh_store(postgres, control_schema(Settings("sandbox")))
    settings = Settings("sandbox", control, (shard,), books=books, link=Link("s" * 32), providers=PROVIDERS)
    (folder / "tillgate.toml").write_bytes(msgspec.toml.encode(settings))
    async with Ledger(books, shard) as ledger:
        lines = []
        for start in range(0, count, FILL_PAYMENTS):
            numbers = range(start, min(count, start + FILL_PAYMENTS))
            payments = [scattered(1_000 + n % 9_000, f"acct_{n % MERCHANTS:022}") for n in numbers]
            await ledger.append(*(record for each in payments for record in each))
            lines += [line_for(each, **({} if n % BREAK_EVERY else {"gross": 1})) for n, each in enumerate(payments)]
        with (folder / "card_a.csv").open("w") as file:
            file.writelines(write_settlement({lines[0].batch: Window(0, 1)}, lines))
        began = time.perf_counter()
        async with lock_settlement(ledger.books) as connection, Database(shard, SHARD, bulk=True) as as_a_command:
            await operation_index.catch_up(connection, [TolerantLog(as_a_command)], ledger.clock.now_ms())
        return time.perf_counter() - began


def measure(postgres, folder: Path, count):
    index_s = asyncio.run(prepare(postgres, folder, count))
    arguments = ["settlement", "import", "card_a.csv", "--provider", "card_a", "--config", "tillgate.toml", "--json"]
    began, before = time.perf_counter(), resource.getrusage(resource.RUSAGE_CHILDREN)
    done = subprocess.run([sys.executable, "-c", _IMPORT, *arguments], cwd=folder, capture_output=True, check=False)
    import_s, after = time.perf_counter() - began, resource.getrusage(resource.RUSAGE_CHILDREN)
    assert done.returncode == 0, done.stderr
    found, breaks = msgspec.json.decode(done.stdout), len(range(0, count, BREAK_EVERY))
    assert (found["matched"], found["unmatched"], found["disputed"]) == (count - breaks, 0, breaks)
    cpu_s = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
    return Figures(index_s, import_s, cpu_s, int(done.stderr.split()[-1]) / 1_024)


@pytest.mark.timeout(1_200)
def test_a_million_lines_are_matched_quickly_in_little_memory(tmp_path, capsys):
    with running_postgres() as postgres:
        figures = {count: measure(postgres, tmp_path, count) for count in (LINES // 10, LINES)}
    with capsys.disabled():
        for count, each in figures.items():
            print(
                f"\n{count:,} lines: {each.import_s:.1f} s ({each.cpu_s:.1f} s of it the command's CPU), "
                f"{each.peak_mb:.0f} MB. Indexing their payments beforehand: {each.index_s:.1f} s"
            )
    small, large = figures.values()
    assert large.peak_mb <= MAX_MB
    assert large.import_s <= MAX_TIMES_A_TENTH * small.import_s
    assert large.import_s <= MAX_S_PER_MILLION * LINES / 1_000_000
