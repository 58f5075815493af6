"""Nobody is chased who owes nothing: by a request, in a queue's entry, in a command or according to `audit`."""

import asyncpg
import pytest

from gateway.cli import times
from gateway.cli.collections import convergence
from gateway.collections.convergence import checks
from loadtests.harness.account_updates import update

CHASING = ("ArrearsMessaging", "Escalation", "CountFailure")
NOTHING, CURRENT = "AccountNotPursuable", "AccountUpToDate"


@pytest.fixture
async def debtor(lender):
    """In arrears at hour 0, with an instalment whose grace has ended."""
    await lender.service.send(update(lender.account))
    await lender.service.ok("PUT", lender.path(), {"dueAt": lender.at(-100), "grace": "P3D"})
    return lender


async def host_says(debtor, hour, **state):
    debtor.wait_until(hour)
    await debtor.service.send(update(debtor.account, hour + 1, **state))


async def fail(debtor, attempt, hour, made_hour=None):
    debtor.wait_until(hour)
    await debtor.notify(attempt, hours=hour if made_hour is None else made_hour)
    await debtor.conclude(attempt, "failure")


async def refusals(debtor):
    """Once all grace is over. The period's view and the account's old queue entry must say the same."""
    debtor.wait_until(debtor.service.clock.offset_ms // 3_600_000 + 72)
    found = [await debtor.ask(action) for action in CHASING]
    shown = (await debtor.service.get(debtor.path()))["refusals"]
    assert [shown.get(action, {}).get("reason") for action in CHASING] == found
    [entry] = await debtor.service.queue("EarlyQueue", as_of=debtor.at(0))
    assert (entry["chase"]["permitted"], entry["chase"]["reason"]) == (found[0] is None, found[0])
    assert await debtor.ask("NeutralNotification") is None
    assert [each async for each in checks.permissions_were_justified(debtor.service.database)] == []
    return found


async def test_an_account_with_nothing_to_collect_is_not_chased_even_for_a_failed_payment(debtor):
    assert await refusals(debtor) == [None] * 3
    await host_says(debtor, 100, minor=0)
    assert await refusals(debtor) == [NOTHING] * 3
    await fail(debtor, "a", 200)
    assert await refusals(debtor) == [NOTHING] * 3
    await host_says(debtor, 300)
    assert await refusals(debtor) == [None] * 3


async def test_an_up_to_date_account_is_chased_only_for_a_failure_since_it_came_out_of_arrears(debtor):
    await host_says(debtor, 1, months=0)
    assert await refusals(debtor) == [CURRENT] * 3
    await fail(debtor, "a", 100)
    await host_says(debtor, 101, months=0, minor=44_000)  # which is no cure, since it was not in arrears
    assert await refusals(debtor) == [None, CURRENT, None]
    await host_says(debtor, 200, months=1)
    await host_says(debtor, 201, months=0)
    assert await refusals(debtor) == [CURRENT] * 3
    await fail(debtor, "b", 300)
    assert await refusals(debtor) == [None, CURRENT, None]


@pytest.mark.parametrize("on_the_way", [{"status": "Complaint"}, {"months": -1}, {"minor": 0, "months": 0}])
async def test_a_cure_counts_through_any_segment_and_however_late_the_failure_is_reported(debtor, on_the_way):
    await host_says(debtor, 2, **on_the_way)
    await host_says(debtor, 3, months=0)
    await fail(debtor, "a", 4, made_hour=1)
    assert await refusals(debtor) == [CURRENT] * 3


async def test_an_account_with_no_period_is_shown_as_not_to_be_chased(lender, monkeypatch, capsys):
    async def clock(_settings):
        return lender.service.clock

    monkeypatch.setattr(times, "clock", clock)
    verdicts = [({}, "yes"), ({"minor": 0}, "no. The host says"), ({"months": 0}, "no. The account is up to date")]
    for seq, (state, verdict) in enumerate(verdicts, 1):
        await lender.service.send(update(lender.account, seq, **state))
        capsys.readouterr()
        await convergence.periods(lender.service.settings, lender.account)
        assert f"May be chased: {verdict}" in capsys.readouterr().out


async def test_audit_finds_a_chase_with_no_debt_unless_the_first_release_permitted_it(debtor):
    await fail(debtor, "a", 1)
    assert await debtor.ask("ArrearsMessaging") is None
    owner = await asyncpg.connect(debtor.service.store.owner_url)
    try:
        await owner.execute("ALTER TABLE answers DISABLE TRIGGER append_only")
        for edit, rules in (
            ("""|| '{"segment": "UP_TO_DATE"}' """, []),
            (f"|| jsonb_build_object('cured_ms', {debtor.service.clock.now_ms()})", ["action_not_permitted"]),
            ("""|| '{"segment": "NOT_PURSUABLE", "cured_ms": null}' """, ["action_not_permitted"]),
            ("- 'cured_ms'", []),
        ):
            await owner.execute(f"UPDATE answers SET body = (body::jsonb {edit})::json")
            assert [each.rule async for each in checks.permissions_were_justified(debtor.service.database)] == rules
    finally:
        await owner.close()
