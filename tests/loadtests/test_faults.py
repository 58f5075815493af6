"""The fault run, a rolling restart and two failovers, each at its smallest."""

from functools import partial

import pytest
import uvloop

from loadtests.failover import fail_over
from loadtests.faults.checks import ONCE
from loadtests.faults.guards import GUARDS, Edit, edited, stack_without
from loadtests.faults.injection import SIGNALS, inject_faults
from loadtests.faults.providers import FAULTS, LIES
from loadtests.faults.run import describe, run_with_faults
from loadtests.harness.stack import ROOT
from loadtests.installation import own_installation
from loadtests.rolling import UNNOTICED, roll

pytestmark = pytest.mark.timeout(600)

STRIKES = (*SIGNALS, "restore shard by snapshot", "restore control by dump")  # all ten would take minutes


def struck(report):
    return {name for name, tally in report.faults.items() if tally.struck}


def test_every_fault_strikes_and_every_requirement_holds():
    with stack_without(None, shards=1, workers=1) as stack:
        disturb = partial(inject_faults, names=STRIKES)
        report = uvloop.run(run_with_faults(stack, disturb, seed=1, attempts=200, rate=10, unruly=True))
    assert report.passed, describe(report)
    wanted = {*STRIKES, *(f"provider {name}" for name in FAULTS), *(f"callback {name}" for name in LIES)}
    assert wanted - struck(report) == set(), describe(report)
    assert all(report.compared.values()), describe(report)


def test_without_the_shards_unique_key_the_loss_of_redis_is_seen_to_charge_twice():
    with stack_without("unique-key", shards=1, workers=1) as stack:

        async def lose_redis(run):
            await run.make_attempts()
            await inject_faults(run, ["kill redis"])

        report = uvloop.run(run_with_faults(stack, lose_redis, seed=1, attempts=40, rate=20, brief=True))
    assert not report.passed
    assert "an order has two live charges" in {each.rule for each in report.broken[ONCE]}, describe(report)


@pytest.mark.parametrize("name", [name for name, removal in GUARDS.items() if isinstance(removal, Edit)])
def test_each_guards_edit_still_fits_the_code(name):
    text = edited(GUARDS[name])
    assert text != (ROOT / GUARDS[name].file).read_text()
    compile(text, name, "exec")


def test_a_rolling_restart_leaves_no_unknown_and_a_failover_loses_nothing():
    async def disturb(site, run):
        await roll(site, run)
        await fail_over(site, run)

    with own_installation("synchronous") as site:
        report = uvloop.run(run_with_faults(site, partial(disturb, site), seed=1, attempts=1, rate=10, apis=site.apis))
    assert report.passed and UNNOTICED in report.broken, describe(report)
    assert struck(report) == {*report.faults} and len(report.faults) == 4, describe(report)
