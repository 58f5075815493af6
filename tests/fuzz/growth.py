"""Looks for an input on which a parser's CPU time grows faster than the input does."""

import contextlib
import time

from tests.fuzz.mutation import stretcher

SIZES_BYTES = (6_000, 24_000, 96_000)
MAX_RATIO = 8  # from one size to the next: linear work takes 4 times as long, and quadratic 16
NOTICEABLE_S = 0.01  # at the middle size. A shorter time is mostly noise


def too_slow(target, rng):
    """Tries one way of stretching a sample. Returns the input if time outgrew it at both steps."""
    small, middle, large = map(stretcher(target, rng), SIZES_BYTES)
    if (taken_s := _cpu_s(target, middle)) < NOTICEABLE_S or taken_s < MAX_RATIO * _cpu_s(target, small):
        return None
    return middle if all(_cpu_s(target, large) > MAX_RATIO * _cpu_s(target, middle) for _ in range(2)) else None


def _cpu_s(target, data):
    started = time.process_time()
    with contextlib.suppress(*target.refusals):
        target.read(data)
    return time.process_time() - started
