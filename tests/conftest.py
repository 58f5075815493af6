"""Fixtures that any test may use, and the rule that nothing skips in CI."""

import os
from collections import Counter

import pytest

from loadtests.harness.servers import running_postgres, running_redis
from loadtests.harness.stack import Stack


@pytest.fixture(scope="session")
def postgres():
    """A shared cluster. `await fresh_store(postgres, schema)` gives a test a database of its own."""
    with running_postgres() as cluster:
        yield cluster


@pytest.fixture(scope="session")
def redis_url():
    with running_redis() as server:
        yield server.url


@pytest.fixture(scope="module")
def brokers():
    from tests.support.kafka import running_brokers

    with running_brokers() as addresses:
        yield addresses


@pytest.fixture(scope="session")
def stack():
    """A shared `tillgate dev`. Never harm it or advance its clock: start a Stack of your own for that."""
    with Stack(shards=2, workers=2) as running:
        yield running


@pytest.fixture(scope="session")
def shop(stack):
    """The shared stack's own merchant."""
    from tests.support.shop import Shop  # imports the Stripe SDK, which is slow

    return Shop(stack)


@pytest.fixture(scope="session")
def chromium():
    from tests.support.browser import Chromium  # imports Playwright, which is slow

    with Chromium() as running:
        yield running


@pytest.fixture
def page(chromium):
    """A tab with a profile of its own."""
    with chromium.tab() as tab:
        yield tab


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """A worker gets whole files. All that use the shared stack go to one, since even an idle stack takes CPU.

    That group starts first, and then the files with the fewest tests, which are the slow ones.
    """
    sharing = {item.path for item in items if "stack" in item.fixturenames}
    tests_in = Counter(item.path for item in items)
    items.sort(key=lambda item: 0 if item.path in sharing else tests_in[item.path])
    for item in items:
        item.add_marker(pytest.mark.xdist_group("stack" if item.path in sharing else item.nodeid.partition("::")[0]))


def _fail_if_skipped_in_ci(report):
    if os.environ.get("CI") == "true" and report.skipped and not hasattr(report, "wasxfail"):
        reason = report.longrepr[2]
        if "the public samples are not part of the repository" not in reason:
            report.outcome, report.longrepr = "failed", f"Nothing may skip in CI. {reason}"
    return report


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport():
    return _fail_if_skipped_in_ci((yield))


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_make_collect_report():
    return _fail_if_skipped_in_ci((yield))
