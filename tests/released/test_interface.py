"""No migration, command, flag, setting or compiled function that was released is changed or taken away."""

from tests.released.interface import current, recorded


def test_all_that_was_released_is_still_there():
    assert recorded() - current() == set(), "put it back, and add a new one beside it"


def test_all_that_is_there_is_recorded():
    assert current() - recorded() == set(), "run `python -m tests.released.interface`"
