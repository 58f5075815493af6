"""A stack whose processes the tests may kill, and whose clock they may move."""

import pytest

from loadtests.harness.stack import Stack
from tests.support.shop import Shop


@pytest.fixture(scope="module")
def expendable():
    with Stack(shards=2, workers=2, settings={"payments": {"first_inquiry_s": 0.3}}) as stack:
        yield stack


@pytest.fixture
def own(expendable):
    """Its merchant, with everything well again after whatever the last test did."""
    expendable.wait_ready()
    return Shop(expendable)
