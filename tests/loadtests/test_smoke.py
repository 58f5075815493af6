"""Each load test, for a moment, on one small stack. These check counts, never speed."""

import asyncio
import random
from collections import Counter
from xml.etree import ElementTree

import pytest

from loadtests import curve as curves
from loadtests import lag
from loadtests import soak as soaks
from loadtests.counts import mismatches
from loadtests.generator import REFUSED, SUCCEEDED, UNANSWERED, connected
from loadtests.harness.stack import Stack
from loadtests.isolation import describe as describe_isolation
from loadtests.isolation import measure_isolation
from loadtests.mix import run_mix
from loadtests.peak import describe, measure_peak
from loadtests.plot import latency_plot
from loadtests.search import LOWEST_SHARE, RESOLUTION, highest_held
from loadtests.usage import postgres_used
from loadtests.workload import open_workload

REQUEST = b"GET / HTTP/1.1\r\n\r\n"


@pytest.fixture(scope="module")
def workload():
    with Stack(settings={"api": {"merchant_concurrency": 60}}) as stack:
        yield asyncio.run(open_workload(stack, merchants=3, cards=12))


async def test_the_peak_test_counts_every_attempt_that_it_offered(workload):
    peak = await measure_peak(workload, seconds=0.5, rate=40, repeats=2, audit=True)
    assert [each.run.outcomes for each in peak.trials] == [{SUCCEEDED: 20}] * 2
    assert (peak.mismatches, peak.audit_faults, peak.is_sound) == ([], [], True)
    assert {"api", "cde", "sandbox", "postgres", "redis", "cde_redis", "generator"} <= peak.trials[0].run.cpu_us.keys()
    assert "agree" in describe(peak)


async def test_each_consumer_is_charged_for_its_own_backends(workload):
    with postgres_used(workload.stack) as backends:
        await lag.drain(workload.stack)
    assert {"api", *lag.CONSUMER_ROLES.values()} <= backends.keys()


@pytest.mark.parametrize("seed", range(30))
async def test_the_search_ends_on_a_rate_that_a_whole_run_held(seed):
    draw, tried = random.Random(seed), []
    brief = draw.uniform(100, 1_100)
    whole = brief * draw.choice([1, draw.uniform(0.7, 1)])

    async def holds_briefly(rate):
        return rate <= brief

    async def holds(rate):
        tried.append(rate)
        return rate <= whole

    found = await highest_held(1_000, holds_briefly, holds)
    if whole < 1_000 * LOWEST_SHARE:
        assert found is None
    else:
        assert found == tried[-1] <= whole
        assert whole < brief or (len(tried), found >= whole - 1_000 * RESOLUTION) == (1, True)


async def test_the_curve_and_the_soak_account_for_what_they_offered(workload):
    curve = await curves.measure_curve(workload, peak=80, seconds=0.2, bisections=0)
    assert ([each.run.outcomes for each in curve.points], curve.mismatches) == (
        [{SUCCEEDED: n} for n in (4, 8, 12, 16)],
        [],
    )
    drawn = ElementTree.fromstring(latency_plot([each.run for each in curve.points]))
    assert len(drawn.findall("{*}circle")) == 8
    soak = await soaks.measure_soak(workload, rate=40, seconds=0.4, periods=2)
    assert (soak.mismatches, soak.last.stored > soak.first.stored) == ([], True)
    assert "agree" in curves.describe(curve) and "cde" in soaks.describe(soak)


async def test_a_spike_is_refused_and_leaves_nothing_behind(workload):
    found = await measure_isolation(workload, seconds=0.5, capacity=40, connections=200, spike=500)
    assert (found.others_sent, found.others_lost, found.spiker.other_answers, found.mismatches) == (11, 0, 0, [])
    assert workload.outcomes[REFUSED] > 0
    assert "agree" in describe_isolation(found)


def test_the_locust_mix_agrees_with_the_journal_and_a_wrong_count_would_not(workload):
    mix = run_mix(workload, users=10, seconds=2)
    assert (mix.failures, mix.mismatches) == (0, [])
    assert mix.told["approved authorize"] > 0
    one_too_many = Counter({"approved authorize": workload.outcomes[SUCCEEDED], "approved refund": 1})
    [complaint] = mismatches(workload.stack, Counter(mix.told) + one_too_many)
    assert complaint.startswith("approved refund: the journal has")


async def test_a_wait_for_a_connection_counts_as_latency_and_a_hang_up_as_an_error():
    async def answer_twice_slowly(reader, writer):
        for _ in range(2):
            await reader.readuntil(b"\r\n\r\n")
            await asyncio.sleep(0.1)
            writer.write(b'HTTP/1.1 200 OK\r\nContent-Length: 20\r\n\r\n"status":"succeeded"')
        await reader.readuntil(b"\r\n\r\n")
        writer.close()

    async with await asyncio.start_server(answer_twice_slowly, "127.0.0.1", 0) as server:
        url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        async with connected(url, iter([REQUEST] * 3), 1, Counter()) as client:
            tally = await client.at_rate(1_000, 0.003)
    assert (tally.counts, tally.errors) == ({SUCCEEDED: 2, UNANSWERED: 1}, 1)
    assert tally.percentile_ms(99) > 150  # the second waited for the first; load can only add to it
