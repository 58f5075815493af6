"""The calls other than the peak test's, beside the first release's on the same machine, which must be otherwise idle.

A buyer's whole checkout, captures and refunds each reach 1.5 times its rate, and no read is more than a tenth slower.
TILLGATE_BASELINE names a built checkout to compare with in its place.
"""

import os
from pathlib import Path

import pytest

from loadtests.calls import describe, measure_calls, shortfalls
from loadtests.harness.releases import first_release

pytestmark = pytest.mark.timeout(1_200)


def test_writes_are_half_as_fast_again_as_the_first_releases_and_reads_no_slower(capsys):
    baseline = measure_calls(Path(os.environ.get("TILLGATE_BASELINE") or first_release()))
    calls = measure_calls()
    with capsys.disabled():
        print(f"\n{describe(calls, baseline)}")
    assert shortfalls(calls, baseline) == []
