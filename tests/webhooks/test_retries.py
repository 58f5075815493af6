"""The retry schedule."""

from itertools import pairwise

from hypothesis import given, settings
from hypothesis import strategies as st

from gateway.webhooks.retries import next_try_ms

HOUR_MS = 3_600_000


@settings(derandomize=True, database=None, deadline=None)
@given(st.randoms(use_true_random=False))
def test_waits_grow_and_the_last_try_is_at_72_hours(rng):
    times = [0]
    while (next_ms := next_try_ms(len(times), 0, times[-1], rng.random())) is not None:
        times.append(next_ms)
    waits = [later - earlier for earlier, later in pairwise(times)]
    assert times[-1] == 72 * HOUR_MS and len(times) < 40
    assert waits[:13] == sorted(waits[:13]) and waits[0] <= 2_500 and max(waits) <= 5 * HOUR_MS


def test_deliveries_that_failed_together_are_spread_out():
    assert [next_try_ms(1, 0, 0, chance) for chance in (0, 0.5, 1)] == [1_500, 2_000, 2_500]
