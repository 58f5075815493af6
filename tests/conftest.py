"""Fixtures that any test may use, and the rule that nothing skips in CI."""

import os

import pytest

from tests.support.servers import running_postgres, running_redis


@pytest.fixture(scope="session")
def postgres():
    """A shared cluster. `await fresh_store(postgres, schema)` gives a test a database of its own."""
    with running_postgres() as cluster:
        yield cluster


@pytest.fixture(scope="session")
def redis_url():
    with running_redis() as server:
        yield server.url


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
