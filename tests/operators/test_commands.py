"""The operators' commands, and the entries that other commands leave, from an empty installation."""

import asyncio
import json
import stat

import msgspec
import pytest

from gateway.core.settings import Settings
from gateway.storage.stores import control_schema
from loadtests.harness.servers import fresh_store, unused_store
from loadtests.harness.softhsm import softhsm_token
from loadtests.harness.stack import tillgate
from tests.support.approvals import approvals_section


@pytest.fixture
def install(postgres, tmp_path, monkeypatch):
    def in_mode(mode):
        control = asyncio.run(fresh_store(postgres, control_schema(Settings(mode))))
        config = tmp_path / "tillgate.toml"
        approvals = approvals_section(tmp_path, softhsm_token(tmp_path, monkeypatch), mode) if mode == "live" else None
        config.write_bytes(msgspec.toml.encode(Settings(mode, control, (unused_store(postgres),), approvals=approvals)))

        def cli(*words, refused=False, **options):
            done = tillgate(*words, "--json", "--config", config, check=not refused, **options)
            assert bool(done.returncode) == refused
            return done.stderr if refused else json.loads(done.stdout)

        return cli

    return in_mode


def test_a_live_installation_gets_its_third_operator_and_names_who_changed_what(install, tmp_path):
    cli, (one, two, three, spare) = install("live"), (tmp_path / name for name in ("one", "two", "three", "spare"))
    assert "needs an operator's credential" in cli("merchants", "create", "Shop", refused=True)
    cli("operators", "init", "One", "--out", one)
    cli("operators", "init", "two", "--out", two)
    assert "first two" in cli("operators", "init", "three", "--out", three, refused=True)
    proposed = cli("operators", "add", "three", "--role", "Merchants", "--as", one)
    approved = cli("proposals", "approve", proposed["proposal"], env={"TILLGATE_OPERATOR": two.read_text()})
    cli("operators", "enrol", "--out", three, input=f"{approved['code']}\r\n{proposed['code']}\r\n")
    assert stat.S_IMODE(three.stat().st_mode) == 0o600

    three.write_text(f"\ufeff{three.read_text().strip()}\r\n")
    merchant = cli("merchants", "create", "Shop", env={"TILLGATE_OPERATOR_FILE": str(three)})
    cli("merchants", "keys", "revoke", merchant["secret_key"], "--as", three)
    cli("operators", "rotate", "--out", spare, "--as", three)
    assert "revoked" in cli("merchants", "create", "Shop", "--as", three, refused=True)
    entries = cli("operators", "trail")["entries"]
    assert [(each["operator"], each["action"]) for each in entries[2:]] == [
        ("one", "proposal.make"),
        ("two", "read.proposals.approve"),
        ("two", "proposal.approve"),
        *(("three", action) for action in ("operator.enrol", "merchant.create", "key.revoke", "operator.rotate")),
        (None, "read.operators.trail"),
    ]
    assert "_secret_" not in json.dumps(entries) and merchant["secret_key"] not in json.dumps(entries)


def test_a_sandbox_needs_no_credential_but_refuses_a_wrong_one(install):
    cli = install("sandbox")
    merchant = cli("merchants", "create", "Shop")
    assert "unknown here" in cli("merchants", "create", "Shop", env={"TILLGATE_OPERATOR": "wrong"}, refused=True)
    assert "operator_secret_abc" not in cli("merchants", "create", "Shop", "--as", "operator_secret_abc", refused=True)
    [entry] = cli("operators", "trail")["entries"]
    assert (entry["operator"], entry["action"], entry["subject"]) == (None, "merchant.create", merchant["id"])
