"""One payout run for many merchants, screened against a list as long as OFAC's, and how well that screening does.

TILLGATE_BENCH_MERCHANTS gives the size. All names are made up. The poster runs in the same process as the run.
"""

import os
import time
from collections import Counter

import pytest
import uvloop

from gateway.books.ledger.periods import wait_for_poster
from gateway.books.payouts.run import run_payouts
from gateway.books.payouts.screening.names import NameScreener
from gateway.core.ids import id_at
from gateway.merchants.merchant import Terms
from loadtests.harness.servers import running_postgres
from tests.support.books import payment
from tests.support.ledger_records import movement, release
from tests.support.names import Names
from tests.support.payouts import open_office

MERCHANTS = int(os.environ.get("TILLGATE_BENCH_MERCHANTS", "50000"))
PARTIES = 19_000
STRANGERS = 10_000
DISGUISED = 1_000

MAX_RUN_S = 300
MAX_FALSE_SHARE = 0.025
MIN_FOUND_SHARE = 0.98

pytestmark = pytest.mark.timeout(1_800)


async def one_run(cluster, folder):
    names = Names()
    async with open_office(cluster, folder) as office:
        await office.import_list(names.parties(PARTIES))
        ids = [id_at("acct_", office.clock.now_us(), 0) for _ in range(MERCHANTS)]
        async with office.control.connection() as connection:
            rows = [(each, name, Terms()) for each, name in zip(ids, names.payees(MERCHANTS), strict=True)]
            for start in range(0, MERCHANTS, 500):  # each updates the directory's revision, so commit often
                await connection.executemany("INSERT INTO merchants VALUES ($1, 0, $2, $3)", rows[start : start + 500])
        paid = [payment(10_000, each)[-1] for each in ids]
        deposit = movement("deposit_seen", 10_000 * MERCHANTS, provider="card_a")
        await office.ledger.append_to_books_log(*paid, deposit, *map(release, paid))
        await wait_for_poster(office.books, office.ledger.logs, wait_s=600)
        await office.prove()
        began, began_cpu = time.perf_counter(), time.process_time()
        done = await run_payouts(office.settings, clock=office.clock)
        took_s, cpu_s = time.perf_counter() - began, time.process_time() - began_cpu
        statuses = Counter(each.status for each in done.payouts)
        assert (statuses.total(), len(office.collect())) == (MERCHANTS, statuses["pending"])
        assert await office.findings() == []
        return {"run_s": round(took_s, 1), "cpu_s": round(cpu_s, 1), "files": len(done.files), **statuses}


def test_a_run_pays_every_merchant(benchmark, tmp_path):
    with running_postgres() as cluster:
        figures = benchmark.pedantic(lambda: uvloop.run(one_run(cluster, tmp_path)), rounds=1)
    benchmark.extra_info |= figures
    print(f"\n{MERCHANTS} merchants: {figures}")
    assert figures["run_s"] < MAX_RUN_S


def test_screening_finds_disguises_and_seldom_a_stranger(benchmark):
    names = Names()
    screen, strangers = NameScreener(parties := names.parties(PARTIES)), names.payees(STRANGERS)
    false = benchmark.pedantic(lambda: sum(bool(screen.matches(each)) for each in strangers), rounds=1)
    found = Counter()
    for party in parties[:: PARTIES // DISGUISED]:
        for kind, name in names.disguises(party).items():
            found[kind] += party.uid in [each.party for each in screen.matches(name)]
    benchmark.extra_info |= {"false": false, **found}
    print(f"\n{false} of {STRANGERS} strangers match. Found of {DISGUISED}: {dict(found)}")
    assert false <= MAX_FALSE_SHARE * STRANGERS
    assert min(found.values()) >= MIN_FOUND_SHARE * DISGUISED
