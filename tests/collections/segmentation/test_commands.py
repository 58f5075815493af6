import asyncio
import json

import asyncpg
import msgspec
import pytest
from typer.testing import CliRunner

from gateway.cli.collections import accounts, conformance
from loadtests.harness.account_updates import update

A = "A000004821"


@pytest.fixture
def run(service, tmp_path):
    (config := tmp_path / "tillgate.toml").write_bytes(msgspec.toml.encode(service.settings))

    async def run(*words, status=0, env=None):
        arguments = ["collections", *map(str, words), "--config", str(config)]
        done = await asyncio.to_thread(CliRunner().invoke, accounts.app, arguments, env=env, catch_exceptions=False)
        assert done.exit_code == status, done.output
        if "--json" in words:  # the service's log shares this process's output
            return json.loads(next(line for line in done.stdout.splitlines() if line.startswith("{")))
        return done.output

    return run


async def test_an_operator_can_explain_try_change_and_replay_allocations(service, run):
    await service.send_many([update(A, 1, 90_000, 3), update(A, 1, 90_000, 3), update(months=5, minor=99_000)])
    assert "would move 1 of 2 accounts" in await run("rules", "dry-run", "--late", 4)
    assert "P3" in await run("rules", "publish", "1.1", "--late", 1, status=1)
    await run("rules", "dry-run", status=2)
    assert "never activated" in await run("rules", "publish", "1.1", "--late", 4)
    assert (await run("rules", "dry-run", "1.1", "--json"))["moves"] == [{"from": "LATE", "to": "EARLY", "count": 1}]
    explanation = await run("explain", A.lower())
    for part in ("number 2 in LateQueue", "Uninitialised -> LATE (schema 2.0, rules 1.0, row D5)", "Duplicate"):
        assert part in explanation
    await run("rules", "activate", "1.1")
    await service.swept("1.1")
    assert "1.1  L = 4  schemas 2.0  active, sweep complete" in await run("rules", "list")
    first, second = (await run("explain", A, "--json"))["decisions"]
    assert (second["trigger"], second["allocation"]["segment"]) == ("RuleActivation", "EARLY")
    assert (
        A in await run("queue", "LateQueue"),
        A in await run("queue", "LateQueue", "--as-of", first["decidedAt"]),
    ) == (False, True)
    assert "not a reproduction" in await run("re-evaluate", "1.1", A)
    assert "4 decisions and 1 updates that changed nothing: none differ" in await run("reproduce")
    assert "No such account" in await run("reproduce", "A000000009", status=1)

    owner = await asyncpg.connect(service.store.owner_url)
    await owner.execute("ALTER TABLE decisions DISABLE TRIGGER append_only; UPDATE decisions SET matched_row = 'D1'")
    await owner.close()
    assert (await run("reproduce", A, "--json", status=1))["different"] == 2


async def test_an_operator_can_list_dead_letters_and_pulls(service, run):
    await service.send_many([b"\x1b[2J first", b"second", update(A, status="\x1b[2J")])
    listed = await run("dead-letters", "--limit", 1)
    assert ("first" in listed, "second" in listed, "--after 1" in listed) == (True, False, True)
    assert "\x1b" not in listed + await run("explain", A)
    assert await run("dead-letters", 2) == "second"
    assert f"{A}  0 failed  open" in await run("pulls")
    assert (await run("pulls", "--breached", "--json"))["pulls"] == []
    assert await run("ask-again", "--json") == {"restarted": 0}
    assert "[collections.opensearch]" in await run("search", "check", status=2)
    assert "22 of 22 passed" in await run("conformance", "--library")
    assert conformance.KEY_VARIABLE in await run("conformance", "--url", service.url, status=2)
    assert "refused the key" in await run(
        "conformance", "--url", service.url, status=1, env={conformance.KEY_VARIABLE: "k"}
    )
