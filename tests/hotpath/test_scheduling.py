"""Batch scheduling is set as `os` would set it, and overrides nothing that an operator chose."""

import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from hotpath.scheduling import use_batch_scheduling


@pytest.mark.parametrize(("chosen", "ends_as"), [(os.SCHED_OTHER, os.SCHED_BATCH), (os.SCHED_IDLE, os.SCHED_IDLE)])
def test_only_the_default_policy_is_changed_and_the_priority_is_kept(chosen, ends_as):
    def in_a_thread():
        os.sched_setscheduler(0, chosen, os.sched_param(0))
        nice = os.nice(1)
        return use_batch_scheduling(10_000_000), os.sched_getscheduler(0), os.nice(0) - nice

    with ThreadPoolExecutor(1) as thread:
        assert thread.submit(in_a_thread).result() == (chosen != ends_as, ends_as, 0)
