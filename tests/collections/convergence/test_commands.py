import json
from datetime import datetime

import pytest

from gateway.cli import times
from gateway.cli.collections import convergence
from gateway.core.errors import UsageError


@pytest.fixture
async def settings(lender, monkeypatch):
    async def clock(_settings):
        return lender.service.clock

    monkeypatch.setattr(times, "clock", clock)  # the sandbox's is in a control store, which this has not
    return lender.service.settings


async def test_the_commands_show_periods_flags_and_delay(lender, settings, capsys):
    await lender.service.ok("PUT", lender.path(), {"dueAt": lender.at(0), "grace": "P3D"})
    for name in ("quick", "slow", "lost"):
        await lender.notify(name)
    lender.wait_until(1)
    await lender.conclude("quick", "failure")
    lender.wait_until(36)
    await lender.ask("NeutralNotification", id="notice")
    await lender.conclude("slow", "failure")
    await lender.signal("EntityUpdateConfirmed", "stray")

    async def printed(command, *arguments, **options):
        capsys.readouterr()
        await command(settings, *arguments, **options)
        return " ".join(capsys.readouterr().out.split())

    text = await printed(convergence.periods, f" {lender.account.lower()}")
    assert f"effective grace until {lender.at(84)}" in text
    assert f"(notice), while Indeterminate corrected {lender.at(36)}: slow is Failed" in text
    assert "permitted now: NeutralNotification Period 2031-12 is Indeterminate" in text
    assert (await printed(convergence.flagged)).startswith("(no account) stray Resolving")
    assert await printed(convergence.flagged, "LateSignal") == "No attempt is flagged."

    text = await printed(convergence.delay, ["90m, 2d"])
    assert "until converged 3 1d 1d 12h" in text
    assert "1h 30m 2 66.67% 1" in text and "1d (in force) 2 66.67% 1" in text and "2d 0 0.00% 2" in text
    since = datetime.fromisoformat(lender.at(36)[:10])
    assert json.loads(await printed(convergence.delay, since=since, as_json=True))["attempts"] == 1
    with pytest.raises(UsageError, match="not a duration"):
        await convergence.delay(settings, ["soon"])
