"""The whole stack's targets, each measured by a load test's own command. They need an otherwise idle machine."""

import subprocess
import sys
from statistics import mean

import msgspec
import pytest

from loadtests.bare import MIN_BUSY
from loadtests.compare import Comparison
from loadtests.harness.stack import ROOT
from loadtests.isolation import Isolation
from loadtests.peak import Peak
from loadtests.soak import Soak

HELD_RATE = 4_000
RUNS = 3
MIN_HELD_GAIN = 1.35  # over the first release's closed loop
MAX_CONSUMERS_SHARE = 0.05
MAX_CATCHING_UP_S = 60
MIN_VARIANT_SHARE = 0.75  # of the plain peak
MAX_IDLE_MS = 10

pytestmark = pytest.mark.timeout(3_600)


@pytest.fixture(scope="module")
def figures_of(tmp_path_factory, pytestconfig):
    def run(name, kind, *options):
        path = tmp_path_factory.mktemp(name) / "figures.json"
        command = [sys.executable, "-m", f"loadtests.{name}", "--json", path, *map(str, options)]
        done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
        assert path.stat().st_size, done.stderr
        with pytestconfig.pluginmanager.getplugin("capturemanager").global_and_fixture_disabled():
            print(f"\n{done.stdout}")
        return msgspec.json.decode(path.read_bytes(), type=kind)

    return run


@pytest.fixture(scope="module")
def peak(figures_of):
    found = figures_of("peak", Peak)
    assert found.bare.handler_busy >= MIN_BUSY
    assert found.is_sound and found.held_rate
    return found


def test_4000_a_second_are_held_three_times_and_the_books_are_clean(figures_of):
    found = figures_of("peak", Peak, "--rate", HELD_RATE, "--repeat", RUNS, "--audit")
    assert [each.held for each in found.trials] == [True] * RUNS
    assert (found.mismatches, found.audit_faults) == ([], [])


def test_the_rate_that_is_held_is_well_above_the_first_releases_closed_loop(peak, figures_of):
    assert peak.held_rate >= MIN_HELD_GAIN * mean(figures_of("compare", Comparison).baseline)


def test_at_the_peak_the_consumers_give_way_and_never_stop(peak):
    [trial] = peak.trials
    assert trial.run.consumers_share < MAX_CONSUMERS_SHARE
    assert all(each.records for each in trial.run.consumers.values())


def test_the_consumers_catch_up_within_a_minute_of_the_peak(peak):
    assert max(peak.trials[0].drain_s.values()) <= MAX_CATCHING_UP_S


@pytest.mark.parametrize("variant", ["--provider-latency-ms 200", "--hanging 0.01", "--pkcs11"])
def test_a_variants_own_peak_is_within_a_quarter_of_the_plain_one(peak, figures_of, variant):
    found = figures_of("peak", Peak, *variant.split())
    assert found.is_sound
    assert found.held_rate >= MIN_VARIANT_SHARE * peak.held_rate


def test_half_the_peak_holds_for_ten_minutes_with_no_lag_growing(peak, figures_of):
    assert figures_of("soak", Soak, "--peak", peak.held_rate).holds


def test_an_idle_payment_takes_under_10_ms(peak):
    assert max(latency.p50_ms for latency in peak.idle.values()) < MAX_IDLE_MS


def test_one_merchants_spike_does_not_harm_the_others(peak, figures_of):
    assert figures_of("isolation", Isolation, "--capacity", peak.held_rate).holds
