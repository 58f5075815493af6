"""Fixtures that any test may use, and the rule that nothing skips in CI."""

import os
import subprocess
from collections import Counter

import pytest

from gateway.dev.programs import server_programs
from loadtests.harness.servers import running_postgres, running_redis
from loadtests.harness.stack import Stack

_SHARED_STACK = pytest.StashKey()


@pytest.fixture(scope="session")
def postgres():
    """A shared cluster. `await fresh_store(postgres, schema)` gives a test a database of its own."""
    with running_postgres() as cluster:
        # Autovacuum would visit each of the hundreds of finished tests' databases every minute.
        commands = "--command=ALTER SYSTEM SET autovacuum = off", "--command=SELECT pg_reload_conf()"
        subprocess.run([server_programs() / "psql", "-X", *commands, cluster.admin_url], check=True)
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
def stack(pytestconfig):
    """A shared `tillgate dev`. Never harm it or advance its clock: start a Stack of your own for that."""
    with Stack(shards=2, workers=2) as running:
        pytestconfig.stash[_SHARED_STACK] = running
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


@pytest.hookimpl(trylast=True)
def pytest_runtest_teardown(item, nextitem):
    """Stops the shared stack after its group, since it would take a tenth of the machine for the rest of the run."""
    groups = [each and each.get_closest_marker("xdist_group").args for each in (item, nextitem)]
    if groups[0] == ("stack",) != groups[1] and (running := item.config.stash.get(_SHARED_STACK, None)):
        running.stop()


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
