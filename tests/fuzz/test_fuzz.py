"""A short, fixed pass over every fuzz target, with no sanitizer, so that they keep up with the parsers."""

import random

import pytest

from tests.fuzz.mutation import mutated
from tests.fuzz.targets.every import TARGETS

INPUTS = 120


@pytest.mark.parametrize("name", TARGETS)
def test_a_parser_accepts_its_samples_and_keeps_its_properties_when_they_are_changed(name):
    target, rng = TARGETS[name], random.Random(name)
    assert all(map(target.holds, target.samples))
    for _ in range(INPUTS):
        target.holds(mutated(rng.choice(target.samples), target, rng))
