"""deploy/pci-scope.txt is what an assessor has been told can touch a card number."""

import os
import subprocess
import sys
from pathlib import Path

import msgspec

from cde_proxy.key_labels import KEY_LABELS
from gateway.core.settings import Cde, KeyFile, Link, Settings, Store
from gateway.dev.ports import HOST, free_block
from gateway.keys import create_keys
from loadtests.harness.stack import ROOT
from tests.support.deployment import DEPLOY


def test_the_cde_loads_and_answers_only_what_is_recorded(tmp_path):
    create_keys(keys := KeyFile(str(tmp_path / "keys")), "sandbox", KEY_LABELS)
    with free_block() as port:
        public, link, ops, unused = (f"{HOST}:{port + offset}" for offset in range(4))
        settings = Settings(
            "sandbox",
            vault=Store(f"postgresql://vault@{unused}/vault"),  # it starts while its stores are down
            link=Link("s" * 32, api=f"http://{unused}"),
            cde=Cde(f"redis://{unused}", keys, listen=public, link_listen=link, ops_listen=ops),
        )
        (tmp_path / "cde.toml").write_bytes(msgspec.toml.encode(settings))
        probe = [sys.executable, Path(__file__).with_name("scope_probe.py"), "--config", tmp_path / "cde.toml"]
        env = os.environ | {"PYTHONPATH": str(ROOT), "SSL_CERT_FILE": os.devnull}
        found = set(subprocess.check_output(probe, env=env, text=True, timeout=90).splitlines())
    recorded = {line for line in (DEPLOY / "pci-scope.txt").read_text().splitlines() if not line.startswith("#")}
    assert sorted(found - recorded) == [], "PCI scope has widened. Avoid that, or have it reviewed and add to the list."
    assert sorted(recorded - found) == [], "PCI scope has narrowed. Take these off the list, or they can return unseen."
