"""The whole stack's targets, each measured by a load test's own command. They need an otherwise idle machine."""

import subprocess
import sys

import msgspec
import pytest

from loadtests.bare import MIN_BUSY
from loadtests.isolation import Isolation
from loadtests.peak import Peak
from tests.support.stack import ROOT

MIN_RATIO = 0.48
MAX_IDLE_MS = 10

pytestmark = pytest.mark.timeout(1_200)


def figures_of(name, kind, folder):
    path = folder.mktemp(name) / "figures.json"
    done = subprocess.run(
        [sys.executable, "-m", f"loadtests.{name}", "--json", path], cwd=ROOT, capture_output=True, text=True
    )
    assert path.stat().st_size, done.stderr
    return msgspec.json.decode(path.read_bytes(), type=kind), done.stdout


@pytest.fixture(scope="module")
def peak(tmp_path_factory):
    return figures_of("peak", Peak, tmp_path_factory)


def test_the_peak_is_nearly_half_of_the_bare_rate_with_no_errors(peak, capsys):
    figures, report = peak
    with capsys.disabled():
        print(f"\n{report}")
    assert (figures.mismatches, figures.run.errors) == ([], 0)
    assert figures.bare.handler_busy >= MIN_BUSY
    assert figures.held
    assert figures.ratio >= MIN_RATIO


def test_an_idle_payment_takes_under_10_ms(peak):
    figures, _ = peak
    assert max(latency.p50_ms for latency in figures.idle.values()) < MAX_IDLE_MS


def test_one_merchants_spike_does_not_harm_the_others(tmp_path_factory, capsys):
    figures, report = figures_of("isolation", Isolation, tmp_path_factory)
    with capsys.disabled():
        print(f"\n{report}")
    assert figures.holds
